"""The samples that an audit shows. Their number is bounded, whatever the dataset's size."""

from collections.abc import Mapping

import cv2
import numpy as np
import pandas as pd

from cervai.data.table import SampleTable
from cervai.imaging.slides import Scan, open_scan
from cervai.reporting.galleries import SIDE, Example, jpeg_url, row_thumbnail, thumbnail
from cervai.reporting.overlays import SIDE as FIELD_SIDE
from cervai.reporting.palette import WHITE, Colour
from cervai.reporting.stain_figure import evenly

MOST_CLASSES = 100
# A class gets a line of samples, so that several classes are seen at once. Two classes get two.
IN_A_LINE, MOST_SAMPLES = 6, 200
MOST_MASKS = 24
FIELDS = 4


def _spread(rows: pd.DataFrame, most: int) -> pd.DataFrame:
    """From as many groups as it can, since a slide's cells look alike."""
    rows = rows.sample(frac=1, random_state=0)
    return rows.iloc[np.argsort(rows.groupby("group").cumcount().to_numpy(), kind="stable")[:most]]


def _of_each_class(table: SampleTable, rows: pd.DataFrame, each: int) -> SampleTable:
    """In the table's order, so that a field is decoded once."""
    rows = rows[rows["label"].isin(table.classes[:MOST_CLASSES])]
    return table.with_rows(
        pd.concat(_spread(r, each) for _, r in rows.groupby("label")).sort_index()
    )


def _by_class(table: SampleTable, examples: list[Example]) -> dict[str, list[Example]]:
    found: dict[str, list[Example]] = {name: [] for name in table.classes}
    for label, example in zip(table.rows["label"], examples, strict=True):
        found[label].append(example)
    return found


def _close_up(scan: Scan, preview: np.ndarray) -> np.ndarray:
    """Where a slide has most stain: no cell shows from afar."""
    stain = cv2.blur(np.ptp(preview, axis=2), (9, 9))
    y, x = np.multiply(np.unravel_index(stain.argmax(), stain.shape), scan.size[0] / stain.shape[1])
    return scan.read(int(x) - SIDE, int(y) - SIDE, 2 * SIDE, 2 * SIDE)


def file_pictures(table: SampleTable, image: str) -> list[str]:
    with open_scan(table.root / image) as scan:
        preview = scan.preview(2 * SIDE)
        views = [preview, _close_up(scan, preview)] if scan.is_slide else [preview]
    return [thumbnail(view) for view in views]


def class_galleries(table: SampleTable) -> dict[str, list[Example]]:
    count = len(table.classes)
    each = 2 * IN_A_LINE if count <= 2 else min(IN_A_LINE, max(2, MOST_SAMPLES // count))
    shown = _of_each_class(table, table.rows, each)
    rows = shown.rows
    if table.crop:
        cells = zip(rows.index, shown.images(), strict=True)
        pictures = [[row_thumbnail(shown, index, cell)] for index, cell in cells]
        names = rows["image"] + " at " + rows["x"].astype(str) + ", " + rows["y"].astype(str)
    else:
        pictures, names = [file_pictures(table, name) for name in rows["image"]], rows["image"]
    return _by_class(shown, [Example(n, "", p) for n, p in zip(names, pictures, strict=True)])


def outlined_masks(table: SampleTable) -> list[Example]:
    """Some of each class, among those whose masks could be read."""
    rows = table.rows.dropna(subset="mask_digest")
    labels = [name for name in table.classes if name in set(rows["label"].unique())]
    rows = rows[rows["label"].isin([labels[n] for n in evenly(len(labels), MOST_MASKS)])]
    shown = _of_each_class(table.with_rows(rows), rows, max(1, MOST_MASKS // len(labels)))
    examples = [
        Example(row["mask"], row["label"], [row_thumbnail(shown, index, *pair)])
        for (index, row), pair in zip(shown.rows.iterrows(), shown.images_and_masks(), strict=True)
    ]
    return [example for some in _by_class(shown, examples).values() for example in some]


def _varied_fields(marks: pd.DataFrame) -> list[str]:
    """Each holds the most classes that those before it lack, and the rest are evenly spread."""
    unseen, chosen = marks[["image", "label"]].drop_duplicates(), list[str]()
    while len(unseen) and len(chosen) < FIELDS:
        chosen.append(str(unseen["image"].value_counts().idxmax()))
        unseen = unseen[~unseen["label"].isin(unseen["label"][unseen["image"] == chosen[-1]])]
    others = marks["image"][~marks["image"].isin(chosen)].unique()
    return [*chosen, *others[evenly(len(others), FIELDS - len(chosen))]]


def marked_fields(table: SampleTable, colours: Mapping[str, Colour]) -> list[Example]:
    """A ring on each mark, with its class's number in `colours`, counted from 1."""
    numbers, examples = {name: str(n) for n, name in enumerate(colours, start=1)}, []
    for name in _varied_fields(table.rows):
        marks = table.rows[table.rows["image"] == name]
        with open_scan(table.root / name) as scan:
            pixels = scan.preview(FIELD_SIDE)
            # Small fields are enlarged, so that the rings have one size on the page.
            zoom = FIELD_SIDE / max(pixels.shape[:2])
            picture = cv2.resize(pixels, None, fx=zoom, fy=zoom)
            scale = picture.shape[1] / scan.size[0]
        for x, y, label in marks[["x", "y", "label"]].to_numpy():
            x, y = round(x * scale), round(y * scale)
            cv2.circle(picture, (x, y), 15, WHITE, 7, cv2.LINE_AA)
            cv2.circle(picture, (x, y), 15, colours[label], 4, cv2.LINE_AA)
            for ink, width in ((WHITE, 6), ((0, 0, 0), 2)):
                place, font = (x + 17, y - 9), cv2.FONT_HERSHEY_SIMPLEX
                cv2.putText(picture, numbers[label], place, font, 0.8, ink, width, cv2.LINE_AA)
        examples.append(Example(name, f"Marked cells: {len(marks):,}", [jpeg_url(picture)]))
    return examples
