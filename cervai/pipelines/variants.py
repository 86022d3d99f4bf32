"""The paper's six pipelines and our control, as two choices each."""

from dataclasses import dataclass
from typing import Literal


@dataclass(frozen=True)
class Variant:
    """`view` is what the classifier sees. `gan_feeds` is the stage that gets generated images."""

    name: str
    view: Literal["image", "overlay", "roi"]
    gan_feeds: Literal["segmenter", "classifier"] | None = None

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
