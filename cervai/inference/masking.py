"""From raw images to masks at their own size."""

from collections.abc import Callable, Iterable, Iterator, Sequence
from dataclasses import dataclass
from operator import attrgetter
from typing import Any, TypeVar

import numpy as np
import torch
from torch import Tensor, nn
from torch.nn import functional

from cervai import hardware
from cervai.imaging.geometry import resize_image
from cervai.models.segmenter import Segmenter
from cervai.models.tensors import as_input, finite, region_labels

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


def network_input(images: Sequence[np.ndarray], side: int, network: nn.Module) -> Tensor:
    pixels = torch.from_numpy(np.stack([resize_image(image, side) for image in images]))
    # An exported network has no parameters, and runs on the CPU.
    return as_input(pixels.to(next(network.parameters(), pixels).device))


@dataclass(frozen=True)
class Masker:
    """A trained segmenter with its preprocessing. It averages over `turns` quarter turns."""

    network: Segmenter
    size: int
    turns: int

    @property
    def regions(self) -> int:
        return self.network.spec["regions"]

    @hardware.predicting()
    def logits(self, images: Sequence[np.ndarray]) -> np.ndarray:
        inputs = network_input(images, self.size, self.network)
        turned = [
            self.network(inputs.rot90(k, (2, 3))).rot90(-k, (2, 3)) for k in range(self.turns)
        ]
        return finite(torch.stack(turned).mean(dim=0), "segmenter").cpu().numpy()

    def __call__(self, images: Sequence[np.ndarray]) -> list[np.ndarray]:
        return list(map(mask_from_logits, self.logits(images), images))


def mask_from_logits(logits: np.ndarray, image: np.ndarray) -> np.ndarray:
    """Resizing logits, not labels, keeps outlines smooth and in place."""
    small = torch.from_numpy(logits)[None].float()
    full = functional.interpolate(small, image.shape[:2], mode="bilinear")
    return region_labels(full > 0)[0].numpy()
