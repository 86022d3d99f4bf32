"""Masks and images held against each other: which is which, and whether they fit."""

from dataclasses import dataclass
from typing import Literal, Self

import cv2
import numpy as np
from scipy import ndimage

from cervai.imaging.masks import Legend, apply_legend, sums_by_code

Look = Literal["photograph", "flat", "labels"]

SAMPLED_SIDE = 96
FEW_COLOURS = 16
# In a flat patch, at least this share of the pixels equal their neighbour.
FLAT = 0.7
# JPEG noise around a flat value, in grey levels.
NOISE = 8
# Below this grey level the ground is dark, and cells are brighter than it.
DARK_GROUND = 60
# Glass varies by less than this share of the whole image's standard deviation.
GLASS_VARIATION = 0.3


def look_of(image: np.ndarray) -> Look:
    """`labels` are flat patches on black. `flat` is any other picture of a few colours."""
    down, across = (max(1, side // SAMPLED_SIDE) for side in image.shape[:2])
    sample = image[:-1:down, :-1:across]
    if not sample.size:
        return "photograph"
    same = (sample == image[1::down, 1::across]).all(axis=-1)
    if same.mean() < 0.2:
        return "photograph"
    marked = sample.any(axis=-1)
    if not marked.any():
        return "flat"
    colours = sample.astype(np.int32) @ [1 << 16, 1 << 8, 1]
    # Overexposed glass within an eyepiece's black circle is flat too, but its cells are not.
    stained = np.ptp(sample, axis=-1) > NOISE
    has_cells = len(np.unique(colours[stained])) > FEW_COLOURS and same[stained].mean() < 0.5
    is_patchy = same[marked].mean() > FLAT and not has_cells
    if marked.mean() < 0.8 and (is_patchy or _is_noisy_mask(sample)):
        return "labels"
    found, counts = np.unique(colours, return_counts=True)
    # Blank glass has a few colours too, but they hardly differ, or only in specks.
    if len(found) > FEW_COLOURS or np.ptp(sample, axis=(0, 1)).max() <= 3 * NOISE < sample.max():
        return "photograph"
    patches = same[colours != found[counts.argmax()]]
    return "flat" if not patches.size or patches.mean() > FLAT else "photograph"


def _is_noisy_mask(sample: np.ndarray) -> bool:
    """Grey, with nearly all that is not black close to one of two levels, and half at one."""
    if np.ptp(sample, axis=-1).any():
        return False
    rest = values = sample[..., 0][sample[..., 0] > 3 * NOISE].astype(int)
    exact = 0
    for _ in range(2):
        counts = np.bincount(rest, minlength=1)
        exact += counts.max()
        rest = rest[np.abs(rest - counts.argmax()) > NOISE]
    return len(rest) < 0.25 * len(values) and exact > 0.45 * len(values)


def edge_fit(image: np.ndarray, codes: np.ndarray) -> float:
    """The image's mean gradient along the mask's borders: high where they follow real edges."""
    borders = ndimage.minimum_filter(codes, 3) != ndimage.maximum_filter(codes, 3)
    grey = cv2.cvtColor(image, cv2.COLOR_RGB2GRAY).astype(np.float32)
    gradient = ndimage.gaussian_gradient_magnitude(grey, 1.5)
    return float(gradient[borders].mean()) if borders.any() else 0.0


@dataclass(frozen=True)
class Shades:
    """The grey levels under each code of a mask, kept until the codes' meaning is known.

    `moments` has the count, the sum and the sum of squares for each of `codes`.
    """

    codes: np.ndarray
    moments: np.ndarray

    @classmethod
    def under(cls, codes: np.ndarray, image: np.ndarray) -> Self:
        grey = cv2.cvtColor(image, cv2.COLOR_RGB2GRAY).astype(np.uint16)
        return cls(*sums_by_code(codes, grey, grey**2))

    def marks_nothing(self, legend: Legend) -> bool:
        return not apply_legend(self.codes, legend).any()

    def is_brightest(self, legend: Legend) -> bool:
        """Whether what the legend marks is brighter than all else, as no cell on glass is."""
        marked = apply_legend(self.codes, legend) > 0
        if marked.all() or not marked.any():
            return False
        count, total, _ = self.moments[~marked].T
        return _mean_and_deviation(self.moments[marked])[0] > (total / count).max() > DARK_GROUND

    def is_even(self, legend: Legend) -> bool:
        _, within = _mean_and_deviation(self.moments[apply_legend(self.codes, legend) > 0])
        return within < GLASS_VARIATION * _mean_and_deviation(self.moments)[1]


def _mean_and_deviation(moments: np.ndarray) -> tuple[float, float]:
    count, total, squares = moments.sum(axis=0).tolist()
    return total / count, max(0.0, squares / count - (total / count) ** 2) ** 0.5
