"""A run as each earlier format stored it, trained on the demo cells of `conftest`."""

import shutil

import numpy as np
import pytest

from cervai import load
from tests.helpers import RELEASED, cervai, table

pytestmark = pytest.mark.parametrize("released", RELEASED, ids=lambda run: run.name)


def test_its_model_predicts_what_it_did(released, demo):
    then = table(released / "predictions.csv")
    now = load(released).predict(demo).set_index("image").loc[then["image"]]
    assert np.allclose(now.filter(like="p:"), then.filter(like="p:"), atol=2e-3)
    assert list(now["flagged"]) == list(then["flagged"])


def test_its_settings_and_split_find_it_finished_and_it_compares(
    released, demo, all_runs, tmp_path, capsys
):
    run = shutil.copytree(released, tmp_path / "run")
    again = ["--config", run / "config.yaml", "--data", demo, "--out", run]
    assert cervai("pipeline", "roi", *again) == 0
    assert "already finished" in capsys.readouterr().out
    assert cervai("compare", run, all_runs / "baseline", "--out", tmp_path / "compared") == 0
