"""From settings to networks."""

from collections.abc import Collection, Iterator
from typing import Any

import torch
from torch import nn

from cervai.config.settings import ClassifierSettings, FinderSettings, SegmenterSettings, Settings
from cervai.errors import InputError
from cervai.fingerprint import content_digest
from cervai.models.classifier import Classifier
from cervai.models.finder import FinderNetwork
from cervai.models.limits import NEUTRAL, ONE_BACKBONE, own_size, refuse, unhonoured
from cervai.models.own import OwnClassifier, OwnFinder, OwnSegmenter
from cervai.models.registry import family_of
from cervai.models.segmenter import Segmenter

OWN_NETWORK = "your own network takes the place of the one that this describes"
# What describes cervai's network in each section.
DESCRIBING = {
    "classifier": ("backbones", "ensemble", *(key for key in NEUTRAL if key != "augmentation")),
    "segmenter": ("architecture", "encoder", "depth", "width", "pretrained"),
    "finder": ("encoder", "width", "pretrained"),
}
MODEL_FILES = (".json", ".safetensors", ".bin", ".pth", ".pt", ".tar")


def idle_keys(settings: Settings) -> Iterator[tuple[tuple[str, ...], str]]:
    """The keys that mean nothing beside a user's own network, and why."""
    for section, names in DESCRIBING.items():
        if getattr(settings, section).network:
            yield tuple(f"{section}.{name}" for name in names), OWN_NETWORK


def _head(settings: ClassifierSettings) -> Any:
    return "concat" if settings.ensemble == "concat" else settings.head


def _examined(settings: ClassifierSettings, backbones: list[str]) -> tuple[int, dict[str, str]]:
    """A member's size, and the settings that it cannot honour. No weights are read."""
    options = settings.picked(*NEUTRAL) | {"head": _head(settings)}
    if settings.network:
        if not settings.size:
            raise InputError("Your own network states no input size. Set classifier.size.")
        changed = (key for key, value in options.items() if value not in NEUTRAL[key])
        idle = set(changed) - {"augmentation", "pretrained"}
        return settings.size, dict.fromkeys(idle, OWN_NETWORK)
    families = [family_of(name) for name in backbones]
    sources = {each.name: each.source(settings.timm_options or {}) for each in families}
    size, blocks = settings.size or own_size(sources), 0
    if any(options[key] not in NEUTRAL[key] for key in ("depth", "tuned_blocks", "layer_decay")):
        with torch.device("meta"):
            trunks = {each: each.create(sources[each.name], size, False, None) for each in families}
        blocks = max(len(each.blocks(trunk)) for each, trunk in trunks.items())
    return size, unhonoured(backbones, blocks, options)


def suited(
    settings: ClassifierSettings, backbones: list[str], asked: Collection[str]
) -> ClassifierSettings:
    """For one member of the ensemble: its size filled in, and what it cannot honour reset.

    What the user `asked` for is refused instead, unless another member honours it.
    """
    if settings.weights and len(settings.backbones) > 1 and not settings.network:
        raise InputError(ONE_BACKBONE)
    if settings.weights and not settings.pretrained and "classifier.pretrained" in asked:
        raise InputError("classifier.weights contradicts classifier.pretrained false. Keep one.")
    size, faults = _examined(settings, backbones)
    refused = {key: why for key, why in faults.items() if f"classifier.{key}" in asked}
    for other in settings.members:
        if refused and other != backbones:
            theirs = _examined(settings, other)[1]
            refused = {key: why for key, why in refused.items() if key in theirs}
    refuse(refused)
    values = {key: NEUTRAL[key][0] for key in faults}
    if "pooling" in faults and settings.pooling == "own":
        values["pooling"] = "mean"
    if settings.weights and "weights" not in faults:
        values["pretrained"] = True
    return settings.model_copy(update=values | {"size": size})


def weights_digest(settings: ClassifierSettings) -> list[str]:
    """The content of the local files that the backbones start from, for a stage's key."""
    files = [settings.weights] if settings.weights else []
    for name in () if settings.network else settings.backbones:
        if folder := family_of(name).folder:
            files += sorted(path for path in folder.glob("*") if path.suffix in MODEL_FILES)
    return [content_digest(path) for path in files if path.is_file()]


def classifier_network(
    settings: ClassifierSettings, classes: int, backbones: list[str]
) -> nn.Module:
    """`settings` are those that `suited` gives."""
    if settings.network:
        return OwnClassifier(settings.network, classes, _examined(settings, backbones)[0])
    shape = settings.picked("size", "depth", "neck", "pooling", "timm_options")
    training = settings.picked("pretrained", "weights", "tuned_blocks", "frozen")
    return Classifier(classes, backbones, head=_head(settings), **shape, **training)


def segmenter_network(settings: SegmenterSettings, regions: int) -> nn.Module:
    if settings.network:
        return OwnSegmenter(settings.network, regions, settings.size)
    return Segmenter(regions, **settings.picked(*DESCRIBING["segmenter"]))


def finder_network(settings: FinderSettings) -> nn.Module:
    if settings.network:
        return OwnFinder(settings.network, settings.size)
    return FinderNetwork(**settings.picked(*DESCRIBING["finder"]))
