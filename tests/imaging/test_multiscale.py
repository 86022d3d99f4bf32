import numpy as np
import pytest
from scipy.ndimage import center_of_mass

from cervai.imaging.cervigram.multiscale import (
    BANDS,
    contourlet_maximum,
    mirrored_nsct,
    nsct,
    wavelet_maximum,
)


def noise(shape):
    return np.random.default_rng(0).uniform(0, 255, shape).astype(np.float32)


@pytest.mark.parametrize("shape", [(32, 32), (37, 50), (50, 37), (1, 3)])
def test_the_bands_keep_the_energy_and_rebuild_the_image(shape):
    grey = noise(shape)
    bands = nsct(grey)
    assert bands.shape == (len(BANDS), *shape)
    assert np.square(bands).sum() == pytest.approx(np.square(grey).sum(), rel=1e-4)
    # In a tight frame, the filters that took the image apart put it together.
    rebuilt = sum(nsct(band)[index] for index, band in enumerate(bands))
    np.testing.assert_allclose(rebuilt, grey, atol=1e-3)
    np.testing.assert_allclose(mirrored_nsct(grey)[-1].mean(), grey.mean(), rtol=0.02)


@pytest.mark.parametrize("shift", [(1, 0), (0, 1), (3, -7)])
def test_shifting_the_image_shifts_every_band(shift):
    grey = noise((40, 45))
    expected = np.roll(nsct(grey), shift, (1, 2))
    np.testing.assert_allclose(nsct(np.roll(grey, shift, (0, 1))), expected, atol=1e-3)


@pytest.mark.parametrize("direction", range(4))
@pytest.mark.parametrize(("stage", "cycles"), [("fine", 36), ("coarse", 17)])
def test_a_grating_lands_in_the_band_of_its_scale_and_direction(stage, cycles, direction):
    angle = np.radians(45 * direction + 22.5)
    y, x = np.mgrid[:96, :96] / 96
    phase = x * round(cycles * np.cos(angle)) + y * round(cycles * np.sin(angle))
    energy = np.square(nsct(np.cos(2 * np.pi * phase))).sum(axis=(1, 2))
    assert energy[BANDS.index(f"{stage}_{direction}")] > 0.8 * energy.sum()


def test_mirroring_keeps_opposite_borders_apart():
    ramp = np.tile(np.arange(80, dtype=np.float32), (50, 1))
    assert np.abs(mirrored_nsct(ramp)[:-1]).max() < np.abs(nsct(ramp)[:-1]).max() / 20


@pytest.mark.parametrize("maximum", [wavelet_maximum, contourlet_maximum])
def test_stand_ins_ignore_brightness_and_centre_on_detail(maximum):
    grey = np.full((61, 70), 90, np.float32)
    assert maximum(grey).max() < 1e-3
    grey[28, 37] = 255
    result = maximum(grey)
    assert (result.shape, result.dtype) == (grey.shape, np.float32)
    assert result[28, 37] == result.max() > 10
    assert center_of_mass(result) == pytest.approx((28, 37), abs=0.05)
