"""Measuring a cell in its own pixels, which resizing every crop to one size throws away."""

import cv2
import numpy as np

_OF_A_REGION = ("log_area", "elongation", "roundness", "brightness", "texture")
OF_THE_MASK = (
    *(f"{region}_{name}" for region in ("cell", "nucleus") for name in _OF_A_REGION),
    "nucleus_share",
    "nucleus_contrast",
    "nucleus_log_fine_grain",
    "nucleus_log_coarse_grain",
    "cytoplasm_log_fine_grain",
)
OF_THE_CROP = ("crop_log_area", "crop_elongation")
MEASUREMENTS = (*OF_THE_MASK, *OF_THE_CROP)

GRAIN_SIGMAS = (0.7, 1.5, 3)  # In pixels. Fine grain lies between the first two.
SMOOTHEST = 1e-4
RIM = np.ones((5, 5), np.uint8)


def measure(image: np.ndarray, mask: np.ndarray | None) -> np.ndarray:
    """The values of `MEASUREMENTS`. Those of a region that was not found are NaN."""
    short, long = sorted(image.shape[:2])
    inside = [np.nan] * len(OF_THE_MASK) if mask is None else _inside(image, mask)
    return np.array([*inside, np.log(short * long), 1 - short / long])


def _inside(image: np.ndarray, mask: np.ndarray) -> list[float]:
    grey = cv2.cvtColor(image, cv2.COLOR_RGB2GRAY)
    cell, nucleus = mask > 0, mask == 2
    share = nucleus.sum() / cell.sum() if nucleus.any() else np.nan
    return [*_region(grey, cell), *_region(grey, nucleus), share, *_staining(grey, mask)]


def _region(grey: np.ndarray, inside: np.ndarray) -> list[float]:
    if not inside.any():
        return [np.nan] * len(_OF_A_REGION)
    region = inside.astype(np.uint8)
    m = cv2.moments(region, binaryImage=True)
    spread = np.array([[m["mu20"], m["mu11"]], [m["mu11"], m["mu02"]]]) / m["m00"]
    short, long = np.linalg.eigvalsh(spread) + 1 / 12  # A pixel's own variance.
    outlines, _ = cv2.findContours(region, cv2.RETR_EXTERNAL, cv2.CHAIN_APPROX_NONE)
    perimeter = sum(cv2.arcLength(outline, closed=True) for outline in outlines) + np.pi
    levels = grey[inside] / 255
    roundness = 4 * np.pi * m["m00"] / perimeter**2
    return [np.log(m["m00"]), 1 - np.sqrt(short / long), roundness, levels.mean(), levels.std()]


def _staining(grey: np.ndarray, mask: np.ndarray) -> list[float]:
    """In optical density, where a brighter lamp only adds a constant."""
    density = -np.log((grey.astype(np.float32) + 1) / 256)
    sharp, soft, softer = (cv2.GaussianBlur(density, (0, 0), sigma) for sigma in GRAIN_SIGMAS)
    cytoplasm, nucleus = mask == 1, mask == 2
    core = cv2.erode(nucleus.astype(np.uint8), RIM) > 0  # Its edge would count as grain.
    core = core if core.sum() > 4 else nucleus
    both = nucleus.any() and cytoplasm.any()
    contrast = density[nucleus].mean() - density[cytoplasm].mean() if both else np.nan
    fine, coarse = sharp - soft, soft - softer
    bands = fine[core], coarse[core], fine[cytoplasm]
    return [contrast, *(np.log(band.std() + SMOOTHEST) if band.size else np.nan for band in bands)]


def as_columns(measurements: np.ndarray, microns: float | None) -> dict[str, np.ndarray]:
    """The masks' measurements as a cytologist reads them: areas in pixels and square microns."""
    columns = {}
    for name, values in zip(OF_THE_MASK, measurements.T, strict=False):
        plain = name.replace("_log", "")
        is_area = plain.endswith("_area")
        columns[plain] = (values if plain == name else np.exp(values)).round(0 if is_area else 4)
        if is_area and microns:
            columns[f"{plain}_um2"] = (columns[plain] * microns**2).round(1)
    return columns
