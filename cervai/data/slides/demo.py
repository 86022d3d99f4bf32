"""Drawn slides, to try the slides pipeline without data."""

from pathlib import Path

import numpy as np
import pandas as pd
from PIL import Image

from cervai.data.demo import NUCLEI, PREFIX, draw_field
from cervai.files import write_csv


def write_demo_slides(
    folder: Path, slides: int = 48, fields: int = 4, seed: int = 0, first: int = 0
) -> None:
    """A folder of fields for each slide, and a sheet. Half of a lesion's fields do not show it."""
    random, (normal, *lesions) = np.random.default_rng(seed), NUCLEI
    rows = []
    for slide in range(first, first + slides):
        label = lesions[slide // 2 % len(lesions)] if slide % 2 else normal
        (place := folder / f"slide{slide:03}").mkdir(parents=True, exist_ok=True)
        for field in range(fields):
            pixels, _ = draw_field([normal] if field % 2 else [normal, label, label], random)
            Image.fromarray(pixels).save(place / f"{PREFIX}{slide:03}_{field}.png")
        infected = random.random() < (0.2 if label == normal else 0.9)
        clinical = {"age": random.integers(25, 65), "hpv": "positive" if infected else "negative"}
        rows.append({"slide": place.name, "patient": f"P{slide:03}", "diagnosis": label} | clinical)
    write_csv(folder / "manifest.csv", pd.DataFrame(rows))
