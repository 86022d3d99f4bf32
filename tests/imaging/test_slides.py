import tracemalloc

import cv2
import numpy as np
import openslide
import pytest
import tifffile
from PIL import Image

from cervai.errors import InputError
from cervai.imaging import slides
from cervai.imaging.formats import scene, tiff_pages, vendors
from cervai.imaging.geometry import crop_around
from cervai.imaging.slides import open_scan
from tests.slides import write_slide

# Odd sizes give levels whose stated downsamples are not whole numbers.
NOISE = np.random.default_rng(0).integers(0, 256, (301, 403, 3), np.uint8)


@pytest.fixture(params=["field", "slide", "uneven slide", "flat slide"])
def save(request, tmp_path, monkeypatch):
    monkeypatch.setattr(slides, "_BLOCK", 64)
    monkeypatch.setattr(slides, "CHUNK", 100)
    monkeypatch.setattr(scene, "CHUNK", 100)
    monkeypatch.setattr(slides, "_CACHED_BLOCKS", 4)

    def save(pixels):
        path = tmp_path / "scan.tif"
        if request.param == "field":
            Image.fromarray(pixels).save(path)
            return path
        levels = {"slide": (1, 2, 4), "uneven slide": (1, 2.6), "flat slide": (1,)}
        return write_slide(path, pixels, downsamples=levels[request.param])

    return save


def state(monkeypatch, **extra):
    """Add properties that only scanners' own formats have."""
    monkeypatch.setattr(vendors, "vendor_of", lambda path: "mirax")
    real = openslide.OpenSlide.properties.fget
    named = {f"openslide.{key.replace('_', '-')}": str(value) for key, value in extra.items()}
    monkeypatch.setattr(openslide.OpenSlide, "properties", property(lambda s: {**real(s), **named}))


def test_full_resolution_is_exact_and_mirrored(save):
    with open_scan(save(NOISE)) as scan:
        assert scan.size == (403, 301)
        assert np.array_equal(scan.read(0, 0, 403, 301, 1), NOISE)
        for x, y, side in ((0, 0, 50), (400, 150, 64), (200, 300, 900)):
            window = scan.read(x - side // 2, y - side // 2, side, side, 1)
            assert np.array_equal(window, crop_around(NOISE, x, y, side))


@pytest.mark.parametrize("scale", [0.001, 0.07, 0.25, 1 / 3, 0.5, 0.92, 1.37])
def test_a_pixel_is_the_same_through_every_window(save, scale):
    path, random = save(NOISE), np.random.default_rng(1)
    with open_scan(path) as scan:
        size = scan.scaled_size(scale)
        whole = np.pad(scan.read(0, 0, *size, scale), ((150, 150), (150, 150), (0, 0)), "symmetric")
    with open_scan(path) as scan:
        for _ in range(12):
            (x, y), (width, height) = random.integers(-100, size), random.integers(1, 150, 2)
            expected = whole[y + 150 :, x + 150 :][:height, :width]
            assert np.array_equal(scan.read(x, y, width, height, scale), expected)


@pytest.mark.parametrize("scale", [0.15, 0.25, 0.45, 1.6])
def test_rescaling_keeps_things_in_place(save, scale):
    pixels = cv2.circle(np.zeros_like(NOISE), (330, 230), 30, (255, 255, 255), -1)
    with open_scan(save(pixels)) as scan:
        moments = cv2.moments(scan.read(0, 0, *scan.scaled_size(scale), scale)[..., 0])
    centre = np.array([moments["m10"], moments["m01"]]) / moments["m00"] + 0.5
    assert np.abs(centre / scale - (330.5, 230.5)).max() < 1


def test_previews_fit_and_do_not_alias(save):
    with open_scan(save(NOISE)) as scan:
        preview = scan.preview(40)
        assert np.array_equal(scan.preview(1000), NOISE)
    assert preview.shape == (30, 40, 3)
    assert preview.std() < 10


def test_a_preview_without_a_pyramid_is_streamed(tmp_path, monkeypatch):
    path = write_slide(tmp_path / "a.tif", np.full((1500, 2500, 3), 99, np.uint8), None, (1,))
    monkeypatch.setattr(scene, "CHUNK", 256)
    monkeypatch.setattr(tiff_pages, "_MOST_TILE_BYTES", 10**6)
    with open_scan(path) as scan:
        tracemalloc.start()
        preview = scan.preview(50)
        peak = tracemalloc.get_traced_memory()[1]
        tracemalloc.stop()
    assert (preview == 99).all()
    assert peak < 3 * 10**6


@pytest.mark.parametrize("glass", [(255,) * 3, (170,) * 3, (235, 210, 225)])
def test_glass_is_blank_until_it_holds_one_small_pale_nucleus(save, glass):
    light = np.linspace(0.9, 1, 403)[:, None] * np.full(NOISE.shape, glass)
    pixels = np.random.default_rng(0).normal(light, 3).clip(0, 255).astype(np.uint8)
    cv2.circle(pixels, (300, 200), 4, [level - 70 for level in glass], -1)
    with open_scan(save(pixels)) as scan:
        for scale in (0.7, 1):
            x, y = round(300 * scale), round(200 * scale)
            assert scan.is_blank(-20, -20, 150, 400, scale)
            assert not scan.is_blank(0, 0, 500, 500, scale)
            assert not scan.is_blank(x, y, 1, 1, scale)
        assert not scan.is_blank(-350, 0, 100, 300, 1)  # In the mirror.


def test_black_is_blank(save):
    with open_scan(save(np.zeros_like(NOISE))) as scan:
        assert scan.is_blank(0, 0, 403, 301, 1)


def test_coordinates_start_at_the_scanned_bounds(tmp_path, monkeypatch):
    state(monkeypatch, bounds_x=40, bounds_y=20, bounds_width=200, bounds_height=100)
    with open_scan(write_slide(tmp_path / "a.tif", NOISE[:300, :400])) as scan:
        assert scan.size == (200, 100)
        assert np.array_equal(scan.read(0, 0, 200, 100, 1), NOISE[20:120, 40:240])
        halved = NOISE[20:120, 40:240].reshape(50, 2, 100, 2, 3).mean(axis=(1, 3))
        assert np.abs(scan.read(0, 0, 100, 50, 0.5) - halved).max() <= 1


@pytest.mark.parametrize(("stated", "level"), [({}, 255), ({"background_color": "C8C8C8"}, 200)])
def test_unscanned_parts_are_background_and_blank(tmp_path, monkeypatch, stated, level):
    state(monkeypatch, bounds_x=0, bounds_y=0, bounds_width=800, bounds_height=300, **stated)
    with open_scan(write_slide(tmp_path / "a.tif", np.full_like(NOISE, 150))) as scan:
        assert (scan.read(500, 0, 50, 50, 1) == level).all()
        assert scan.is_blank(0, 0, 800, 300, 1)


@pytest.mark.parametrize(
    ("written", "read"), [(0.25, 0.25), (None, None), (25_400 / 72, None), (25_400 / 300, None)]
)
def test_microns(tmp_path, written, read):
    with open_scan(write_slide(tmp_path / "a.tif", NOISE[:40, :40], written)) as scan:
        assert scan.is_slide
        assert scan.microns == pytest.approx(read)


def test_an_aperio_slide_states_its_microns(tmp_path):
    tifffile.imwrite(
        tmp_path / "a.SVS", NOISE, tile=(64, 64), description="Aperio |MPP = 0.499", metadata=None
    )
    with open_scan(tmp_path / "a.SVS") as scan:
        assert scan.microns == 0.499


def test_a_plain_tiff_is_a_field_with_its_microns(tmp_path):
    Image.fromarray(NOISE).save(tmp_path / "a.tif", dpi=(100_000, 100_000))
    with open_scan(tmp_path / "a.tif") as scan:
        assert (scan.is_slide, scan.microns) == (False, 0.254)


@pytest.mark.parametrize("name", ["a.svs", "a.ndpi", "a.mrxs", "a.tif", "a.png"])
def test_missing_and_damaged_files(tmp_path, name):
    with pytest.raises(InputError, match="no such file"), open_scan(tmp_path / name):
        pass
    (tmp_path / name).write_bytes(b"not a slide")
    with pytest.raises(InputError, match="not a readable"), open_scan(tmp_path / name):
        pass


def test_damage_found_while_reading(tmp_path):
    path = write_slide(tmp_path / "a.tif", NOISE)
    with tifffile.TiffFile(path) as tiff:
        offset = tiff.pages[0].dataoffsets[5]
    with path.open("r+b") as file:
        file.seek(offset)
        file.write(bytes(100))
    with open_scan(path) as scan, pytest.raises(InputError, match="cannot be read"):
        scan.read(0, 0, 400, 300, 1)


def test_limits(tmp_path, monkeypatch):
    path = write_slide(tmp_path / "a.tif", NOISE)
    with open_scan(path) as scan:
        for window in ((0, 5, 1), (10**5, 10**5, 1), (5, 5, 0), (5, 5, np.nan)):
            with pytest.raises(InputError):
                scan.read(0, 0, *window)
    state(monkeypatch, bounds_x=0, bounds_y=0, bounds_width=400_000, bounds_height=400_000)
    with pytest.raises(InputError, match="gigapixels"), open_scan(path):
        pass
