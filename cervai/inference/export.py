"""A network as ONNX, in float32 or int8."""

import copy
import logging
import warnings
from collections.abc import Iterator
from contextlib import contextmanager
from pathlib import Path
from typing import Any

import numpy as np
import onnx
import torch
from onnxruntime import quantization
from torch import Tensor, nn

from cervai.errors import InputError
from cervai.inference.runtime import INPUT, ExportedNetwork
from cervai.models.classifier import Classifier
from cervai.models.finder import FinderNetwork

TOLERANCE = 2e-3  # Of the largest output, on random pixels.
CALIBRATION_BATCH = 4


@contextmanager
def _quiet() -> Iterator[None]:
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
        with _quiet():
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


class _Examples(quantization.CalibrationDataReader):
    def __init__(self, images: Tensor) -> None:
        self.batches = iter(images.cpu().split(CALIBRATION_BATCH))

    def get_next(self) -> dict[str, np.ndarray] | None:
        batch = next(self.batches, None)
        return None if batch is None else {INPUT: np.ascontiguousarray(batch.numpy())}


def quantise(path: Path, examples: Tensor) -> None:
    """Convolutions take their ranges from `examples`; a transformer's vary too much for that."""
    model = onnx.load(path)
    kinds = [node.op_type for node in model.graph.node]
    with _quiet():
        if kinds.count("MatMul") > kinds.count("Conv"):
            quantization.quantize_dynamic(
                model, path, ["MatMul"], per_channel=True, reduce_range=True
            )
            return
        quantization.quantize_static(
            model,
            path,
            _Examples(examples),
            op_types_to_quantize=["Conv", "Add", "Relu", "Clip", "MaxPool"],
            per_channel=True,
            # Seven-bit weights: without VNNI instructions, eight-bit products overflow.
            reduce_range=True,
            activation_type=quantization.QuantType.QUInt8,
            weight_type=quantization.QuantType.QInt8,
        )
