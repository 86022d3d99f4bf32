"""However a TIFF stores a picture, it reads the same, or is refused."""

import numpy as np
import pytest
import tifffile
from PIL import Image

from cervai.errors import InputError
from cervai.imaging import reading
from cervai.imaging.formats import tiff, tiff_pages, tiff_planes
from cervai.imaging.reading import orientation_of, read_image
from cervai.imaging.slides import is_slide, open_scan, scenes_of
from tests.slides import smear

PIXELS = smear()
TILED = {"tile": (64, 64)}


@pytest.fixture
def path(tmp_path):
    return tmp_path / "a.tif"


def deepened(pixels, bits):
    return np.rint(pixels / 255 * (2**bits - 1)).astype(np.uint16)


def error(image, expected=PIXELS):
    return np.abs(image - expected.astype(int))


@pytest.mark.parametrize("seed", range(80))
def test_one_picture_reads_alike_over_depth_tiling_planes_and_byte_order(path, seed):
    random = np.random.default_rng(seed)

    def one_of(*choices):
        return choices[random.integers(len(choices))]

    pixels = smear(seed, *random.integers(60, 300, 2))
    bits = one_of(8, 10, 12, 14, 16, None)
    stored = deepened(pixels, bits) if bits else (pixels / one_of(1, 255)).astype(np.float32)
    if bits == 8:
        stored = one_of(pixels, stored)
    if stored.dtype != np.uint8:
        stored[5, 7] = 65535  # A hot pixel.
    options = {
        "byteorder": one_of("<", ">"),
        "bigtiff": one_of(True, False),
        "compression": one_of(None, "zlib", "lzw", "zstd"),
        "photometric": "rgb",
        **one_of({"tile": (32, 48)}, {"rowsperstrip": 7}, {}),
    }
    layout = one_of("together", "planar", "pages")
    if layout != "together":
        stored = np.moveaxis(stored, 2, 0)
    if layout == "planar":
        options["planarconfig"] = "separate"
    if layout == "pages":
        options |= {"photometric": "minisblack", "metadata": {"axes": "CYX"}}
    tifffile.imwrite(path, stored, ome=one_of(True, False), **options)
    image = read_image(path)
    with open_scan(path) as scan:
        assert np.array_equal(scan.read(20, 10, 35, 45), image[10:55, 20:55])
    wrong = error(image, pixels)
    wrong[5, 7] = 0
    assert wrong.max() == 0


@pytest.mark.parametrize(
    "options",
    [
        {"ome": True, "metadata": {"SignificantBits": 12}},
        {"extratags": [(281, "H", 3, (4095,) * 3)]},
        {"bitspersample": 12},
    ],
)
def test_a_dim_picture_keeps_the_depth_that_it_states(path, options):
    tifffile.imwrite(path, deepened(PIXELS // 5, 12), photometric="rgb", **options)
    assert np.array_equal(read_image(path), PIXELS // 5)


@pytest.mark.parametrize(("bits", "stated"), [(12, 16), (14, 16), (16, 16), (16, 12)])
def test_a_converter_s_default_depth_and_shifted_bits_do_not_mislead(path, bits, stated):
    tifffile.imwrite(path, deepened(PIXELS, bits), ome=True, metadata={"SignificantBits": stated})
    assert np.array_equal(read_image(path), PIXELS)


def test_pale_cells_stay_pale_where_white_is_zero(path):
    density = (255 - PIXELS[..., 0]) // 4
    tifffile.imwrite(path, deepened(density, 16), photometric="miniswhite")
    assert np.array_equal(read_image(path)[..., 0], 255 - density)


@pytest.mark.parametrize("kind", ["ome", "imagej"])
def test_a_crop_that_kept_its_source_s_description_is_read(path, kind):
    tifffile.imwrite(path, np.stack([PIXELS] * 2), metadata={"axes": "ZYXS"}, **{kind: True})
    description = tifffile.tiffcomment(path)
    Image.fromarray(PIXELS[:50, :70]).save(path, description=description, compression="tiff_lzw")
    picture = reading.read_picture(path)
    assert np.array_equal(picture.pixels, PIXELS[:50, :70])
    assert "describes other pages" in picture.notes[0]


def test_one_scale_holds_for_a_whole_slide(path):
    half_dark = np.vstack([smear(0, 600, 300), smear(1, 600, 300) // 6])
    for pixels in (half_dark, half_dark[600:]):
        tifffile.imwrite(path, deepened(pixels, 12), append=True, metadata=None, **TILED)
    for scene, top in ((0, 600), (1, 0)):
        with open_scan(path, scene) as scan:
            assert np.array_equal(scan.read(0, top, 300, 600), half_dark[600:])


def test_a_bright_part_that_the_sample_missed_is_not_clipped(path, monkeypatch):
    monkeypatch.setattr(tiff_planes.Plane, "windows", lambda plane, most: [(0, 0, 200, 150)])
    tifffile.imwrite(path, np.vstack([deepened(PIXELS, 10), deepened(PIXELS, 16)]), **TILED)
    with pytest.raises(InputError, match="far brighter"):
        read_image(path)


@pytest.mark.parametrize("mode", ["1", "L", "LA", "P", "RGB", "RGBA", "RGBX", "CMYK", "YCbCr"])
@pytest.mark.parametrize("compression", ["tiff_lzw", "jpeg"])
def test_eight_bit_fields_are_as_pillow_shows_them(path, mode, compression):
    picture = Image.fromarray(PIXELS).convert(mode)
    if mode.endswith("A"):
        picture.putalpha(Image.fromarray(smear(1)[..., 0]))
    picture.save(path, compression=compression if mode not in ("1", "P") else "packbits")
    with Image.open(path) as expected:
        assert np.array_equal(read_image(path), reading.as_rgb(expected))


@pytest.mark.parametrize("tiling", [{}, TILED])
def test_colour_spaces(path, tiling):
    grey, rgb = PIXELS[..., 1], Image.fromarray(PIXELS)
    indexed = rgb.quantize()
    palette = np.resize(indexed.getpalette(), (256, 3)).T.astype(np.uint16) * 257
    junk = np.dstack([PIXELS, 0 * grey])
    for stored, options, expected in [
        (255 - grey, {"photometric": "miniswhite"}, grey[..., None]),
        (deepened(255 - grey, 16), {"photometric": "miniswhite"}, grey[..., None]),
        (np.asarray(indexed), {"colormap": palette}, PIXELS),
        (np.asarray(rgb.convert("CMYK")), {"photometric": "separated"}, PIXELS),
        (np.asarray(rgb.convert("YCbCr")), {"photometric": "ycbcr", "compression": "lzw"}, PIXELS),
        (PIXELS, {"compression": "jpeg", "compressionargs": {"level": 98}}, PIXELS),
        (junk, {"extrasamples": ["unspecified"]}, PIXELS),
        (junk, {"extrasamples": ["unassalpha"]}, np.array(255)),
        (np.dstack([deepened(PIXELS, 12), deepened(grey | 255, 16)]), {}, PIXELS),
        (np.dstack([PIXELS // 2, grey * 0 + 128]), {"extrasamples": [1]}, PIXELS // 2 + 127),
    ]:
        tifffile.imwrite(path, stored, **options, **tiling)
        assert error(read_image(path), expected).mean() < 2, options


def test_a_slide_is_not_turned(path):
    tifffile.imwrite(path, PIXELS, extratags=[(274, "H", 1, 6)], **TILED)
    assert not orientation_of(path).turns
    assert np.array_equal(read_image(path), PIXELS)


def test_tiles_that_were_left_out_are_blank_glass(path):
    tiles = iter([deepened(PIXELS[:64, :64], 12), None])
    tifffile.imwrite(path, tiles, shape=(64, 128, 3), dtype=np.uint16, **TILED)
    with open_scan(path) as scan:
        assert np.array_equal(scan.read(0, 0, 64, 64), PIXELS[:64, :64])
        assert (scan.read(64, 0, 64, 64) == 255).all()
        assert scan.is_blank(90, 0, 30, 64)


@pytest.mark.parametrize(
    "options",
    [{}, {"byteorder": ">", "planarconfig": "separate"}, {"compression": "lzw", "rowsperstrip": 9}],
)
def test_strips_too_large_for_one_array_are_read_by_window(path, monkeypatch, options):
    for module in (reading, tiff, tiff_pages):
        monkeypatch.setattr(module, "PIXEL_LIMIT", 10_000)
    stored = deepened(PIXELS, 12)
    stored = np.moveaxis(stored, 2, 0) if "planarconfig" in options else stored
    tifffile.imwrite(path, stored, photometric="rgb", **options)
    assert is_slide(path)
    with open_scan(path) as scan:
        assert np.array_equal(scan.read(30, 40, 90, 80), PIXELS[40:120, 30:120])
    with pytest.raises(InputError, match="cervai screen"):
        read_image(path)


@pytest.mark.parametrize(
    "options",
    [
        {"compression": "zlib", "metadata": None, **TILED},
        {"metadata": None},
        {"imagej": True, "metadata": {"axes": "ZYXS"}},
        {"ome": True, "metadata": {"axes": "ZYXS"}, "compression": "jpeg", **TILED},
    ],
)
def test_a_truncated_file_is_refused_or_lacks_nothing(path, options):
    def everything():
        pictures = []
        for scene in range(len(scenes_of(path))):
            with open_scan(path, scene) as scan:
                pictures.append((scan.preview(500).tobytes(), scan.notes))
        return pictures

    tifffile.imwrite(path, np.stack([PIXELS, PIXELS]), **options)
    whole, expected = path.read_bytes(), everything()
    ends = range(len(whole) - 400, len(whole), 13)
    for length in [*range(4, 400, 13), *range(400, len(whole), len(whole) // 30), *ends]:
        path.write_bytes(whole[:length])
        try:
            assert everything() == expected, length
        except InputError as refusal:
            assert "Copy" in str(refusal)


@pytest.mark.parametrize("kept", [0.5, 0.8, 0.95])
def test_a_pyramid_that_was_cut_short_is_refused(path, kept):
    with tifffile.TiffWriter(path) as file:
        for step in (1, 2, 4):
            file.write(PIXELS[::step, ::step], subfiletype=int(step > 1), metadata=None, **TILED)
    whole = path.read_bytes()
    path.write_bytes(whole[: int(kept * len(whole))])
    with pytest.raises(InputError, match="truncated"):
        read_image(path)


@pytest.mark.parametrize("compression", ["zlib", "lzw", "jpeg", "jpeg2000"])
@pytest.mark.parametrize("scenes", [1, 2])
def test_a_damaged_tile_is_refused(path, compression, scenes):
    tifffile.imwrite(path, np.stack([PIXELS] * scenes), compression=compression, **TILED)
    with tifffile.TiffFile(path) as file:
        offset, count = file.pages[0].dataoffsets[1], file.pages[0].databytecounts[1]
    with path.open("r+b") as file:
        file.seek(offset + count * 3 // 4)
        file.write(bytes(count - count * 3 // 4))
    with pytest.raises(InputError, match="Copy"), open_scan(path) as scan:
        scan.preview(500)
