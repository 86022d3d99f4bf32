"""How fast CervixNet's features are on one core, and how well DNRF mends real cervigrams.

python -m benchmarks.cervigram_features [--data FOLDER]
"""

import argparse
import statistics
import timeit
from collections.abc import Callable
from functools import partial
from pathlib import Path
from typing import get_args

import cv2
import numpy as np
from skimage.filters import gabor

from benchmarks.inputs import images_in
from cervai.imaging.cervigram.denoising import dnrf
from cervai.imaging.cervigram.gabor import FREQUENCY, ORIENTATIONS, gabor_maximum
from cervai.imaging.cervigram.maps import Transform, feature_maps
from cervai.imaging.geometry import resize_image
from cervai.imaging.reading import read_image

SIDE = 384
MOST_IMAGES = 40
NOISE_SHARE = 0.1
ANGLE_STEP = 10


def photographs(folder: Path) -> list[np.ndarray]:
    """Evenly spread over the folder, or over its `images`, which leaves a data set's masks out."""
    root = folder / "images" if (folder / "images").is_dir() else folder
    paths = images_in(root)
    if not paths:
        raise SystemExit(f"There are no images in {root}.")
    chosen = np.linspace(0, len(paths) - 1, min(len(paths), MOST_IMAGES)).round().astype(int)
    return [resize_image(read_image(paths[index]), SIDE) for index in chosen]


def synthetic() -> np.ndarray:
    return resize_image(np.random.default_rng(0).integers(0, 256, (48, 48, 3), np.uint8), SIDE)


def seconds(work: Callable[[], object], repeats: int = 5) -> float:
    return statistics.median(timeit.repeat(work, number=1, repeat=repeats))


def report_speed(image: np.ndarray) -> None:
    grey = cv2.cvtColor(image, cv2.COLOR_RGB2GRAY).astype(np.float32)
    angles = np.radians(np.arange(0, ORIENTATIONS, ANGLE_STEP))
    theirs = ANGLE_STEP * seconds(lambda: [gabor(grey, FREQUENCY, angle) for angle in angles], 1)
    ours = seconds(partial(gabor_maximum, grey))
    print(
        f"Gabor at {SIDE} px: {ours:.3f} s, {theirs / ours:.0f} times faster than scikit-image's "
        f"{theirs:.1f} s (timed on every {ANGLE_STEP}th angle and multiplied by {ANGLE_STEP})"
    )
    for transform in get_args(Transform):
        taken = seconds(partial(feature_maps, image, SIDE, transform))
        print(f"All features at {SIDE} px, {transform}: {taken:.3f} s")


def report_denoising(images: list[np.ndarray]) -> None:
    random = np.random.default_rng(0)
    gains, changed = [], []
    for clean in images:
        impulses = 255 * random.integers(0, 2, clean.shape, np.uint8)
        noisy = np.where(random.random(clean.shape) < NOISE_SHARE, impulses, clean)
        gains.append(cv2.PSNR(dnrf(noisy), clean) - cv2.PSNR(noisy, clean))
        changed.append((dnrf(clean) != clean).any(axis=2).mean())
    print(
        f"DNRF on {len(images)} images with {NOISE_SHARE:.0%} salt and pepper in each channel: "
        f"PSNR gain {np.mean(gains):.1f} dB, worst {min(gains):.1f} dB"
    )
    print(f"Clean pixels changed in any channel: {np.mean(changed):.2%}, worst {max(changed):.2%}")


def main() -> None:
    parser = argparse.ArgumentParser(description=__doc__)
    parser.add_argument("--data", type=Path, metavar="FOLDER", help="a folder of cervigrams")
    folder = parser.parse_args().data
    cv2.setNumThreads(1)
    images = photographs(folder) if folder else []
    report_speed(images[0] if images else synthetic())
    if images:
        report_denoising(images)


if __name__ == "__main__":
    main()
