"""Whether crops of marked cells are recognised: python -m benchmarks.recognition FIELDS OTHER...

FIELDS has cells that are marked as points. Each OTHER has cropped cells that are not among them.
"""

import argparse
from collections import defaultdict
from pathlib import Path

import numpy as np

from benchmarks.inputs import as_jpeg
from cervai.data.readers import read_table
from cervai.imaging.geometry import crop_around
from cervai.imaging.reading import read_image
from cervai.imaging.signatures import any_centre_match, centre_signature

SIDES = 64, 160
# How many pixels a crop may lie off centre, and its JPEG quality.
COPIES = [(0, 90), (2, 75), (3, 50)]


def main() -> None:
    parser = argparse.ArgumentParser("recognition", description=__doc__)
    parser.add_argument("fields", type=Path)
    parser.add_argument("others", nargs="*", type=Path)
    given = parser.parse_args()
    table, random = read_table(given.fields), np.random.default_rng(0)
    known, queries = [], defaultdict(list)
    for name, cells in table.rows.groupby("image"):
        field = read_image(table.root / str(name))
        for x, y in cells[["x", "y"]].to_numpy().tolist():
            known.append(centre_signature(field, (x, y)))
            for shift, quality in COPIES:
                right, down = random.integers(-shift, shift, 2, endpoint=True).tolist()
                side = int(random.integers(*SIDES, endpoint=True))
                crop = as_jpeg(crop_around(field, x + right, y + down, side), quality)
                queries[f"{shift} px off, quality {quality}"].append(centre_signature(crop))
    for other in map(read_table, given.others):
        queries[other.name] = list(map(centre_signature, other.images()))
    for title, vectors in queries.items():
        found = any_centre_match(np.stack(vectors), np.stack(known))
        print(f"{title}: {found.sum():,} of {len(found):,} ({found.mean():.1%})")


if __name__ == "__main__":
    main()
