"""The model folder: JSON with safetensors or ONNX, which run no code that is not trusted."""

import hashlib
import json
from collections.abc import Collection, Container, Iterable, Iterator
from contextlib import contextmanager
from pathlib import Path
from typing import Any, Literal

import numpy as np
import safetensors.numpy
from pydantic import ValidationError
from safetensors import SafetensorError

from cervai import __version__
from cervai.errors import InputError
from cervai.files import read_json, write_json
from cervai.fingerprint import sha256_of
from cervai.inference.abstention import Abstention
from cervai.inference.calibration import Calibration, Scaling
from cervai.inference.ensemble import CloseUp
from cervai.inference.finding import Finder, LearnedFinder, ThresholdFinder
from cervai.inference.lesions import LesionModel
from cervai.inference.masking import Masker
from cervai.inference.model import Model, ModelInfo
from cervai.inference.outlining import DESCRIBED, Outliner
from cervai.inference.single_networks import FinderModel, MaskModel, OutlineModel, TileModel
from cervai.inference.slide_folder import GRADER, load_grader, save_grader
from cervai.integrity import is_readable
from cervai.models.specs import Kind, is_pickled
from cervai.store import key_of

Runtime = Literal["torch", "onnx", "onnx-int8"]
FORMAT = 4
FORMAT_1_IMPLIES = {"runtime": "torch", "finder": None, "reviews": False}
DESCRIPTION = "model.json"
FINDER_SAMPLE = 256  # The finder takes any size.
ABSTENTION = "reviewer.safetensors"
ARCHITECTURE = "architecture.pt"
CLOSE_UP = "close-up"


def networks(model: Model) -> dict[str, tuple[Any, int]]:
    """Each network and the side of its input, under the name of its file."""
    found: dict[str, tuple[Any, int]] = {
        f"classifier-{i}": (net, net.spec["size"]) for i, net in enumerate(model.classifiers)
    }
    for index, net in enumerate(model.close_up.classifiers if model.close_up else ()):
        found[f"{CLOSE_UP}-{index}"] = net, net.spec["size"]
    if masker := model.segmenter:
        found["segmenter"] = masker.network, masker.size
    if isinstance(model.finder, LearnedFinder):
        found["finder"] = model.finder.network, FINDER_SAMPLE
    if grader := model.slide_grader:
        found["encoder"] = grader.encoder.network, grader.encoder.network.spec["size"]
    return found


def save_model(model: Model, folder: Path) -> str:
    """Returns the model's identity."""
    from cervai.inference.weights import save_weights

    folder.mkdir(parents=True, exist_ok=True)
    (folder / DESCRIPTION).unlink(missing_ok=True)  # It is written last.
    for name, (network, _) in networks(model).items():
        save_weights(network, folder / f"{name}.safetensors")
        if is_pickled(network.spec):
            (folder / f"{name}.{ARCHITECTURE}").write_bytes(network.architecture)
    return describe(model, folder, "torch")


def _checksums(folder: Path, names: Iterable[str]) -> dict[str, str]:
    return {name: sha256_of(folder / name) for name in names}


def _checksum_of(description: dict[str, Any]) -> str:
    """One changed digit of a threshold would otherwise go unnoticed."""
    return hashlib.sha256(json.dumps(description, sort_keys=True).encode()).hexdigest()


def _files(saved: dict[str, Any], present: Container[str]) -> list[str]:
    """All that the description needs beside it. A large export has a further file `present`."""
    specs = {f"classifier-{index}": spec for index, spec in enumerate(saved["classifiers"])}
    if saved.get("close_up"):
        specs |= {f"{CLOSE_UP}-{index}": spec for index, spec in enumerate(saved["classifiers"])}
    if saved["segmenter"]:
        specs["segmenter"] = saved["segmenter"]["spec"]
    if saved["finder"] and saved["finder"]["method"] == "learned":
        specs["finder"] = saved["finder"]["network"]
    if grader := saved.get("slide_grader"):
        specs["encoder"] = grader["encoder"]
    if saved["runtime"] == "torch":
        files = [f"{name}.safetensors" for name in specs]
        files += [f"{name}.{ARCHITECTURE}" for name, spec in specs.items() if is_pickled(spec)]
    else:
        files = [f"{name}.onnx" for name in specs]
        files += [f"{name}.data" for name in files if f"{name}.data" in present]
    return files + [ABSTENTION] * saved["reviews"] + [GRADER] * bool(grader)


def describe(model: Model, folder: Path, runtime: Runtime) -> str:
    """Write all of a model folder but its networks, and return the model's identity."""
    segmenter = None
    if masker := model.segmenter:
        segmenter = {"spec": masker.network.spec, "size": masker.size, "turns": masker.turns}
        segmenter |= model.outliner.described() if model.outliner else {}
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
        "close_up": model.close_up and model.close_up.side,  # Its networks have the same specs.
        "segmenter": segmenter,
        "finder": finder,
        "reviews": abstention is not None,
        "slide_grader": model.slide_grader and save_grader(model.slide_grader, folder),
    }
    if runtime == "torch":
        from cervai.inference.probe import probe

        description["probes"] = {name: probe(net) for name, (net, _) in networks(model).items()}
    present = [path.name for path in folder.iterdir()]
    description["sha256"] = _checksums(folder, _files(description, present))
    description["identity"] = model.info.identity or key_of(description["sha256"])
    write_json(folder / DESCRIPTION, description | {"checksum": _checksum_of(description)})
    return description["identity"]


def find_model(path: Path) -> Path:
    for folder in (path, path / "model"):
        if (folder / DESCRIPTION).is_file():
            return folder
    raise InputError(
        f"There is no model in {path.absolute()}: it has no {DESCRIPTION}. "
        "Give the `model` folder of a finished run."
    )


def load_model(path: Path, trust: Collection[str] = ()) -> Model:
    """`trust` names the modules that a model with a network of its own may import."""
    folder = find_model(path)
    with _as_damage(folder):
        return _assembled(
            verify_model(folder), folder, [trust] if isinstance(trust, str) else trust
        )


@contextmanager
def _as_damage(folder: Path) -> Iterator[None]:
    try:
        yield
    except InputError:
        raise
    except (OSError, KeyError, TypeError, ValueError, RuntimeError, SafetensorError) as error:
        reason = str(error).partition("\n")[0]
        if isinstance(error, ValidationError):
            fault = error.errors()[0]
            reason = f"{DESCRIPTION}: {' '.join(map(str, fault['loc']))}: {fault['msg']}"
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
        stated = saved.pop("checksum", None)
        if (stated or saved["format"] >= 4) and stated != _checksum_of(saved):
            raise ValueError(f"{DESCRIPTION} was changed after it was written")
        return _verified(FORMAT_1_IMPLIES | saved, folder)


def _verified(saved: dict[str, Any], folder: Path) -> dict[str, Any]:
    """Before format 4 there were no checksums, so only impossible values show damage."""
    found = _checksums(folder, _files(saved, saved.get("sha256", ())))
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


def _assembled(saved: dict[str, Any], folder: Path, trust: Collection[str]) -> Model:
    def network(kind: Kind, spec: dict[str, Any], name: str) -> Any:
        """Each runtime takes long to import, so only the model's own is."""
        if saved["runtime"] == "torch":
            from cervai.inference.weights import load_network

            pickled = (folder / f"{name}.{ARCHITECTURE}").read_bytes() if is_pickled(spec) else b""
            weights, probed = folder / f"{name}.safetensors", saved.get("probes", {}).get(name)
            return load_network(kind, spec, weights, trust, pickled, probed)
        from cervai.inference.runtime import ExportedNetwork

        return ExportedNetwork(spec, folder / f"{name}.onnx")

    def classifiers(name: str) -> list[Any]:
        specs = enumerate(saved["classifiers"])
        return [network("classifier", spec, f"{name}-{index}") for index, spec in specs]

    masker = None
    if part := saved["segmenter"]:
        masker = Masker(
            network("segmenter", part["spec"], "segmenter"), part["size"], part["turns"]
        )
    finder: Finder | None = saved["finder"] and ThresholdFinder()
    if (part := saved["finder"]) and part.pop("method") == "learned":
        finder = LearnedFinder(network("finder", part.pop("network"), "finder"), **part)
    info = ModelInfo.model_validate(saved)
    members = classifiers("classifier")
    calibration = _calibration(saved, folder, info)
    if info.lesions:
        return LesionModel(info, members, calibration, lesion_masker=masker, folder=folder)
    parts: Any = {"finder": finder, "folder": folder}
    if side := saved.get("close_up"):
        parts["close_up"] = CloseUp(classifiers(CLOSE_UP), side)
    if part := saved.get("slide_grader"):
        encoder = network("classifier", part["encoder"], "encoder")
        parts["slide_grader"] = load_grader(part, folder, encoder)
    if masker and "window" in (part := saved["segmenter"]):
        parts["outliner"] = Outliner(masker, **{k: part[k] for k in DESCRIBED if k in part})
        return (Model if members else OutlineModel)(info, members, calibration, **parts)
    kind = Model if members else MaskModel if masker else FinderModel if finder else TileModel
    return kind(info, members, calibration, masker, **parts)
