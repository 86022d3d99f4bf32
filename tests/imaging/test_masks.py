import cv2
import numpy as np
import pytest
import tifffile
from PIL import Image
from scipy import ndimage

from cervai.errors import InputError
from cervai.imaging.legend import MaskCensus
from cervai.imaging.masks import apply_legend, fill_contours, read_codes
from tests.helpers import cell, save

MASK = cell(1)[1]
CELL = MASK > 0
RING = ndimage.binary_dilation(CELL, iterations=2) & ~CELL
SPECKS = np.random.default_rng(0).random(CELL.shape) < 0.001


def decoded(path, *others):
    """The first mask, as it is read in a dataset with the others."""
    census = MaskCensus()
    for each in (path, *others):
        census.add(read_codes(each))
    return apply_legend(read_codes(path), census.legend())


def discs(count):
    """Instance labels, of several sizes. Some touch."""
    labels = np.zeros((120, 160), np.uint16)
    for n in range(count):
        cv2.circle(labels, (24 + 34 * (n % 4), 22 + 38 * (n // 4)), 18 if n % 4 else 4, n + 1, -1)
    return labels


@pytest.mark.parametrize(
    "values",
    [
        [0, 1, 2],
        [0, 2, 1],
        [0, 128, 255],
        [0, 255, 128],
        [(0, 0, 0), (255, 0, 0), (0, 0, 255)],
        [(255, 0, 0), (0, 0, 128), (0, 0, 255)],
    ],
)
def test_cytoplasm_and_nucleus_are_told_apart(tmp_path, values):
    assert np.array_equal(decoded(save(tmp_path / "m.png", np.uint8(values)[MASK])), MASK)


@pytest.mark.parametrize("inside", [1, 255, (0, 200, 0)])
def test_one_marked_value_is_the_whole_cell(tmp_path, inside):
    pixels = np.uint8([np.zeros_like(inside), inside, inside])[MASK]
    assert np.array_equal(decoded(save(tmp_path / "m.png", pixels)), MASK > 0)


@pytest.mark.parametrize(
    ("indices", "palette"),
    [
        ([0, 1, 2], [0, 0, 0, 0, 0, 1, 0, 1, 0]),
        ([0, 1, 2], [0] * 9),
        ([0, 1, 2], [68, 1, 84, 33, 145, 140, 253, 231, 37]),
        ([2, 0, 1], [255, 0, 0, 0, 255, 0, 0, 0, 0]),
    ],
)
def test_palette_masks_keep_their_labels(tmp_path, indices, palette):
    picture = Image.fromarray(np.uint8(indices)[MASK])
    picture.putpalette(palette)
    picture.save(tmp_path / "m.png")
    assert np.array_equal(decoded(tmp_path / "m.png"), MASK)


@pytest.mark.parametrize(("inside", "quality"), [(255, 75), (255, 30), (128, 90), (1, 95)])
def test_jpeg_noise_is_no_region(tmp_path, inside, quality):
    masks = [cell(seed)[1] > 0 for seed in range(6)]
    paths = [
        save(tmp_path / f"{n}.jpg", np.uint8(inside * mask), quality=quality)
        for n, mask in enumerate(masks)
    ]
    found = decoded(*paths)
    assert found.max() == 1
    assert (found != masks[0]).mean() <= (0.005 if inside == 1 else 0)


@pytest.mark.parametrize(
    ("values", "quality"),
    [([0, 255, 128], 75), ([0, 50, 255], 95), ([0, 1, 2], 95), ([0, 1, 255], 95), ([0, 3, 3], 30)],
)
def test_a_jpeg_that_would_lose_a_region_is_refused(tmp_path, values, quality):
    with pytest.raises(InputError, match="Export it as PNG"):
        decoded(save(tmp_path / "m.jpg", np.uint8(values)[MASK], quality=quality))


@pytest.mark.parametrize("finer", [2, 8])
def test_smoothed_edges_are_no_region(tmp_path, finer):
    large = np.zeros((64 * finer, 64 * finer), np.uint8)
    cv2.circle(large, (32 * finer, 32 * finer), 20 * finer, 255, -1)
    smooth = cv2.resize(large, (64, 64), interpolation=cv2.INTER_AREA)
    assert np.array_equal(decoded(save(tmp_path / "m.png", smooth)), smooth > 127)


@pytest.mark.parametrize("regions", [CELL, MASK])
@pytest.mark.parametrize("palette", [None, [0, 0, 0, 128, 0, 0, 0, 128, 0] + [224, 224, 192] * 253])
def test_a_void_border_is_background(tmp_path, regions, palette):
    picture = Image.fromarray(np.uint8(regions + 255 * RING))
    if palette:
        picture.putpalette(palette)
    picture.save(tmp_path / "m.png")
    assert np.array_equal(decoded(tmp_path / "m.png"), regions)


@pytest.mark.parametrize(
    "pixels",
    [
        255 * CELL + 128 * RING,
        255 * RING,
        CELL * (1 + SPECKS),
    ],
    ids=["rim", "outline", "specks"],
)
def test_rims_outlines_and_specks_are_asked_about(tmp_path, pixels):
    with pytest.raises(InputError, match="mask_values"):
        decoded(save(tmp_path / "m.png", np.uint8(pixels)))


@pytest.mark.parametrize("photometric", ["minisblack", "miniswhite"])
@pytest.mark.parametrize("inside", [True, np.uint8(255), np.uint16(40_000), np.float32(1), 1, 1.0])
def test_a_tiff_is_read_by_its_stored_values(tmp_path, photometric, inside):
    tifffile.imwrite(tmp_path / "m.tif", CELL * inside, photometric=photometric)
    assert np.array_equal(decoded(tmp_path / "m.tif"), CELL)


@pytest.mark.parametrize("values", [MASK.astype(">u4"), MASK.astype(">f4"), MASK / 2])
def test_a_tiff_of_any_type_keeps_its_regions(tmp_path, values):
    tifffile.imwrite(tmp_path / "m.tif", values, compression="zlib")
    assert np.array_equal(decoded(tmp_path / "m.tif"), MASK)


def test_a_tiff_is_turned_upright_and_a_stack_is_refused(tmp_path):
    tifffile.imwrite(tmp_path / "m.tif", np.rot90(MASK), extratags=[(274, "H", 1, 6)])
    assert np.array_equal(read_codes(tmp_path / "m.tif"), MASK)
    tifffile.imwrite(tmp_path / "m.tif", np.stack([MASK, MASK]))
    with pytest.raises(InputError, match="several planes"):
        read_codes(tmp_path / "m.tif")


def drawn_cell(radius, off_centre):
    labels = cv2.circle(np.zeros((90, 110), np.uint8), (50, 45), radius, 1, -1)
    return cv2.circle(labels, (50 + off_centre, 45), 14, 2, -1)


def test_scant_cytoplasm_is_read_under_the_usual_labels(tmp_path):
    assert np.array_equal(decoded(save(tmp_path / "m.png", drawn_cell(17, 0))), drawn_cell(17, 0))


def test_a_nucleus_at_its_cell_s_edge_is_not_taken_for_a_second_cell(tmp_path):
    with pytest.raises(InputError, match="mask_values"):
        decoded(save(tmp_path / "m.png", drawn_cell(25, 20)))


def test_an_inverted_lookup_table_is_only_for_show(tmp_path):
    picture = Image.fromarray(np.uint8(255 * CELL))
    picture.putpalette([level for level in range(255, -1, -1) for _ in "RGB"])
    picture.save(tmp_path / "m.png")
    assert np.array_equal(read_codes(tmp_path / "m.png"), 255 * CELL)


@pytest.mark.parametrize("paint", [(0, 0, 0, 255), (255, 0, 0, 90), (0, 255)])
def test_paint_on_a_transparent_ground_is_the_cell(tmp_path, paint):
    pixels = np.uint8([(*paint[:-1], 0), paint, paint])[MASK]
    assert np.array_equal(decoded(save(tmp_path / "m.png", pixels)), CELL)


@pytest.mark.parametrize("counts", [[12], [2], [2, 1, 1, 1], [1, 3, 7]])
def test_instance_labels_are_all_cells(tmp_path, counts):
    paths = [save(tmp_path / f"{n}.png", discs(count)) for n, count in enumerate(counts)]
    assert np.array_equal(decoded(*paths), discs(counts[0]) > 0)


def test_a_third_region_is_no_instance(tmp_path):
    pixels = MASK.copy()
    pixels[:8, :8] = 3
    with pytest.raises(InputError, match="0, 1, 2, 3"):
        decoded(save(tmp_path / "m.png", pixels))


@pytest.mark.parametrize("values", [[255, 0, 0], [50, 100, 150], [1, 2, 2]])
def test_unclear_values_are_asked_about(tmp_path, values):
    with pytest.raises(InputError, match="mask_values"):
        decoded(save(tmp_path / "m.png", np.uint8(values)[MASK]))


def test_contours_are_x_then_y(tmp_path):
    (tmp_path / "cyt.dat").write_text("9.5,1.5\n30.5,1.5\n30.5,12.5\n9.5,12.5\n9.5,1.5\n")
    (tmp_path / "nuc.dat").write_text("19.5,4.5\n24.5,4.5\n24.5,7.5\n19.5,7.5\n")
    expected = np.zeros((20, 40))
    expected[2:13, 10:31], expected[5:8, 20:25] = 1, 2
    filled = fill_contours([tmp_path / "cyt.dat", tmp_path / "nuc.dat"], (20, 40))
    assert np.array_equal(filled, expected)


def test_a_given_value_that_no_mask_holds_is_refused():
    census = MaskCensus()
    census.add(np.int32([0, 128, 255])[MASK])
    with pytest.raises(InputError, match="0, 128, 255"):
        census.legend(((128,), (254,)))
