"""From raw images to masks at their own size."""

from collections.abc import Callable, Iterable, Iterator, Sequence
from dataclasses import dataclass
from operator import attrgetter
from typing import Any, TypeVar

import cv2
import numpy as np

from cervai.inference.network import Network, finite, network_input

T = TypeVar("T")
BATCH_IMAGES = 32
BATCH_BYTES = 64 * 2**20


def in_batches(
    images: Iterable[T], size: Callable[[Any], int] = attrgetter("nbytes")
) -> Iterator[list[T]]:
    """Fewer images at a time when they are large."""
    batch: list[T] = []
    for image in images:
        batch.append(image)
        if len(batch) == BATCH_IMAGES or sum(map(size, batch)) > BATCH_BYTES:
            yield batch
            batch = []
    if batch:
        yield batch


@dataclass(frozen=True)
class Masker:
    """A trained segmenter with its preprocessing. It averages over `turns` quarter turns."""

    network: Network
    size: int
    turns: int

    @property
    def regions(self) -> int:
        return self.network.spec["regions"]

    def logits(self, images: Sequence[np.ndarray]) -> np.ndarray:
        pixels = network_input(images, self.size)
        turned = [
            np.rot90(self.network.infer(np.rot90(pixels, k, (1, 2)))[0], -k, (2, 3))
            for k in range(self.turns)
        ]
        return finite(np.mean(turned, axis=0), "segmenter")

    def __call__(self, images: Sequence[np.ndarray]) -> list[np.ndarray]:
        return list(map(mask_from_logits, self.logits(images), images))


def mask_from_logits(logits: np.ndarray, image: np.ndarray) -> np.ndarray:
    """Resizing logits, not labels, keeps outlines smooth and in place."""
    size = image.shape[1::-1]
    full = np.stack([cv2.resize(region, size) for region in logits.astype(np.float32)])
    return region_labels(full > 0)


def region_labels(inside: np.ndarray) -> np.ndarray:
    """From … × regions × height × width, true or false. A nucleus counts only inside a cell."""
    return (inside & inside[..., :1, :, :]).sum(axis=-3, dtype=np.uint8)
