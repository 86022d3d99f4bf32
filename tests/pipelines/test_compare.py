import errno
import json
import os
import shutil

import numpy as np
import pytest

from cervai.commands import compare
from cervai.data.demo import write_demo
from cervai.outputs import exclusive
from tests.helpers import cervai, pipeline, table


@pytest.fixture
def rewritten(all_runs, tmp_path):
    """A run whose 200 predictions are wrong in the given rows."""

    def make(name, wrong):
        run = shutil.copytree(all_runs / "baseline", tmp_path / name)
        rows = table(run / "predictions.csv").iloc[[0] * 200].reset_index(drop=True)
        sick = rows.index % 2 == 0
        called = sick ^ rows.index.isin(wrong)
        rows.assign(
            image=rows.index,
            group=rows.index // 4,
            label=np.where(sick, "HSIL", "NILM"),
            prediction=np.where(called, "HSIL", "NILM"),
            p_abnormal=called * 1.0,
        ).to_csv(run / "predictions.csv", index=False)
        return run

    return make


def test_a_large_gap_is_found_and_a_small_one_is_not(rewritten, tmp_path):
    runs = [rewritten(*run) for run in (("a", range(8)), ("b_1", range(4, 16)), ("c", range(80)))]
    assert cervai("compare", *runs, "--out", tmp_path / "out", "--wandb.mode", "disabled") == 0
    found = table(tmp_path / "out/differences.csv").set_index(["metric", "first", "second"])
    for metric in ("accuracy", "auroc"):
        assert found["verdict"][metric, "a", "b_1"] == "no detectable difference"
        assert found["verdict"][metric, "a", "c"] == "a is better"
    assert found["difference"]["accuracy", "a", "c"] == pytest.approx(0.36)
    assert (found["p_holm"] >= found["p"]).all()
    assert r"b\_1 & " in (tmp_path / "out/differences.tex").read_text()
    assert "| c | Accuracy | -0.360" in (tmp_path / "out/differences.md").read_text()


def test_identical_runs_have_no_interval_and_no_difference(rewritten, tmp_path):
    runs, out = [rewritten(name, range(8)) for name in "ab"], tmp_path / "out"
    metrics = json.loads((runs[0] / "metrics.json").read_text())
    metrics["classification"]["auroc"] = {"value": 0.5, "low": 0.5, "high": 0.5}
    (runs[0] / "metrics.json").write_text(json.dumps(metrics))
    assert cervai("compare", *runs, "--out", out, "--wandb.mode", "disabled") == 0
    found = table(out / "differences.csv")
    assert found[["low", "high"]].isna().all(axis=None)
    assert set(found["verdict"]) == {"no detectable difference"}
    assert "| AUROC | +0.000 (no interval) |" in (out / "differences.md").read_text()
    assert "0.500 (no interval)" in (out / "scores.md").read_text()


def test_a_comparison_locks_its_folder_and_outlasts_a_full_disk(
    rewritten, tmp_path, refused, monkeypatch
):
    def fail(*_):
        raise OSError(errno.ENOSPC, os.strerror(errno.ENOSPC))

    runs, out = [rewritten("a", range(8)), rewritten("b", range(80))], tmp_path / "out"
    command = ["compare", *runs, "--wandb.mode", "disabled", "--out"]
    refused(cervai(*command, runs[0]), "already holds files")
    with exclusive(out):
        refused(cervai(*command, out), "Another run")
    with monkeypatch.context() as patch:
        patch.setattr(compare, "write_comparison_page", fail)
        refused(cervai(*command, out), os.strerror(errno.ENOSPC))
    assert not list(out.rglob("*.csv"))
    assert cervai(*command, out) == 0
    (out / "notes.txt").write_text("mine")
    assert cervai(*command, out) == 0
    assert (out / "notes.txt").read_text() == "mine"
    assert "scores lower in" in (out / "report.html").read_text()


def test_runs_with_other_test_rows_are_not_paired(all_runs, rewritten, tmp_path, refused):
    out = ["--out", tmp_path / "out"]
    refused(cervai("compare", all_runs / "roi", rewritten("a", []), *out), "test rows differ")
    refused(cervai("compare", all_runs / "roi", all_runs / "roi", *out), "two different runs")
    refused(cervai("compare", all_runs / "roi", tmp_path / "none", *out), "not a finished run")
    assert not (tmp_path / "out").exists()


def test_evaluate_leaves_out_what_the_model_saw(all_runs, demo, tmp_path):
    assert cervai("evaluate", all_runs / "roi/model", demo, "--out", tmp_path) == 0
    rows, split = table(tmp_path / "predictions.csv"), table(all_runs / "roi/split.csv")
    assert list(rows["seen"]) == list(split["role"] != "test")
    ours, theirs = (
        json.loads((r / "metrics.json").read_text()) for r in (tmp_path, all_runs / "roi")
    )
    for part, metric in (("classification", "auroc"), ("segmentation", "dice_cell")):
        assert ours[part][metric] == pytest.approx(theirs[part][metric], abs=1e-4)


@pytest.mark.parametrize(
    ("extra", "labels"),
    [
        (["--data.labels", "{NILM: Negative, LSIL: drop}"], {"NILM", "HSIL"}),
        (["--data.labels", "{LSIL: koilocyte}"], {"normal", "abnormal"}),
    ],
)
def test_evaluate_matches_classes_by_name_or_through_abnormal(all_runs, tmp_path, extra, labels):
    write_demo(tmp_path / "data", groups=9, cells=1, seed=5)
    assert (
        cervai(
            "evaluate", all_runs / "baseline", tmp_path / "data", "--out", tmp_path / "out", *extra
        )
        == 0
    )
    rows = table(tmp_path / "out/predictions.csv")
    assert set(rows["label"]) == labels
    assert list(rows["label"].isin(["NILM", "normal"])) == list(rows["image"].str.contains("NILM"))
    assert not rows["seen"].any()


def test_classes_that_say_nothing_about_disease(demo, tmp_path):
    assert pipeline("baseline", demo, tmp_path, "--data.abnormal", "none") == 0
    assert table(tmp_path / "predictions.csv")["p_abnormal"].isna().all()
    assert "auroc" not in json.loads((tmp_path / "metrics.json").read_text())["classification"]
