"""What the machine decides: device and precision. Never the recipe."""

import ctypes
import platform
import shutil
import sysconfig
from collections.abc import Iterator
from contextlib import contextmanager
from importlib.util import find_spec
from pathlib import Path
from typing import Any, Literal

import torch
from torch.nn import functional
from torch.overrides import TorchFunctionMode

Precision = Literal["32-true", "bf16-mixed", "16-mixed"]


def device() -> torch.device:
    return torch.device("cuda" if torch.cuda.is_available() else "cpu")


def training_precision() -> Precision:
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


@contextmanager
def predicting() -> Iterator[None]:
    """No gradients, and true float32: a GPU's convolutions would keep only ten bits."""
    allowed, torch.backends.cudnn.allow_tf32 = torch.backends.cudnn.allow_tf32, False
    try:
        with torch.no_grad(), _TokensAsPixels():
            yield
    finally:
        torch.backends.cudnn.allow_tf32 = allowed


def keep_freed_memory() -> None:
    """glibc would hand each step's tensors back to the system, and fault them in again."""
    if platform.libc_ver()[0] == "glibc":
        trim_threshold, most_mappings, libc = -1, -4, ctypes.CDLL(None)
        libc.mallopt(trim_threshold, 2**30)
        libc.mallopt(most_mappings, 0)


def can_compile() -> bool:
    """torch.compile builds GPU kernels with Triton. That needs gcc and Python's headers."""
    headers = Path(sysconfig.get_path("include"), "Python.h")
    return bool(find_spec("triton") and shutil.which("gcc") and headers.exists())


def describe() -> str:
    if torch.cuda.is_available():
        machine = torch.cuda.get_device_name()
    else:
        machine = f"{torch.get_num_threads()}-thread {platform.machine()} CPU"
    return f"{machine}, {training_precision()}"
