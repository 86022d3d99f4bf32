import os
import zipfile

import numpy as np
import pytest

from cervai.data.cutting import cut_slides
from cervai.data.inputs import find_inputs, find_scans
from cervai.data.options import DataOptions
from cervai.data.readers import read_table
from cervai.errors import InputError
from tests.data.drawing import export, points
from tests.helpers import cell, save

NO_DATA = [".DS_Store", "Thumbs.db", "README", "LICENSE.txt", "readme.md", "report.html", "a.pdf"]
NO_PIXELS = ["Results.csv", "patients.xls", "lost.geojson", "list.txt", "001_cyt01.dat"]
UNREAD = ["s.scanner", "more.zip", "more.tar.gz", "IM0001", "Data0001.dat", "a.png.part"]


def picture(path):
    return save(path, np.zeros((4, 4, 3), np.uint8))


def write(root, names, text="?"):
    for name in names:
        if name.lower().endswith((".png", ".jpg", ".bmp")):
            picture(root / name)
        else:
            (root / name).parent.mkdir(parents=True, exist_ok=True)
            (root / name).write_text(text)
    return root


def named(left_out):
    return sorted(entry.image for entry in left_out)


def random_dataset(root, layout, random):
    """Its images and masks, and the further files that training, or also grading, must report."""
    folders = ["NILM", "HSIL/é"] if layout == "folders" else ["p1", "p2/visit 1"]
    images = [f"{folders[n % 2]}/c{n}.png" for n in range(random.integers(4, 9))]
    masks = [name.replace(".png", "_mask.png") for name in images if random.random() < 0.4]

    def scattered(names):
        return [
            f"{random.choice(['', *folders])}/{n}".lstrip("/")
            for n in names
            if random.random() < 0.6
        ]

    no_pixels, unread = scattered(NO_PIXELS), scattered([*UNREAD, "nobody_mask.png"])
    write(root, images + masks + scattered(NO_DATA) + no_pixels + unread)
    for name in scattered(["gone.png", "gone"]):
        (root / name).symlink_to(root / "nowhere")
        unread.append(name)
    if layout == "manifest":
        rows = "".join(f"{name},NILM\n" for name in images[1:])
        (root / "manifest.csv").write_text(f"image,label\n{rows}")
    for name in images[1:] if layout == "marks" else ():
        export((root / name).with_suffix(".geojson"), points([(1, 1, "NILM")]))
    return images, masks, no_pixels, unread


@pytest.mark.parametrize("layout", ["folders", "manifest", "marks"])
@pytest.mark.parametrize("seed", range(8))
def test_every_file_is_used_reported_or_no_data(tmp_path, layout, seed):
    images, masks, no_pixels, unread = random_dataset(tmp_path, layout, np.random.default_rng(seed))
    table = read_table(tmp_path)
    used = {*table.rows["image"], *table.rows.get("mask", ())} - {""}
    assert used >= set(images[1:])
    assert sorted([*used, *named(table.left_out)]) == sorted(images + masks + no_pixels + unread)

    inputs, left_out = find_inputs(tmp_path, None)
    graded = [each.name for each in inputs]
    assert sorted(graded + named(left_out)) == sorted(images + unread)
    assert set(graded) >= set(images)
    assert find_scans(tmp_path)[1:] == (graded, left_out)


def test_a_folder_that_cannot_be_opened_is_reported(tmp_path, monkeypatch):
    write(tmp_path, ["NILM/a.png", "HSIL/b.png", "HSIL/closed/c.png"])
    scandir = os.scandir

    def guarded(path):
        if str(path).endswith("closed"):
            raise PermissionError(13, "Permission denied")
        return scandir(path)

    monkeypatch.setattr(os, "scandir", guarded)
    assert named(read_table(tmp_path).left_out) == named(find_scans(tmp_path)[2]) == ["HSIL/closed"]


def test_formats_that_cannot_be_read_never_vanish(tmp_path):
    names = ["NILM/p.heif", "NILM/s.kfb", "NILM/x.zip"]
    table = read_table(write(tmp_path, names))
    assert sorted([*table.rows["image"], *named(table.left_out)]) == names
    _, scans, left_out = find_scans(tmp_path)
    assert sorted(scans + named(left_out)) == names


def test_a_list_of_the_classes_is_not_taken_for_annotations(tmp_path):
    write(tmp_path, ["NILM/a.png", "HSIL/b.png", "info.json"], '{"categories": ["NILM", "HSIL"]}')
    assert named(read_table(tmp_path).left_out) == ["info.json"]


def test_names_that_only_hint_at_masks_are_graded(tmp_path):
    project = ["qp/project.qpproj", "qp/data/1/thumbnail.jpg", "qp/data/1/data.qpdata"]
    write(tmp_path, ["biopsy_seg.png", "labels/a.png", *project])
    assert find_scans(tmp_path)[1:] == (["biopsy_seg.png", "labels/a.png"], [])


def test_a_mask_is_passed_over_only_if_it_looks_like_one(tmp_path):
    image, mask = cell(0)
    photographs = ["a.png", "a_label.png", "c1.png", "labels/c1.png", "masks/lone.png"]
    for name in photographs:
        save(tmp_path / name, image)
    save(tmp_path / "a_mask.png", mask)
    save(tmp_path / "masks/c1.jpg", 255 * (mask > 0).astype(np.uint8))
    assert find_scans(tmp_path)[1:] == (photographs, [])


def test_a_folder_without_images_names_what_it_holds(tmp_path):
    write(tmp_path, ["s.kfb.zip"])
    for find in (read_table, find_scans, lambda path: find_inputs(path, None)):
        with pytest.raises(InputError, match=r"s\.kfb\.zip: it is an archive"):
            find(tmp_path)


@pytest.mark.parametrize(
    ("names", "note"),
    [
        (
            "im_Parabasal/001.bmp im_Parabasal/001_cyt01.dat im_Parabasal/CROPPED/001_01.bmp "
            "im_Parabasal/CROPPED/001_01_cyt.dat im_Parabasal/CROPPED/001_01_nuc.dat",
            "1 whole fields",
        ),
        (
            "train/train/Type_1/1.jpg additional_Type_1_v2/Type_1/0.jpg test/test/0.jpg "
            "removed_files.csv fixed_labels_v2.csv solution_stg1_release.csv",
            "1 test photographs",
        ),
        ("NL/NL_1_(1).jpg NL/Results.csv", "partial"),
        ("normal_columnar/111111-222222-001.BMP results.xls", "partial"),
    ],
)
def test_public_sets_report_only_what_is_not_theirs(tmp_path, names, note):
    table = read_table(write(tmp_path, [*names.split(), "mine.zip"]))
    assert named(table.left_out) == ["mine.zip"]
    assert note in " ".join(table.notes)


def test_cric_names_absent_and_unmarked_fields_and_disputed_cells(tmp_path):
    header = "image_filename,bethesda_system,nucleus_x,nucleus_y\n"
    rows = "a.png,HSIL,1,1\na.png,HSIL,2,2\na.png,SCC,2,2\nabsent.png,SCC,1,1\n"
    write(tmp_path, ["a.png", "b.png", "classifications.csv"], header + rows)
    inputs, left_out = find_inputs(tmp_path, 96)
    assert [each.point for each in inputs] == [(1, 1)]
    assert (
        named(left_out) == named(read_table(tmp_path).left_out) == ["a.png", "absent.png", "b.png"]
    )


def test_a_manifest_accounts_for_files_however_it_names_them(tmp_path):
    rows = f"{tmp_path}/a.png,NILM,o/a.png\nx/../b.png,HSIL,\n"
    write(tmp_path, ["a.png", "b.png", "x/c.png", "o/a.png"])
    write(tmp_path, ["manifest.csv"], f"image,label,outline\n{rows}")
    assert named(read_table(tmp_path).left_out) == ["x/c.png"]


def test_own_column_names_need_a_table_that_has_them(tmp_path):
    write(tmp_path, ["a.png", "list.csv"], "file,class\na.png,HSIL\n")
    with pytest.raises(InputError, match=r"(?s)no labelled images.*file, class"):
        read_table(tmp_path)
    options = DataOptions(image_column="file")
    assert [each.name for each in find_inputs(tmp_path / "list.csv", 96, options)[0]] == ["a.png"]
    with pytest.raises(InputError, match=r"(?s)data\.image_column fits no table.*file, class"):
        read_table(tmp_path, options)
    with pytest.raises(InputError, match=r"data\.image_column needs a manifest"):
        read_table(write(tmp_path / "cells", ["NILM/a.png"]), options)


def test_settings_without_effect_are_refused_and_their_folders_are_accounted_for(tmp_path):
    write(tmp_path, ["cells/NILM/a.png", "drawn/b.png", "drawn/a.npy"])
    with pytest.raises(InputError, match=r"data\.mask_values does nothing"):
        read_table(tmp_path / "cells", DataOptions(mask_values="255"))
    with pytest.raises(InputError, match="no GeoJSON file"):
        read_table(tmp_path / "cells", DataOptions(marks=tmp_path / "drawn"))
    options = DataOptions(masks=tmp_path / "drawn")
    with pytest.raises(InputError, match="No mask in"):
        read_table(tmp_path / "cells", options)
    picture(tmp_path / "drawn/a.png")
    left_out = read_table(tmp_path / "cells", options).left_out
    assert named(left_out) == [str(tmp_path / "drawn" / name) for name in ("a.npy", "b.png")]


@pytest.mark.parametrize(
    ("kind", "name", "text"),
    [
        ("Label Studio", "project.json", '[{"annotations": [{"result": [{"from_name": "a"}]}]}]'),
        ("Pascal VOC", "a.xml", "<annotation>\n<object><bndbox/></object></annotation>"),
        ("ASAP", "a.xml", "<ASAP_Annotations><Annotations>"),
        ("NDPA", "a.ndpi.ndpa", "<annotations><ndpviewstate>"),
        ("ImageJ", "a_RoiSet.zip", "0001-0002.roi"),
        ("QuPath's own", "project.qpproj", "{}"),
        ("QuPath's own", "a.qpdata", "?"),
    ],
)
def test_other_annotation_formats_are_named_with_a_way_to_convert(tmp_path, kind, name, text):
    root = write(tmp_path / "data", ["HSIL/a.png", "NILM/b.png", name], text)
    if name.endswith(".zip"):
        with zipfile.ZipFile(root / name, "w") as archive:
            archive.writestr(text, "Iout")
    for read in (read_table, lambda path: cut_slides(path, DataOptions(), tmp_path / "out")):
        with pytest.raises(
            InputError, match=f"{kind}.*(to a manifest|to GeoJSON|as GeoJSON|as COCO)"
        ):
            read(root)
    assert find_scans(root)[2] == []
