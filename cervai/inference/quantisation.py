"""An ONNX network in int8. Taken as it is, a ResNet would change one answer in ten."""

import copy
import tempfile
from collections import Counter
from collections.abc import Callable, Iterable, Sequence
from pathlib import Path
from typing import Any

import numpy as np
import onnx
import onnxruntime
from onnx import numpy_helper
from onnxruntime import quantization
from scipy.cluster.hierarchy import DisjointSet

from cervai.errors import InputError
from cervai.inference.export import quiet
from cervai.inference.runtime import INPUT, as_images, data_file

BATCH = 4
TRANSPARENT = ("Add", "Relu", "MaxPool")
QUIETEST = 1e-3
Batches = Sequence[np.ndarray]


class _Examples(quantization.CalibrationDataReader):
    def __init__(self, batches: Batches) -> None:
        self.feeds = ({INPUT: batch} for batch in batches)

    def get_next(self) -> dict[str, np.ndarray] | None:
        return next(self.feeds, None)


def quantise(path: Path, examples: np.ndarray) -> None:
    """Convolutions take their ranges from `examples`; a transformer's vary too much for that."""
    model, is_large = onnx.load(path, load_external_data=False), data_file(path).exists()
    kinds = Counter(node.op_type for node in model.graph.node)
    step = model.graph.input[0].type.tensor_type.shape.dim[0].dim_value or BATCH  # If it is fixed.
    batches = [as_images(examples[i : i + step]) for i in range(0, len(examples), step)]
    with quiet():
        if kinds["MatMul"] > kinds["Conv"]:
            _quantise_products(path, is_large)
            return
        if is_large:
            raise InputError(
                "A convolutional network of over 1.5 GB has no int8 form. Leave --int8 out."
            )
        equalise(model, batches)
        _round_weights(model, batches)
        quantization.quantize_static(
            model,
            path,
            _Examples(batches),
            op_types_to_quantize=["Conv", "Clip", *TRANSPARENT],
            per_channel=True,
            activation_type=quantization.QuantType.QUInt8,
            weight_type=quantization.QuantType.QInt8,
            # A usual batch's range, not the widest, which would spend the levels on rare peaks.
            extra_options={"CalibMovingAverage": True},
        )


def _quantise_products(path: Path, is_large: bool) -> None:
    # Elsewhere at first, since ONNX would append to the file of weights that is there.
    with tempfile.TemporaryDirectory(dir=path.parent) as work:
        quantization.quantize_dynamic(
            path,
            Path(work, path.name),
            ["MatMul"],
            per_channel=True,
            reduce_range=True,
            use_external_data_format=is_large,
        )
        for written in Path(work).iterdir():
            written.chmod(path.stat().st_mode)
            written.replace(path.with_name(written.name))


def _plain_convolutions(graph: onnx.GraphProto) -> list[onnx.NodeProto]:
    """Those without groups whose weights are their own: equal ones are stored only once."""
    uses = Counter(name for node in graph.node for name in node.input)
    own = {each.name for each in graph.initializer if uses[each.name] == 1}
    return [
        node
        for node in graph.node
        if node.op_type == "Conv"
        and own.issuperset(node.input[1:])
        and not any(each.name == "group" and each.i > 1 for each in node.attribute)
    ]


def _streams(graph: onnx.GraphProto) -> list[set[str]]:
    """Sets of tensors that share their channels, and that only plain convolutions make and use."""
    tensors = DisjointSet(name for node in graph.node for name in (*node.input, *node.output))
    pinned = {each.name for each in (*graph.input, *graph.initializer, *graph.output)}
    plain = {node.output[0] for node in _plain_convolutions(graph)}
    for node in graph.node:
        if node.op_type in TRANSPARENT:
            for name in node.input:
                tensors.merge(name, node.output[0])
        elif node.output[0] not in plain:
            pinned.update(node.input, node.output)
    return [stream for stream in tensors.subsets() if stream.isdisjoint(pinned)]


def _by_channel(
    model: onnx.ModelProto, tensors: Iterable[str], batches: Batches, summary: Callable[..., Any]
) -> dict[str, np.ndarray]:
    if not (names := sorted(set(tensors))):
        return {}
    probe = copy.deepcopy(model)
    probe.graph.output.extend(onnx.ValueInfoProto(name=name) for name in names)
    session = onnxruntime.InferenceSession(
        probe.SerializeToString(), None, ["CPUExecutionProvider"]
    )
    rows = [[summary(m, axis=(0, 2, 3)) for m in session.run(names, {INPUT: b})] for b in batches]
    return {name: summary([row[i] for row in rows], axis=0) for i, name in enumerate(names)}


def _replace(stored: onnx.TensorProto, values: np.ndarray) -> None:
    stored.CopyFrom(numpy_helper.from_array(values.astype(np.float32), stored.name))


def equalise(model: onnx.ModelProto, batches: Batches) -> None:
    """Move half of the channels' unevenness into the weights, so that one range suits them all.

    Scaling a channel down where it is made, and up where it is used, changes no answer if only
    sums, ReLUs and max-pools lie between.
    """
    weights = {each.name: each for each in model.graph.initializer}
    convolutions = _plain_convolutions(model.graph)
    used = {node.input[0] for node in convolutions}
    peaks = _by_channel(model, used, batches, lambda values, axis: np.abs(values).max(axis))

    def rescale(name: str, factors: np.ndarray, axis: int) -> None:
        values = np.moveaxis(numpy_helper.to_array(weights[name]), axis, -1) * factors
        _replace(weights[name], np.moveaxis(values, -1, axis))

    for stream in (stream for stream in _streams(model.graph) if stream & used):
        if not (peak := np.max([peaks[name] for name in stream & used], axis=0)).any():
            continue
        # A channel that was silent on these examples is left about as loud as a usual one.
        peak = np.where(peak > QUIETEST * peak.max(), peak, np.median(peak[peak > 0]))
        factors = np.sqrt(peak / peak.max())
        for node in convolutions:
            if node.input[0] in stream:
                rescale(node.input[1], factors, 1)
            for name in node.input[1:] if node.output[0] in stream else ():
                rescale(name, 1 / factors, 0)


def _round_weights(model: onnx.ModelProto, batches: Batches) -> None:
    """Round as the quantiser will, and let each bias make up for that on the mean input."""
    weights = {each.name: each for each in model.graph.initializer}
    biased = [node for node in _plain_convolutions(model.graph) if len(node.input) == 3]
    means = _by_channel(model, (node.input[0] for node in biased), batches, np.mean)
    for source, *names in (node.input for node in biased):
        kernel, bias = (numpy_helper.to_array(weights[name]) for name in names)
        step = np.abs(kernel).max(axis=(1, 2, 3), keepdims=True).clip(min=1e-20) / 127
        rounded = np.round(kernel / step) * step
        _replace(weights[names[0]], rounded)
        _replace(weights[names[1]], bias + (kernel - rounded).sum(axis=(2, 3)) @ means[source])
