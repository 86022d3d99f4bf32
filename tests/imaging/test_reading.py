import struct
import subprocess
import sys
import zlib

import cv2
import numpy as np
import pytest
from PIL import Image, ImageOps

from cervai.errors import InputError
from cervai.imaging.orientation import Orientation
from cervai.imaging.reading import IMAGE_SUFFIXES, as_rgb, orientation_of, read_image, read_picture
from tests.helpers import cell, save
from tests.slides import smear

PIXELS = cell(0)[0]


@pytest.mark.parametrize("name", ["a.BMP", "b.png", "клетка 细胞.TIF", "d.WebP", "e.jp2"])
def test_lossless_formats_give_the_same_pixels(tmp_path, name):
    assert np.array_equal(read_image(save(tmp_path / name, PIXELS, lossless=True)), PIXELS)


@pytest.mark.parametrize(("mode", "name"), [("CMYK", "a.jpg"), ("CMYK", "a.tif"), ("P", "a.png")])
def test_other_colour_modes_keep_their_colours(tmp_path, mode, name):
    Image.fromarray(PIXELS).convert(mode, palette=Image.Palette.ADAPTIVE).save(tmp_path / name)
    assert np.abs(read_image(tmp_path / name) - PIXELS.astype(int)).mean() < 3


def test_transparency_becomes_white_glass(tmp_path):
    alpha = np.full(PIXELS.shape[:2], 255, np.uint8)
    alpha[:10] = 0
    image = read_image(save(tmp_path / "a.png", np.dstack([PIXELS, alpha])))
    assert (image[:10] == 255).all()
    assert np.array_equal(image[10:], PIXELS[10:])


@pytest.mark.parametrize("bits", [8, 10, 12, 14, 16])
@pytest.mark.parametrize("suffix", [".png", ".tif"])
@pytest.mark.parametrize("grey", [True, False])
def test_deep_images_are_scaled_not_clipped(tmp_path, bits, suffix, grey):
    expected = PIXELS[..., :1] if grey else PIXELS
    deep = np.rint(expected / 255 * (2**bits - 1)).astype(np.uint16)
    cv2.imwrite(str(tmp_path / f"a{suffix}"), deep[..., ::-1])
    image = read_image(tmp_path / f"a{suffix}")
    assert image.shape == PIXELS.shape
    assert np.abs(image - expected.astype(int)).max() <= 1


@pytest.mark.parametrize("name", ["a.jpg", "a.png", "a.tif", "a.webp"])
def test_exif_rotation_is_applied_once(tmp_path, name):
    exif = Image.Exif()
    exif[0x0112] = 6
    image = read_image(save(tmp_path / name, np.rot90(PIXELS), exif=exif))
    assert np.abs(image - PIXELS.astype(int)).mean() < 3


def test_arrays_are_read_like_files():
    assert np.array_equal(as_rgb(PIXELS / 255), PIXELS)
    with pytest.raises(InputError, match="shape"):
        as_rgb(PIXELS.transpose(2, 0, 1))


def test_bad_files_name_their_cause(tmp_path):
    whole = save(tmp_path / "whole.png", PIXELS).read_bytes()
    (tmp_path / "cut.png").write_bytes(whole[: len(whole) // 2])
    (tmp_path / "empty.png").touch()
    Image.new("1", (13_000, 13_000)).save(tmp_path / "huge.png")
    plane = Image.fromarray(PIXELS)
    plane.save(tmp_path / "stack.tif", save_all=True, append_images=[plane])
    causes = {"cut.png": "truncated", "empty.png": "not a readable", "gone.png": "no such file"}
    for name, cause in (causes | {"huge.png": "150 million", "stack.tif": "stack"}).items():
        with pytest.raises(InputError, match=cause):
            read_image(tmp_path / name)


@pytest.mark.parametrize("tag", range(1, 9))
@pytest.mark.parametrize(
    ("name", "mode"), [("a.png", "RGB"), ("a.jpg", "RGB"), ("a.tif", "RGB"), ("a.tif", "YCbCr")]
)
def test_the_orientation_given_is_the_one_read(tmp_path, tag, name, mode):
    stored = Image.fromarray(smear())
    stored.getexif()[0x0112] = tag
    stored.convert(mode).save(
        tmp_path / name,
        exif=stored.getexif(),
        **{"compression": "tiff_lzw"} if "tif" in name else {},
    )
    orientation, image = orientation_of(tmp_path / name), read_image(tmp_path / name)
    assert (orientation.tag, orientation.size) == (tag, stored.size)
    assert np.array_equal(orientation.upright(smear()), ImageOps.exif_transpose(stored))
    assert np.abs(image - orientation.upright(smear()).astype(int)).mean() < 4


def test_points_turn_with_their_pixels():
    stored = np.arange(12).reshape(3, 4)
    for tag in range(1, 9):
        orientation = Orientation(tag, (4, 3))
        upright, point = orientation.upright(stored), orientation.to_upright([1.5, 0.5])
        assert upright[int(point[1]), int(point[0])] == stored[0, 1]
        assert orientation.to_stored(point).tolist() == [1.5, 0.5]
        assert np.array_equal(orientation.inverse.upright(upright), stored)
        assert orientation.turns == (tag != 1)


@pytest.mark.parametrize("name", ["a.png", "a.jpg", "a.bmp", "a.tif"])
@pytest.mark.parametrize(("dpi", "microns"), [(50_800, 0.5), (72, None), (1200, None)])
def test_fields_state_their_microns(tmp_path, name, dpi, microns):
    path = save(tmp_path / name, PIXELS, dpi=(dpi, dpi))
    assert read_picture(path).microns == pytest.approx(microns)


def test_a_dim_png_keeps_the_depth_that_it_states(tmp_path):
    dim = smear() // 5
    content = cv2.imencode(".png", dim[..., ::-1].astype(np.uint16) * 257)[1].tobytes()
    chunk = b"sBIT" + bytes([12] * 3)
    chunk = struct.pack(">I", 3) + chunk + struct.pack(">I", zlib.crc32(chunk))
    (tmp_path / "a.png").write_bytes(content[:33] + chunk + content[33:])
    assert np.array_equal(read_image(tmp_path / "a.png"), dim)


def test_floats_may_overshoot_but_must_be_numbers():
    floats = smear() / 240
    floats[0, :20] = -0.01
    assert np.abs(as_rgb(floats) - floats.clip(0, 1) * 255).max() < 0.6
    for wrong, cause in ((np.nan, "not numbers"), (-5, "not within"), (1e6, "not within")):
        floats[:20] = wrong
        with pytest.raises(InputError, match=cause):
            as_rgb(floats)


@pytest.mark.parametrize("options", [{}, {"restart_marker_blocks": 2}, {"progressive": True}])
def test_a_jpeg_may_lack_its_end_marker_but_no_pixels(tmp_path, options):
    path = save(tmp_path / "a.jpg", smear(height=48, width=64), **options)
    whole, expected = path.read_bytes(), read_image(path)
    path.write_bytes(whole + b"a video, as in a motion photograph")
    assert np.array_equal(read_image(path), expected)
    if "progressive" not in options:
        path.write_bytes(whole[:-2])
        assert np.array_equal(read_image(path), expected)
    for length in range(len(whole) - 150, len(whole) - 10):
        path.write_bytes(whole[:length])
        with pytest.raises(InputError, match="cannot be read"):
            read_image(path)


def test_a_phone_s_further_frames_are_passed_over_and_an_animation_is_refused(tmp_path):
    frames = {"save_all": True, "append_images": [Image.fromarray(smear(1))]}
    first = read_image(save(tmp_path / "a.JPG", smear(), format="MPO", **frames))
    assert np.abs(first - smear().astype(int)).mean() < 4
    for name in ("a.png", "a.webp", "a.gif"):
        with pytest.raises(InputError, match="animation"):
            read_image(save(tmp_path / name, smear(), **frames))


def test_a_phone_s_64_megapixels_are_read(tmp_path):
    Image.new("L", (9248, 6936), 200).save(tmp_path / "a.jpg")
    assert read_image(tmp_path / "a.jpg").shape == (6936, 9248, 3)


@pytest.mark.parametrize(
    ("name", "named"),
    [
        ("a.HEIC", "HEIF"),
        ("a.heif", "HEIF"),
        ("a.dng", "raw"),
        ("a.jxl", "JPEG XL"),
        ("a.czi", "Zeiss"),
        ("a.nd2", "Nikon"),
        ("a.isyntax", "Philips"),
        ("a.kfb", "KFBIO"),
        ("a.dcm", "DICOM"),
    ],
)
def test_other_formats_are_named_unless_they_are_only_renamed(tmp_path, name, named):
    path = tmp_path / name
    assert path.suffix.lower() in IMAGE_SUFFIXES
    path.write_bytes(bytes(200))
    with pytest.raises(InputError, match=named):
        read_image(path)
    assert np.array_equal(read_image(save(path, PIXELS, format="PNG")), PIXELS)


def test_an_ordinary_picture_needs_no_slide_library(tmp_path):
    code = (
        "import sys, pathlib; from cervai.imaging import reading, slides;"
        "reading.read_image(pathlib.Path(sys.argv[1]));"
        "assert not {'tifffile', 'openslide', 'imagecodecs'} & set(sys.modules)"
    )
    subprocess.run([sys.executable, "-c", code, save(tmp_path / "a.png", PIXELS)], check=True)
