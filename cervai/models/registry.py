"""The backbones that a name can ask for. A new one is a `Family` in a file, and a line here."""

import re
from collections.abc import Mapping
from typing import Any

from cervai.models.cervixnet import CervixNet
from cervai.models.family import Family, Preprocessing
from cervai.models.timm_networks import HubTimm, LocalTimm, Timm
from cervai.models.transformers_encoders import TransformersEncoder

# By what a name has before its first colon or dot. All other names are timm's.
FAMILIES: dict[str, type[Family]] = {
    "cervixnet": CervixNet,
    "hf-hub": HubTimm,
    "hf_hub": HubTimm,
    "local-dir": LocalTimm,
    "transformers": TransformersEncoder,
}


def family_of(name: str) -> Family:
    return FAMILIES.get(re.split("[:.]", name)[0], Timm)(name)


def public_name(name: str) -> str:
    """Without the path of a local folder."""
    folder = family_of(name).folder
    return f"{name.partition(':')[0]}:{folder.resolve().name}" if folder else name


def preprocessing_of(spec: Mapping[str, Any]) -> Preprocessing:
    """`spec` is a classifier's, or any mapping with its `backbones` and `size`."""
    names = spec["backbones"]
    return family_of(names[0]).preprocessing(spec["size"]) if names else Preprocessing(spec["size"])


def phrase_of(spec: Mapping[str, Any]) -> str:
    """A classifier in a few words, for the methods paragraph."""
    if own := spec.get("network"):
        return f"the custom network {own['class_path']}"
    names = ", ".join(map(public_name, spec["backbones"]))
    if spec["head"] == "concat":
        return f"a dense head on the concatenated feature maps of {names}"
    if family_of(spec["backbones"][0]).own_head:
        return names
    return f"{names} with {'its own' if spec.get('pooling') == 'own' else 'mean'} pooling"
