import shutil
from dataclasses import replace

import numpy as np
import pandas as pd
import pytest
import tifffile

import cervai
from cervai.data.demo import draw_field
from cervai.data.slides.demo import write_demo_slides
from cervai.imaging.slides import open_scan
from cervai.inference.ruler import Ruler
from cervai.inference.scale_estimates import BatchScale
from cervai.inference.screening import screen_scan
from cervai.pipelines.slides.learning import inner_parts
from cervai.reporting.summary import print_summary
from tests.helpers import TINY, pipeline, save, table


@pytest.fixture(scope="module")
def slides(shared):
    return shared.obtain("slides", None, lambda folder: write_demo_slides(folder, 24, 2))


@pytest.fixture(scope="module")
def run(shared, slides):
    def build(folder):
        assert pipeline("slides", slides, folder, "--folds", 2) == 0

    return cervai.Run(shared.obtain("slides_run", None, build))


def train(data, out, **settings):
    given = {key.replace("__", "."): value for key, value in settings.items()}
    return cervai.train("slides", data, out=out, config=TINY, settings=given, quiet=True)


def test_a_run_tests_each_slide_once_and_embeds_it_once(run):
    rows = run.predictions
    assert list(rows)[:6] == ["slide", "group", "label", "prediction", "p_abnormal", "p:NILM"]
    assert rows["slide"].tolist() == [f"slide{number:03}" for number in range(24)]
    assert len(list((run.path / "stages").glob("slide_tiles-*"))) == 24
    assert run.metrics["classification"]["auroc"]["value"] > 0.75
    assert {gain["source"] for gain in run.metrics["gains"]} == {"clinical columns"}
    page = (run.path / "report.html").read_text()
    for words in ("colour of the empty glass", "Missed slides", "Sensitivity at HSIL+"):
        assert words in page


def test_the_terminal_gives_the_share_that_could_be_saved_with_its_cost(run, capsys):
    print_summary(run.metrics, run.path)
    rows, said = run.predictions, " ".join(capsys.readouterr().out.split())
    cleared = ~rows["flagged"] & (rows["review"].fillna("") == "")
    assert said.count(f"Neither flagged nor in doubt {cleared.mean():.3f}") == 1
    assert "Sensitivity of flagging or doubt" in said


def test_the_saved_and_the_exported_model_give_the_scored_grade(run, slides, tmp_path):
    split = run.table("split")
    slide = split.query("fold == 0 and role == 'test'")["slide"].iloc[0]
    scored = run.predictions.set_index("slide").loc[slide]
    cervai.export(run, out=tmp_path / "onnx", quiet=True)
    for model in (run.model, cervai.load(tmp_path / "onnx")):
        grader, tiles = model.slide_grader, []
        for path in (slides / slide).iterdir():
            with open_scan(path) as scan:
                tiles.append(grader.tiles(scan))
        clinical = table(slides / "manifest.csv").set_index("slide").loc[slide].to_dict()
        grades = (grader.grade(tiles, None, values).p_abnormal for values in (clinical, None))
        expected = scored[["p_abnormal", "p_abnormal_images_only"]].tolist()
        assert list(grades) == pytest.approx(expected, abs=5e-3)


def test_evaluate_leaves_out_what_was_learned_and_names_what_it_cannot_grade(run, slides, tmp_path):
    data = shutil.copytree(slides, tmp_path / "data")
    save(data / "empty/a.png", np.full((384, 384, 3), 230, np.uint8))
    field = draw_field(["NILM"], np.random.default_rng(99))[0]
    tifffile.imwrite(data / "scan.tif", field, tile=(128, 128), photometric="rgb")
    with (data / "manifest.csv").open("a") as file:
        file.write("empty,Q1,HSIL,,\nscan,Q2,SCC,,\n")
    found = cervai.evaluate(run, data, out=tmp_path / "out", sensitivity=0.9, quiet=True)
    tested = run.table("split").query("fold == 0 and role == 'test'")["slide"]
    assert set(found.predictions["slide"]) == {*tested, "scan"}
    assert found.metrics["classes"] == ["NILM", "LSIL", "HSIL", "SCC"]
    assert [row["slide"] for row in found.metrics["ungraded"]] == ["empty"]
    assert found.predictions.set_index("slide")["note"]["scan"] == "graded without age, hpv"
    assert found.metrics["set_aside_at"] == 0.9


def test_runs_are_compared_by_slide(run, slides, tmp_path):
    store = shutil.copytree(run.path / "stages", tmp_path / "store")
    other = train(slides, tmp_path / "other", folds=2, store=store, slides__clinical="none")
    alone = run.predictions["p_abnormal_images_only"]
    assert other.predictions["p_abnormal"].tolist() == pytest.approx(alone.tolist())
    found = cervai.compare([run, other], out=tmp_path / "c", settings={"wandb.mode": "disabled"})
    assert {"sensitivity_hsil", "weighted_kappa", "set_aside"} <= set(found["metric"])


def test_marked_cells_join_the_grade_and_a_screening_model_is_scored_by_slide(slides, tmp_path):
    random, rows = np.random.default_rng(5), []
    for slide in range(12):
        pixels, cells = draw_field(["NILM", "HSIL"][: 1 + slide % 2], random)
        save(tmp_path / f"marked/{slide}.png", pixels)
        rows += [(f"{slide}.png", f"S{slide}", *cell) for cell in cells]
    marks = pd.DataFrame(rows, columns=["image", "slide", "x", "y", "label"])
    marks.to_csv(tmp_path / "marked/manifest.csv", index=False)
    both = train(tmp_path / "marked", tmp_path / "both")
    assert both.model.finder
    assert both.model.slide_grader.info.cell_classes == both.model.classes == ["NILM", "HSIL"]
    assert {gain["source"] for gain in both.metrics["gains"]} == {"cells"}

    borrowing = train(slides, tmp_path / "borrowing", slides__model=both.path)
    assert borrowing.model.classes == ["NILM", "HSIL"]
    assert borrowing.metrics["classes"] == ["NILM", "LSIL", "HSIL"]

    found = cervai.evaluate(replace(both.model, slide_grader=None), slides, out=tmp_path / "out")
    assert len(found.predictions) == 24
    assert found.metrics["slides"]["sensitivity_lsil"]["value"] is not None


def test_training_evaluate_and_screen_read_slides_at_the_estimated_scale(
    screening_run, tmp_path, monkeypatch
):
    ruler, scales = Ruler(weights=[], bias=0, nucleus=0), []
    screener = cervai.load(screening_run)
    screener = replace(screener, info=screener.info.model_copy(update={"ruler": ruler}))
    monkeypatch.setattr("cervai.pipelines.further_data.load_model", lambda *_: screener)
    monkeypatch.setattr(
        "cervai.pipelines.magnification.batch_scale", lambda *_: BatchScale(0.75, 9)
    )
    monkeypatch.setattr(
        "cervai.pipelines.slides.stored.screen_scan",
        lambda model, scan, scale: scales.append(scale) or screen_scan(model, scan, scale),
    )
    write_demo_slides(data := tmp_path / "data", 12, 1, seed=77)
    run = train(data, tmp_path / "run", slides__model=screening_run, slides__clinical="none")
    scored = run.predictions.iloc[0]
    screened = cervai.screen(run, data / scored["slide"], out=tmp_path / "out", settle=0)
    assert screened.table("slides")["p_abnormal"][0] == pytest.approx(scored["p_abnormal"])
    assert run.model.trained_at(0.3).info.microns == pytest.approx(0.4)
    cervai.evaluate(screener, data, out=tmp_path / "scores", quiet=True)
    assert scales == [0.75] * 24


@pytest.mark.parametrize(
    ("flags", "words"),
    [
        (["--slides.clinical", "biopsy"], "age, hpv"),
        (["--classifier.epochs", 2], "no effect"),
        (["--data.abnormal", "none"], "normal and abnormal"),
    ],
)
def test_settings_that_cannot_hold_are_refused(slides, tmp_path, refused, flags, words):
    refused(pipeline("slides", slides, tmp_path / "run", *flags), words)


def test_inner_parts_keep_patients_whole_and_spread_a_rare_class():
    rows = pd.DataFrame(
        {"label": ["SCC"] * 3 + ["NILM"] * 20, "group": [0, 1, 2, *range(10)] + [9] * 10}
    )
    parts = pd.Series(inner_parts(rows, 5, seed=0))
    assert parts[:3].nunique() == 3
    assert (parts.groupby(rows["group"]).nunique() == 1).all()
