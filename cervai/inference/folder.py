"""The model folder: JSON with safetensors or ONNX, which load with no network and no pickle."""

import hashlib
from collections.abc import Callable, Iterable, Iterator
from contextlib import contextmanager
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
from cervai.inference.abstention import Abstention
from cervai.inference.calibration import Calibration, Scaling
from cervai.inference.finding import Finder, LearnedFinder, ThresholdFinder
from cervai.inference.masking import Masker
from cervai.inference.model import Model, ModelInfo
from cervai.integrity import is_readable
from cervai.models.classifier import Classifier
from cervai.models.finder import FinderNetwork
from cervai.models.segmenter import Segmenter
from cervai.store import key_of

Runtime = Literal["torch", "onnx", "onnx-int8"]
FORMAT = 4
FORMAT_1_IMPLIES = {"runtime": "torch", "finder": None, "reviews": False}
DESCRIPTION = "model.json"
FINDER_SAMPLE = 256  # The finder takes any size.
ABSTENTION = "reviewer.safetensors"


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


def save_model(model: Model, folder: Path) -> str:
    """Returns the model's identity."""
    folder.mkdir(parents=True, exist_ok=True)
    (folder / DESCRIPTION).unlink(missing_ok=True)  # It is written last.
    for name, (network, _) in networks(model).items():
        save_weights(network, folder / f"{name}.safetensors")
    return describe(model, folder, "torch")


def _checksums(folder: Path, names: Iterable[str]) -> dict[str, str]:
    found = {}
    for name in names:
        with (folder / name).open("rb") as file:
            found[name] = hashlib.file_digest(file, "sha256").hexdigest()
    return found


def _files(saved: dict[str, Any]) -> list[str]:
    """All that the description needs beside it."""
    names = [f"classifier-{index}" for index in range(len(saved["classifiers"]))]
    names += ["segmenter"] * bool(saved["segmenter"])
    names += ["finder"] * bool(saved["finder"] and saved["finder"]["method"] == "learned")
    suffix = "safetensors" if saved["runtime"] == "torch" else "onnx"
    return [f"{name}.{suffix}" for name in names] + [ABSTENTION] * saved["reviews"]


def describe(model: Model, folder: Path, runtime: Runtime) -> str:
    """Write all of a model folder but its networks, and return the model's identity."""
    segmenter = None
    if masker := model.masker:
        segmenter = {"spec": masker.network.spec, "size": masker.size, "turns": masker.turns}
    finder: dict[str, Any] | None = {"method": "thresholds"} if model.finder else None
    if isinstance(model.finder, LearnedFinder):
        finder = {"method": "learned", **vars(model.finder), "network": model.finder.network.spec}
    calibration = model.calibration
    if abstention := calibration.abstention:
        arrays = {k: np.ascontiguousarray(v, np.float32) for k, v in abstention.arrays().items()}
        (folder / ABSTENTION).write_bytes(safetensors.numpy.save(arrays))
    alone = calibration.network_alone
    description = {
        "format": FORMAT,
        "cervai": __version__,
        "runtime": runtime,
        **model.info.model_dump(mode="json"),
        **calibration.scaling.model_dump(mode="json", by_alias=True),
        "network_alone": alone and alone.model_dump(mode="json", by_alias=True),
        "classifiers": [member.spec for member in model.classifiers],
        "segmenter": segmenter,
        "finder": finder,
        "reviews": abstention is not None,
    }
    description["sha256"] = _checksums(folder, _files(description))
    description["identity"] = model.info.identity or key_of(description["sha256"])
    write_json(folder / DESCRIPTION, description)
    return description["identity"]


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
    with _as_damage(folder):
        return _assembled(verify_model(folder), folder)


@contextmanager
def _as_damage(folder: Path) -> Iterator[None]:
    try:
        yield
    except InputError:
        raise
    except (OSError, KeyError, TypeError, ValueError, RuntimeError, SafetensorError) as error:
        reason = str(error).partition("\n")[0]
        raise InputError(
            f"The model in {folder} is incomplete or damaged ({reason}). Copy all of it again, "
            "or give its pipeline's command again to restore it."
        ) from error


def verify_model(folder: Path) -> dict[str, Any]:
    """The folder's description, if its files are what was written."""
    with _as_damage(folder):
        saved = read_json(folder / DESCRIPTION)
        if saved["format"] > FORMAT:
            raise InputError(
                f"{folder} has format {saved['format']}, and this cervai reads up to {FORMAT}. "
                "Upgrade cervai."
            )
        return _verified(FORMAT_1_IMPLIES | saved, folder)


def _verified(saved: dict[str, Any], folder: Path) -> dict[str, Any]:
    """Before format 4 there were no checksums, so only impossible values show damage."""
    found = _checksums(folder, _files(saved))
    for name, checksum in found.items():
        if saved["format"] < 4 and not is_readable(folder / name):
            raise ValueError(f"{name} is cut short or holds impossible values")
        if saved["format"] >= 4 and checksum != saved["sha256"][name]:
            raise ValueError(f"{name} does not match its checksum")
    return {"identity": key_of(found)} | saved


def _calibration(saved: dict[str, Any], folder: Path, info: ModelInfo) -> Calibration:
    abstention = None
    if saved["reviews"]:
        abstention = Abstention.from_arrays(safetensors.numpy.load_file(folder / ABSTENTION))
    alone = saved.get("network_alone")
    return Calibration(
        info.is_abnormal,
        Scaling.model_validate(saved),
        abstention,
        alone and Scaling.model_validate(alone),
    )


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
    info = ModelInfo.model_validate(saved)
    members = [
        network(Classifier, s, f"classifier-{i}") for i, s in enumerate(saved["classifiers"])
    ]
    return Model(info, members, _calibration(saved, folder, info), masker, finder)
