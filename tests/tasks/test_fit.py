"""A user's monitor, callbacks and loggers in a stage."""

import sys
from collections import deque

import numpy as np
import pytest
import torch
from lightning import Callback
from lightning.pytorch import callbacks as lightnings
from lightning.pytorch.loggers import CSVLogger
from torch import nn

from cervai.components import Component
from cervai.config.recipes import load_settings
from cervai.data import AnyDataModule
from cervai.errors import InputError
from cervai.tasks import ClassificationTask
from cervai.training import callbacks, graphs
from cervai.training.build_tasks import classification_task, gan_task
from cervai.training.fit import fit
from cervai.training.loggers import loggers_for
from cervai.training.process_group import ProcessGroup
from tests.helpers import TINY, table

SETTINGS = load_settings(str(TINY))


def small_task():
    network = nn.Sequential(nn.AvgPool2d(8), nn.Flatten(), nn.BatchNorm1d(48), nn.Linear(48, 3))
    return ClassificationTask(network, classes=["NILM", "LSIL", "HSIL"], learning_rate=0.05)


@pytest.fixture
def stage(demo, tmp_path, monkeypatch):
    monkeypatch.setattr(callbacks, "SAVING_SHARE", 10**9)
    data = AnyDataModule(demo, 32, 8, cache=tmp_path)
    data.setup("fit")

    def run(name, *own, loggers=(), report=lambda _: None, graphs=False, **changes):
        (work := tmp_path / f"{name}.partial").mkdir(exist_ok=True)
        settings, make = SETTINGS.classifier.model_copy(update={"epochs": 6} | changes), small_task
        if name == "GAN":
            del data.cells["val"]
            settings = SETTINGS.gan.model_copy(update={"size": 32})
            make = lambda: gan_task(settings, data.classes, 0)  # noqa: E731
        parts = [Component.model_validate(each) for each in own]
        return fit(name, make, data, settings, work / "last.ckpt", report, parts, loggers, graphs)

    return run


@pytest.mark.parametrize(("monitor", "best"), [("loss", min), ("auroc", max), ("macro_f1", max)])
def test_the_monitor_chooses_the_epoch_and_ends_the_patience(stage, monitor, best):
    _, record = stage("a", monitor=monitor, patience=2, epochs=40)
    scores = [epoch[f"val/{monitor}"] for epoch in record["history"]]
    assert scores[record["best_epoch"] - 1] == best(scores)
    assert len(scores) == record["best_epoch"] + 2


def test_an_unknown_monitor_is_refused_when_the_task_is_built():
    settings = SETTINGS.classifier.model_copy(update={"monitor": "dice"})
    with pytest.raises(InputError, match=r"'dice'. Choose from: loss, accuracy, auroc, macro_f1"):
        classification_task(settings, ["a", "b"], ["test_resnet"])


def test_lightnings_callbacks_start_each_stage_afresh(stage, capsys):
    stopper = lightnings.EarlyStopping("val/loss", min_delta=9, patience=2)
    saver = lightnings.ModelCheckpoint(monitor="val/auroc", mode="max")
    own, paths = (stopper, saver, lightnings.LearningRateMonitor()), set()
    for name in "ab":
        history = stage(name, *own)[1]["history"]
        assert len(history) == stopper.stopped_epoch + 1 == 3
        assert "lr-AdamW" in history[-1] and "state_dict" in torch.load(saver.best_model_path)
        paths.add(saver.dirpath)
    assert len(paths) == 2
    with pytest.raises(InputError, match=r"monitor is 'val_loss'. Choose from: .*val/loss"):
        stage("c", lightnings.EarlyStopping("val_loss"))
    assert len(stage("GAN", *own)[1]["history"]) == 2
    assert "GAN: has no val/loss, so EarlyStopping is left out" in capsys.readouterr().out


def test_averaged_weights_are_the_ones_that_are_kept(stage):
    averaging = lightnings.StochasticWeightAveraging(0.05, swa_epoch_start=2, device=None)
    for name in "ab":
        task, _ = stage(name, averaging)
        assert averaging.n_averaged == 5
        assert torch.equal(task.network[3].weight, averaging._average_model.network[3].weight)


class Counter(Callback):
    def __init__(self, kind=np.array):
        self.kind, self.epochs = kind, []

    def on_train_epoch_end(self, trainer, task):
        self.epochs.append(trainer.current_epoch)

    def state_dict(self):
        return {"epochs": self.kind(self.epochs)}

    def load_state_dict(self, state):
        self.epochs = list(state["epochs"])


@pytest.mark.parametrize(("kind", "said"), [(np.array, "after epoch 2"), (deque, "from its start")])
def test_a_stage_with_callbacks_resumes_to_the_same_weights(stage, capsys, kind, said):
    def stop(history):
        assert len(history) < 2

    def own():
        return Counter(kind), lightnings.EarlyStopping("val/loss", min_delta=9, patience=3)

    whole, _ = stage("whole", *own())
    with pytest.raises(AssertionError):
        stage("broken", *own(), report=stop)
    counter, stopper = own()
    resumed, _ = stage("broken", counter, stopper)
    assert counter.epochs == [0, 1, 2, 3] and said in capsys.readouterr().out
    assert torch.equal(resumed.network[3].weight, whole.network[3].weight)


def test_a_graphs_step_is_lightnings_and_is_used_only_on_request(stage, monkeypatch):
    made = []

    def accelerators(task, _):
        made.append(graphs.Graphed(task))
        return made

    monkeypatch.setattr("cervai.hardware.training_precision", lambda: "bf16-mixed")
    monkeypatch.setattr("cervai.training.fit.accelerators", accelerators)
    monkeypatch.setattr(graphs, "CapturedStep", lambda step, _: step)
    ordinary, _ = stage("a", epochs=2)
    assert not made
    graphed, _ = stage("b", epochs=2, graphs=True)
    assert made and torch.allclose(graphed.network[3].weight, ordinary.network[3].weight, atol=1e-3)


def test_loggers_keep_the_stages_apart(stage, tmp_path):
    shared = CSVLogger(tmp_path / "shared")
    chosen = ["csv", "tensorboard", *map(Component.model_validate, (CSVLogger, shared))]
    for name in "ab":
        stage(name, loggers=loggers_for(chosen, tmp_path, name), epochs=2)
        files = sorted((tmp_path / "logs" / name).rglob("metrics.csv"))
        assert [table(file)["val/auroc"].count() for file in files] == [2, 2]
        assert list((tmp_path / "logs" / name / "version_0").glob("events.out.tfevents.*"))
    logged = table(f"{shared.log_dir}/metrics.csv")
    assert logged[["a/val/loss", "b/val/loss"]].count().tolist() == [2, 2]


def test_parts_that_other_processes_cannot_import_are_refused(monkeypatch):
    scripted = type("Scripted", (Callback,), {"__module__": "__main__"})
    monkeypatch.setattr(sys.modules["__main__"], "Scripted", scripted, raising=False)
    ProcessGroup().require_shareable(scripted)
    ProcessGroup(size=2).require_shareable([SETTINGS, lightnings.EarlyStopping("val/loss")])
    for part, word in ((scripted(), "Scripted"), (scripted, "Scripted"), (lambda: 0, "lambda")):
        with pytest.raises(InputError, match=word):
            ProcessGroup(size=2).require_shareable(Component.model_validate(part))
