import json
import os
import shutil
import socket
import subprocess
import sys
from pathlib import Path

import numpy as np
import pytest
import torch

from cervai.models.classifier import Classifier
from cervai.training.process_group import SharedBatchNorm
from tests.helpers import cervai, pipeline, pipeline_arguments, table

CERVAI = [sys.executable, "-m", "cervai"]


@pytest.fixture
def odd(demo, tmp_path):
    """The demo cells, with 11 test rows and 9 validation rows."""
    root = shutil.copytree(demo, tmp_path / "cells")
    rows = table(root / "manifest.csv")
    rows["role"] = ["test"] * 12 + ["val"] * 10 + ["train"] * 38
    rows.drop(index=[0, 12]).to_csv(root / "manifest.csv", index=False)
    return root


def two_by_torchrun():
    with socket.create_server(("127.0.0.1", 0)) as free:
        port = str(free.getsockname()[1])
    launch = ["--nproc-per-node", "2", "--master-addr", "127.0.0.1", "--master-port", port]
    return [sys.executable, "-m", "torch.distributed.run", *launch, "-m", "cervai"]


def run(*command, **options):
    done = subprocess.run(
        list(map(str, command)), capture_output=True, text=True, timeout=400, **options
    )
    assert done.returncode == 0, done.stderr
    return done.stdout


def test_the_main_pipeline_runs_on_two_processes_and_scores_each_cell_once(odd, tmp_path):
    out = tmp_path / "run"
    printed = run(*CERVAI, *pipeline_arguments("res_dcgan_roi", odd, out, "--devices", 2))
    assert printed.count("GAN: done") == printed.count("on 11 test samples") == 1
    for name in ("predictions.csv", "segmentation.csv"):
        assert len(table(out / name)) == table(out / name)["image"].nunique() == 11
    stages = json.loads((out / "metrics.json").read_text())["stages"]
    assert [stage["hardware"][:4] for stage in stages] == ["2 × "] * 3
    for epoch in stages[-1]["history"]:  # Ninths, not the tenths of a padded share.
        assert epoch["val/accuracy"] * 9 == pytest.approx(
            round(epoch["val/accuracy"] * 9), abs=1e-4
        )


def test_torchrun_trains_the_model_that_one_process_does(odd, tmp_path):
    """Without BatchNorm or dropout, sharing out a batch changes only the rounding."""
    frozen = ["--classifier.backbones", "test_vit", "--classifier.frozen", "true"]
    frozen += ["--classifier.learning_rate", 0.02]
    assert pipeline("baseline", odd, tmp_path / "one", *frozen) == 0
    run(*two_by_torchrun(), *pipeline_arguments("baseline", odd, tmp_path / "two", *frozen))
    one, two = (
        json.loads((tmp_path / name / "metrics.json").read_text())["stages"][0]["history"]
        for name in ("one", "two")
    )
    for name in ("train/loss", "val/loss"):
        assert np.allclose([e[name] for e in one], [e[name] for e in two], rtol=0.01)
    assert one[0]["val/loss"] != one[1]["val/loss"]


def test_cervai_test_gives_the_same_scores_on_two_devices(odd, tmp_path, monkeypatch, capsys):
    monkeypatch.chdir(tmp_path)
    small = ["--model.architecture", "improved_unet", "--model.width", 2, "--data.size", 64]
    small += ["--trainer.max_epochs", 1, "--trainer.precision", "32-true"]
    small += ["--trainer.logger", "CSVLogger", "--trainer.logger.save_dir", "runs"]
    assert cervai("fit", "--config", "segmentation", "--data.path", odd, *small) == 0
    [saved], checkpoint = tmp_path.rglob("config.yaml"), min(tmp_path.rglob("*.ckpt"))
    scoring = ["test", "--config", saved, "--ckpt_path", checkpoint]
    assert cervai(*scoring) == 0
    run(*CERVAI, *scoring, "--trainer.devices", 2)
    one, two = (table(log) for log in sorted(tmp_path.rglob("metrics.csv"))[1:])
    assert np.allclose(one.filter(like="test/"), two.filter(like="test/"), atol=1e-5)
    assert "test/dice_cell" in one


def test_too_many_devices_for_a_batch_is_a_message(odd, tmp_path, refused):
    status = pipeline("baseline", odd, tmp_path / "a", "--devices", 2, "--classifier.batch_size", 3)
    refused(status, "3 samples", "2 devices")


def test_two_runs_at_once_share_one_store(demo, all_runs, tmp_path):
    runs = [
        subprocess.Popen(
            [*CERVAI, *pipeline_arguments(name, demo, tmp_path / name, "--store", tmp_path / "s")],
            stdout=subprocess.PIPE,
            text=True,
        )
        for name in ("roi", "normal")
    ]
    printed = "".join(each.communicate(timeout=400)[0] for each in runs)
    assert [each.returncode for each in runs] == [0, 0]
    assert printed.count("Segmenter: done") == printed.count("Segmenter: already trained") == 1
    for name in ("roi/predictions.csv", "normal/predictions.csv"):
        assert (tmp_path / name).read_bytes() == (all_runs / name).read_bytes()


def test_sharing_batchnorm_keeps_the_activations_in_timms_layers():
    network, images = (
        Classifier(2, ["test_efficientnet"], 32, pretrained=False),
        torch.rand(2, 3, 32, 32),
    )
    before = network.eval().features(images)
    shared = SharedBatchNorm().apply(network).eval()
    assert any(isinstance(layer, torch.nn.SyncBatchNorm) for layer in shared.modules())
    assert torch.allclose(shared.features(images), before, rtol=1e-4, atol=0)


def test_a_terminated_team_ends_with_the_signals_status(odd, tmp_path):
    endless = ["--devices", 2, "--classifier.epochs", 100]
    command = [*CERVAI, *pipeline_arguments("baseline", odd, tmp_path / "run", *endless)]
    with subprocess.Popen(command, stdout=subprocess.PIPE, text=True) as leader:
        next(line for line in leader.stdout if line.startswith("Classifier 10/"))
        leader.terminate()
        assert leader.wait(60) == 143


# Python imports this as each process starts. The fault strikes process 1 alone.
FAULT = """
import os, sys

if os.environ.get("RANK") == "1" or sys.orig_argv[-3:-1] == ["1", "2"]:
    from cervai.errors import InputError
    from cervai.training.callbacks import Epochs

    def fail(*_, **__):
        {fault}

    Epochs.{hook} = fail
"""


@pytest.mark.parametrize(
    ("torchrun", "hook", "fault", "message"),
    [
        (False, "on_train_batch_end", "raise InputError('Mend this.')", "1 failed: Mend this."),
        (False, "teardown", "1 / 0", "ZeroDivisionError"),
        (True, "teardown", "raise InputError('Mend this.')", "Error: Mend this."),
    ],
)
def test_a_failed_helper_ends_the_job_with_its_message(
    odd, tmp_path, torchrun, hook, fault, message
):
    (tmp_path / "sitecustomize.py").write_text(FAULT.format(hook=hook, fault=fault))
    paths = os.pathsep.join([str(tmp_path), str(Path(__file__).parents[2])])
    launcher = two_by_torchrun() if torchrun else CERVAI
    done = subprocess.run(
        [*launcher, *pipeline_arguments("baseline", odd, tmp_path / "run", "--devices", 2)],
        env=os.environ | {"PYTHONPATH": paths},
        capture_output=True,
        text=True,
        timeout=400,
    )
    assert done.returncode == (1 if torchrun else 2)
    assert message in done.stderr
    assert torchrun or "by peer" not in done.stderr
    assert not (tmp_path / "run/metrics.json").exists()
