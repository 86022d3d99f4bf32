import errno
from pathlib import Path

import pytest
import torch

from cervai import hardware
from cervai.config.sections import Training
from cervai.data.loading.datamodules import AnyDataModule
from cervai.errors import InputError
from cervai.models.segmenter import Segmenter
from cervai.tasks.segmentation import SegmentationTask
from cervai.training import callbacks
from cervai.training import fit as training


@pytest.fixture
def fit(demo, tmp_path, monkeypatch):
    """Trains two epochs and gives their losses, or stops after the first."""
    monkeypatch.setattr(callbacks, "SAVING_SHARE", 1)
    data = AnyDataModule(demo, 32, 16, "none", masks=True, cache=tmp_path)
    data.setup("fit")

    def make():
        return SegmentationTask(Segmenter(2, "unet", "tu-test_resnet", 4, False))

    def stop(_):
        raise ZeroDivisionError

    def run(stopped=False):
        settings = Training(epochs=2, step_budget=None, batch_size=16)
        arguments = ("Task", make, data, settings, tmp_path / "last.ckpt")
        if stopped:
            with pytest.raises(ZeroDivisionError):
                training.fit(*arguments, stop)
            return None
        _, record = training.fit(*arguments, lambda _: None)
        return [epoch["val/loss"] for epoch in record["history"]]

    return run


def test_a_full_disk_is_a_message_and_spares_the_last_checkpoint(
    fit, tmp_path, monkeypatch, capsys
):
    def full(path, _):
        path.touch()
        raise OSError(errno.ENOSPC, "No space left on device")

    fit(stopped=True)
    with monkeypatch.context() as patch:
        patch.setattr(Path, "write_bytes", full)
        with pytest.raises(InputError, match=r"last\.ckpt could not be written \(No space"):
            fit()
    assert [path.name for path in tmp_path.glob("*.ckpt*")] == ["last.ckpt"]
    capsys.readouterr()
    assert len(fit()) == 2
    assert "continuing after epoch 1" in capsys.readouterr().out


def test_a_checkpoint_resumes_on_other_hardware_which_is_named(fit, tmp_path, monkeypatch, capsys):
    monkeypatch.setattr(hardware, "training_precision", lambda: "bf16-mixed")
    expected = fit()
    (checkpoint := tmp_path / "last.ckpt").unlink()
    fit(stopped=True)
    saved = torch.load(checkpoint)
    for group in saved["optimizer_states"][0]["param_groups"]:  # As a GPU might leave them.
        group.update(lr=torch.tensor(float(group["lr"])), capturable=True, fused=None)
    torch.save(saved, checkpoint)
    monkeypatch.setattr(hardware, "training_precision", lambda: "32-true")
    capsys.readouterr()
    assert fit() == pytest.approx(expected, rel=0.02)
    started, continued = capsys.readouterr().out.splitlines()[:2]
    assert started == f"Task: training on {hardware.describe()}" and started.endswith("float32")
    assert continued == "Task: continuing after epoch 1"
    assert torch.load(checkpoint)["optimizer_states"][0]["param_groups"][0]["fused"]
