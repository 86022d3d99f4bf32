import numpy as np
import pytest
from scipy.ndimage import generic_filter
from skimage.feature import graycomatrix, graycoprops

from cervai.imaging.cervigram.texture import GLCM_PROPERTIES, LTP_TOLERANCE, glcm, lbp, ltp


def patterns(grey, is_set):
    def code(window):
        ring = window[[0, 1, 2, 5, 8, 7, 6, 3]]
        return int("".join("1" if is_set(value, window[4]) else "0" for value in ring), 2)

    return generic_filter(grey, code, size=3, mode="reflect")


@pytest.mark.parametrize(("low", "high"), [(0, 256), (0, 12), (244, 256)])
def test_patterns_equal_those_read_pixel_by_pixel(low, high):
    grey = np.random.default_rng(0).integers(low, high, (14, 17), np.uint8)
    upper, lower = ltp(grey)
    assert lbp(grey).dtype == upper.dtype == lower.dtype == np.uint8
    assert np.array_equal(lbp(grey), patterns(grey, lambda value, centre: value <= centre))
    assert np.array_equal(upper, patterns(grey, lambda v, centre: v >= centre + LTP_TOLERANCE))
    assert np.array_equal(lower, patterns(grey, lambda v, centre: v <= centre - LTP_TOLERANCE))


@pytest.mark.parametrize(("low", "high"), [(0, 256), (220, 256), (77, 78)])
def test_glcm_equals_scikit_images_in_every_window(low, high):
    grey = np.random.default_rng(1).integers(low, high, (12, 15), np.uint8)
    maps = glcm(grey)
    padded = np.pad(grey // 16, 5, mode="symmetric")
    for y, x in np.ndindex(grey.shape):
        # scikit-image's angles turn clockwise.
        matrix = graycomatrix(padded[y : y + 11, x : x + 11], [1], [-np.pi / 4], 16, symmetric=True)
        for name in GLCM_PROPERTIES:
            assert maps[name][y, x] == pytest.approx(graycoprops(matrix, name).item(), abs=1e-4)


def test_glcm_looks_along_the_rising_diagonal():
    y, x = np.mgrid[:24, :24]
    rising, falling = (np.uint8(80 * (phase % 4)) for phase in (x + y, x - y))
    assert glcm(rising)["homogeneity"][12, 12] == pytest.approx(1)
    assert glcm(falling)["homogeneity"][12, 12] < 0.1
