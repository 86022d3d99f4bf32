import shutil
import sys
from pathlib import Path

import pytest
import torch
import yaml

from cervai.cli import tasks
from tests.helpers import cervai, table

SMALL = {
    "segmentation": ["--model.architecture", "improved_unet", "--model.width", 2],
    "classification": ["--model.backbones", "[test_resnet]", "--model.pretrained", "false"],
    "gan": ["--model.width", 2, "--model.discriminator_width", 4],
}


@pytest.fixture(autouse=True)
def elsewhere(tmp_path, monkeypatch):
    monkeypatch.chdir(tmp_path)
    monkeypatch.setattr(sys, "path", list(sys.path))
    monkeypatch.delitem(sys.modules, "my_parts", raising=False)


@pytest.fixture(autouse=True)
def handed_over(monkeypatch):
    calls = []
    monkeypatch.setattr(tasks, "save_fitted", lambda *given, out: calls.append((*given, out)))
    return calls


def stored(root):
    return min(root.rglob("config.yaml")), min(root.rglob("*.ckpt"))


@pytest.mark.parametrize("task", SMALL)
def test_each_task_fits_alone_and_is_tested_from_its_checkpoint(
    task, demo, tmp_path, capsys, refused
):
    config = ["--config", f"experiments/tasks/{task}.yaml", "--data.path", demo, "--data.size", 64]
    assert cervai("fit", *config, *SMALL[task], "--trainer.max_epochs", 1) == 0
    [saved], checkpoint = tmp_path.rglob("config.yaml"), min(tmp_path.rglob("*.ckpt"))
    assert torch.load(checkpoint, weights_only=True)["global_step"] == 2
    for command, role in (("validate", "val/"), ("test", "test/")):
        capsys.readouterr()
        assert cervai(command, "--config", saved, "--ckpt_path", checkpoint) == 0
        assert role in capsys.readouterr().out
    refused(cervai("test", "--config", saved), "--ckpt_path")
    other_split = ["--config", saved, "--ckpt_path", checkpoint, "--data.seed", 3]
    refused(cervai("test", *other_split), "learned from images")
    resumed = ["--config", saved, "--ckpt_path", checkpoint, "--model.learning_rate", 0.5]
    refused(cervai("fit", *resumed), "learning_rate", "0.5")
    other_size = ["--config", saved, "--ckpt_path", checkpoint, "--data.size", 32]
    refused(cervai("test", *other_size), "size 64", "32")


@pytest.mark.parametrize(
    ("task", "flat"),
    [
        ("segmentation", {"architecture": "improved_unet", "width": 2, "loss": "dice_bce"}),
        ("gan", {"width": 2, "discriminator_width": 4, "residual": True}),
    ],
)
def test_a_checkpoint_with_flat_keys_agrees_with_the_flags_that_made_it(task, flat, demo, tmp_path):
    flags = ["--config", task, "--data.path", demo, "--data.size", 32, *SMALL[task]]
    assert cervai("fit", *flags, "--trainer.max_epochs", 1) == 0
    _, path = stored(tmp_path)
    linked = {"classes": ["NILM", "LSIL", "HSIL"], "size": 32, "regions": 2}
    torch.save(torch.load(path) | {"hyper_parameters": flat | linked}, path)
    assert cervai("test", *flags, "--ckpt_path", path) == 0


def test_bad_data_is_a_message(demo, refused):
    refused(cervai("fit", "--config", "gan", "--data.path", "nowhere"), "There is no folder")
    refused(cervai("fit", "--config", "gan"), "--data.path")
    refused(
        cervai("fit", "--config", "gan", "--data", "HerlevDataModule", "--data.path", demo),
        "layout",
    )


PARTS = """
import lightning, torch
from torch import nn

class Net(nn.Module):
    def __init__(self, num_classes, width=4):
        super().__init__()
        self.conv, self.head = nn.Conv2d(3, width, 8, 8), nn.Linear(16 * width, num_classes)

    def forward(self, images):
        return self.head(self.conv(images).view(len(images), -1))

class Bare(Net):
    def __init__(self, num_classes):
        super().__init__(num_classes)

class Loss(nn.Module):
    def forward(self, logits, targets):
        return nn.functional.cross_entropy(logits, targets)

class Line(lightning.LightningModule):
    def __init__(self, rate: float = 0.1):
        super().__init__()
        self.save_hyperparameters()
        self.layer = nn.Linear(1, 1)

    def training_step(self, batch):
        return (self.layer(batch) - batch).square().mean()

    def configure_optimizers(self):
        return torch.optim.SGD(self.parameters(), self.hparams.rate)

class Numbers(lightning.LightningDataModule):
    def train_dataloader(self):
        return torch.utils.data.DataLoader(torch.rand(8, 1), 4)
"""


def test_own_parts_train_and_the_best_weights_are_handed_over(demo, tmp_path, handed_over, refused):
    Path("my_parts.py").write_text(PARTS)
    own = ["--model.network", "my_parts.Net", "--model.network.width", 2]
    own += ["--model.loss=my_parts.Loss", "--model.mixup", 0.2, "--model.schedule", "constant"]
    own += ["--model.optimizer", "torch.optim.SGD", "--model.learning_rate", 0.03]
    data = ["--data.path", demo, "--data.size", 32, "--trainer.max_epochs", 3]
    assert cervai("fit", "--config", "classification", *own, *data) == 0
    saved, best = stored(tmp_path)
    [(task, datamodule, out)], checkpoint = handed_over, torch.load(best, weights_only=True)
    assert out.resolve() == saved.parent and datamodule.size == 32
    assert task.network.head.weight.shape == (3, 32)
    assert torch.equal(task.network.head.weight, checkpoint["state_dict"]["network.head.weight"])
    assert checkpoint["optimizer_states"][0]["param_groups"][0]["lr"] == 0.03
    again = type(task).load_from_checkpoint(best)
    assert torch.equal(again.network.head.weight, task.network.head.weight)
    scoring = ["test", "--config", saved, "--ckpt_path", best]
    assert cervai(*scoring) == 0
    refused(cervai(*scoring, "--model.network.width", 3), "network.width 2", "3")
    refused(cervai(*scoring, "--model.loss", "focal"), "loss my_parts.Loss", "Focal")
    assert cervai("fit", "--config", "classification", "--model.network=my_parts.Bare", *data) == 0


def test_any_lightning_module_fits_on_any_datamodule(tmp_path, handed_over, refused):
    Path("my_parts.py").write_text(PARTS)
    own = ["--model", "my_parts.Line", "--data", "my_parts.Numbers", "--trainer.max_epochs", 1]
    assert cervai("fit", *own) == 0
    saved, checkpoint = stored(tmp_path)
    resumed = ["fit", "--config", saved, "--ckpt_path", checkpoint, "--trainer.max_epochs", 2]
    refused(cervai(*resumed, "--model.rate", 0.5), "rate 0.1", "0.5")
    assert cervai(*resumed) == 0
    assert not handed_over
    refused(cervai("fit", "--model", "my_parts.Lion"), "my_parts.Lion cannot be imported")


def test_the_finder_fits_on_tiles_of_marked_fields(demo, tmp_path, handed_over, refused):
    rows = table(demo / "manifest.csv")[["image", "label", "group"]].assign(x=30, y=30)
    marks = tmp_path / "marks/manifest.csv"
    shutil.copytree(demo / "images", marks.parent / "images")
    rows.to_csv(marks, index=False)
    small = ["--model.encoder", "test_resnet", "--model.pretrained", "false", "--data.size", 64]
    command = ["fit", "--config", "finding", *small, "--trainer.max_epochs", 1, "--data.path"]
    assert cervai(*command, marks) == 0
    [(task, datamodule, _)] = handed_over
    assert (task.network.spec["encoder"], datamodule.zoom) == ("test_resnet", 0.5)
    refused(cervai(*command, demo), "marked as points")


def test_a_config_and_checkpoint_with_flat_keys_still_work(demo, tmp_path, refused):
    flat = {"backbones": ["test_vit"], "pretrained": False, "loss": "focal", "depth": 1}
    flat |= {"label_smoothing": 0.0, "drop_path": 0.1, "timm_options": None, "mixup": 0.0}
    config = {
        "model": {
            "class_path": "cervai.tasks.classification.ClassificationTask",
            "init_args": flat,
        },
        "data": {
            "class_path": "cervai.data.datamodules.AnyDataModule",
            "init_args": {"path": str(demo), "size": 32},
        },
    }
    Path("flat.yaml").write_text(yaml.safe_dump(config))
    assert cervai("fit", "--config", "flat.yaml", "--trainer.max_epochs", 1) == 0
    saved, path = stored(tmp_path)
    model = yaml.safe_load(saved.read_text())["model"]["init_args"]
    assert model["loss"] == {
        "class_path": "cervai.tasks.losses.Focal",
        "init_args": {"label_smoothing": 0},
    }
    network = model["network"]["init_args"]
    assert (network["depth"], network["pooling"]) == (1, "mean")
    assert network["timm_options"] == {"drop_path_rate": "0.1"}

    linked = {"classes": ["NILM", "LSIL", "HSIL"], "size": 32, "regions": 0}
    torch.save(torch.load(path) | {"hyper_parameters": flat | linked}, path)
    scoring = ["test", "--config", "flat.yaml", "--ckpt_path", path]
    assert cervai(*scoring) == 0
    refused(cervai(*scoring, "--model.depth", 2), "depth 1", "2")
    refused(cervai(*scoring, "--model.layer_decay", 0.5), "layer_decay 1.0", "0.5")
