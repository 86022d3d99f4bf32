"""The outlines pipeline, and `screen` with its model."""

import json
import shutil
from dataclasses import replace

import numpy as np
import pytest
import shapely
from PIL import Image
from shapely.geometry import shape

from cervai.config.recipes import load_settings
from cervai.data.demo import write_demo, write_demo_fields
from cervai.data.demo_outlines import write_demo_outlines
from cervai.data.options import DataOptions
from cervai.data.readers.outlines import read_outlines
from cervai.data.survey import survey
from cervai.errors import InputError
from cervai.imaging.reading import read_image
from cervai.imaging.slides import open_scan
from cervai.inference.folder import load_model
from cervai.inference.model import Model
from cervai.inference.screening import screen_scan
from cervai.pipelines.outlines import OutlinesPipeline
from cervai.pipelines.seen import Seen
from cervai.store import Store
from tests.helpers import cervai, pipeline, save, table
from tests.slides import write_slide

QUICK = (
    "--finder.epochs",
    6,
    "--finder.turns",
    1,
    "--segmenter.epochs",
    8,
    "--segmenter.batch_size",
    3,
    "--data.microns",
    0.5,
)


@pytest.fixture(scope="module")
def outlined(shared):
    """A dataset, its run, and new fields."""

    def build(folder):
        write_demo_outlines(folder / "data", fields=7)
        write_demo_outlines(folder / "data/synthetic", fields=2, seed=1)
        write_demo_outlines(folder / "new", fields=2, seed=2)
        save(folder / "new/images/glass.png", np.full((200, 200, 3), 230, np.uint8))
        assert pipeline("outlines", folder / "data", folder / "run", *QUICK) == 0

    return shared.obtain("outlined", None, build)


def test_a_run_scores_every_test_cell_and_only_trains_on_composites(outlined):
    run = outlined / "run"
    split, rows = table(run / "split.csv"), table(run / "outlines.csv")
    assert set(split["role"][split["image"].str.startswith("synthetic/")]) == {"train"}
    assert len(rows) == (split["role"] == "test").sum()
    scores = json.loads((run / "metrics.json").read_text())["outlines"]
    assert scores["outlined_share"]["value"] == (rows["dice_cell"] > 0.7).mean() > 0.5
    assert "6 given" in (run / "report.html").read_text()
    assert not (run / "errors.csv").exists()
    for of_classes in ("temperature", "stratified", "counts as"):
        assert of_classes not in (run / "report.html").read_text()


def test_a_field_with_a_copy_among_the_composites_is_never_held_out(tmp_path):
    def split(root, folds):
        kind = OutlinesPipeline("outlines", load_settings(overrides={"folds": folds}), Store(root))
        return kind.split(survey(read_outlines(root, DataOptions())).table).as_rows()

    write_demo_outlines(tmp_path / "a", fields=5)
    write_demo_outlines(tmp_path / "a/synthetic", fields=1)
    rows = split(tmp_path / "a", 2)
    assert set(rows["role"][rows["image"].str.endswith("000_0.png")]) == {"train"}

    write_demo_outlines(tmp_path / "b/train", fields=3, seed=1)
    for name in ("test", "synthetic"):
        write_demo_outlines(tmp_path / "b" / name, fields=1)
    with pytest.raises(InputError, match="copies of held-out fields"):
        split(tmp_path / "b", 1)


def test_evaluate_gives_the_runs_own_rows(outlined, tmp_path):
    assert cervai("evaluate", outlined / "run", outlined / "data", "--out", tmp_path) == 0
    assert table(tmp_path / "outlines.csv").equals(table(outlined / "run/outlines.csv"))
    assert "The outlines model" in (tmp_path / "report.html").read_text()


def screen(model, images, out, *options):
    assert cervai("screen", model, images, "--out", out, *options) == 0
    return table(out / "cells.csv")


def test_an_export_outlines_the_same_cells(outlined, tmp_path):
    assert cervai("export", outlined / "run", "--out", tmp_path / "onnx") == 0
    for name, model in {"old": outlined / "run", "new": tmp_path / "onnx"}.items():
        assert cervai("screen", model, outlined / "new/images", "--out", tmp_path / name) == 0
    old, new = (table(tmp_path / name / "cells.csv")["cell_area"] for name in ("old", "new"))
    assert len(old) > 0 and np.allclose(new, old, rtol=0.01)


def test_screen_writes_measured_cell_objects_and_no_verdict(outlined, tmp_path, capsys):
    images, scale = outlined / "new/images", ("--microns", 0.5)
    cells = screen(outlined / "run", images, tmp_path / "a", *scale)
    assert np.allclose(cells["cell_area_um2"], cells["cell_area"] / 4, atol=0.1)
    assert not {"prediction", "p_abnormal", "flagged"} & set(cells)
    summary = table(tmp_path / "a/images.csv").set_index("image")
    assert set(summary["status"]) == {"not graded"}
    assert summary["cells"]["glass.png"] == 0
    said = capsys.readouterr().out + (tmp_path / "a/report.html").read_text().partition("<img")[0]
    assert "nothing about disease" in said
    assert "normal" not in said.partition("</style>")[2]

    name, own = next(iter(cells.groupby("image")))
    features = json.loads((tmp_path / f"a/{name}.geojson").read_text())["features"]
    assert {each["properties"]["objectType"] for each in features} == {"cell"}
    assert not any("classification" in each["properties"] for each in features)
    for key, column in (("geometry", "cell_area"), ("nucleusGeometry", "nucleus_area")):
        areas = shapely.area([shape(each[key]) if key in each else None for each in features])
        assert np.allclose(areas, own[column], rtol=0.05, atol=5, equal_nan=True)
        assert own[column].notna().any()

    tiled = screen(outlined / "run", images, tmp_path / "b", *scale, "--tile", 128)
    assert tiled[["x", "y", "cell_area"]].equals(cells[["x", "y", "cell_area"]])


def test_screening_borrows_the_outliner_at_its_own_scale(outlined, tmp_path, monkeypatch):
    model = load_model(outlined / "run")
    write_demo_fields(tmp_path / "fields", fields=9)
    lone = shutil.copytree(outlined / "run/model", tmp_path / "away/model")
    saved = ["--segmenter.model", lone, "--finder.model", outlined / "run"]
    options = [*saved, "--data.microns", 0.55, "--classifier.epochs", 1]
    assert pipeline("screening", tmp_path / "fields", tmp_path / "run", *options) == 0
    methods = json.loads((tmp_path / "run/metrics.json").read_text())["methods"]
    assert methods.partition("saved segmenter")[2].count("was not checked") == 1
    assert Seen.load(next((tmp_path / "run/seen").iterdir())).partial
    assert load_model(tmp_path / "run").outliner.window == round(model.outliner.window / 1.1)
    cells = screen(tmp_path / "run", outlined / "new/images", tmp_path / "out")
    assert cells[["p_abnormal", "cell_area"]].notna().all(axis=None)
    assert cells["cell_area_um2"].isna().all()  # These files state no scale.
    feature = json.loads(next((tmp_path / "out").glob("syn*.geojson")).read_text())["features"][0]
    assert feature["properties"]["objectType"] == "cell"
    assert feature["properties"]["classification"]["name"] in set(cells["prediction"])

    model = load_model(tmp_path / "run")
    pixels = read_image(outlined / "new/images" / cells["image"].mode()[0])
    with open_scan(write_slide(tmp_path / "a.tif", pixels)) as scan:
        every = screen_scan(replace(model, outline_all=True), scan).rows
        whole = Model.table

        def half_flagged(*given):
            return whole(*given).assign(review="", flagged=lambda rows: rows.index % 2 == 0)

        monkeypatch.setattr(Model, "table", half_flagged)
        some = screen_scan(model, scan).rows
    assert every["cell_area"].notna().all()
    assert 0 < some["flagged"].sum() < len(some) == len(every)
    assert some["cell_area"].equals(every["cell_area"].where(some["flagged"]))


def test_predict_says_what_to_use_and_compare_pairs_outlines(outlined, tmp_path, capsys):
    assert (
        cervai("predict", outlined / "run", outlined / "new/images", "--out", tmp_path / "a") == 2
    )
    assert "cervai screen" in capsys.readouterr().err
    other = shutil.copytree(outlined / "run", tmp_path / "other")
    assert cervai("compare", outlined / "run", other, "--out", tmp_path / "b") == 0
    assert "outlined_share" in set(table(tmp_path / "b/differences.csv")["metric"])


def as_nuclei(folder, fields, seed, side):
    """Fields with only their nuclei outlined, at another size."""
    write_demo_outlines(folder, fields, seed)
    shutil.rmtree(folder / "cells")
    for path in folder.rglob("*.png"):
        Image.open(path).resize((side, side), Image.Resampling.NEAREST).save(path)
    return folder


def metrics_of(run):
    return json.loads((run / "metrics.json").read_text())


def test_nuclei_alone_are_scored_at_the_models_scale_and_audited(outlined, tmp_path):
    data = as_nuclei(tmp_path / "data", 2, 3, 640)
    assert cervai("evaluate", outlined / "run", data, "--out", tmp_path / "a") == 0
    metrics = metrics_of(tmp_path / "a")
    assert list(metrics["outlines"]) == ["dice_nucleus"]
    assert metrics["outlines"]["dice_nucleus"]["value"] > 0.6
    assert metrics["screening"]["finding_f1"]["value"] > 0.7
    sparse = ("--finder.marks", "sparse", "--out", tmp_path / "b")
    assert cervai("evaluate", outlined / "run", data, *sparse) == 0
    assert metrics_of(tmp_path / "b")["sparse_marks"] and not metrics["sparse_marks"]
    assert cervai("audit", data, "--out", tmp_path / "c") == 0
    assert "0 cells and 6 nuclei" in (tmp_path / "c/report.html").read_text()


def test_a_model_of_nuclei_alone_measures_no_cell(outlined, tmp_path):
    data = as_nuclei(tmp_path / "data", 5, 3, 320)
    assert (
        pipeline("outlines", data, tmp_path / "run", *QUICK[4:], "--finder.model", outlined / "run")
        == 0
    )
    assert metrics_of(tmp_path / "run")["outlines"]["dice_nucleus"]["value"] > 0.6
    cells = screen(tmp_path / "run", data / "images", tmp_path / "out")
    assert cells["nucleus_area"].notna().all()
    assert cells[["cell_area", "nucleus_share"]].isna().all(axis=None)


def test_crops_and_nuclei_join_at_their_own_scales(outlined, tmp_path):
    write_demo(tmp_path / "crops", groups=9, cells=1)
    # Its first seven fields are the run's own, twice as large.
    nuclei = as_nuclei(tmp_path / "nuclei", 11, 0, 640)
    also = ("--data.also", f"{tmp_path / 'crops'}@0.4,{nuclei}")
    brief = ("--finder.epochs", 1, "--segmenter.epochs", 1, "--data.microns", 0.5)
    assert pipeline("outlines", outlined / "data", tmp_path / "run", *also, *brief) == 0
    metrics, split = metrics_of(tmp_path / "run"), table(tmp_path / "run/split.csv")
    assert metrics["also_scales"] == pytest.approx([0.8, 0.5], abs=0.04)
    assert metrics["stages"][1]["images"] > (split["role"] == "train").sum() + 6
    assert cervai("evaluate", tmp_path / "run", nuclei, "--out", tmp_path / "a") == 0
    tested = set(split["image"][split["role"] == "test"])
    assert set(table(tmp_path / "a/outlines.csv")["image"]) == tested
