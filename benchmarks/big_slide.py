"""Build a pyramidal TIFF of 1.07 gigapixels from real fields set on blank glass.

    python -m benchmarks.big_slide FIELDS_FOLDER OUT.tif [--microns M] [--fields N]

The slide holds each field's own pixels, without loss. Their places are printed as CSV.
"""

import argparse
import csv
import sys
import zlib
from collections import defaultdict
from collections.abc import Iterator
from functools import lru_cache
from itertools import product
from pathlib import Path
from typing import NamedTuple

import cv2
import numpy as np
import tifffile

from benchmarks.inputs import images_in
from cervai.errors import InputError
from cervai.files import replacing
from cervai.imaging.reading import read_image

SIDE = 32_768
TILE = 256
LEVELS = 4
SHRINK = 4
GLASS = 240
STITCHED = 12
STITCHED_COLUMNS = 4

# Tiles that are not blank, by row and column.
Tiles = Iterator[tuple[tuple[int, int], np.ndarray]]


class Placed(NamedTuple):
    path: Path
    left: int
    top: int
    width: int
    height: int


def field_size(path: Path) -> tuple[int, int]:
    try:
        height, width = read_image(path).shape[:2]
    except InputError as error:
        raise InputError(f"{path}: {error}") from error
    return width, height


def lay_out(paths: list[Path]) -> list[Placed]:
    """Up to half the fields edge to edge, cut to one size, and the rest scattered below them."""
    sizes = np.array([field_size(path) for path in paths])
    stitched = min(STITCHED, len(paths) // 2)
    width, height = sizes.min(axis=0).tolist()
    margin = 1000  # No multiple of a tile, so that seams cross cells.
    placed = []
    for index, path in enumerate(paths[:stitched]):
        row, column = divmod(index, STITCHED_COLUMNS)
        placed.append(Placed(path, margin + column * width, margin + row * height, width, height))
    below = max((field.top + field.height for field in placed), default=0) + margin
    across, down = (sizes.max(axis=0) + margin // 2).tolist()
    slots = list(product(range(margin, SIDE - across, across), range(below, SIDE - down, down)))
    if len(slots) < len(paths) - stitched or margin + STITCHED_COLUMNS * width > SIDE:
        raise InputError(f"{len(paths)} such fields do not fit. Give fewer or smaller ones.")
    chosen = np.random.default_rng(0).permutation(slots).tolist()
    scattered = zip(paths[stitched:], chosen, sizes[stitched:].tolist(), strict=False)
    return placed + [Placed(path, *corner, *size) for path, corner, size in scattered]


def glass() -> np.ndarray:
    return np.full((TILE, TILE, 3), GLASS, np.uint8)


def full_tiles(fields: list[Placed]) -> Tiles:
    crossing = defaultdict(list)
    for field in fields:
        rows = range(field.top // TILE, (field.top + field.height - 1) // TILE + 1)
        columns = range(field.left // TILE, (field.left + field.width - 1) // TILE + 1)
        for place in product(rows, columns):
            crossing[place].append(field)
    read = lru_cache(20)(read_image)  # A row of tiles crosses no more fields.
    for row, column in sorted(crossing):
        tile = glass()
        for path, left, top, width, height in crossing[row, column]:
            x, y = column * TILE - left, row * TILE - top
            part = read(path)[:height, :width][max(y, 0) : y + TILE, max(x, 0) : x + TILE]
            tile[max(-y, 0) :, max(-x, 0) :][: part.shape[0], : part.shape[1]] = part
        yield (row, column), tile


def encode(tiles: Tiles, count: int, coarser: dict[tuple[int, int], np.ndarray]) -> Iterator[bytes]:
    """Every tile of a level in order. The next level gathers in `coarser` on the way."""
    blank, done, small = zlib.compress(glass().tobytes()), 0, TILE // SHRINK
    for (row, column), tile in tiles:
        y, x = row % SHRINK * small, column % SHRINK * small
        target = coarser.setdefault((row // SHRINK, column // SHRINK), glass())
        target[y : y + small, x : x + small] = cv2.resize(
            tile, (small, small), interpolation=cv2.INTER_AREA
        )
        yield from [blank] * (row * count + column - done)
        yield zlib.compress(tile.tobytes(), 1)
        done = row * count + column + 1
    yield from [blank] * (count**2 - done)


def write_slide(path: Path, fields: list[Placed], microns: float) -> None:
    tiles = full_tiles(fields)
    with replacing(path) as scratch, tifffile.TiffWriter(scratch, bigtiff=True) as tiff:
        for level in range(LEVELS):
            side, per_centimetre = SIDE // SHRINK**level, 10_000 / microns / SHRINK**level
            coarser: dict[tuple[int, int], np.ndarray] = {}
            tiff.write(
                encode(tiles, side // TILE, coarser),
                shape=(side, side, 3),
                dtype=np.uint8,
                tile=(TILE, TILE),
                photometric="rgb",
                compression="zlib",
                subfiletype=int(level > 0),
                resolution=(per_centimetre, per_centimetre),
                resolutionunit="CENTIMETER",
                metadata=None,
            )
            tiles = iter(sorted(coarser.items()))


def main() -> None:
    parser = argparse.ArgumentParser(description=__doc__)
    parser.add_argument("folder", type=Path, help="searched for fields, with its subfolders")
    parser.add_argument("out", type=Path)
    parser.add_argument("--microns", type=float, default=0.25, help="per pixel")
    parser.add_argument("--fields", type=int, default=60)
    options = parser.parse_args()
    paths = images_in(options.folder)
    if not 0 < options.fields <= len(paths):
        parser.error(f"{options.folder} holds {len(paths)} images. Set --fields within that.")
    if not 0.001 <= options.microns <= 1000:
        parser.error("--microns must lie within 0.001 to 1000.")
    try:
        fields = lay_out(paths[: options.fields])
    except InputError as error:
        parser.error(str(error))
    write_slide(options.out, fields, options.microns)
    csv.writer(sys.stdout, lineterminator="\n").writerows([Placed._fields, *fields])


if __name__ == "__main__":
    main()
