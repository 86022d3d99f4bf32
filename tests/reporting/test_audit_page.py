"""The audit's answer and pictures, for each kind of dataset."""

import base64
import html
import io
import re

import numpy as np
import pandas as pd
import pytest
from PIL import Image

import cervai
from cervai.data import stain
from cervai.data.slides.demo import write_demo_slides
from cervai.data.table import SampleTable
from cervai.reporting import audit_pictures
from tests.helpers import cell, save
from tests.slides import smear, write_slide


def audited(tmp_path, data="data", **options):
    report = cervai.audit(tmp_path / data, out=tmp_path / "out", **options)
    return report, html.unescape((tmp_path / "out/report.html").read_text())


@pytest.mark.parametrize("tint_tells", [True, False])
def test_a_tint_that_tells_the_class_is_a_finding(tmp_path, capsys, tint_tells):
    for slide in range(16):
        label, pink = ("NILM", "HSIL")[slide % 2], slide % 2 if tint_tells else slide // 2 % 2
        for field in range(2):
            pixels = smear(2 * slide + field) * (1, 1 - 0.1 * pink, 1)
            save(tmp_path / f"data/{label}/slide{slide}/{field}.png", pixels.astype(np.uint8))
    report, page = audited(tmp_path)
    assert (report["stain"]["auroc"]["value"] > 0.9) == tint_tells
    assert ("Check: Background colour alone" in capsys.readouterr().out) == tint_tells
    assert ("A model may learn that" in page) == tint_tells
    assert page.count('alt="NILM/slide') == page.count('alt="HSIL/slide') == 12
    assert {path.suffix for path in tmp_path.glob("out/figures/stain.*")} == {
        ".svg",
        ".pdf",
        ".png",
    }


def test_the_worst_finding_comes_first(tmp_path, capsys):
    for seed, label in enumerate(["NILM", "LSIL"] * 3 + ["HSIL"]):
        save(tmp_path / f"data/{label}/{'abcdefg'[seed]}.png", cell(seed)[0])
    (tmp_path / "data/NILM/broken.png").write_text("no image")
    _, page = audited(tmp_path)
    order = ["Mend 1 kind of fault", "under 3 groups: HSIL", "--data.labels", "Inputs left out"]
    for text in (page, capsys.readouterr().out):
        assert sorted(order, key=text.index) == order


def test_marks_are_drawn_where_they_lie(tmp_path):
    save(tmp_path / "field.png", np.full((200, 400, 3), 128, np.uint8))
    rows = pd.DataFrame({"image": "field.png", "x": [100, 300], "y": 50, "label": ["a", "b"]})
    colours = {"a": (0, 0, 255), "b": (255, 0, 0)}
    [field] = audit_pictures.marked_fields(SampleTable("", tmp_path, rows), colours)
    picture = Image.open(io.BytesIO(base64.b64decode(field.pictures[0].partition(",")[2])))
    zoom = picture.width / 400
    for x, colour in zip(rows["x"], colours.values(), strict=True):
        assert picture.getpixel((x * zoom - 15, 50 * zoom)) == pytest.approx(colour, abs=40)
        assert picture.getpixel((x * zoom, 50 * zoom)) == pytest.approx([128] * 3, abs=10)


def test_lesion_masks_may_be_empty_and_are_drawn(tmp_path):
    for seed, label in enumerate(["healthy", "cancer"] * 3):
        image, mask = cell(seed)
        save(tmp_path / f"data/{label}/{seed}.png", image)
        save(tmp_path / f"data/{label}/{seed}_mask.png", np.uint8(255 * (mask == 2) * (seed % 2)))
    report, page = audited(tmp_path, pipeline="cervigram")
    assert not report["mask_problems"]
    assert report["stain"]["colour"] == "mean"
    assert page.count('_mask.png">') == 6


@pytest.mark.parametrize("layout", ["files", "sheet", "fields", "folder with a sheet"])
def test_slides_are_audited_by_slide(tmp_path, layout):
    labels = ["NILM", "HSIL"] * 3
    if layout in ("files", "sheet"):
        for seed, label in enumerate(labels):
            (folder := tmp_path / "data" / label).mkdir(parents=True, exist_ok=True)
            write_slide(folder / f"s{seed}.tif", smear(seed, 400, 500), microns=0.5)
    else:
        write_demo_slides(tmp_path / "data", slides=6, fields=2)
    if layout == "folder with a sheet":
        (tmp_path / "data/manifest.csv").rename(tmp_path / "data/diagnoses.csv")
    if layout == "sheet":
        sheet = pd.DataFrame({"slide": [f"s{n}" for n in range(6)], "diagnosis": labels})
        sheet.to_csv(tmp_path / "data/manifest.csv", index=False)
    report, page = audited(
        tmp_path, "data/manifest.csv" if layout in ("sheet", "fields") else "data"
    )
    assert ": 6 slides" in report["dataset"]
    assert report["classes"]["NILM"] == {"samples": 3, "groups": 3}
    assert report["stain"]["by"] == "slide"
    assert not report["left_out"]
    assert re.search(r"NILM <small>slides: 3", page)


def test_a_fault_is_not_hidden_by_reading_images_as_slides(tmp_path):
    for seed, label in enumerate(["NILM", "LSIL"] * 3):
        save(tmp_path / f"data/{label}/{seed}.png", cell(seed)[0])
    with pytest.raises(cervai.InputError, match="no masks folder"):
        audited(tmp_path, settings={"data.masks": tmp_path / "nowhere"})


def test_what_is_read_for_the_pictures_is_bounded(tmp_path, monkeypatch):
    places, read = np.arange(30_000), []
    rows = pd.DataFrame({"image": places, "label": places % 150, "group": places % 6000}).astype(
        str
    )
    rows = rows.assign(given_group=rows["group"], red=1, green=2, blue=3)
    table, glass = SampleTable("", tmp_path, rows), np.full((4, 4, 3), 200, np.uint8)
    monkeypatch.setattr(stain, "read_image", lambda path: read.append(path) or glass)
    monkeypatch.setattr(audit_pictures, "file_pictures", lambda *_: [""])
    assert stain.stain_of(table).rows["label"].nunique() == 150
    assert len(read) == stain.MOST_FILES
    galleries = audit_pictures.class_galleries(table)
    assert [len(examples) for examples in galleries.values()] == [2] * 100
