"""A second classifier on the nucleus, through every command that handles a model's networks."""

from dataclasses import replace
from types import SimpleNamespace

import numpy as np
import pytest
import torch

import cervai
from cervai.data.demo import write_demo
from cervai.imaging.views import around_nucleus
from cervai.pipelines.close_ups import side_of, train_close_up
from cervai.pipelines.stages import Stages
from cervai.training.starting import Start
from tests.helpers import cell, pipeline

CELLS = [cell(seed)[0] for seed in range(6)]
STILL = {"classifier.learning_rate": 1e-9, "classifier.epochs": 1}


@pytest.fixture(scope="module")
def run(shared, demo):
    def build(folder):
        flags = ["--classifier.close_up", "true", "--segmenter.epochs", 8]
        flags += ["--classifier.epochs", 8, "--classifier.learning_rate", 0.005]
        assert pipeline("roi", demo, folder, *flags) == 0

    return cervai.Run(shared.obtain("close-up", None, build))


def first_weights(networks):
    return next(networks[0].parameters())


@pytest.mark.parametrize("seed", range(20))
def test_the_nucleus_lies_in_the_middle_at_its_own_size_and_only_once(seed):
    random = np.random.default_rng(seed)
    height, width, side = random.integers(12, 90, 3)
    top, left = random.integers(1, height - 4), random.integers(1, width - 4)
    mask = np.ones((height, width), np.uint8)
    mask[top : top + 3, left : left + 3] = 2
    square = around_nucleus(np.dstack([mask] * 3), mask, side)
    assert square.shape == (side, side, 3)
    found = np.argwhere(square[..., 0] == 2)
    assert len(found) == 9 and (found.mean(axis=0) == side // 2).all()


def test_without_a_nucleus_it_shows_the_middle():
    image = np.arange(10 * 20 * 3).reshape(10, 20, 3)
    assert np.array_equal(around_nucleus(image, np.zeros((10, 20)), 4), image[3:7, 8:12])


def test_of_two_nuclei_it_shows_the_larger_and_not_the_gap():
    mask = np.ones((60, 60), np.uint8)
    mask[5:12, 5:12], mask[50:56, 50:56] = 2, 2
    assert (around_nucleus(np.dstack([mask] * 3), mask, 7) == 2).all()


def segmenting(*areas):
    masks = [np.full(area, 2) for area in areas]
    return SimpleNamespace(images_and_masks=lambda _: ((None, mask) for mask in masks))


def test_its_side_is_two_middling_nuclei_across():
    assert side_of(segmenting(0, 0, 0, 80, 314, 5000), None) == 40
    with pytest.raises(cervai.InputError, match="finds no nucleus"):
        side_of(segmenting(0, 0), None)


def test_it_is_saved_and_changes_the_answers(run):
    model = run.model
    assert f"squares of {model.close_up.side} original pixels" in run.metrics["methods"]
    both, alone = (m.predict(CELLS)["p_abnormal"] for m in (model, replace(model, close_up=None)))
    assert not np.allclose(both, alone)


def test_a_cell_with_no_nucleus_to_show_is_in_doubt(run):
    image, mask = cell(0)
    cells = [(image, mask), (image, mask.clip(max=1))]
    assert run.model.evidence(cells).empty.tolist() == [False, True]
    assert not replace(run.model, close_up=None).evidence(cells).empty.any()


def test_an_export_keeps_it(run, demo, tmp_path):
    cervai.export(run, out=tmp_path, int8=demo, quiet=True)
    exported = cervai.load(tmp_path)
    assert exported.close_up.side == run.model.close_up.side
    new, old = (
        m.evidence(zip(CELLS, run.model.masker(CELLS), strict=True)) for m in (exported, run.model)
    )
    assert np.allclose(new.close_up, old.close_up, atol=0.05)


def test_fine_tuning_starts_each_network_from_its_own_weights(run, tmp_path):
    write_demo(tmp_path / "ours", groups=24, cells=3, seed=5)
    options = {"method": "finetune", "settings": STILL, "patients": "other", "quiet": True}
    new = cervai.adapt(run, tmp_path / "ours", out=tmp_path / "a", **options).model
    whole, close = map(first_weights, (run.model.classifiers, run.model.close_up.classifiers))
    assert not torch.allclose(whole, close, atol=1e-6)
    assert torch.allclose(first_weights(new.classifiers), whole, atol=1e-6)
    assert torch.allclose(first_weights(new.close_up.classifiers), close, atol=1e-6)


@pytest.mark.parametrize(
    ("microns", "rescaled", "side"),
    [(None, 1, 40), (None, 2, 40), (0.5, 1, 40), (0.25, 1, 80), (0.25, 0.5, 40), (1, 2, 40)],
)
def test_a_saved_close_up_keeps_its_width_in_microns(run, microns, rescaled, side, monkeypatch):
    info = run.model.info.model_copy(update={"microns": 0.5})
    saved = replace(run.model, info=info, close_up=replace(run.model.close_up, side=40))
    monkeypatch.setattr(Stages, "classify", lambda *_, **__: [])
    stages = Stages(None, [], None, None, 0, 0, start=Start(saved))
    rows = SimpleNamespace(train=SimpleNamespace(microns=microns, scale=rescaled))
    assert train_close_up(stages, rows, SimpleNamespace(key="")).side == side


def test_it_is_refused_where_no_nucleus_is_outlined(demo, tmp_path, refused):
    status = pipeline("baseline", demo, tmp_path, "--classifier.close_up", "true")
    refused(status, "close_up", "outlines no nuclei")
