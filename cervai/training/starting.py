"""Training that starts from a saved model's networks, in place of published or random weights."""

import copy
from collections.abc import Collection, Sequence
from dataclasses import dataclass
from typing import Any

import numpy as np
import torch
from torch import nn

from cervai.config.settings import ClassifierSettings, Settings
from cervai.data.labels import meaning
from cervai.errors import InputError
from cervai.imaging.views import ROI_VIEWS
from cervai.inference.finding import LearnedFinder
from cervai.inference.masking import Masker
from cervai.inference.model import Model
from cervai.inference.tile_encoder import TileEncoder
from cervai.models.limits import NEUTRAL, refuse, unhonoured
from cervai.models.specs import is_pickled
from cervai.training.build_networks import OWN_NETWORK

# What the saved networks settle, in each section.
SETTLED = {
    "classifier": (
        *("network", "backbones", "weights", "ensemble", "head", "neck", "timm_options"),
        *("depth", "size", "pooling", "pretrained", "close_up"),
    ),
    "segmenter": ("network", "architecture", "encoder", "depth", "width", "size", "pretrained"),
    "finder": ("network", "encoder", "width", "pretrained"),
}


@dataclass(frozen=True)
class Start:
    """Each network is given out as a copy, so that every fold starts from the same."""

    model: Model

    @property
    def key(self) -> str:
        return self.model.info.identity

    @property
    def masker(self) -> Masker | None:
        return self.model.segmenter

    @property
    def encoder(self) -> TileEncoder | None:
        return self.model.slide_grader.encoder if self.model.slide_grader else None

    @property
    def sections(self) -> list[str]:
        """Those for which it has a network."""
        held = {
            "finder": isinstance(self.model.finder, LearnedFinder),
            "segmenter": self.masker,
            "classifier": self.model.classifiers,
        }
        return list(filter(held.get, held))

    def describing(self, settings: Settings, asked: Collection[str] = ()) -> Settings:
        """With the saved networks' own architecture, so that the run's records are true."""
        found: dict[str, dict[str, Any]] = {}
        if isinstance(finder := self.model.finder, LearnedFinder):
            found["finder"] = finder.network.spec
            if "finder.zoom" not in asked:
                zoomed = settings.finder.model_copy(update={"zoom": min(finder.zoom, 2)})
                settings = settings.model_copy(update={"finder": zoomed})
        background = {view: name for name, view in ROI_VIEWS.items()}.get(self.model.info.view)
        if background and "classifier.background" not in asked:
            framed = settings.classifier.model_copy(update={"background": background})
            settings = settings.model_copy(update={"classifier": framed})
        if self.masker:
            found["segmenter"] = self.masker.network.spec | {"size": self.masker.size}
        if members := self.model.classifiers:
            ensemble = "mean" if self.model.info.averaged else "vote"
            names = [name for member in members for name in member.spec["backbones"]]
            found["classifier"] = members[0].spec | {"backbones": names, "ensemble": ensemble}
            found["classifier"]["close_up"] = bool(self.model.close_up)
            if members[0].spec.get("head") == "concat":
                found["classifier"] |= {"head": "linear", "ensemble": "concat"}
        sections = {name: _described(settings, name, spec) for name, spec in found.items()}
        return settings.model_copy(update=sections)

    def members(
        self, settings: ClassifierSettings, asked: Collection[str] = ()
    ) -> list[ClassifierSettings]:
        """For each classifier: its size filled in, and what it cannot honour reset.

        What the user `asked` for is refused instead, unless another one honours it.
        """
        members, unhonoured_by = [], []
        for network in self.model.classifiers:
            names, options = network.spec["backbones"], settings.picked(*NEUTRAL)
            faults = dict.fromkeys(("frozen", "tuned_blocks", "layer_decay"), OWN_NETWORK)
            if names:
                faults = unhonoured(names, network.blocks, options | {"depth": None})
            keys = (key for key in faults if key not in SETTLED["classifier"])
            values = {key: NEUTRAL[key][0] for key in keys if options[key] not in NEUTRAL[key]}
            unhonoured_by.append({k: faults[k] for k in values if f"classifier.{k}" in asked})
            members.append(settings.model_copy(update=values | {"size": network.spec["size"]}))
        for faults in unhonoured_by[:1]:
            refuse({k: why for k, why in faults.items() if all(k in f for f in unhonoured_by)})
        return members

    def finder(self) -> nn.Module | None:
        finder = self.model.finder
        return _copy(finder.network) if isinstance(finder, LearnedFinder) else None

    def segmenter(self, regions: int, prompted: bool) -> nn.Module | None:
        if not self.masker:
            return None
        if (self.masker.regions, bool(self.model.outliner)) != (regions, prompted):
            raise InputError(
                f"The segmenter in {self.model.folder} outlines other regions, or other images, "
                "than this run's. Give --init a model of the same kind."
            )
        return _copy(self.masker.network)

    def classifier(
        self,
        place: int,
        settings: ClassifierSettings,
        classes: Sequence[str],
        abnormal: Sequence[str],
    ) -> nn.Module | None:
        if not self.model.classifiers:
            return None
        network = _copy(self.model.classifiers[place])
        if hasattr(network, "limit_training"):
            network.limit_training(settings.frozen, settings.tuned_blocks)
        if list(map(meaning, classes)) != list(map(meaning, self.model.classes)):
            _give_classes(network, self._sources(classes, abnormal))
        return network.train()

    def _sources(self, classes: Sequence[str], abnormal: Sequence[str]) -> np.ndarray:
        """New classes × old ones. A class without a namesake starts as the mean of its side."""
        info = self.model.info
        rows = []
        for name in classes:
            namesakes = np.array([meaning(old) == meaning(name) for old in info.classes])
            side = info.is_abnormal == (name in abnormal)
            chosen = next(each for each in (namesakes, side, ~side) if each.any())
            rows.append(chosen / chosen.sum())
        return np.array(rows)


def _described(settings: Settings, name: str, spec: dict[str, Any]) -> Any:
    section = getattr(settings, name)
    values = {key: spec[key] for key in SETTLED[name] if key in spec and spec[key] != []}
    if is_pickled(spec):  # No name makes it again.
        values["network"] = section.network
    values = {"network": None, "pretrained": True} | values
    if name == "classifier":
        values = {"weights": None, "timm_options": None} | values
    return type(section).model_validate(dict(section) | values)


def _copy(network: Any) -> Any:
    return copy.deepcopy(network).cpu().train()


@torch.no_grad()
def _give_classes(network: Any, sources: np.ndarray) -> None:
    """Mix the rows of its last layer."""
    new, old = sources.shape
    last = [layer for layer in network.modules() if isinstance(layer, nn.Linear)][-1:]
    if is_pickled(network.spec) or not last or last[0].out_features != old:
        raise InputError(
            "The saved model's own network cannot be given other classes. Rename the dataset's to "
            "the model's with --data.labels '{OLD: NEW}'."
        )
    for name, values in list(last[0].named_parameters()):
        setattr(last[0], name, nn.Parameter(torch.tensor(sources, dtype=values.dtype) @ values))
    last[0].out_features = new
    network.spec = network.spec | {"classes": new}
