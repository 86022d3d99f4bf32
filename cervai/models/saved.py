"""From a saved network's `spec` to that network, ready for its weights."""

from collections.abc import Collection, Mapping
from typing import Any

from timm.models.vision_transformer import VisionTransformer
from torch import nn

from cervai.components import Component, import_object, require_trust
from cervai.models import architecture
from cervai.models.classifier import Classifier
from cervai.models.finder import FinderNetwork
from cervai.models.own import OwnClassifier, OwnFinder, OwnSegmenter
from cervai.models.registry import family_of
from cervai.models.segmenter import Segmenter
from cervai.models.specs import Kind, is_pickled

BUILT_IN: dict[Kind, Any] = {
    "classifier": Classifier,
    "segmenter": Segmenter,
    "finder": FinderNetwork,
}
OWN: dict[Kind, Any] = {"classifier": OwnClassifier, "segmenter": OwnSegmenter, "finder": OwnFinder}


def build_network(
    kind: Kind, spec: Mapping[str, Any], trust: Collection[str] = (), pickled: bytes = b""
) -> nn.Module:
    """`pickled` is the architecture of a user's network that no name can make again."""
    if kind == "classifier" and not {"pooling", "network"} & spec.keys():
        return _before_format_4(spec)
    if "network" not in spec:
        return BUILT_IN[kind](**spec, pretrained=False)
    options = {key: value for key, value in spec.items() if key not in ("network", "backbones")}
    if is_pickled(spec):
        part = Component(class_path=spec["network"]["class_path"])
        return OWN[kind](part, **options, network=architecture.loads(pickled, trust))
    part = Component(**{key: spec["network"][key] for key in ("class_path", "init_args")})
    require_trust(part.paths, trust)
    for path in part.paths:
        architecture.require_own(path, import_object(path), trust)
    return OWN[kind](part, **options)


def _before_format_4(spec: Mapping[str, Any]) -> Classifier:
    """Then maps were always averaged, and what a network could not honour was ignored."""
    options: dict[str, Any] = {**spec, "depth": None, "pooling": "mean"}
    if family_of(spec["backbones"][0]).own_head:
        options |= {"head": "linear", "pooling": "own"}
    network = Classifier(**options, pretrained=False)
    for backbone in network.backbones:
        if isinstance(backbone.trunk, VisionTransformer):
            backbone.trunk.blocks = backbone.trunk.blocks[: spec["depth"]]
    network.spec = dict(spec)
    return network
