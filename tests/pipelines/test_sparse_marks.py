"""Fields in which few cells are marked, and a finder that is borrowed."""

import json
from dataclasses import replace

import cv2
import numpy as np
import pandas as pd
import pytest
import torch
from lightning import Trainer

from cervai import save_fitted
from cervai.data import TileDataModule
from cervai.data.loading.tiles import UNKNOWN, sparse_bumps
from cervai.data.sparse_marks import marking_of
from cervai.data.table import SampleTable
from cervai.evaluation.screening import NEED_ALL_MARKS, recalling_threshold
from cervai.inference.folder import load_model
from cervai.pipelines.seen import find_seen
from cervai.reporting.wording import SPARSE
from cervai.tasks import FindingTask
from tests.helpers import cervai, pipeline, save, table

BRIEF = ["--classifier.epochs", 1, "--classifier.turns", 1]


def draw(seed):
    """Eight cells, of which the first two are abnormal, and leucocytes on the glass."""
    random = np.random.default_rng(seed)
    pixels, cells = np.full((330, 330, 3), 235, np.uint8), []
    for index, plot in enumerate(random.permutation(9).tolist()):
        x, y = (110 * np.array(divmod(plot, 3)) + random.integers(44, 66, 2)).tolist()
        if index == 8:
            for step in (-30, 0, 30):
                cv2.circle(pixels, (x + step, y - step), 9, (40, 20, 90), -1)
            continue
        centre, angle = (
            (random.integers(-12, 12, 2) + np.array([x, y])).tolist(),
            random.uniform(0, 180),
        )
        cv2.circle(pixels, centre, 48, random.integers(130, 190, 3).tolist(), -1)
        axes = (15, 11) if index < 2 else (11, 8)
        cv2.ellipse(pixels, (x, y), axes, angle, 0, 360, (60, 40, 110), -1)
        cells.append((x, y, "HSIL" if index < 2 else "NILM"))
    # Mottled, so that no field or cell is taken for a copy of another.
    light = cv2.resize(random.normal(0, 10, (130, 130)), (330, 330), interpolation=cv2.INTER_CUBIC)
    pixels = cv2.GaussianBlur(pixels, (0, 0), 2.5)
    return (pixels + light[..., None]).clip(0, 255).astype(np.uint8), cells


@pytest.fixture(scope="module")
def fields(shared):
    def build(folder):
        rows = []
        for seed in range(12):
            pixels, cells = draw(seed)
            save(folder / f"{seed}.png", pixels)
            rows += [(f"{seed}.png", f"slide{seed}", *cell) for cell in cells]
        marks = pd.DataFrame(rows, columns=["image", "group", "x", "y", "label"])
        marks.to_csv(folder / "all.csv", index=False)
        marks.groupby("image").nth([0, 2]).to_csv(folder / "few.csv", index=False)

    return shared.obtain("sparse-fields", None, build)


@pytest.fixture(scope="module")
def run(shared, fields):
    def build(folder):
        options = [*BRIEF, "--finder.epochs", 20, "--data.microns", 0.5]
        assert pipeline("screening", fields / "few.csv", folder, *options) == 0

    return shared.obtain("sparse-run", None, build)


def metrics_of(folder):
    return json.loads((folder / "metrics.json").read_text())


def test_few_marks_are_sparse_and_unmarked_leucocytes_are_not(fields, tmp_path):
    whole = SampleTable("drawn", fields, rows := table(fields / "all.csv"))
    kept = {
        "all": (rows, False),
        "most": (rows.groupby("image").head(6), False),
        "a fifth": (rows[::5], True),
        "abnormal": (rows.groupby("image").head(3), True),
        "none": (rows[:0], False),
    }
    for name, (marks, sparse) in kept.items():
        assert marking_of(whole.with_rows(marks), 0.5).sparse == sparse, name
    blank = save(tmp_path / "glass.png", np.full((40, 40, 3), 235, np.uint8))
    assert not marking_of(replace(whole, rows=rows[:1].assign(image=str(blank))), 0.5).sparse


def test_a_spot_that_may_be_a_nucleus_gets_no_gradient():
    pixels = np.full((96, 160, 3), 235, np.uint8)
    pixels[:, :120] = 170
    for place in ((20, 20), (20, 70), (70, 48), (82, 48), (145, 48)):
        cv2.circle(pixels, place, 5, (50, 50, 50), -1)
    mask = sparse_bumps(pixels, np.array([[20.0, 20]]), smallest=0)
    # Marked, plain, crowded, and a leucocyte on glass.
    assert [mask[20, 20], mask[70, 20], mask[48, 70], mask[48, 145]] == [255, UNKNOWN, UNKNOWN, 0]

    task, logits = FindingTask(torch.nn.Identity()), torch.zeros(1, 1, 48, 80, requires_grad=True)
    task.sparse, task.forward = True, lambda _: logits
    batch = {"image": torch.from_numpy(pixels)[None], "mask": torch.from_numpy(mask)[None]}
    task.losses(batch)["loss"].backward()
    assert logits.grad[0, 0, 10, 10] < logits.grad[0, 0, 24, 35] == 0 < logits.grad[0, 0, 24, 72]


def test_the_threshold_keeps_the_marks_however_many_finds_have_none():
    finds = np.column_stack([100 * np.arange(100), np.zeros(100)])
    sure = np.linspace(1, 0.01, 100)
    assert recalling_threshold([(finds[:80:5], finds, sure)], 5) == pytest.approx((0.3, 15 / 16))
    lost = np.vstack([finds[:2], finds[:2] + 50])
    assert recalling_threshold([(lost, finds, sure)], 5) == pytest.approx((0.99, 0.5))


def test_a_run_and_evaluate_give_no_score_that_cannot_be_known(run, fields, tmp_path, capsys):
    for name in ("few", "all"):
        assert cervai("evaluate", run, fields / f"{name}.csv", "--out", tmp_path / name) == 0
        assert ("Only some of the nuclei" in capsys.readouterr().out) == (name == "few")
    for folder in (run, tmp_path / "few"):
        scores = metrics_of(folder)["screening"]
        assert [scores[name]["value"] for name in NEED_ALL_MARKS] == [None] * 4
        assert scores["finding_recall"]["value"] >= 0.5
        assert "Only some of the nuclei" in (folder / "report.html").read_text()
    assert SPARSE in (run / "model/README.md").read_text()
    assert "finding_f1" not in load_model(run).info.validation
    assert metrics_of(tmp_path / "all")["screening"]["finding_f1"]["value"] > 0.7


def test_a_saved_finder_is_copied_rescaled_and_kept_from_its_own_fields(
    run, fields, tmp_path, refused
):
    def borrowing(out, *extra):
        options = [*BRIEF, "--finder.model", run, "--finder.marks", "complete", *extra]
        return pipeline("screening", fields / "few.csv", tmp_path / out, *options)

    refused(borrowing("a", "--seed", 5), "learned from the groups", "new finder")
    refused(borrowing("a", "--finder.epochs", 3), "trains no finder")
    refused(borrowing("a", "--finder.method", "thresholds"), "not both")
    assert borrowing("a", "--data.microns", 0.6) == 0
    out, metrics = tmp_path / "a", metrics_of(tmp_path / "a")
    weights = "model/finder.safetensors"
    assert (out / weights).read_bytes() == (run / weights).read_bytes()
    old, new = load_model(run), load_model(out)
    assert (new.finder.zoom, new.finder.threshold) == pytest.approx(
        (1.2 * old.finder.zoom, old.finder.threshold)
    )
    assert find_seen(out, new.info.identity).ids >= find_seen(run, old.info.identity).ids
    assert [stage["stage"] for stage in metrics["stages"]] == ["classify"]
    assert "saved finder" in metrics["methods"]
    assert metrics["screening"]["finding_precision"]["value"] is not None
    again = [*BRIEF, "--finder.marks", "complete", "--data.microns", 0.6]
    refused(pipeline("screening", fields / "few.csv", out, *again), "different finished run")


def test_a_finder_fitted_alone_knows_sparse_marks_and_serves_a_run(fields, tmp_path):
    data = TileDataModule(fields / "few.csv", size=64, cache=tmp_path / "cache")
    task = FindingTask(torch.nn.Conv2d(3, 1, 3, padding=1))
    Trainer(fast_dev_run=True).fit(task, data)
    assert task.sparse
    model = save_fitted(task, data, tmp_path / "fitted")
    assert "finding_recall" in load_model(model).info.validation
    reuse = ["--finder.model", model, "--split", tmp_path / "fitted/split.csv", *BRIEF]
    assert pipeline("screening", fields / "few.csv", tmp_path / "run", *reuse) == 0
    assert load_model(tmp_path / "run").finder.threshold == load_model(model).finder.threshold
