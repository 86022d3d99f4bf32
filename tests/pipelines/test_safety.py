"""What a run or an evaluation says of its own weak points, and what it can get back."""

import json
import shutil

import numpy as np
import pytest

from cervai import load
from cervai.config.recipes import load_settings
from cervai.data.demo import write_demo
from tests.helpers import RELEASED, cell, cervai, pipeline, save, table


def metrics(folder):
    return json.loads((folder / "metrics.json").read_text())


def test_the_matrix_and_the_sensitivity_count_the_same_cells(all_runs):
    for run in all_runs.glob("*/run.json"):
        found, rows = metrics(run.parent), table(run.parent / "predictions.csv")
        assert list(rows["prediction"] != "NILM") == list(rows["p_abnormal"] >= 0.5)
        sick = np.array(found["confusion"])[1:]
        caught = found["classification"]["sensitivity"]["value"]
        assert caught == pytest.approx(sick[:, 1:].sum() / sick.sum())
        assert found["review_share"] == rows["review"].notna().mean()


def test_without_a_clue_everything_says_not_grouped_and_lost_files_are_listed(tmp_path, capsys):
    for seed in range(30):
        label = ("NILM", "HSIL")[seed % 2]
        save(tmp_path / f"data/{label}/c{seed}.png", cell(seed, label)[0])
    (tmp_path / "data/HSIL/cut.png").write_text("?")
    (tmp_path / "data/HSIL/more.zip").write_text("?")
    assert pipeline("baseline", tmp_path / "data", run := tmp_path / "run") == 0
    assert "not grouped" in capsys.readouterr().out.partition("test samples")[2]
    assert metrics(run)["grouping"] == "not grouped"
    assert "not grouped" in metrics(run)["methods"] and "by group" not in metrics(run)["methods"]
    for name in ("model/README.md", "report.html"):
        assert "not grouped" in (run / name).read_text()
    assert set(table(run / "errors.csv")["image"]) == {"HSIL/cut.png", "HSIL/more.zip"}


@pytest.mark.parametrize(
    ("name", "flag", "value"),
    [
        ("baseline", "gan.epochs", 1),
        ("baseline", "segmenter.data", "elsewhere"),
        ("baseline", "classifier.measurements", "true"),
        ("roi", "finder.radius", 9),
        ("roi", "segmenter.encoder", "resnet34"),
        ("roi", "lesions", "learned"),
        ("roi", "data.crop", 64),
    ],
)
def test_a_flag_that_would_change_nothing_is_refused(demo, tmp_path, refused, name, flag, value):
    refused(pipeline(name, demo, tmp_path, f"--{flag}", value), f"--{flag}", "no effect")


def test_other_commands_refuse_idle_flags_too(all_runs, demo, tmp_path, refused):
    model, out = all_runs / "baseline", ["--out", tmp_path / "out"]
    refused(cervai("evaluate", model, demo, *out, "--data.microns", 1), "--model-microns")
    refused(cervai("evaluate", model, demo, *out, "--data.crop", 64), "data.crop")
    refused(cervai("audit", demo, *out, "--data.also", demo), "data.also")
    refused(cervai("export", model, *out, "--data.labels", "binary"), "data.labels")
    refused(cervai("predict", model, demo, *out, "--data.labels", "binary"), "data.labels")
    refused(cervai("predict", model, demo, *out, "--microns", 1), "--model-microns")


def test_epochs_that_are_asked_for_are_not_cut_by_the_default_budget():
    assert load_settings().classifier.step_budget
    assert load_settings(overrides={"classifier.epochs": 20}).classifier.step_budget is None
    both = {"classifier.epochs": 20, "classifier.step_budget": 9}
    assert load_settings(overrides=both).classifier.step_budget == 9


def test_only_the_run_knows_what_its_model_learned_from(all_runs, demo, tmp_path, capsys, refused):
    model = shutil.copytree(all_runs / "baseline/model", tmp_path / "copy/model")
    assert not list(model.glob("seen*"))
    assert cervai("evaluate", model, demo, "--out", tmp_path / "a") == 0
    assert "could not check" in capsys.readouterr().out
    assert metrics(tmp_path / "a")["seen"] is None
    for name, run, status in (("b", "baseline", 0), ("c", "roi", 2)):
        command = ["evaluate", model, demo, "--out", tmp_path / name, "--run", all_runs / run]
        assert cervai(*command) == status
    refused(2, "no record of this model")
    assert metrics(tmp_path / "b")["seen"] == 48
    assert cervai("evaluate", RELEASED[-1], demo, "--out", tmp_path / "d") == 0
    assert metrics(tmp_path / "d")["seen"] == 48


def test_new_images_of_known_patients_are_left_out_or_named(all_runs, tmp_path, capsys):
    write_demo(tmp_path / "data", groups=30, cells=1, seed=5)
    command = ["evaluate", all_runs / "baseline", tmp_path / "data", "--out"]
    assert cervai(*command, tmp_path / "a") == 0
    assert "--patients same" in capsys.readouterr().out
    assert cervai(*command, tmp_path / "b", "--patients", "same") == 0
    rows = table(tmp_path / "b/predictions.csv")
    tested = table(all_runs / "baseline/split.csv").query("role == 'test'")["group"]
    assert set(rows["group"][rows["scored"]]) == set(tested)


def test_a_deleted_model_is_restored_from_the_store(demo, tmp_path):
    assert pipeline("roi", demo, tmp_path) == 0
    before = {path.name: path.read_bytes() for path in (tmp_path / "model").iterdir()}
    shutil.rmtree(tmp_path / "model")
    assert pipeline("roi", demo, tmp_path) == 0
    assert {path.name: path.read_bytes() for path in (tmp_path / "model").iterdir()} == before
    assert load(tmp_path).info.identity == next((tmp_path / "seen").iterdir()).stem
