import numpy as np
import pandas as pd
import pytest
import tifffile

from cervai import InputError
from cervai.data.demo import draw_field
from cervai.data.loading.bags import Bag, BagDataset
from cervai.data.options import DataOptions
from cervai.data.slides.reader import NO_PATIENTS, WORST_CELL, read_slides
from cervai.data.slides.survey import survey_slides
from cervai.data.slides.table import further_values
from cervai.inference.cell_table import CellTable
from tests.helpers import save, save_cells


def read(path, **options):
    return read_slides(path, DataOptions(**options))


def slides(table):
    found = table.rows.groupby("slide").agg(label=("label", "first"), images=("image", "size"))
    return {slide: (label, images) for slide, label, images in found.itertuples()}


def sheet(root, *lines, name="diagnoses.csv"):
    (root / name).write_text("\n".join(lines) + "\n", encoding="utf-8")
    return root / name


def tiled(path, pixels):
    path.parent.mkdir(parents=True, exist_ok=True)
    tifffile.imwrite(path, pixels, tile=(256, 256), photometric="rgb")


def test_class_folders_hold_slide_files_folders_and_named_fields(tmp_path):
    folders = ["HSIL/S-1001/a.png", "HSIL/S-1001/b.png"]
    save_cells(tmp_path, [*folders, "NILM/K7 (1).png", "NILM/k7 (2).png"])
    tiled(tmp_path / "NILM/scan.tif", draw_field(["NILM"], np.random.default_rng(0))[0])
    table = read(tmp_path)
    expected = {"HSIL/S-1001": ("HSIL", 2), "NILM/K7": ("NILM", 2), "NILM/scan.tif": ("NILM", 1)}
    assert slides(table) == expected
    assert table.rows["group"].nunique() == 3
    assert table.describe() == "Class folders: 3 slides, 2 classes, 3 groups, in 5 images"


@pytest.mark.parametrize("whole_folder", [True, False])
def test_a_sheet_names_slides_however_the_laboratory_writes_them(tmp_path, whole_folder):
    names = ["scans/C24-007/1.png", "scans/C24-007/2.png", "scans/C24-008_f1.png"]
    save_cells(tmp_path, [*names, "scans/C24-008_f2.png", "more/x.png", "stray.png"])
    tiled(tmp_path / "scans/c24-009.tif", draw_field(["NILM"], np.random.default_rng(0))[0])
    path = sheet(
        tmp_path,
        "Cytology, March;;;",
        "Slide ID;Patient No.;Diagnosis;HPV result",
        "c24-007;007;HSIL;pos",
        "C24-008;7;nilm;",
        "C24-009;8;NILM;neg",
        "more\\;9;Negative;neg",
    )
    table = read(tmp_path if whole_folder else path)
    counts = {slide: images for slide, (_, images) in slides(table).items()}
    assert counts == {"c24-007": 2, "C24-008": 2, "C24-009": 1, "more": 1}
    assert len(table.classes) == 2
    groups = table.slides.set_index("slide")["group"]
    assert groups["c24-007"] == groups["C24-008"] != groups["C24-009"]
    assert further_values(table.rows[table.rows["slide"] == "c24-007"]) == {"hpv_result": "pos"}
    assert [each.image for each in table.left_out] == ["stray.png"] * whole_folder


@pytest.mark.parametrize(
    ("header", "owners", "expected"),
    [
        ("slide", ["A", "a", "B"], ["A", "B"]),
        ("patient", ["P1", "P1", "P2"], ["P1", "P2"]),
        ("patient,slide", ["P1,1", "P1,1", "P2,1"], ["P1/1", "P2/1"]),
    ],
)
def test_rows_of_fields_make_slides(tmp_path, header, owners, expected):
    save_cells(tmp_path, names := ["x.png", "y.png", "z.png"])
    lines = map(",".join, zip(names, ["HSIL", "HSIL", "NILM"], owners, strict=True))
    found = slides(read(sheet(tmp_path, f"image,label,{header}", *lines)))
    assert found == dict(zip(expected, [("HSIL", 2), ("NILM", 1)], strict=True))


@pytest.mark.parametrize(
    ("lines", "words"),
    [
        (["slide,diagnosis", "a/S-1001,HSIL", "a/S-1001,NILM"], "more than one label"),
        (["slide,diagnosis,patient", "a/S-1001,HSIL,1", "a/S-1001,HSIL,2"], "one patient"),
        (["slide,diagnosis", "S-1001,HSIL"], "fits several"),
        (["slide,diagnosis", "a/S-1001,"], "row 2: diagnosis is empty"),
        (["slide,befund", "a/S-1001,HSIL"], "--data.label_column"),
    ],
)
def test_an_unclear_sheet_is_refused(tmp_path, lines, words):
    save_cells(tmp_path, ["a/S-1001/1.png", "b/S-1001/1.png"])
    sheet(tmp_path, *lines)
    with pytest.raises(InputError, match=words):
        read(tmp_path)


def test_marked_cells_give_a_diagnosis_only_where_there_is_none(tmp_path):
    save_cells(tmp_path, ["x.png", "y.png", "z.png"])
    cells = ["x.png,LSIL,9,9,A", "y.png,NILM,9,9,A", "y.png,HSIL,30,30,A", "z.png,NILM,9,9,B"]
    table = read(sheet(tmp_path, "image,label,x,y,slide", *cells))
    assert slides(table) == {"A": ("HSIL", 2), "B": ("NILM", 1)}
    assert WORST_CELL in table.notes
    given = [f"{line},{'SCC' if line.endswith('A') else 'NILM'}" for line in cells]
    table = read(sheet(tmp_path, "image,label,x,y,slide,diagnosis", *given))
    assert slides(table) == {"A": ("SCC", 2), "B": ("NILM", 1)}
    assert table.marks.classes == ["NILM", "LSIL", "HSIL"]


def test_slides_that_look_alike_from_afar_stay_apart_and_copies_do_not(tmp_path):
    y, x = np.ogrid[-1:1:1152j, -1:1:1152j]
    for name, seed in (("NILM/a", 0), ("NILM/b", 1), ("HSIL/c", 2), ("HSIL/d", 2)):
        random = np.random.default_rng(seed)
        fields = [[[draw_field(["NILM"], random)[0]] for _ in range(3)] for _ in range(3)]
        disc = np.where(np.hypot(x, y) < 0.9, 0.6, 1)[..., None]
        tiled(tmp_path / f"{name}.tif", (np.block(fields) * disc).astype(np.uint8))
    table = read(tmp_path)
    assert NO_PATIENTS in table.notes
    assert survey_slides(table).table.rows.groupby("group").size().tolist() == [2, 1, 1]


def test_a_lost_field_marks_its_slide_and_blank_ones_join_none(tmp_path):
    save_cells(tmp_path, ["HSIL/S-1001/1.png", "NILM/S-1002/1.png", "NILM/S-1002/2.png"])
    for folder in ("HSIL/S-1001", "NILM/S-1002"):
        save(tmp_path / folder / "blank.png", np.full((64, 64, 3), 230, np.uint8))
    (tmp_path / "NILM/S-1002/2.png").write_bytes(b"cut short")
    found = survey_slides(read(tmp_path)).table
    assert found.slides["partial"].tolist() == [False, True]
    assert found.rows["group"].nunique() == 2


def test_bags_are_diluted_only_with_normal_slides_of_their_own_part(tmp_path):
    bags = []
    for slide in range(8):
        path = tmp_path / f"{slide}.safetensors"
        CellTable(pd.DataFrame({"x": range(40)}), np.full((40, 2), slide)).save(path)
        bags.append(Bag(path, label=slide, normal=slide < 4, part=slide % 2))
    dataset, shares = BagDataset(bags, 30, seed=0, training=True), []
    for bag in (dataset[draw] for draw in range(300)):
        own, sources = int(bag["label"]), bag["features"][:, 0].int()
        assert set(sources.tolist()) - {own} <= {own % 2, own % 2 + 2}
        shares.append(float((sources == own).float().mean()))
    assert 1 / 32 < min(shares) < 1 / 16
    assert max(shares) == 1
