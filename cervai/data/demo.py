"""Procedurally drawn cells, to try cervai without data. Their scores prove nothing."""

from pathlib import Path

import cv2
import numpy as np
import pandas as pd
from PIL import Image

from cervai.data.table import SampleTable
from cervai.files import write_csv

PREFIX = "synthetic_"
# For each class: the nucleus's radius as a share of the cell's, and its darkness.
NUCLEI = {"NILM": (0.22, 0.45), "LSIL": (0.42, 0.55), "HSIL": (0.66, 0.68)}
PLOT = 128
GLASS = np.array([228.0, 226.0, 232.0])
STAINS = np.array([[120.0, 175.0, 190.0], [215.0, 145.0, 165.0]])
HAEMATOXYLIN = np.array([45.0, 25.0, 95.0])


def holds(table: SampleTable) -> bool:
    return bool(table.rows["image"].str.contains(rf"(?:^|/){PREFIX}\d+_\d+\.png$").all())


def write_demo(folder: Path, groups: int = 45, cells: int = 4, seed: int = 0) -> None:
    """Images, masks and a manifest. The cells of one group share a class and a stain."""
    random = np.random.default_rng(seed)
    rows = []
    for group in range(groups):
        label = list(NUCLEI)[group % len(NUCLEI)]
        stain = STAINS[random.integers(len(STAINS))] + random.normal(0, 10, 3)
        for cell in range(cells):
            name = f"{label}/{PREFIX}{group:03}_{cell}.png"
            row = {"image": f"images/{name}", "mask": f"masks/{name}"}
            for path, pixels in zip(row.values(), draw_cell(label, stain, random), strict=True):
                (folder / path).parent.mkdir(parents=True, exist_ok=True)
                Image.fromarray(pixels).save(folder / path)
            rows.append({**row, "label": label, "group": f"slide{group:03}"})
    write_csv(folder / "manifest.csv", pd.DataFrame(rows))


def write_demo_fields(folder: Path, fields: int = 24, seed: int = 0) -> None:
    """Fields with a manifest of their nuclei. Every third one has only normal cells."""
    random = np.random.default_rng(seed)
    rows = []
    folder.mkdir(parents=True, exist_ok=True)
    for field in range(fields):
        pixels, cells = draw_field(list(NUCLEI) if field % 3 else ["NILM"], random)
        Image.fromarray(pixels).save(folder / (name := f"{PREFIX}{field:03}_0.png"))
        rows += [(name, label, f"slide{field:03}", x, y) for x, y, label in cells]
    write_csv(
        folder / "manifest.csv", pd.DataFrame(rows, columns=["image", "label", "group", "x", "y"])
    )


def draw_field(
    labels: list[str], random: np.random.Generator
) -> tuple[np.ndarray, list[tuple[int, int, str]]]:
    """Six cells on glass, in a grid of three by three, and each nucleus's place and label."""
    field, cells = np.full((3 * PLOT, 3 * PLOT, 3), GLASS, np.uint8), []
    for plot in random.choice(9, 6, replace=False).tolist():
        label = labels[random.integers(len(labels))]
        image, mask = draw_cell(label, STAINS[random.integers(len(STAINS))], random)
        top, left = PLOT * np.array(divmod(plot, 3)) + random.integers(PLOT - np.array(mask.shape))
        field[top : top + mask.shape[0], left : left + mask.shape[1]][mask > 0] = image[mask > 0]
        y, x = np.argwhere(mask == 2).mean(axis=0).round().astype(int).tolist()
        cells.append((int(left + x), int(top + y), label))
    return field, cells


def draw_cell(
    label: str, stain: np.ndarray, random: np.random.Generator
) -> tuple[np.ndarray, np.ndarray]:
    shape = tuple(random.integers(72, 128, 2).tolist())
    share, darkness = NUCLEI[label] * random.normal(1, 0.08, 2)
    radius, centre = random.uniform(0.62, 0.8), random.normal(0, 0.05, 2)
    cell = _blob(shape, centre, radius, random)
    nucleus = cell & _blob(shape, centre + random.normal(0, 0.06, 2), radius * share, random)
    image = np.where(cell[..., None], stain, GLASS)
    image[nucleus] += darkness * (HAEMATOXYLIN - stain)
    grain = cv2.resize(random.normal(0, 12, (14, 14)), shape[::-1], interpolation=cv2.INTER_CUBIC)
    image = cv2.GaussianBlur(image + grain[..., None], (0, 0), 0.9)
    return image.clip(0, 255).astype(np.uint8), cell.astype(np.uint8) + nucleus


def _blob(
    shape: tuple[int, ...], centre: np.ndarray, radius: float, random: np.random.Generator
) -> np.ndarray:
    y = np.linspace(-1, 1, shape[0])[:, None] - centre[0]
    x = np.linspace(-1, 1, shape[1])[None, :] - centre[1]
    angle = np.arctan2(y, x)
    waves = sum(
        random.normal(0, 0.05) * np.cos(k * angle + random.uniform(0, 7)) for k in range(2, 6)
    )
    return np.hypot(y, x) < radius * (1 + waves)
