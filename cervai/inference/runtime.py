"""An exported network on ONNX Runtime, standing in for the PyTorch one."""

from concurrent.futures import ThreadPoolExecutor
from pathlib import Path
from typing import Any

import cv2
import numpy as np
import onnxruntime

from cervai import cpu

INPUT = "images"
AVX512_VNNI = 23  # OpenCV's number for these instructions.
LANE_PIXELS = 4 * 224**2  # A few images at a time keep a layer's maps in the cache.


def data_file(path: Path) -> Path:
    """Where a large network's weights lie."""
    return path.with_name(f"{path.name}.data")


def as_images(pixels: np.ndarray) -> np.ndarray:
    """Bytes with their channels last, as the ONNX files take them."""
    return np.ascontiguousarray(pixels.transpose(0, 3, 1, 2), np.float32) / 255


class ExportedNetwork:
    """Each core runs its own images, which is faster than sharing out every layer."""

    exported, blocks = True, 0

    def __init__(self, spec: dict[str, Any], path: Path) -> None:
        self.spec = spec
        options = onnxruntime.SessionOptions()
        options.intra_op_num_threads = 1
        options.log_severity_level = 3
        if not cv2.checkHardwareSupport(AVX512_VNNI):  # The quicker int8 products would overflow.
            options.add_session_config_entry("session.x64quantprecision", "1")
        try:
            source = str(path) if data_file(path).exists() else path.read_bytes()
            self.session = onnxruntime.InferenceSession(source, options, ["CPUExecutionProvider"])
        except Exception as error:  # Its errors have no common base.
            raise OSError(f"{path.name}: {error}") from error

    def infer(self, pixels: np.ndarray) -> tuple[np.ndarray, ...]:
        step = max(1, min(LANE_PIXELS // pixels[0, ..., 0].size, len(pixels) // cpu.threads()))
        if self.session.get_inputs()[0].shape[0] == 1:  # It was exported for one at a time.
            step = 1
        parts = np.split(pixels, range(step, len(pixels), step))
        with ThreadPoolExecutor(cpu.threads()) as pool:
            answers = list(pool.map(self._run, parts))
        return tuple(map(np.concatenate, zip(*answers, strict=True)))

    def _run(self, pixels: np.ndarray) -> Any:
        return self.session.run(None, {INPUT: as_images(pixels)})
