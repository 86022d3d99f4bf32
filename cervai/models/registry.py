"""The backbones that a name can ask for. A new one is a `Family` in a file, and a line here."""

import pkgutil
import re
from collections.abc import Mapping
from typing import TYPE_CHECKING, Any, NamedTuple

from cervai.models.preprocessing import FeatureMaps, Preprocessing

if TYPE_CHECKING:
    from cervai.models.family import Family


class Entry(NamedTuple):
    """The `Family` is named, not imported, since an exported model does without it and torch."""

    family: str
    preprocessing: type[Preprocessing] = Preprocessing


TIMM = Entry("timm_networks.Timm")
# By what a name has before its first colon or dot. All other names are timm's.
FAMILIES = {
    "cervixnet": Entry("cervixnet.CervixNet", FeatureMaps),
    "hf-hub": Entry("timm_networks.HubTimm"),
    "hf_hub": Entry("timm_networks.HubTimm"),
    "local-dir": Entry("timm_networks.LocalTimm"),
    "transformers": Entry("transformers_encoders.TransformersEncoder"),
}


def _entry_of(name: str) -> Entry:
    return FAMILIES.get(re.split("[:.]", name)[0], TIMM)


def family_of(name: str) -> "Family":
    return pkgutil.resolve_name(f"{__package__}.{_entry_of(name).family}")(name)


def public_name(name: str) -> str:
    """Without the path of a local folder."""
    folder = family_of(name).folder
    return f"{name.partition(':')[0]}:{folder.resolve().name}" if folder else name


def preprocessing_of(spec: Mapping[str, Any]) -> Preprocessing:
    """`spec` is a classifier's, or any mapping with its `backbones` and `size`."""
    name = next(iter(spec["backbones"]), "")  # A user's own network has none.
    return _entry_of(name).preprocessing.of(name, spec["size"])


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
