"""Fields under another lamp, and cells that are nearly missed."""

import json
from dataclasses import replace

import numpy as np
import pytest
import torch

from cervai import load
from cervai.data.demo import draw_field
from cervai.data.loading.tiles import bumps, with_abnormal
from cervai.imaging.blobs import SIZE_WINDOW, spot_size
from cervai.imaging.slides import scan_of
from cervai.inference.abstention import UNLIKE
from cervai.inference.screening import screen_scan
from cervai.tasks import FindingTask
from tests.helpers import pipeline, save, table


def field(seed, labels=("NILM", "LSIL", "HSIL")):
    return draw_field(list(labels), np.random.default_rng(900 + seed))


def with_info(model, **values):
    return replace(model, info=model.info.model_copy(update=values))


@pytest.mark.parametrize("radius", [3, 5, 9, 16])
def test_a_spots_size_is_its_own_and_not_its_cells(radius):
    distance = np.hypot(*np.mgrid[:SIZE_WINDOW, :SIZE_WINDOW] - SIZE_WINDOW // 2)
    grey = np.select([distance < radius, distance < 36], [60, 170], 240).astype(np.uint8)
    assert spot_size(np.dstack([grey] * 3)) == pytest.approx(radius / 2**0.5, rel=0.12)


def test_a_dim_yellow_lamp_changes_no_grade_in_screen_or_predict(screening_run, tmp_path):
    model, pixels = load(screening_run), field(0)[0]
    dim = (pixels * (0.6, 0.55, 0.4)).round().astype(np.uint8)
    plain, lit = (screen_scan(model, scan_of(each)).rows for each in (pixels, dim))
    assert np.allclose(plain[["x", "y"]], lit[["x", "y"]], atol=1)
    assert np.allclose(plain["p_abnormal"], lit["p_abnormal"], atol=0.05)
    lit[["x", "y"]].assign(image=save(tmp_path / "a.png", dim)).to_csv(tmp_path / "points.csv")
    assert np.allclose(
        model.predict(tmp_path / "points.csv")["p_abnormal"], lit["p_abnormal"], atol=1e-4
    )


def test_a_faint_peak_is_kept_only_if_it_looks_abnormal(screening_run):
    model, scan = load(screening_run), scan_of(field(1, ["NILM", "HSIL"])[0])
    cells = screen_scan(model, scan).rows
    strict = replace(model, finder=replace(model.finder, threshold=2))
    assert not len(screen_scan(with_info(strict, faint=1), scan))
    kept = screen_scan(with_info(strict, faint=0.15), scan)
    expected = cells[cells["p_cell"] >= 2 * 0.15 ** cells["p_abnormal"]]
    assert 0 < len(expected) < len(cells)
    assert list(kept.rows["x"]) == list(expected["x"])
    assert len(kept.embeddings) == len(expected)


def test_only_cells_that_are_not_plainly_normal_get_further_turns(screening_run):
    model, scan = with_info(load(screening_run), faint=1), scan_of(field(1, ["NILM", "HSIL"])[0])
    once, always, some = (
        screen_scan(with_info(model, turns=turns, turn_from=least), scan).rows["p_abnormal"]
        for turns, least in ((1, 0), (4, 0), (4, 0.5))
    )
    assert not np.allclose(once, always, atol=1e-6)
    assert np.allclose(some, np.where(once >= 0.5, always, once), atol=1e-6)


def test_glass_beside_the_cells_is_not_computed_and_changes_no_cell(screening_run):
    model, pixels = load(screening_run), field(2)[0]
    wide = np.pad(pixels, ((512, 512), (768, 256), (0, 0)), "edge")
    seen = []
    model.finder.network.register_forward_pre_hook(lambda _, given: seen.append(given[0].numel()))
    cells = screen_scan(model, scan_of(wide)).rows
    assert sum(seen) < wide.size * model.finder.zoom**2
    assert np.allclose(
        cells[["x", "y"]] - np.array([768, 512]),
        screen_scan(model, scan_of(pixels)).rows[["x", "y"]],
        atol=8,
    )


def test_a_missed_abnormal_nucleus_costs_the_finder_more():
    def loss(weight, abnormal):
        point = np.array([[16.0, 16.0]])
        mask = with_abnormal(bumps(point, 32, 32), point[:abnormal])
        task = FindingTask(torch.nn.Conv2d(3, 1, 1))
        task.logits = lambda _: torch.full((1, 1, 16, 16), -20.0)
        task.abnormal_weight = weight
        return task.losses({"mask": torch.from_numpy(mask)[None]})["loss"].item()

    assert loss(3, 0) == pytest.approx(loss(1, 0))
    assert loss(3, 1) == pytest.approx(3 * loss(1, 0), rel=0.05)


def test_the_finder_looks_closer_at_small_nuclei(screening_run):
    metrics = json.loads((screening_run / "metrics.json").read_text())
    assert metrics["nucleus_size"] == pytest.approx(15, abs=2)
    assert load(screening_run).finder.zoom == 0.53
    assert "at 0.53 times" in metrics["methods"]


def test_a_model_of_stained_cells_marks_all_grey_ones(screening_run):
    model = load(screening_run)
    abstention = model.calibration.abstention
    lenient = replace(
        abstention,
        limits=np.array([np.inf, 0]),
        appearance=replace(abstention.appearance, bounds=np.full(2, np.inf)),
    )
    model = replace(model, calibration=replace(model.calibration, abstention=lenient))
    pixels = field(3)[0]
    grey = pixels.mean(axis=2, keepdims=True).repeat(3, axis=2).astype(np.uint8)
    assert set(screen_scan(model, scan_of(pixels)).rows["review"]) == {""}
    assert set(screen_scan(model, scan_of(grey)).rows["review"]) == {UNLIKE}


def test_each_fold_measures_nuclei_in_its_own_training_fields(demo_fields, tmp_path, monkeypatch):
    measured, used = {}, []

    def size_of(train):
        measured[size := 24 + len(measured) / 100] = set(train.rows["image"])
        return size

    def fitted(self, size, *_):
        used.append(measured[size])
        return self

    monkeypatch.setattr("cervai.pipelines.screening.marked_size", size_of)
    monkeypatch.setattr("cervai.pipelines.fields.FieldsPipeline.for_nuclei_of", fitted)
    brief = ["--folds", 2, "--finder.epochs", 1, "--classifier.epochs", 1]
    assert pipeline("screening", demo_fields, tmp_path / "run", *brief) == 0
    trained = table(tmp_path / "run/split.csv").query("role == 'train'").groupby("fold")["image"]
    assert used[:2] == [set(images) for _, images in trained]
