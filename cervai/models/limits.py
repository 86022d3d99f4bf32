"""Which settings a classifier's backbones can honour."""

from collections.abc import Mapping, Sequence
from typing import Any

from cervai.errors import InputError, listing
from cervai.models.family import Source
from cervai.models.registry import family_of

ONE_BACKBONE = "classifier.weights suits one backbone. Give each of several as local-dir:FOLDER."
# The values that ask nothing special of a network. The first stands in for one that is refused.
NEUTRAL: dict[str, tuple[Any, ...]] = {
    "augmentation": ("turns", "none"),
    "depth": (None,),
    "frozen": (False,),
    "head": ("linear",),
    "layer_decay": (1,),
    "neck": ("none",),
    "pooling": ("own",),
    "pretrained": (False,),
    "timm_options": (None, {}),
    "tuned_blocks": (None, 0),
    "weights": (None,),
}


def unhonoured(backbones: Sequence[str], blocks: int, options: Mapping[str, Any]) -> dict[str, str]:
    """Which of the `options` these backbones cannot honour, and why. `blocks` is their most."""
    changed = {key for key, value in options.items() if value not in NEUTRAL[key]}
    faults = {
        key: f"{name} {reason}"
        for name in backbones
        for key, reason in family_of(name).refuses.items()
        if key in changed
    }
    names, depth, tuned = ", ".join(backbones), options["depth"], options["tuned_blocks"]
    kept = blocks if depth is None else min(blocks, depth)
    if not kept:
        needing = {"tuned_blocks", "layer_decay"} | (set() if blocks else {"depth"})
        faults |= dict.fromkeys(changed & needing, f"{names} has no list of transformer blocks")
    elif (depth or 0) > blocks:
        faults["depth"] = f"{names} has only {blocks} blocks"
    if kept and (tuned or 0) > kept:
        faults["tuned_blocks"] = f"only {kept} blocks of {names} are kept"
    if tuned and not (options["pretrained"] or options["weights"]):
        faults.setdefault("tuned_blocks", "the other blocks would keep their random weights")
    if options["frozen"] and "frozen" not in faults:
        faults |= dict.fromkeys(changed & {"tuned_blocks", "layer_decay"}, "the trunk is frozen")
    if options["pooling"] == "own" and takes_maps(backbones, options["head"], options["neck"]):
        faults["pooling"] = "a neck, and the concat head, take feature maps; use mean"
    return faults


def takes_maps(backbones: Sequence[str], head: str, neck: str) -> bool:
    return (neck != "none" or head == "concat") and not family_of(backbones[0]).own_head


def refuse(faults: Mapping[str, str]) -> None:
    if faults:
        lines = (f"classifier.{key}: {reason}" for key, reason in sorted(faults.items()))
        raise InputError(f"These settings cannot be honoured. Leave them out:{listing(lines)}")


def own_size(sources: Mapping[str, Source]) -> int:
    sides = {name: source["side"] for name, source in sources.items()}
    if len(set(sides.values())) > 1:
        raise InputError(
            "Backbones under one head see one image, but their own sizes differ. Set "
            f"classifier.size:{listing(f'{name}: {side}' for name, side in sides.items())}"
        )
    return max(sides.values())
