import os

import pytest
import torch

from cervai import hardware
from cervai.errors import InputError
from tests.helpers import pipeline

LISTED = "GPU 0: Tesla T4 (UUID: GPU-1)"


@pytest.fixture(autouse=True)
def forgetting():
    hardware._gpu_fault.cache_clear()
    yield
    hardware._gpu_fault.cache_clear()


@pytest.fixture
def unreached(tmp_path, monkeypatch):
    """A machine where torch finds no GPU, and nvidia-smi prints `listed`."""

    def arrange(listed, cuda="13.0", visible=None):
        (tmp_path / "nvidia-smi").write_text(f"#!/bin/sh\necho '{listed}'\n")
        (tmp_path / "nvidia-smi").chmod(0o755)
        monkeypatch.setenv("PATH", str(tmp_path), prepend=os.pathsep)
        monkeypatch.setattr(torch.cuda, "is_available", lambda: False)
        monkeypatch.setattr(torch.version, "cuda", cuda)
        monkeypatch.delenv("CUDA_VISIBLE_DEVICES", raising=False)
        if visible is not None:
            monkeypatch.setenv("CUDA_VISIBLE_DEVICES", visible)

    return arrange


@pytest.mark.parametrize(
    ("machine", "remedy"),
    [
        ((LISTED, None), "Install a CUDA build"),
        ((LISTED, "13.0"), "driver for CUDA 13.0"),
        ((LISTED, "13.0", "3"), "CUDA_VISIBLE_DEVICES=3 names a GPU"),
        (("Failed to initialize NVML: Driver/library version mismatch",), "Restart"),
    ],
)
def test_an_unusable_gpu_stops_training_and_warns_prediction(
    unreached, demo, tmp_path, refused, machine, remedy
):
    unreached(*machine)
    refused(pipeline("baseline", demo, tmp_path / "run"), remedy, "set CUDA_VISIBLE_DEVICES=")
    with pytest.warns(UserWarning, match=remedy):
        assert hardware.device().type == "cpu"


@pytest.mark.filterwarnings("error")
@pytest.mark.parametrize("machine", [(LISTED, None, ""), (LISTED, None, "-1"), ("No devices",)])
def test_the_cpu_can_be_chosen_or_be_all_there_is(unreached, machine):
    unreached(*machine)
    hardware.require_usable_gpus()
    assert hardware.device().type == "cpu"


@pytest.mark.parametrize(
    ("capability", "builds", "usable"),
    [
        ((8, 9), "sm_75 sm_86 sm_90", True),
        ((12, 1), "sm_90 compute_90", True),
        ((9, 0), "gfx90a", True),
        ((7, 0), "sm_75 sm_120 compute_120", False),
        ((12, 0), "sm_50 sm_90a", False),
    ],
)
def test_torch_must_have_code_for_the_gpu(monkeypatch, capability, builds, usable):
    monkeypatch.setattr(torch.cuda, "is_available", lambda: True)
    monkeypatch.setattr(torch.cuda, "device_count", lambda: 1)
    monkeypatch.setattr(torch.cuda, "get_device_capability", lambda _: capability)
    monkeypatch.setattr(torch.cuda, "get_device_name", lambda _: "card")
    monkeypatch.setattr(torch.cuda, "get_arch_list", builds.split)
    if usable:
        assert hardware.device().type == "cuda"
    else:
        with pytest.raises(InputError, match=rf"compute capability is {capability[0]}\.0"):
            hardware.require_usable_gpus()
