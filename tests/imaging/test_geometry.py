import io

import numpy as np
import pytest
from PIL import Image
from skimage.draw import ellipse

from cervai.errors import InputError
from cervai.imaging.geometry import crop_around, resize_image, resize_mask
from cervai.imaging.morphometry import MEASUREMENTS, measure
from cervai.imaging.signatures import LENGTH, matches, same_picture, signature
from cervai.imaging.views import render
from cervai.inference.masking import mask_from_logits
from tests.helpers import cell


def centre(mask):
    return (np.argwhere(mask).mean(axis=0) + 0.5) / mask.shape


@pytest.mark.parametrize("seed", range(8))
def test_resizing_neither_shifts_masks_nor_invents_values(seed):
    image, mask = cell(seed)
    small = resize_mask(mask * 100, 48)
    assert set(np.unique(small)) == {0, 100, 200}
    assert np.abs(centre(small > 0) - centre(mask > 0)).max() < 0.2 / 48
    soft = [resize_image(np.uint8(255 * (mask > region)), 48) - 127.5 for region in (0, 1)]
    assert (mask_from_logits(np.stack(soft), image) == mask).mean() > 0.99


@pytest.mark.parametrize("seed", range(20))
def test_crops_equal_those_of_a_mirrored_field(seed):
    random = np.random.default_rng(seed)
    height, width, side = random.integers(5, 60, 3)
    field = random.integers(0, 255, (height, width))
    x, y = random.integers(width), random.integers(height)
    padded = np.pad(field, side, mode="symmetric")
    expected = padded[y + side - side // 2 :, x + side - side // 2 :][:side, :side]
    assert np.array_equal(crop_around(field, x, y, side), expected)
    with pytest.raises(InputError, match="outside"):
        crop_around(field, width + 1, y, side)


def test_views():
    image, mask = cell(0)
    roi, overlay = render("roi", image, mask), render("overlay", image, mask)
    assert not roi[mask == 0].any()
    assert np.array_equal(roi[mask > 0], image[mask > 0])
    assert np.array_equal(overlay[mask == 0], image[mask == 0])
    assert (overlay != image).any(axis=2)[mask > 0].all()


def test_measurements_of_known_shapes():
    mask = np.zeros((200, 200), np.uint8)
    mask[ellipse(100, 100, 40, 80)], mask[ellipse(100, 100, 20, 20)] = 1, 2
    image = np.uint8([[255] * 3, [204] * 3, [51] * 3])[mask]
    found = dict(zip(MEASUREMENTS, measure(image, mask), strict=True))
    assert np.exp(found["cell_log_area"]) == pytest.approx(np.pi * 40 * 80, rel=0.01)
    assert found["nucleus_share"] == pytest.approx(1 / 8, rel=0.02)
    assert found["cell_elongation"] == pytest.approx(0.5, abs=0.01)
    assert found["nucleus_brightness"] == pytest.approx(0.2)
    assert found["nucleus_roundness"] > found["cell_roundness"]
    assert found["nucleus_contrast"] == pytest.approx(np.log(205 / 52))
    for nothing in (0 * mask[:50], None):
        *inside, log_area, elongation = measure(image[:50], nothing)
        assert np.isnan(inside).all()
        assert (np.exp(log_area), elongation) == pytest.approx((50 * 200, 0.75))


def test_grain_follows_the_chromatin_and_not_the_lamp():
    mask = np.ones((100, 100), np.uint8)
    mask[ellipse(50, 50, 25, 25)] = 2
    specks = np.random.default_rng(0).normal(size=mask.shape)

    def staining(spread, lamp=1.0):
        grey = lamp * np.where(mask == 2, 120 + spread * specks, 220 + 4 * specks)
        image = np.uint8(grey.round())[..., None].repeat(3, axis=2)
        found = dict(zip(MEASUREMENTS, measure(image, mask), strict=True))
        return np.array([found["nucleus_log_fine_grain"], found["nucleus_contrast"]])

    assert staining(16) - staining(8) == pytest.approx([np.log(2), 0], abs=0.1)
    assert staining(16, lamp=0.6) == pytest.approx(staining(16), abs=0.02)


def test_a_copy_matches_its_original_and_nothing_else():
    originals = [cell(seed)[0] for seed in range(64)]
    copies = []
    for index, image in enumerate(originals):
        file = io.BytesIO()
        turned = np.rot90(image[::-1] if index % 8 > 3 else image, index)
        Image.fromarray(turned).save(file, "JPEG", quality=75)
        copies.append(np.asarray(Image.open(file)))
    found = matches(*(np.stack([signature(i) for i in images]) for images in (copies, originals)))
    assert [list(indices) for indices in found] == [[index] for index in range(64)]


def test_copies_are_linked_however_far_apart_they_lie():
    vectors = np.random.default_rng(0).normal(size=(700, LENGTH))
    vectors[[300, 699]] = vectors[3]
    pictures = same_picture(vectors / np.linalg.norm(vectors, axis=1, keepdims=True))
    assert list(np.flatnonzero(pictures == pictures[3])) == [3, 300, 699]
    assert len(set(pictures)) == 698
