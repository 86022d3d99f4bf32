"""What the machine decides: device and precision. Never the recipe."""

import os
import platform
import re
import shutil
import subprocess
import sysconfig
import threading
import warnings
from collections.abc import Iterator
from contextlib import contextmanager
from functools import cache
from importlib.util import find_spec
from pathlib import Path
from typing import Any, Literal

import torch
from torch.nn import functional
from torch.overrides import TorchFunctionMode

from cervai.errors import InputError

Precision = Literal["32-true", "bf16-mixed", "16-mixed"]
PRECISION_NAMES = {
    "32-true": "float32",
    "bf16-mixed": "mixed bfloat16",
    "16-mixed": "mixed float16",
}
NO_GPUS = ("", "-1", "NoDevFiles")  # In CUDA_VISIBLE_DEVICES. The last is SLURM's.
INSTALL = "from pytorch.org/get-started/locally"


def device() -> torch.device:
    """Where to predict. The CPU gives the same answers, so an unusable GPU only gets a warning."""
    if fault := _gpu_fault(0):
        warnings.warn(f"Running on the CPU. {fault}", stacklevel=1)
    return torch.device("cuda" if torch.cuda.is_available() and not fault else "cpu")


def accelerator(processes: int = 1) -> str:
    """Where to train. Apple's GPU only trains, as it crashes under the threads that predict."""
    # DISABLE_MPS is Lightning's own switch.
    declined = os.getenv("DISABLE_MPS") == "1" or os.getenv("CUDA_VISIBLE_DEVICES") in NO_GPUS
    if processes == 1 and not declined and torch.backends.mps.is_available():
        return "mps"
    return device().type


def require_usable_gpus(count: int = 1) -> None:
    """Training that was meant for a GPU could take days on the CPU."""
    if torch.cuda.is_available() and count > (found := torch.cuda.device_count()):
        raise InputError(f"{count} devices were asked for, but this machine has {found} GPUs.")
    for index in range(count):
        if fault := _gpu_fault(index):
            raise InputError(fault)


@cache
def _gpu_fault(index: int) -> str | None:
    """Why torch cannot use a GPU that is there, and the remedy."""
    fault = _missing_kernels(index) if torch.cuda.is_available() else _unreached_gpu()
    return fault and f"{fault} To choose the CPU, set CUDA_VISIBLE_DEVICES= (on Windows, to -1)."


def _missing_kernels(index: int) -> str | None:
    major, minor = torch.cuda.get_device_capability(index)
    builds = re.findall(r"(sm|compute)_(\d+)(\d)", " ".join(torch.cuda.get_arch_list()))
    # Machine code (sm) runs within its own generation, and PTX (compute) on any later one too.
    usable = any(
        (int(generation), int(revision)) <= (major, minor)
        and (kind == "compute" or int(generation) == major)
        for kind, generation, revision in builds
    )
    if usable or not builds:  # AMD's builds have other names.
        return None
    return (
        f"torch {torch.__version__} has no code for the {torch.cuda.get_device_name(index)}, "
        f"whose compute capability is {major}.{minor}. Install a build that has, {INSTALL}: "
        "one for an older CUDA if the GPU is old, or for a newer if it is new."
    )


def _unreached_gpu() -> str | None:
    chosen, program = os.environ.get("CUDA_VISIBLE_DEVICES"), shutil.which("nvidia-smi")
    if chosen in NO_GPUS or program is None:
        return None
    listed = subprocess.run([program, "-L"], capture_output=True, check=False).stdout
    if b"version mismatch" in listed:
        return "The NVIDIA driver was updated while in use, so no GPU works. Restart the machine."
    if not listed.startswith(b"GPU "):
        return None
    start = f"This machine has an NVIDIA GPU, but torch {torch.__version__}"
    if torch.version.cuda is None:
        return f"{start} was built without CUDA. Install a CUDA build, {INSTALL}."
    check = f" Check too that CUDA_VISIBLE_DEVICES={chosen} names a GPU." if chosen else ""
    return (
        f"{start} cannot reach it. It needs a driver for CUDA {torch.version.cuda}. Update the "
        f"driver, or install a build for the CUDA version that nvidia-smi shows, {INSTALL}.{check}"
    )


def training_precision() -> Precision:
    require_usable_gpus()
    if torch.cuda.is_available():
        native = torch.cuda.is_bf16_supported(including_emulation=False)
        return "bf16-mixed" if native else "16-mixed"
    # Without the instructions, bfloat16 is emulated and many times slower than float32.
    return "bf16-mixed" if torch.cpu._is_avx512_bf16_supported() else "32-true"


class _TokensAsPixels(TorchFunctionMode):
    """A transformer's linear layers as 1×1 convolutions, which use all of an AMD CPU's width."""

    def __torch_function__(self, call: Any, _: Any, given: Any = (), named: Any = None) -> Any:
        if call is functional.linear and given[0].ndim == 3 and given[0].is_cpu and not named:
            tokens, weights, *bias = given
            pixels = tokens[:, :, None].permute(0, 3, 1, 2)
            return functional.conv2d(pixels, weights[..., None, None], *bias)[..., 0].mT
        return call(*given, **(named or {}))


class _TrueFloat32:
    """A GPU's convolutions would keep only ten bits. All threads share this setting, so the first
    to enter changes it, and the last to leave restores it.
    """

    def __init__(self) -> None:
        self._lock, self._users, self._allowed = threading.Lock(), 0, True

    def __enter__(self) -> None:
        with self._lock:
            if not self._users:
                self._allowed = torch.backends.cudnn.allow_tf32
                torch.backends.cudnn.allow_tf32 = False
            self._users += 1

    def __exit__(self, *_: object) -> None:
        with self._lock:
            self._users -= 1
            if not self._users:
                torch.backends.cudnn.allow_tf32 = self._allowed


_true_float32 = _TrueFloat32()


@contextmanager
def predicting() -> Iterator[None]:
    with _true_float32, torch.no_grad(), _TokensAsPixels():
        yield


def can_compile() -> bool:
    """torch.compile builds GPU kernels with Triton. That needs gcc and Python's headers."""
    headers = Path(sysconfig.get_path("include"), "Python.h")
    return bool(find_spec("triton") and shutil.which("gcc") and headers.exists())


def describe(processes: int = 1) -> str:
    if torch.cuda.is_available():
        machine = torch.cuda.get_device_name()
    elif accelerator(processes) == "mps":
        machine = "Apple GPU (untested)"
    else:
        machine = f"{torch.get_num_threads()}-thread {platform.machine()} CPU"
    return f"{machine}, {PRECISION_NAMES[training_precision()]}"
