"""A researcher's own parts, through public names alone."""

import importlib
import sys
from functools import partial

import numpy as np
import pytest
import timm
import torch
from lightning import Callback, Trainer

import cervai
from cervai.data import AnyDataModule
from cervai.tasks import ClassificationTask, SegmentationTask
from tests import helpers
from tests.helpers import TINY, pipeline, table

MINE = """
from torch import nn

class Net(nn.Sequential):
    def __init__(self, num_classes, width=4):
        pool = nn.AdaptiveAvgPool2d(1)
        layers = nn.Conv2d(3, width, 3), nn.ReLU(), pool, nn.Flatten()
        super().__init__(*layers, nn.Linear(width, num_classes))

class Loss(nn.Module):
    def forward(self, logits, targets):
        return 100 + nn.functional.cross_entropy(logits, targets)

def masks(regions):
    return nn.Conv2d(3, regions, 3, padding=1)
"""


class Tasks(Callback):
    def __init__(self):
        self.names = []

    def on_fit_start(self, trainer, task):
        self.names.append(type(task).__name__)


@pytest.fixture
def mine(tmp_path, monkeypatch):
    """Writes `mine.py` into the working folder, as a new process would find it."""
    monkeypatch.chdir(tmp_path)
    monkeypatch.syspath_prepend(tmp_path)
    monkeypatch.setattr(sys, "dont_write_bytecode", True)

    def write(source=MINE):
        (tmp_path / "mine.py").write_text(source)
        sys.modules.pop("mine", None)
        importlib.invalidate_caches()
        return importlib.import_module("mine")

    yield write
    sys.modules.pop("mine", None)


def test_objects_get_the_same_split_and_report_as_the_default(mine, demo, all_runs, capsys):
    parts, tasks = mine(), Tasks()
    own = {"classifier.network": parts.Net, "classifier.loss": parts.Loss()}
    capsys.readouterr()
    run = cervai.train(
        "res_dcgan_roi",
        data=AnyDataModule(demo),
        out="run",
        config=TINY,
        settings=own,
        callbacks=[tasks],
        logger="csv",
        quiet=True,
    )
    assert capsys.readouterr().out == ""
    assert tasks.names == ["GANTask", "SegmentationTask", "ClassificationTask"]
    assert run.metrics["stages"][-1]["history"][0]["val/loss"] > 100
    assert "mine.Net" in run.metrics["methods"] and "mine.Loss" in run.metrics["methods"]
    assert len(list(run.path.glob("logs/*/*/metrics.csv"))) == 3
    assert repr(run).startswith("Run('run', accuracy ") and len(repr(run.model)) < 120

    default = all_runs / "res_dcgan_roi"
    assert run.table("split").equals(cervai.Run(default).table("split"))
    differences = cervai.compare([default, run], out="comparison", quiet=True)
    assert {"accuracy", "auroc"} <= set(differences["metric"])

    files = [demo / name for name in run.predictions["image"]]
    embeddings = run.model.embed(files)
    assert embeddings.shape == (len(files), 4)
    assert run.model.embed(files[3]) == pytest.approx(embeddings[3:4], abs=0.02)


def test_edited_code_is_trained_again_and_a_model_imports_nothing_untrusted(mine, demo, refused):
    def classifier_stage(out):
        flags = ["--classifier.network", "mine.Net", "--classifier.network.width", 6]
        assert pipeline("baseline", demo, out, *flags, "--store", "store") == 0
        return cervai.Run(out).metrics["stages"][-1]["key"]

    mine()
    first = classifier_stage("a")
    mine(f"# A comment changes nothing.\n{MINE}")
    assert classifier_stage("b") == first
    mine(MINE.replace("ReLU", "Tanh"))
    assert classifier_stage("c") != first

    refused(helpers.cervai("predict", "a", demo, "--trust", "mine", "--out", "x"), "no longer")

    del sys.modules["mine"]
    refused(helpers.cervai("predict", "c", demo, "--out", "refused"), "--trust mine")
    assert "mine" not in sys.modules
    command = ["predict", "c", demo, "--embeddings", "--trust", "mine", "--out", "graded"]
    assert helpers.cervai(*command) == 0
    assert helpers.cervai("export", "c", "--trust", "mine", "--out", "exported") == 0
    del sys.modules["mine"]
    exported = cervai.load("exported")
    expected = table("graded/predictions.csv")["p_abnormal"].to_numpy()
    assert exported.predict(demo)["p_abnormal"].to_numpy() == pytest.approx(expected, abs=0.03)
    assert exported.embed(demo) == pytest.approx(np.load("graded/embeddings.npy"), abs=0.03)
    assert "mine" not in sys.modules


@pytest.mark.parametrize("masks", [False, True])
def test_a_task_from_a_plain_trainer_predicts_evaluates_and_exports(mine, demo, masks):
    parts, data = mine(), AnyDataModule(demo, size=64, masks=masks)
    if masks:
        task = SegmentationTask(parts.masks(data.regions))
    else:
        task = ClassificationTask(parts.Net(len(data.classes)), torch.nn.CrossEntropyLoss())
    Trainer(max_epochs=1, logger=False, enable_checkpointing=False).fit(task, data)
    with pytest.raises(cervai.InputError, match="not fitted on this DataModule"):
        cervai.save_fitted(task, AnyDataModule(demo, size=64, masks=masks, seed=5), "fitted")
    model = cervai.load(cervai.save_fitted(task, data, "fitted"), trust="mine")

    rows = cervai.predict(model, demo, out="graded").predictions
    assert len(rows) == 60 and ("prediction" in rows) != masks
    scored = cervai.evaluate(model, demo, out="scores").metrics
    assert scored["test_samples"] == (table("fitted/split.csv")["role"] == "test").sum()
    assert bool(scored["segmentation"]) == masks
    cervai.export(model, out="exported")
    assert list(cervai.load("exported").predict(demo).columns) == list(rows.columns)


@pytest.mark.parametrize(
    ("given", "words"),
    [
        ({"classifier.network": "mine.Net", "classifier.depth": 2}, "classifier.depth"),
        ({"classifier.loss": "mine.Loss", "classifier.label_smoothing": 0.2}, "your own loss"),
        ({"classifier.network": "mine.Missing"}, "mine.Missing cannot be imported"),
        ({"classifier.network": "mine.masks"}, "mine.masks"),
        ({"classifier.loss": torch.nn.NLLLoss()}, "log-probabilities"),
        ({"classifier.loss": torch.nn.CrossEntropyLoss(torch.ones(7).double())}, "fails on logits"),
        ({"segmenter.loss": torch.nn.CrossEntropyLoss()}, "These maps overlap"),
        ({"segmenter.optimizer": torch.optim.SGD([torch.ones(1)])}, "already made"),
        (
            {"segmenter.optimizer": partial(torch.optim.SGD, lr=1), "segmenter.learning_rate": 2},
            "your optimiser has its own",
        ),
        ({"cuda_graphs": True, "classifier.loss": "mine.Loss"}, "cuda_graphs"),
    ],
)
def test_what_cannot_work_is_refused_before_training(mine, demo, tmp_path, given, words):
    mine()
    with pytest.raises(cervai.InputError, match=words):
        cervai.train("roi", demo, out="run", config=TINY, settings=given)
    assert not list(tmp_path.glob("run/stages/*/stage.json"))


def test_no_fold_starts_from_what_another_learned(mine, demo):
    trunk, loss = torch.nn.Conv2d(3, 4, 3), Tempered()
    before = trunk.weight.clone()
    own = {"classifier.network": partial(around, trunk), "classifier.loss": loss, "folds": 2}
    cervai.train("baseline", demo, out="run", config=TINY, settings=own, quiet=True)
    assert trunk.weight.equal(before) and loss.scale == 1


def around(trunk, num_classes):
    layers = torch.nn.AdaptiveAvgPool2d(1), torch.nn.Flatten(), torch.nn.Linear(4, num_classes)
    return torch.nn.Sequential(trunk, *layers)


class Tempered(torch.nn.Module):
    def __init__(self):
        super().__init__()
        self.scale = torch.nn.Parameter(torch.ones(()))

    def forward(self, logits, targets):
        return torch.nn.functional.cross_entropy(self.scale * logits, targets)


def test_other_starting_weights_are_another_run(mine, demo, refused):
    def with_weights(seed):
        torch.manual_seed(seed)
        torch.save(timm.create_model("test_vit").state_dict(), "start.pt")
        trunk = {"backbones": "test_vit", "weights": "start.pt", "pretrained": True}
        cut = {"depth": 3, "tuned_blocks": 2, "pooling": "mean"}  # As the default recipe does.
        flags = (f"--classifier.{key}={value}" for key, value in (trunk | cut).items())
        return pipeline("baseline", demo, "run", *flags)

    assert with_weights(0) == 0
    refused(with_weights(1), "starting weights")


def test_a_task_that_adds_to_its_network_is_not_saved_as_that_network(mine, demo):
    class Centred(ClassificationTask):
        def forward(self, images):
            return self.network(4 * images - 2)

    task, data = Centred(mine().Net(3)), AnyDataModule(demo, size=32)
    Trainer(fast_dev_run=True).fit(task, data)
    with pytest.raises(cervai.InputError, match="answers differently from its network"):
        cervai.save_fitted(task, data, "fitted")
