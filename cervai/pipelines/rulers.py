"""Fitting the ruler, by which a model estimates the magnification of new images."""

from collections.abc import Iterator

import cv2
import numpy as np
import torch
from sklearn.linear_model import Ridge
from sklearn.preprocessing import StandardScaler

from cervai.console import say
from cervai.data.loading.augmentation import augment_batch
from cervai.data.table import SampleTable
from cervai.imaging.glass import LEVEL
from cervai.imaging.slides import Scan, open_scan
from cervai.inference.finding import Finder, LearnedFinder
from cervai.inference.ruler import (
    WINDOWS,
    Ruler,
    by_texture,
    nucleus_sizes,
    stained_places,
    textures,
    windows_at,
)
from cervai.pipelines.stages import TrainVal

FIELDS, CHECKED = 100, 12
DRAWS = (4, 60)  # Random scales: for each field, and in all at the least.
REACH = 1.75  # Of those scales, in octaves.
TOLERANCE, SHARE_WITHIN = 0.45, 0.85
PENALTY = 100


def fit_ruler(finder: Finder, rows: TrainVal, seed: int) -> Ruler | None:
    """None unless it finds the scale of validation fields, also from half and double size."""
    if not isinstance(finder, LearnedFinder):
        return None
    ruler = None
    if hasattr(finder.network, "outputs"):
        ruler = _fitted(finder, rows.train, np.random.default_rng(seed))
        found = [
            by_texture(finder, ruler, scan, start)
            for scan in _scans(rows.val, CHECKED)
            for start in (-1, 1)
            if ruler
        ]
        if not found or np.mean(np.abs(found) < TOLERANCE) < SHARE_WITHIN:
            ruler = None
    if ruler is None:
        say("  This model cannot estimate an image's magnification, and must be told another one.")
    return ruler


def _scans(table: SampleTable, most: int) -> Iterator[Scan]:
    names = np.unique(table.rows["image"])
    for place in np.linspace(0, len(names) - 1, min(most, len(names))).astype(int):
        with open_scan(table.root / names[place]) as scan:
            yield scan


def _fitted(finder: LearnedFinder, table: SampleTable, rng: np.random.Generator) -> Ruler | None:
    fields = min(FIELDS, table.rows["image"].nunique())
    features, excess, sizes = [], [], []
    for scan in _scans(table, FIELDS):
        sizes.append(nucleus_sizes(finder, scan, 0))
        windows = []
        for octaves in rng.uniform(-REACH, REACH, max(DRAWS[0], DRAWS[1] // fields)):
            places = stained_places(scan, WINDOWS - 2, int(rng.integers(2**31)))
            drawn = windows_at(scan, places, 2**octaves * finder.zoom)
            windows += drawn
            excess += [octaves] * len(drawn)
        if windows:
            features.append(textures(finder, _disguised(windows, rng)))
    if not features or not len(nuclei := np.concatenate(sizes)):
        return None
    scaler = StandardScaler()
    model = Ridge(PENALTY).fit(scaler.fit_transform(np.concatenate(features)), excess)
    weights = model.coef_ / scaler.scale_
    bias = model.intercept_ - weights @ scaler.mean_
    return Ruler(weights=weights.tolist(), bias=bias, nucleus=np.median(nuclei))


def _disguised(windows: list[np.ndarray], rng: np.random.Generator) -> list[np.ndarray]:
    """In other stains and sharpness, which would otherwise pass for magnification."""
    batch = {"image": torch.from_numpy(np.stack(windows))}
    disguised = []
    for window in augment_batch(batch, "stain", int(rng.integers(2**31)))["image"].numpy():
        blurred = cv2.GaussianBlur(window, (0, 0), rng.uniform(0.1, 1.6))
        density = -np.log((blurred + np.float32(1)) / LEVEL)
        grey = density.mean(axis=2, keepdims=True)
        density = (grey + (density - grey) * 2 ** rng.uniform(-0.5, 1)) * 2 ** rng.uniform(
            -0.6, 0.4
        )
        disguised.append((LEVEL * np.exp(-density)).clip(0, 255).astype(np.uint8))
    return disguised
