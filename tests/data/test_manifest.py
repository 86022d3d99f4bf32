import unicodedata

import openpyxl
import pytest

from cervai.data.options import DataOptions
from cervai.data.readers import read_table
from cervai.errors import InputError

CLEAN = "image,label,group\na/1.png,NA,007\na/2.png,null,8\nb/é 3.png,NA,1e3\n"
SAMPLES = [["a/1.png", "NA", "007"], ["a/2.png", "null", "8"], ["b/é 3.png", "NA", "1e3"]]


def samples(tmp_path, text, columns=("image", "label", "group"), encoding="utf-8", **options):
    (tmp_path / "cells.csv").write_bytes(text.encode(encoding))
    table = read_table(tmp_path / "cells.csv", DataOptions(**options))
    return table.rows[list(columns)].to_numpy().tolist()


@pytest.mark.parametrize(
    "text",
    [
        CLEAN,
        CLEAN.replace(",", ";"),
        CLEAN.replace(",", "\t"),
        CLEAN.replace(",", " , "),
        "\ufeff" + CLEAN.replace("\n", "\r\n"),
        CLEAN.replace("\n", "\n\n,,\n"),
        CLEAN.replace("\n", ",,\n"),
        "Export of May; ward 3\n\n" + CLEAN,
        "sep=;\n" + CLEAN.replace(",", ";"),
        CLEAN.replace("image,label,group", "Image,LABEL,Patient ID"),
        "sep=|\r" + CLEAN.replace(",", "|").replace("\n", "\r"),
        CLEAN.replace("/", "\\"),
        CLEAN + "a/1.png,NA,007\n",
    ],
)
def test_every_way_of_saving_gives_the_same_samples(tmp_path, text):
    assert samples(tmp_path, text) == SAMPLES


def test_workbook_with_a_title_and_a_second_sheet(tmp_path):
    book = openpyxl.Workbook()
    book.active.append(["Notes"])
    sheet = book.create_sheet()
    for row in (
        ["Export"],
        [],
        ["Image", "Label", "Group"],
        SAMPLES[0],
        ["a/2.png", "null", 8],
        SAMPLES[2],
    ):
        sheet.append(row)
    book.save(tmp_path / "manifest.xlsx")
    assert read_table(tmp_path).rows[["image", "label", "group"]].to_numpy().tolist() == SAMPLES


def test_spellings_of_one_class_or_patient_are_one(tmp_path):
    text = "image,label,group\n1.png,LSIL,P1\n2.png,lsil,p1\n3.png,LSIL,P2\n"
    assert samples(tmp_path, text, ["label", "group"]) == [["LSIL", "P1"]] * 2 + [["LSIL", "P2"]]


@pytest.mark.parametrize(
    ("cells", "point"),
    [
        ("10,6;20", [11, 20]),
        ("523,417;12,25", [523, 12]),
        ("23,417;12,25", [23, 12]),
        ("1.340;12,25", [1340, 12]),
        ("1,340;12.25", [1340, 12]),
        ("1.340,6;2.000", [1341, 2000]),
        ("523.417;12.750", [523, 13]),
        ("1\u00a0340;1'020", [1340, 1020]),
    ],
)
def test_decimal_and_thousands_marks_are_judged_together(tmp_path, cells, point):
    assert samples(tmp_path, f"image;label;X;Y\nf.png;a;{cells}\n", ["x", "y"]) == [point]


@pytest.mark.parametrize(
    ("text", "cause"),
    [
        ("file,class\na.png,x\n", "found are: file, class. Add image, label.*--data.image_column"),
        ("image,label\n", "no rows"),
        (CLEAN + "c.png,,8\n", "row 5: label is empty"),
        (CLEAN + "c.png,NA,\n", "row 5: group is empty"),
        (CLEAN + "c,d.png,NA,8\n", "row 5: it has more cells"),
        (CLEAN + "a/1.png,null,007\n", "two ways"),
        ("image,label,Label\na,b,c\n", "two columns"),
        ("image,label,role\na.png,b,holdout\n", "train, val or test"),
        ("image;label;x;y\na.png;b;1,234;5\n", "thousands"),
        ("image;label;x;y\na.png;b;1.340;620\na.png;c;980;1.020\n", "row 2: x .*thousands"),
        ("image,label,x,y\na.png,b,0.5104,1\nb.png,b,0.46,0.125\n", "from 0 to 1"),
        ("image,label,x\na.png,b,1\n", "x and y"),
        ("image,label,Centroid X,Centroid Y\na.png,b,1,2\na.png,b,80,90\n", "--data.x_column"),
    ],
)
def test_faults_are_named(tmp_path, text, cause):
    with pytest.raises(InputError, match=cause):
        samples(tmp_path, text)


@pytest.mark.parametrize("encoding", ["cp1252", "utf-16", "utf-8-sig"])
def test_what_excel_saves_is_read(tmp_path, encoding):
    text = "image\tlabel\r\nJoão.png\tgeprüft\r\n"
    assert samples(tmp_path, text, ["image", "label"], encoding) == [["João.png", "geprüft"]]


def test_excels_other_kinds_of_file_are_read_or_named(tmp_path):
    (tmp_path / "cells.txt").write_text(CLEAN.replace(",", "\t"), "utf-16")
    assert list(read_table(tmp_path / "cells.txt").rows["label"]) == ["NA", "null", "NA"]
    (tmp_path / "cells.xls").touch()
    with pytest.raises(InputError, match="Save it as xlsx or CSV"):
        read_table(tmp_path / "cells.xls")


def test_own_names_for_the_columns(tmp_path):
    text = "File Name,Diagnosis,label,Centroid X,Centroid Y\na.png,HSIL,3,10,20\n"
    own = {"image_column": "file name", "x_column": "Centroid X", "y_column": "Centroid Y"}
    found = samples(tmp_path, text, ["image", "label", "x", "y"], label_column="Diagnosis", **own)
    assert found == [["a.png", "HSIL", 10, 20]]
    with pytest.raises(InputError, match=r"file_name, diagnosis, label.* Add class"):
        samples(tmp_path, text, label_column="Class", **own)


def test_names_are_spelled_as_on_the_disk(tmp_path):
    on_disk = [unicodedata.normalize("NFD", name) for name in ("Lámina/b.PNG", "Lámina/é.png")]
    (tmp_path / on_disk[0]).parent.mkdir()
    for name in on_disk:
        (tmp_path / name).touch()
    text = "image,label\nlámina/B.png,a\nLámina/é.png,a\n"
    assert samples(tmp_path, text, ["image"]) == [[name] for name in on_disk]


def test_an_open_quote_does_not_swallow_the_rows_below(tmp_path):
    with pytest.raises(InputError, match="row 2: its quotes"):
        samples(tmp_path, 'image,label,notes\na.png,x,"see slide 2\nb.png,y,\n')


def test_a_group_column_never_parts_a_patient(tmp_path):
    text = "image,label,group,patient\n1.png,a,A,p1\n2.png,a,B,p1\n3.png,a,C,p2\n"
    assert samples(tmp_path, text, ["group"]) == [["p1"], ["p1"], ["p2"]]


def test_train_and_test_folders_hold_under_a_manifest(tmp_path):
    text = "image,label\ntest/1.png,a\ntrain/2.png,a\n"
    assert samples(tmp_path, text, ["role"]) == [["test"], ["train"]]
