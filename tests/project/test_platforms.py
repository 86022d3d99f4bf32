"""What macOS and Windows do otherwise, with stand-ins for both."""

import io
import os
import time
from types import SimpleNamespace

import pytest
import torch

from cervai import hardware
from cervai.commands.screening import arrivals
from cervai.console import say
from cervai.tasks.optimizers import adamw
from cervai.training.callbacks import described
from cervai.training.fit import _placement
from cervai.training.process_group import ProcessGroup


@pytest.fixture
def mac(monkeypatch):
    monkeypatch.setattr(torch.backends.mps, "is_available", lambda: True)
    monkeypatch.setattr(torch.cuda, "is_available", lambda: False)
    monkeypatch.setattr(torch.cpu, "_is_avx512_bf16_supported", lambda: False)
    monkeypatch.setattr(hardware, "_gpu_fault", lambda _: None)
    for name in ("DISABLE_MPS", "CUDA_VISIBLE_DEVICES"):
        monkeypatch.delenv(name, raising=False)


def test_a_mac_trains_on_its_gpu_in_float32_and_predicts_on_its_cpu(mac):
    placed = _placement(ProcessGroup())
    assert (placed["accelerator"], placed["precision"]) == ("mps", "32-true")
    assert described(1) == "Apple GPU (untested), float32"
    assert hardware.device().type == "cpu"

    strategy = SimpleNamespace(root_device=torch.device("mps"))
    trainer = SimpleNamespace(strategy=strategy, precision="32-true")
    assert not adamw([{"params": [torch.zeros(1)]}], trainer).defaults["fused"]


def test_several_processes_on_a_mac_use_its_cpu(mac):
    assert _placement(ProcessGroup(size=2, per_node=2))["accelerator"] == "cpu"
    assert "CPU" in described(2)


@pytest.mark.parametrize(("name", "value"), [("DISABLE_MPS", "1"), ("CUDA_VISIBLE_DEVICES", "")])
def test_a_macs_cpu_can_be_chosen(mac, monkeypatch, name, value):
    monkeypatch.setenv(name, value)
    assert hardware.accelerator() == "cpu"


def test_a_name_that_a_logs_code_page_lacks_is_escaped(monkeypatch):
    log = io.TextIOWrapper(io.BytesIO(), "cp1252")
    monkeypatch.setattr("sys.stdout", log)
    say("µm 宫")
    assert log.buffer.getvalue().decode("cp1252").strip() == "µm \\u5bab"


def test_on_windows_a_scan_that_was_begun_long_ago_and_just_grew_waits(tmp_path, monkeypatch):
    (scan := tmp_path / "slide.png").write_bytes(b"the first part")
    later = time.time() + 600
    os.utime(scan, (later - 20, later - 20))
    monkeypatch.setattr(arrivals, "sys", SimpleNamespace(platform="win32"))
    monkeypatch.setattr(arrivals, "time", SimpleNamespace(time=lambda: later))
    assert arrivals.find_arrivals(scan, [], settle=60).waiting == {"slide.png"}
    assert not arrivals.find_arrivals(scan, [], settle=10).waiting
