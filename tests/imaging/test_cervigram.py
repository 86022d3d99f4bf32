from typing import get_args

import numpy as np
import pytest

from cervai.errors import InputError
from cervai.imaging.cervigram.denoising import dnrf
from cervai.imaging.cervigram.maps import (
    CHANNELS,
    Transform,
    feature_maps,
    lesion_map,
    step_pictures,
)
from cervai.imaging.geometry import resize_image

TRANSFORMS = get_args(Transform)
MAGNITUDE = CHANNELS.index("magnitude")


def photograph(contrast=30):
    """Plain tissue with one rough patch, towards the top right."""
    image = np.full((128, 192, 3), (190, 110, 120), float)
    blotches = np.random.default_rng(0).uniform(-contrast, contrast, (6, 6, 1))
    image[16:52, 120:168] += np.kron(blotches, np.ones((6, 8, 1)))
    return image.astype(np.uint8)


@pytest.mark.parametrize("transform", TRANSFORMS)
def test_maps_begin_with_the_denoised_colours_and_each_says_something_new(transform):
    image = photograph()
    image[100:104, 30:34] = 0
    maps = feature_maps(image, 64, transform)
    assert (maps.shape, maps.dtype) == ((64, 64, len(CHANNELS)), np.uint8)
    assert np.array_equal(maps[..., :3], dnrf(resize_image(image, 64)))
    assert not np.array_equal(maps[..., :3], resize_image(image, 64))
    assert maps.std(axis=(0, 1)).min() > 1
    assert len({channel.tobytes() for channel in maps.T}) == len(set(CHANNELS)) == len(CHANNELS)


def test_each_transform_gives_its_own_map():
    maps = [feature_maps(photograph(), 32, transform) for transform in TRANSFORMS]
    assert len({features[..., MAGNITUDE].tobytes() for features in maps}) == len(TRANSFORMS)
    with pytest.raises(InputError, match="gabor or wavelet"):
        feature_maps(photograph(), 32, "curvelet")


@pytest.mark.parametrize("transform", TRANSFORMS)
def test_faint_texture_is_not_stretched_to_the_full_range(transform):
    faint, strong = (feature_maps(photograph(c), 64, transform)[..., MAGNITUDE] for c in (5, 30))
    assert faint.max() < 0.75 * strong.max()


@pytest.mark.parametrize("transform", TRANSFORMS)
def test_the_lesion_map_marks_the_rough_patch_at_the_images_own_size(transform):
    lesion = lesion_map(photograph(), 96, transform)
    assert (lesion.shape, lesion.dtype) == ((128, 192), np.uint8)
    assert set(np.unique(lesion)) == {0, 1}
    assert np.argwhere(lesion).mean(axis=0) == pytest.approx((34, 144), abs=8)
    assert not lesion[90:].any()
    assert not lesion[:, :70].any()


@pytest.mark.parametrize("transform", TRANSFORMS)
@pytest.mark.parametrize("level", [0, 131, 255])
@pytest.mark.parametrize("side", [1, 33])
def test_a_blank_image_has_flat_maps_and_no_lesion(transform, level, side):
    blank = np.full((20, 45, 3), level, np.uint8)
    assert not lesion_map(blank, side, transform).any()
    assert not np.ptp(feature_maps(blank, side, transform), axis=(0, 1)).any()


def test_the_pictures_show_what_the_network_and_the_lesion_map_get():
    image = resize_image(photograph(), 48)
    pictures = step_pictures(image, 48, "wavelet")
    assert {(p.shape, p.dtype.name) for p in pictures.values()} == {((48, 48, 3), "uint8")}
    magnitude = feature_maps(image, 48, "wavelet")[..., MAGNITUDE]
    assert np.array_equal(pictures["Wavelet maximum"][..., 0], magnitude)
    lesion = lesion_map(image, 48, "wavelet")
    assert np.array_equal(pictures["Dilation minus erosion"][..., 0], 255 * lesion)
