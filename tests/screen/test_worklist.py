"""What `slides.csv` and the pages say of a slide."""

from dataclasses import replace
from functools import partial
from types import SimpleNamespace

import numpy as np
import pandas as pd
import pytest

import cervai
from cervai.errors import InputError
from cervai.imaging.sharpness import edge_blur
from cervai.inference.adequacy import Adequacy
from cervai.inference.calibration import Calibration
from cervai.inference.cell_table import CellTable
from cervai.inference.screened import Screened
from cervai.inference.slide_model import SlideGrade
from cervai.inference.slide_rule import grade_by_cells
from cervai.inference.verdict import NEGATIVE, Urgency, verdict_of
from cervai.reporting.overviews import scale_bar
from tests.helpers import save
from tests.screen.fakes import INFO, cells_of, dots
from tests.slides import write_slide


def rows(results, *columns):
    slides = results.table("slides").astype(object).fillna("").set_index("slide")
    return [
        (name, *row)
        for name, row in zip(slides.index, slides[list(columns)].to_numpy(), strict=True)
    ]


def test_the_worklist_is_ranked_and_only_a_sound_negative_reads_as_one(
    screen, tmp_path, monkeypatch
):
    monkeypatch.setattr("cervai.commands.screening.worklist.PICTURED", 2)
    (folder := tmp_path / "in").mkdir()
    scans = {"full": dots(30), "scant": dots(12), "sick": dots(3, 1), "soft": dots(30, blur=4)}
    for name, pixels in scans.items():
        write_slide(folder / f"{name}.tif", pixels, microns=0.5)
    for number in range(10):
        save(folder / f"many/{number}.png", dots())
    for name in ("few/1.png", "few/2.png", "gap/1.png"):
        save(folder / name, dots(30))
    (folder / "gap/2.png").write_text("?")
    save(folder / "glass.png", dots(0))
    results = screen(min_cells=25)
    assert list(results.table("slides"))[:9] == [
        *("slide", "fields", "cells", "adequacy", "prediction", "p_abnormal"),
        *("NILM", "LSIL", "HSIL"),
    ]
    found = rows(results, "fields", "cells", "adequacy", "prediction", "status")
    assert found[:3] == [
        ("sick.tif", 1, 4, "adequate", "HSIL", "abnormal"),
        ("gap", 1, 30, "not assessed", "", "review"),
        ("glass.png", 1, 0, "not assessed", "", "review"),
    ]
    assert set(found[3:5]) == {
        ("scant.tif", 1, 12, "inadequate", "", "inadequate"),
        ("soft.tif", 1, 30, "inadequate", "", "inadequate"),
    }
    assert set(found[5:]) == {
        ("few", 2, 60, "not assessed", "NILM", NEGATIVE),
        ("full.tif", 1, 30, "adequate", "NILM", NEGATIVE),
        ("many", 10, 120, "adequate", "NILM", NEGATIVE),
    }
    sick = results.table("slides").iloc[0]
    assert (sick["HSIL"], sick["NILM"]) == (1, 3)
    assert sick["evidence"].startswith("sick.tif at 20, 20;")
    assert results.table("images").set_index("image")["status"]["soft.tif"] == "review"
    assert "under Bethesda" in sick["reason"]
    page = (results.path / sick["page"]).read_text()
    assert "p_abnormal 0.01" in page
    assert page.index("HSIL</span> <small>1 cell<") < page.index("NILM</span> <small>3 cells")
    assert all(text in page for text in (INFO.identity, "20 µm", 'class="heat"'))
    assert f'href="{sick["page"]}"' in (results.path / "report.html").read_text()


def test_other_criteria_grade_again_without_screening_again(screen, tmp_path, seen):
    (tmp_path / "in").mkdir()
    write_slide(tmp_path / "in/a.tif", dots(30), microns=0.5)
    assert "of the 5,000" in rows(screen(), "reason")[0][1]
    assert "of the 8,000" in rows(screen(preparation="conventional"), "reason")[0][1]
    assert rows(screen(min_cells=30), "adequacy") == [("a.tif", "adequate")]
    assert len(seen) == 1


@pytest.mark.parametrize("word", ["adequate", "inadequate"])
def test_a_few_high_grade_cells_withhold_the_negative_and_are_never_inadequate(word):
    cells = pd.concat([cells_of([0.01] * 50_000), cells_of([0.97] * 3)])
    verdict = verdict_of(grade_by_cells(cells, INFO), Adequacy(word, 0), cells, INFO, whole=True)
    assert (verdict.prediction, verdict.status) == ("", "review")
    assert verdict.urgency == Urgency.HIGH_GRADE_CELLS
    assert verdict.adequacy != "inadequate"


@pytest.mark.parametrize("contrast", [1, 0.25])
def test_blur_is_measured_whatever_the_contrast(contrast):
    for blur in (1.5, 4):
        step = 1 / (1 + np.exp(-1.7 * (np.arange(256) - 128) / blur))  # Nearly the Gaussian's.
        grey = np.tile(240 - 200 * contrast * step, (256, 1)).astype(np.float32)
        assert edge_blur(grey) == pytest.approx(blur, rel=0.2)
    assert edge_blur(np.full((64, 64), 240, np.uint8)) is None


def test_the_scale_bar_is_a_round_length():
    assert scale_bar(40_000, 0.25) == (0.2, "2 mm")
    assert scale_bar(1280, None) == (200 / 1280, "200 pixels")


def test_a_shifted_folder_takes_back_earlier_negatives_on_their_pages_too(
    screen, tmp_path, monkeypatch
):
    monkeypatch.setattr(Calibration, "shifted", lambda _, marks: np.array([marks.sum() > 20]))
    original = CellTable.__init__
    monkeypatch.setattr(
        CellTable, "__init__", lambda self, r, e: original(self, r.assign(unusual=True), e)
    )
    save(tmp_path / "in/a.png", dots())
    [(_, status, page)] = rows(screen(), "status", "page")
    assert status == NEGATIVE
    save(tmp_path / "in/b.png", dots())
    assert set(screen().table("images")["status"]) == {"review"}
    text = (tmp_path / "out" / page).read_text()
    assert NEGATIVE not in text and "folder is unlike" in text and "<img" in text


@pytest.fixture
def tiled(model):
    """A model of tiles alone, which finds one in each image."""

    def grade(tiles, cells, clinical):
        p = 0.8 if clinical == {"hpv": "pos"} else 0.1
        each = [np.full(len(part), 1 / len(tiles)) for part in tiles]
        missing = () if clinical else ("hpv",)
        label = "ill" if p > 0.5 else "well"
        return SlideGrade(np.array([1 - p, p]), label, p, p > 0.5, "", each, each, missing)

    tile = CellTable(pd.DataFrame({"x": [60], "y": [60], "side": [120]}), np.ones((1, 4)))
    grader = SimpleNamespace(
        tiles=lambda *_: tile,
        grade=grade,
        classes=["well", "ill"],
        abnormal=["ill"],
        clinical=["hpv"],
    )
    return replace(model, finder=None, classifiers=[], slide_grader=grader)


def test_a_scant_or_washed_out_slide_is_not_negative_by_its_tiles(tiled, tmp_path):
    save(tmp_path / "in/washed.png", 220 + dots(blur=8) // 12)
    write_slide(tmp_path / "in/scant.tif", dots(), microns=0.5)
    screen = partial(cervai.screen, tiled, tmp_path / "in", out=tmp_path / "out", settle=0)
    assert rows(screen(), "status") == [("scant.tif", "review"), ("washed.png", "review")]
    assert ("scant.tif", NEGATIVE) in rows(screen(min_cells=1), "status")


@pytest.mark.parametrize(
    "text",
    [
        "Slide;HPV\ns1;pos\n",
        "Export\nPatient,Slide ID,HPV\nP1,S-01,pos\nP1,S-01,\nP2,,neg\nP3,,pos\n",
        "image,slide,hpv\n1.png,S1,pos\n2.png,S1,pos\n",
        "folder,hpv\nward\\S1\\,pos\n",
    ],
)
def test_a_model_of_tiles_alone_grades_with_the_clinical_sheet(
    tiled, model, tmp_path, text, capsys
):
    for name in ("ward/S1/1.png", "ward/S1/2.png", "ward/S2/1.png"):
        save(tmp_path / "in" / name, dots())
    (sheet := tmp_path / "sheet.csv").write_text(text)
    given = {"images": tmp_path / "in", "out": tmp_path / "out", "clinical": sheet, "settle": 0}
    assert rows(cervai.screen(tiled, **given), "cells", "prediction", "status", "notes") == [
        ("ward/S1", "", "ill", "abnormal", ""),
        ("ward/S2", "", "well", NEGATIVE, "graded without hpv"),
    ]
    stored = Screened(tmp_path / "out")
    assert stored.tiles("ward/S1/2.png").embeddings.shape == (1, 4)
    assert stored.cells("ward/S1/2.png") is None
    sheet.write_text("slide,hpv\nS1,pos\nward/S1,neg\n")
    with pytest.raises(InputError, match="differing rows"):
        cervai.screen(tiled, **given)
    sheet.write_text("slide,hpv\nS9,pos\n")
    assert set(cervai.screen(tiled, **given).table("slides")["notes"]) == {"graded without hpv"}
    assert "S9" in capsys.readouterr().out.partition("fit no slide")[2]
    with pytest.raises(InputError, match="no clinical column"):
        cervai.screen(model, **given)


def test_the_reader_finds_the_cells_the_images_and_the_model_again(screen, model, tmp_path, capsys):
    path = save(tmp_path / "in/=<b>/a.png", dots(2, 1))
    stored = Screened(screen().path)
    assert "3 cells in 1 image of 1 slide" in capsys.readouterr().out
    [slide] = stored.slides()
    image = stored.image(slide.images[0]["image"])
    assert (stored.source(image), stored.origin.model) == (path, str(model.folder))
    assert stored.cells(image.name).embeddings.tolist() == [[20, 20], [60, 20], [100, 20]]
    for page in stored.out.rglob("*.html"):
        assert "<b>" not in page.read_text()
    assert "\n=" not in (stored.out / "slides.csv").read_text()


def test_the_page_explains_the_score_by_this_models_own_correction(model, tmp_path):
    info = model.info.model_copy(update={"discount": 49})
    save(tmp_path / "in/a.png", dots())
    model = replace(model, info=info)
    results = cervai.screen(model, tmp_path / "in", out=tmp_path / "out", settle=0)
    assert "a cell of 0.98 counts as 0.5" in (results.path / "report.html").read_text()
