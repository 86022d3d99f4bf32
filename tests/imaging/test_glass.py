import numpy as np
import pytest

from cervai.data.demo import draw_field
from cervai.imaging.glass import LEVEL, glass_colour, levelled
from cervai.imaging.slides import scan_of


@pytest.fixture(scope="module")
def field():
    return draw_field(["HSIL", "NILM", "NILM"], np.random.default_rng(0))[0]


@pytest.mark.parametrize("lamp", [(1, 1, 1), (0.4, 0.4, 0.4), (1, 0.9, 0.6)])
def test_any_lamp_gives_the_same_field(field, lamp):
    lit = (field * lamp).round().astype(np.uint8)
    assert np.abs(glass_colour(levelled(lit)) - LEVEL).max() <= 1
    assert np.abs(levelled(lit).astype(int) - levelled(field)).max() <= 4


def test_a_scan_is_levelled_as_its_pixels_are_and_the_original_stays(field):
    large = np.tile(field, (2, 3, 1))[:767, :1101] // 2
    scan = scan_of(large)
    assert np.array_equal(scan.levelled().read(0, 0, *scan.size), levelled(large))
    assert np.array_equal(scan.read(0, 0, *scan.size), large)


def test_faint_cells_of_a_dim_field_are_not_taken_for_glass():
    dim = np.full((200, 200, 3), 60, np.uint8)
    dim[90:110, 90:110] = 50
    assert not scan_of(dim).levelled().is_blank(0, 0, 200, 200)
    assert scan_of(dim).levelled().is_blank(0, 0, 50, 50)


def test_a_black_image_stays_black():
    assert not levelled(np.zeros((8, 8, 3), np.uint8)).any()
