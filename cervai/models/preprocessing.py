"""What is done to an image before a classifier sees it. An export needs it too, so no torch."""

from dataclasses import dataclass
from typing import Any, Self

import numpy as np

from cervai.errors import InputError
from cervai.imaging.cervigram import maps as filters
from cervai.imaging.geometry import resize_image

TRANSFORMS = ("gabor", "wavelet", "contourlet")


@dataclass(frozen=True)
class Preprocessing:
    """From the classifier's view to the bytes that a network takes, exported or not."""

    size: int
    key: Any = None  # Names what is done beyond resizing, which training then stores.

    @classmethod
    def of(cls, backbone: str, size: int) -> Self:
        return cls(size)

    def __call__(self, view: np.ndarray) -> np.ndarray:
        return resize_image(view, self.size)

    def phrase(self, view: str) -> str:
        """What the network saw, for the methods paragraph."""
        return view

    def step_pictures(self, image: np.ndarray) -> dict[str, np.ndarray]:
        return {}

    def lesion_map(self, image: np.ndarray) -> np.ndarray:
        return filters.lesion_map(image, self.size, "gabor")


def transform_of(backbone: str) -> str:
    """`cervixnet.wavelet` names its transform as a timm name does its weights."""
    transform = backbone.partition(".")[2] or TRANSFORMS[0]
    if transform not in TRANSFORMS:
        raise InputError(
            f"There is no {backbone}. After the dot, choose from: {', '.join(TRANSFORMS)}."
        )
    return transform


class FeatureMaps(Preprocessing):
    """CervixNet's. Its `key` is the transform."""

    @classmethod
    def of(cls, backbone: str, size: int) -> Self:
        return cls(size, transform_of(backbone))

    def __call__(self, view: np.ndarray) -> np.ndarray:
        return filters.feature_maps(view, self.size, self.key)

    def phrase(self, view: str) -> str:
        return f"denoised colour, {self.key}, LBP, LTP, GLCM and contourlet maps of {view}"

    def step_pictures(self, image: np.ndarray) -> dict[str, np.ndarray]:
        return filters.step_pictures(image, self.size, self.key)

    def lesion_map(self, image: np.ndarray) -> np.ndarray:
        return filters.lesion_map(image, self.size, self.key)
