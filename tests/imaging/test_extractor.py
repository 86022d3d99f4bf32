import cv2
import numpy as np
import pytest
from skimage.filters import threshold_otsu

from cervai.errors import InputError
from cervai.imaging.extractor import extract_cells
from cervai.imaging.thresholds import minimum, otsu, shanbhag

LEVELS = np.arange(256)


def field(centres=(), radius=12, glass=(235, 235, 235), noise=3, cytoplasm=0):
    pixels = np.full((240, 320, 3), glass, np.uint8)
    for size, colour in ((cytoplasm, (170, 200, 215)), (radius, (70, 50, 140))):
        for centre in centres if size else ():
            cv2.circle(pixels, centre, size, colour, -1)
    return np.random.default_rng(0).normal(pixels, noise).clip(0, 255).astype(np.uint8)


def bump(centre, width):
    return np.rint(1000 * np.exp(-(((LEVELS - centre) / width) ** 2))).astype(int)


@pytest.mark.parametrize("threshold", [minimum, shanbhag, otsu])
def test_thresholds_part_two_equal_peaks_and_not_one_level(threshold):
    assert abs(threshold(bump(80, 25) + bump(160, 25)) - 120) <= 2
    assert threshold(np.bincount([7, 7], minlength=256)) is None


def test_otsu_agrees_with_scikit_image():
    histogram = 5 * bump(40, 30) + bump(170, 50)
    assert otsu(histogram) == threshold_otsu(hist=histogram)


@pytest.mark.parametrize("glass", [(235,) * 3, (230, 205, 220)])
def test_each_nucleus_is_found_once_inside_its_outline(glass):
    centres = [(60, 50), (250, 90), (130, 180)]
    segments = extract_cells(field(centres, glass=glass))
    assert len(segments) == 3
    assert np.abs(np.array([(s.x, s.y) for s in segments]) - centres).max() <= 2
    for segment in segments:
        assert cv2.pointPolygonTest(np.int32(segment.outline), (segment.x, segment.y), False) > 0


def test_a_nucleus_is_preferred_to_the_cell_around_it():
    segments = extract_cells(field([(100, 100)], cytoplasm=35, noise=0))
    (near,) = (s for s in segments if np.hypot(s.x - 100, s.y - 100) < 12)
    assert np.ptp(near.outline, axis=0).max() < 30


def test_touching_nuclei_are_parted_but_a_long_one_is_not():
    assert len(extract_cells(field([(100, 100), (126, 100)], radius=15))) == 2
    long = cv2.ellipse(field(), (150, 120), (40, 16), 30, 0, 360, (70, 50, 140), -1)
    assert len(extract_cells(long)) == 1


def test_specks_are_left_out():
    assert extract_cells(field([(100, 100)], radius=4)) == []


@pytest.mark.parametrize("glass", [(255,) * 3, (0,) * 3, (150,) * 3, (230, 205, 220)])
@pytest.mark.parametrize("noise", [0, 8])
def test_blank_fields_have_no_cells(glass, noise):
    blank = field(glass=glass, noise=noise)
    assert extract_cells(blank) == []
    assert extract_cells(np.uint8(blank * np.linspace(0.85, 1, 320)[:, None])) == []
    assert extract_cells(blank[:1, :1]) == []


def test_a_grey_field_has_no_saturation_to_threshold():
    assert extract_cells(field([(100, 100)])[..., [0, 0, 0]]) == []


def test_other_arrays_are_refused():
    with pytest.raises(InputError, match="8-bit RGB"):
        extract_cells(np.zeros((20, 20)))
