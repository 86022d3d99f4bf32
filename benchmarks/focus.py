"""Which blur the default limit catches: python -m benchmarks.focus FOLDER...

Each field is judged alone. Blurred copies also get a sensor's noise and JPEG compression.
"""

import argparse
from pathlib import Path

import cv2
import numpy as np
import pandas as pd

from benchmarks.inputs import as_jpeg, images_in
from cervai.imaging.reading import read_image
from cervai.imaging.sharpness import blur_of
from cervai.imaging.slides import scan_of
from cervai.inference.adequacy import BLURRED, PARTLY_BLURRED, Criteria

SIGMAS = (0, 2, 3, 4, 6)
NOISE, QUALITY = 2, 85
MOST_FIELDS = 60  # Of each folder.


def blurred(pixels: np.ndarray, sigma: float, random: np.random.Generator) -> np.ndarray:
    soft = cv2.GaussianBlur(pixels, (0, 0), sigma) + random.normal(0, NOISE, pixels.shape)
    return as_jpeg(soft.clip(0, 255).astype(np.uint8), QUALITY)


def judged(pixels: np.ndarray) -> dict[str, float]:
    windows = blur_of(scan_of(pixels), 1, None)
    share = Criteria().blurred_share(windows)
    if share is None:
        return {"too pale": 1}
    return {
        "median window": float(np.median(windows)),
        "review or worse": int(share > PARTLY_BLURRED),
        "inadequate": int(share > BLURRED),
    }


def main() -> None:
    parser = argparse.ArgumentParser("focus", description=__doc__)
    parser.add_argument("folders", nargs="+", type=Path)
    random, rows = np.random.default_rng(0), []
    for folder in parser.parse_args().folders:
        paths = images_in(folder)
        for index in random.permutation(len(paths))[:MOST_FIELDS]:
            pixels = read_image(paths[index])
            for sigma in SIGMAS:
                shown = blurred(pixels, sigma, random) if sigma else pixels
                rows.append({"added blur": sigma, "fields": 1, **judged(shown)})
    by_blur = pd.DataFrame(rows).groupby("added blur")
    print(by_blur.sum().assign(**{"median window": by_blur["median window"].median().round(1)}))


if __name__ == "__main__":
    main()
