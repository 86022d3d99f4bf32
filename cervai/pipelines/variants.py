"""The paper's six pipelines and our control, as two choices each, and two other pipelines."""

from dataclasses import dataclass
from typing import Literal

from cervai.errors import InputError


@dataclass(frozen=True)
class Variant:
    """`view` is what the classifier sees. `gan_feeds` is the stage that gets generated images."""

    name: str
    view: Literal["image", "overlay", "roi"]
    gan_feeds: Literal["segmenter", "classifier"] | None = None
    subject: Literal["cells", "fields", "cervigrams"] = "cells"

    @property
    def segments(self) -> bool:
        return self.view != "image"


VARIANTS = {
    variant.name: variant
    for variant in (
        Variant("baseline", "image"),
        Variant("normal", "overlay"),
        Variant("roi", "roi"),
        Variant("res_dcgan_nor", "overlay", "segmenter"),
        Variant("res_dcgan_roi", "roi", "segmenter"),
        Variant("nor_res_dcgan", "overlay", "classifier"),
        Variant("roi_res_dcgan", "roi", "classifier"),
    )
}
# These stand alone: their samples are not those of the variants, so `all` leaves them out.
OTHERS = {
    "screening": Variant("screening", "image", subject="fields"),
    "cervigram": Variant("cervigram", "image", subject="cervigrams"),
}


def choose_variants(names: str) -> list[Variant]:
    wanted = dict.fromkeys(name.strip().lower() for name in names.split(","))
    if list(wanted) == ["all"]:
        return list(VARIANTS.values())
    if alone := [OTHERS[name] for name in wanted if name in OTHERS]:
        if len(wanted) > 1:
            raise InputError(f"The {alone[0].name} pipeline runs alone. Give it as the only NAME.")
        return alone
    if unknown := [name for name in wanted if name not in VARIANTS]:
        raise InputError(
            f"There is no pipeline {unknown[0]!r}. "
            f"Choose from: {', '.join(VARIANTS | OTHERS)}, or all."
        )
    return [VARIANTS[name] for name in wanted]
