"""An image as tiles, each with the embedding of a frozen network."""

import hashlib
from dataclasses import dataclass
from functools import cached_property
from typing import Any

import numpy as np
import pandas as pd

from cervai.imaging.slides import Scan
from cervai.imaging.tiling import tiles_of
from cervai.inference.cell_table import CellTable
from cervai.inference.masking import in_batches
from cervai.inference.network import classifier_input, finite
from cervai.store import key_of

REGION = 2048  # Tiles are read a square at a time, since a slide's row outgrows the scan's cache.


@dataclass(frozen=True)
class TileEncoder:
    """`network` is a classifier, whose head is not used. `side` is in the model's pixels."""

    network: Any
    side: int

    @cached_property
    def key(self) -> str:
        """Changes with anything of its own that could change an embedding."""
        content = hashlib.sha256(key_of([self.side, self.network.spec]).encode())
        for tensor in self.network.state_dict().values():
            content.update(tensor.cpu().numpy().tobytes())
        return content.hexdigest()

    def __call__(self, scan: Scan, scale: float = 1) -> CellTable:
        """The tiles that are not blank: their centres and side, in the scan's own pixels."""
        # Reading at the network's size lets a slide's coarser levels do the shrinking.
        size, scan = self.network.spec["size"], scan.levelled()
        zoom = scale * size / self.side
        grid = tiles_of(*scan.scaled_size(zoom), size, whole=True)
        grid.sort(key=lambda tile: (tile.top // REGION, tile.left // REGION))
        corners = [tile[:2] for tile in grid if not scan.is_blank(*tile.window, zoom)]
        pictures = (scan.read(left, top, size, size, zoom) for left, top in corners)
        # One array: many small ones, kept among the network's large ones, would fragment memory.
        embeddings, done = np.empty((0, 0), np.float16), 0
        for part in map(self._embedded, in_batches(pictures)):
            if not done:
                embeddings = np.empty((len(corners), part.shape[1]), np.float16)
            embeddings[done : done + len(part)] = part
            done += len(part)
        centres = (np.reshape(corners, (-1, 2)) + size / 2) / zoom
        rows = pd.DataFrame(centres.round().astype(int), columns=["x", "y"])
        return CellTable(rows.assign(side=max(1, round(size / zoom))), embeddings)

    def _embedded(self, pictures: list[np.ndarray]) -> np.ndarray:
        """Rounded as they are stored, so that a stored tile and a fresh one give one grade."""
        features = self.network.infer(classifier_input(pictures, self.network))[1]
        return finite(features.astype(np.float16), "encoder")
