"""A network as ONNX."""

import copy
import logging
import warnings
from collections.abc import Iterator
from contextlib import contextmanager
from pathlib import Path
from typing import Any

import torch
from torch import Tensor, nn

from cervai.errors import InputError
from cervai.inference.runtime import INPUT, ExportedNetwork
from cervai.models.classifier import Classifier
from cervai.models.finder import FinderNetwork

TOLERANCE = 2e-3  # Of the largest output, on random pixels.


@contextmanager
def quiet() -> Iterator[None]:
    logging.disable(logging.WARNING)
    try:
        with warnings.catch_warnings(action="ignore"):
            yield
    finally:
        logging.disable(logging.NOTSET)


class _WithFeatures(nn.Module):
    def __init__(self, classifier: Classifier) -> None:
        super().__init__()
        self.classifier = classifier

    def forward(self, images: Tensor) -> tuple[Tensor, Tensor]:
        return self.classifier.outputs(images)


def write_onnx(network: nn.Module, side: int, path: Path) -> None:
    """For any number of inputs and, for a finder, any size. The file is checked against it."""
    shape, names = (getattr(network, "channels", 3), side, side), ["logits"]
    free: dict[int, Any] = {0: torch.export.Dim.DYNAMIC}
    if isinstance(network, FinderNetwork):
        free |= {axis: 32 * torch.export.Dim(name, min=1) for axis, name in ((2, "h"), (3, "w"))}
    if isinstance(network, Classifier):
        network, names = _WithFeatures(network), ["logits", "features"]
    network = copy.deepcopy(network).cpu().eval()
    network.to(memory_format=torch.contiguous_format)
    example = torch.rand(3, *shape, generator=torch.Generator().manual_seed(0))
    try:
        with quiet():
            program = torch.onnx.export(
                network,
                (example[:2],),
                input_names=[INPUT],
                output_names=names,
                dynamic_shapes=(free,),
                dynamo=True,
                verbose=False,
            )
    except torch.onnx.OnnxExporterError as error:
        reason = str(error.__cause__ or error).strip().partition("\n")[0]
        raise InputError(f"This network has no ONNX form ({reason}). Use it unexported.") from error
    assert program is not None
    model = program.model_proto
    for part in (model.graph, *model.graph.node, *model.graph.value_info):
        del part.metadata_props[:]  # Stack traces, with this machine's paths.
    path.write_bytes(model.SerializeToString())
    with torch.no_grad():
        outputs = network(example)
    expected = outputs if isinstance(outputs, Tensor) else outputs[0]
    gap = (ExportedNetwork({}, path)(example) - expected).abs().max()
    if not gap <= TOLERANCE * expected.abs().max().clamp(min=1):
        raise InputError(f"ONNX Runtime's answers differ by {gap:.2g}. Use this model unexported.")
