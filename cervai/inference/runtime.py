"""An exported network on ONNX Runtime, standing in for the PyTorch one."""

from concurrent.futures import ThreadPoolExecutor
from pathlib import Path
from typing import Any

import numpy as np
import onnxruntime
import torch
from torch import Tensor, nn

INPUT = "images"
LANE_PIXELS = 4 * 224**2  # A few images at a time keep a layer's maps in the cache.


def data_file(path: Path) -> Path:
    """Where a large network's weights lie."""
    return path.with_name(f"{path.name}.data")


class ExportedNetwork(nn.Module):
    """Each core runs its own images, which is faster than sharing out every layer."""

    exported, blocks = True, 0

    def __init__(self, spec: dict[str, Any], path: Path) -> None:
        super().__init__()
        self.spec = spec
        options = onnxruntime.SessionOptions()
        options.intra_op_num_threads = 1
        options.log_severity_level = 3
        if not torch.cpu._is_vnni_supported():  # The quicker int8 products would overflow.
            options.add_session_config_entry("session.x64quantprecision", "1")
        try:
            source = str(path) if data_file(path).exists() else path.read_bytes()
            self.session = onnxruntime.InferenceSession(source, options, ["CPUExecutionProvider"])
        except Exception as error:  # Its errors have no common base.
            raise OSError(f"{path.name}: {error}") from error

    def forward(self, images: Tensor) -> Tensor:
        return self.outputs(images)[0]

    def outputs(self, images: Tensor) -> tuple[Tensor, ...]:
        lanes = torch.get_num_threads()
        step = max(1, min(LANE_PIXELS // images[0, 0].numel(), len(images) // lanes))
        if self.session.get_inputs()[0].shape[0] == 1:  # It was exported for one at a time.
            step = 1
        with ThreadPoolExecutor(lanes) as pool:
            answers = list(pool.map(self._run, images.split(step)))
        return tuple(torch.from_numpy(np.concatenate(p)) for p in zip(*answers, strict=True))

    def _run(self, images: Tensor) -> Any:
        return self.session.run(None, {INPUT: np.ascontiguousarray(images.numpy())})
