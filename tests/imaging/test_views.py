import numpy as np
import pytest

from cervai.imaging.views import render


def disc(side, radius):
    rows, columns = np.indices((side, side)) - side // 2
    return (np.hypot(rows, columns) <= radius).astype(np.uint8)


@pytest.mark.parametrize("side", [40, 400])
def test_a_faded_background_keeps_the_cell_and_its_edge_and_hides_what_is_far(side):
    image, mask = np.full((side, side, 3), 200, np.uint8), disc(side, side // 8)
    view = render("faded_roi", image, mask)
    assert (view[mask > 0] == 200).all()
    outwards = view[side // 2, side // 2 :, 0].astype(int)
    assert outwards[side // 8 + 1] >= 195
    assert (np.diff(outwards) <= 0).all()
    assert outwards[-1] == 0


def test_without_a_cell_both_regions_of_interest_are_black():
    image, mask = np.full((30, 50, 3), 200, np.uint8), np.zeros((30, 50), np.uint8)
    assert not render("faded_roi", image, mask).any()
    assert not render("roi", image, mask).any()
