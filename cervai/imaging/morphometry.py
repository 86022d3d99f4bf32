"""Measuring a cell in its own pixels, which resizing every crop to one size throws away."""

import cv2
import numpy as np

_OF_A_REGION = ("log_area", "elongation", "roundness", "brightness", "texture")
MEASUREMENTS = (
    *(f"{region}_{name}" for region in ("cell", "nucleus") for name in _OF_A_REGION),
    "nucleus_share",
)


def measure(image: np.ndarray, mask: np.ndarray) -> np.ndarray:
    """The values of `MEASUREMENTS`. Those of a region that was not found are NaN."""
    grey = cv2.cvtColor(image, cv2.COLOR_RGB2GRAY)
    cell, nucleus = mask > 0, mask == 2
    share = nucleus.sum() / cell.sum() if nucleus.any() else np.nan
    return np.array([*_region(grey, cell), *_region(grey, nucleus), share])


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


def as_columns(measurements: np.ndarray, microns: float | None) -> dict[str, np.ndarray]:
    """Many cells' measurements as a cytologist reads them: areas in pixels and square microns."""
    columns = {}
    for name, values in zip(MEASUREMENTS, measurements.T, strict=True):
        if not name.endswith("_log_area"):
            columns[name] = values.round(4)
            continue
        columns[area := name.replace("_log", "")] = np.exp(values).round()
        if microns:
            columns[f"{area}_um2"] = (columns[area] * microns**2).round(1)
    return columns
