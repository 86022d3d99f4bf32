"""Drawn fields of overlapping cells, with a mask for each. Their scores prove nothing."""

from pathlib import Path

import numpy as np
from PIL import Image

from cervai.data.demo import GLASS, PREFIX, STAINS, draw_cell

SIDE, STEP, SHAKE = 320, 72, 14


def write_demo_outlines(folder: Path, fields: int = 20, seed: int = 0) -> None:
    random = np.random.default_rng(seed)

    def save(name: str, pixels: np.ndarray) -> None:
        (folder / name).parent.mkdir(parents=True, exist_ok=True)
        Image.fromarray(pixels).save(folder / name)

    for name in (f"{PREFIX}{field:03}_0" for field in range(fields)):
        light, nuclei = np.full((SIDE, SIDE, 3), GLASS), np.zeros((SIDE, SIDE), np.uint8)
        for number, plot in enumerate(random.choice(9, 6, replace=False).tolist(), 1):
            image, mask = draw_cell("LSIL", STAINS[random.integers(len(STAINS))], random)
            top, left = STEP * np.array(divmod(plot, 3)) + SHAKE + random.integers(SHAKE, size=2)
            place = np.s_[top : top + mask.shape[0], left : left + mask.shape[1]]
            light[place][mask > 0] *= (image / GLASS)[mask > 0]  # Cells are translucent.
            nuclei[place][mask == 2] = number
            cell = np.zeros((SIDE, SIDE), bool)
            cell[place] = mask > 0
            save(f"cells/{name}/cell{number}.png", cell)
        save(f"images/{name}.png", light.clip(0, 255).astype(np.uint8))
        save(f"nuclei/{name}.png", nuclei)
