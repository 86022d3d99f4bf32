"""Training augmentation. The only module that imports albumentations."""

from typing import Literal

import albumentations
import cv2
import numpy as np

Augmentation = Literal["none", "turns", "colour", "full", "stain"]

WARP_CHANCE, ZOOM, SHIFT, DEGREES = 0.5, 0.1, 0.04, 20
JITTER_CHANCE, JITTER, HUE = 0.7, 0.15, 0.02


class Augment:
    """`turns` flips and turns, `colour` also jitters the stain, `full` also rotates and zooms.

    `stain` is `full` here. The rest of it is in `batch_transforms`, which then runs on a CPU too.
    """

    def __init__(self, kind: Augmentation) -> None:
        steps = [] if kind == "none" else [albumentations.D4(p=1)]
        if kind in ("full", "stain"):
            steps += [
                albumentations.Affine(
                    scale=(1 - ZOOM, 1 + ZOOM),
                    translate_percent=(-SHIFT, SHIFT),
                    rotate=(-DEGREES, DEGREES),
                    border_mode=cv2.BORDER_REFLECT,
                    p=WARP_CHANCE,
                ),
            ]
        if kind in ("colour", "full", "stain"):
            steps.append(albumentations.ColorJitter(JITTER, JITTER, JITTER, HUE, p=JITTER_CHANCE))
        self._steps = albumentations.Compose(steps)

    def __call__(self, seed: int, arrays: dict[str, np.ndarray]) -> dict[str, np.ndarray]:
        # Left to itself, albumentations repeats one sequence in every worker and epoch.
        self._steps.set_random_seed(seed)
        return self._steps(**arrays)
