import numpy as np
import pytest
from skimage.filters import gabor

from cervai.imaging.cervigram.gabor import FREQUENCY, gabor_maximum


def grating(frequency, degrees):
    y, x = np.mgrid[:64, :64]
    angle = np.radians(degrees)
    return np.float32(np.cos(2 * np.pi * frequency * (x * np.cos(angle) + y * np.sin(angle))))


@pytest.mark.parametrize("shape", [(30, 33), (9, 12)])
def test_it_equals_direct_convolution_up_to_the_borders(shape):
    grey = np.random.default_rng(0).uniform(0, 255, shape).astype(np.float32)
    responses = [np.hypot(*gabor(grey, FREQUENCY, np.radians(angle))) for angle in range(-90, 90)]
    result = gabor_maximum(grey)
    assert result.dtype == np.float32
    np.testing.assert_allclose(result, np.max(responses, axis=0), atol=2e-4)


@pytest.mark.parametrize("degrees", [0, 17, 45, 90, 122, 179])
def test_every_orientation_responds_but_only_at_one_scale(degrees):
    assert gabor_maximum(grating(FREQUENCY, degrees))[32, 32] == pytest.approx(0.5, abs=0.03)
    assert gabor_maximum(grating(3 * FREQUENCY, degrees))[32, 32] < 0.02
