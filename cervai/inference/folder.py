"""The model folder: JSON with safetensors or ONNX, which load with no network and no pickle."""

import json
from collections.abc import Callable
from pathlib import Path
from typing import Any, Literal

import numpy as np
import safetensors.numpy
import safetensors.torch
import torch
from safetensors import SafetensorError
from torch import nn

from cervai import __version__, hardware
from cervai.errors import InputError
from cervai.files import read_json, write_json
from cervai.inference.finding import Finder, LearnedFinder, ThresholdFinder
from cervai.inference.masking import Masker
from cervai.inference.model import Model, ModelInfo
from cervai.inference.review import Reviewer
from cervai.models.classifier import Classifier
from cervai.models.finder import FinderNetwork
from cervai.models.segmenter import Segmenter

Runtime = Literal["torch", "onnx", "onnx-int8"]
FORMAT = 3
FORMAT_1_IMPLIES = {"runtime": "torch", "finder": None, "reviews": False}
DESCRIPTION = "model.json"
FINDER_SAMPLE = 256  # The finder takes any size.
SEGMENTER = "segmenter.safetensors"
REVIEWER = "reviewer.safetensors"
SEEN = "seen.safetensors"


def save_weights(network: nn.Module, path: Path) -> None:
    state = {name: t.detach().cpu().contiguous() for name, t in network.state_dict().items()}
    # Written here, as safetensors' own files are private to their owner whatever the umask.
    path.write_bytes(safetensors.torch.save(state))


def load_weights(network: nn.Module, path: Path) -> None:
    network.load_state_dict(safetensors.torch.load_file(path))
    network.eval().to(hardware.device(), memory_format=torch.channels_last)  # type: ignore[call-overload]


def load_network(kind: Callable[..., nn.Module], spec: dict[str, Any], weights: Path) -> Any:
    network = kind(**spec, pretrained=False)
    load_weights(network, weights)
    return network


def networks(model: Model) -> dict[str, tuple[Any, int]]:
    """Each network and the side of its input, under the name of its file."""
    found: dict[str, tuple[Any, int]] = {
        f"classifier-{i}": (net, net.spec["size"]) for i, net in enumerate(model.classifiers)
    }
    if masker := model.masker:
        found["segmenter"] = masker.network, masker.size
    if isinstance(model.finder, LearnedFinder):
        found["finder"] = model.finder.network, FINDER_SAMPLE
    return found


def save_model(model: Model, folder: Path) -> None:
    folder.mkdir(parents=True, exist_ok=True)
    for name, (network, _) in networks(model).items():
        save_weights(network, folder / f"{name}.safetensors")
    describe(model, folder, "torch")


def describe(model: Model, folder: Path, runtime: Runtime) -> None:
    """Write all of a model folder but its networks."""
    segmenter = None
    if masker := model.masker:
        segmenter = {"spec": masker.network.spec, "size": masker.size, "turns": masker.turns}
    finder: dict[str, Any] | None = {"method": "thresholds"} if model.finder else None
    if isinstance(model.finder, LearnedFinder):
        finder = {"method": "learned", **vars(model.finder), "network": model.finder.network.spec}
    if model.reviewer:
        arrays = {k: np.ascontiguousarray(v, np.float32) for k, v in vars(model.reviewer).items()}
        (folder / REVIEWER).write_bytes(safetensors.numpy.save(arrays))
    seen = np.unique(model.seen.astype(np.float16), axis=0)
    (folder / SEEN).write_bytes(safetensors.numpy.save({"signatures": seen}))
    description = {
        "format": FORMAT,
        "cervai": __version__,
        "runtime": runtime,
        **json.loads(model.info.model_dump_json()),
        "classifiers": [member.spec for member in model.classifiers],
        "segmenter": segmenter,
        "finder": finder,
        "reviews": model.reviewer is not None,
    }
    write_json(folder / DESCRIPTION, description)


def find_model(path: Path) -> Path:
    for folder in (path, path / "model"):
        if (folder / DESCRIPTION).is_file():
            return folder
    raise InputError(
        f"There is no model in {path.absolute()}: it has no {DESCRIPTION}. "
        "Give the `model` folder of a finished run."
    )


def load_model(path: Path) -> Model:
    folder = find_model(path)
    saved = read_json(folder / DESCRIPTION)
    try:
        if saved["format"] > FORMAT:
            raise InputError(
                f"{folder} has format {saved['format']}, and this cervai reads up to {FORMAT}. "
                "Upgrade cervai."
            )
        return _assembled(FORMAT_1_IMPLIES | saved, folder)
    except InputError:
        raise
    except (OSError, KeyError, TypeError, ValueError, RuntimeError, SafetensorError) as error:
        reason = str(error).partition("\n")[0]
        raise InputError(
            f"The model in {folder} is incomplete or damaged ({reason}). Copy all of it again."
        ) from error


def _assembled(saved: dict[str, Any], folder: Path) -> Model:
    def network(kind: Callable[..., nn.Module], spec: dict[str, Any], name: str) -> Any:
        if saved["runtime"] == "torch":
            return load_network(kind, spec, folder / f"{name}.safetensors")
        from cervai.inference.runtime import ExportedNetwork

        return ExportedNetwork(spec, folder / f"{name}.onnx")

    masker = None
    if part := saved["segmenter"]:
        masker = Masker(network(Segmenter, part["spec"], "segmenter"), part["size"], part["turns"])
    finder: Finder | None = saved["finder"] and ThresholdFinder()
    if (part := saved["finder"]) and part.pop("method") == "learned":
        finder = LearnedFinder(network(FinderNetwork, part.pop("network"), "finder"), **part)
    return Model(
        ModelInfo.model_validate(saved),
        [network(Classifier, s, f"classifier-{i}") for i, s in enumerate(saved["classifiers"])],
        masker,
        safetensors.numpy.load_file(folder / SEEN)["signatures"].astype(np.float32),
        finder,
        Reviewer(**safetensors.numpy.load_file(folder / REVIEWER)) if saved["reviews"] else None,
    )
