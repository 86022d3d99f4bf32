"""A network as ONNX."""

import copy
import logging
import warnings
from collections.abc import Iterator
from contextlib import contextmanager
from functools import partial
from pathlib import Path
from typing import Any

import numpy as np
import onnx
import torch
from torch import Tensor, nn

from cervai.errors import InputError
from cervai.inference.runtime import INPUT, ExportedNetwork, as_images, data_file

TOLERANCE = 2e-3  # Of the largest output, on random pixels.
ONE_FILE_BYTES = 1536 * 2**20  # An ONNX file holds at most 2 GB, so more go beside it.


@contextmanager
def quiet() -> Iterator[None]:
    logging.disable(logging.WARNING)
    try:
        with warnings.catch_warnings(action="ignore"):
            yield
    finally:
        logging.disable(logging.NOTSET)


class _WithFeatures(nn.Module):
    def __init__(self, classifier: Any) -> None:
        super().__init__()
        self.classifier = classifier

    def forward(self, images: Tensor) -> tuple[Tensor, Tensor]:
        return self.classifier.outputs(images)


def _traced(network: nn.Module, example: Tensor, names: list[str], free: dict[int, Any]) -> Any:
    """For any number of images or, where code such as `len(x)` fixes that, for one at a time."""
    export = partial(torch.onnx.export, input_names=[INPUT], output_names=names, verbose=False)
    for count, axes in ((2, {0: torch.export.Dim.DYNAMIC} | free), (1, free)):
        try:
            with quiet():
                return export(network, (example[:count],), dynamic_shapes=(axes,), dynamo=True)
        except torch.onnx.OnnxExporterError as error:
            cause = error.__cause__ or error
    reason = str(cause).strip().partition("\n")[0]
    raise InputError(f"This network has no ONNX form ({reason}). Use it unexported.") from cause


def write_onnx(network: nn.Module, side: int, path: Path) -> None:
    """For any number of inputs and, for a finder, any size. The file is checked against it."""
    shape, names = (3, side, side, getattr(network, "channels", 3)), ["logits"]
    free: dict[int, Any] = {}
    if getattr(network, "takes_any_size", False):
        free |= {axis: 32 * torch.export.Dim(name, min=1) for axis, name in ((2, "h"), (3, "w"))}
    if hasattr(network, "outputs"):
        network, names = _WithFeatures(network), ["logits", "features"]
    network = copy.deepcopy(network).cpu().eval()
    network.to(memory_format=torch.contiguous_format)
    pixels = np.random.default_rng(0).integers(0, 256, shape, np.uint8)
    example = torch.from_numpy(as_images(pixels))
    program = _traced(network, example, names, free)
    data_file(path).unlink(missing_ok=True)
    weights = sum(tensor.nbytes for tensor in network.state_dict().values())
    program.save(path, external_data=weights > ONE_FILE_BYTES)
    del program
    model = onnx.load(path, load_external_data=False)
    for part in (model.graph, *model.graph.node, *model.graph.value_info):
        del part.metadata_props[:]  # Stack traces, with this machine's paths.
    path.write_bytes(model.SerializeToString())
    with torch.no_grad():
        outputs = network(example)
    expected = (outputs if isinstance(outputs, Tensor) else outputs[0]).numpy()
    gap = np.abs(ExportedNetwork({}, path).infer(pixels)[0] - expected).max()
    if not gap <= TOLERANCE * max(1, np.abs(expected).max()):
        raise InputError(f"ONNX Runtime's answers differ by {gap:.2g}. Use this model unexported.")
