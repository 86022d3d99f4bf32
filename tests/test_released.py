"""A run as format 1 stored it, trained on the demo cells of `conftest`."""

import shutil

import numpy as np

from cervai import load
from tests.helpers import RELEASED, cervai, table


def test_its_model_predicts_what_it_did(demo):
    then = table(RELEASED / "predictions.csv")
    now = load(RELEASED).predict(demo).set_index("image").loc[then["image"]]
    assert np.allclose(now.filter(like="p:"), then.filter(like="p:"), atol=2e-3)
    assert list(now["flagged"]) == list(then["flagged"])


def test_its_settings_and_split_find_it_finished_and_it_compares(demo, all_runs, tmp_path, capsys):
    run = shutil.copytree(RELEASED, tmp_path / "run")
    again = ["--config", run / "config.yaml", "--data", demo, "--out", run]
    assert cervai("pipeline", "roi", *again) == 0
    assert "already finished" in capsys.readouterr().out
    assert cervai("compare", run, all_runs / "baseline", "--out", tmp_path / "compared") == 0
