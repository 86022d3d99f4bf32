from pathlib import Path, PurePosixPath

import pandas as pd
import pytest

from cervai.data.pairing import find_masks, with_masks
from cervai.data.table import SampleTable


def paired(*names):
    """Each image's mask, and why other masks are left out."""
    files = [PurePosixPath(name) for name in names]
    masks = find_masks(files)
    rows = pd.DataFrame({"image": [str(file) for file in files if file not in masks]})
    table = with_masks(SampleTable("", Path(), rows), masks)
    return dict(zip(table.rows["image"], table.rows["mask"], strict=True)), dict(table.left_out)


@pytest.mark.parametrize(
    ("image", "mask"),
    [
        ("{c}/{n}.png", "{c}/{n}_masks.tif"),
        ("{c}/{n}.png", "{c}/{n}_cp_masks.png"),
        ("{c}/{n}_img.tif", "{c}/{n}_masks.tif"),
        ("{c}/{n}.png", "{c}/{n}_label.png"),
        ("{c}/{n}.png", "{c}/{n}-GT.png"),
        ("{c}/{n}.png", "{c}/mask_{n}.png"),
        ("{c}/image{n}.png", "{c}/mask{n}.png"),
        ("{c}/{n}/image.png", "{c}/{n}/mask.png"),
        ("{c}/{n}.bmp", "{c}/{n}.bmp_mask.png"),
        ("{c}/{n}.bmp", "masks/{c}/{n}.bmp.png"),
        ("{c}/images/{n}.png", "{c}/labels/{n}.png"),
        ("{c}/{n}.png", "{c}_masks/{n}.png"),
        ("{c}/{n}.png", "Ground Truth/{c}/{n}.png"),
        ("images/{c}/{n}_seg.png", "masks/{c}/{n}_seg.png"),
        ("set/images/{c}/{c}{n}.png", "set/annotations/{c}{n}.png"),
        ("train_images/{c}/{n}.png", "train_labels/{c}/{n}.png"),
        ("JPEGImages/{c}/{n}.jpg", "SegmentationClass/{c}/{n}.png"),
        ("imagesTr/{c}_{n}_0000.png", "labelsTr/{c}_{n}.png"),
        ("annotations/{c}/{n}.png", "annotations/{c}/{n}_seg.png"),
    ],
)
def test_masks_are_known_by_the_names_that_tools_give_them(image, mask):
    pairs = {image.format(c=c, n=n): mask.format(c=c, n=n) for c in ("HSIL", "NILM") for n in "12"}
    assert paired(*pairs, *pairs.values()) == (pairs, {})


@pytest.mark.parametrize(
    "names",
    [
        ["HSIL/biopsy_seg.png", "HSIL/a.png", "NILM/biopsy.png"],
        ["labels/HSIL/1.png", "labels/NILM/1.png"],
        ["label_0/1.png", "label_1/1.png"],
        ["with_masks/HSIL/1.png", "other/HSIL/1.png"],
        ["HSIL/ann_1.png", "HSIL/bob_1.png", "HSIL/unmasked.png"],
    ],
)
def test_a_word_alone_makes_no_mask(names):
    assert find_masks(map(PurePosixPath, names)) == set()


def test_every_mask_without_an_image_is_listed():
    names = ["A/1.png", "A/1_seg.png", "A/2_seg.png", "A/1_flows.tif", "B/3_mask.png"]
    pairs, left_out = paired(*names)
    assert pairs == {"A/1.png": "A/1_seg.png"}
    assert sorted(left_out) == sorted(names[2:])
    assert "Cellpose" in left_out["A/1_flows.tif"]


def test_clashes_are_named():
    pairs, left_out = paired("A/1.png", "A/1_masks.tif", "A/1_cp_masks.png")
    assert pairs == {"A/1.png": ""}
    assert "A/1_cp_masks.png and A/1_masks.tif both match A/1.png" in left_out["A/1_masks.tif"]
    pairs, left_out = paired("A/1.png", "B/1.png", "masks/1.png")
    assert set(pairs.values()) == {""}
    assert "A/1.png and B/1.png" in left_out["masks/1.png"]
