"""The pictures on a slide's page. Only the images that they show are opened, each once."""

from collections import defaultdict
from collections.abc import Mapping, Sequence
from contextlib import nullcontext, suppress
from dataclasses import dataclass, field
from pathlib import Path
from typing import Any

import numpy as np
import pandas as pd

from cervai.errors import InputError
from cervai.imaging.slides import Scan, open_scan
from cervai.inference.model import Model, ModelInfo
from cervai.inference.screened import ImageRecord
from cervai.inference.slide_rule import by_severity
from cervai.reporting.galleries import Example, jpeg_url
from cervai.reporting.overlays import picture_of
from cervai.reporting.overviews import Overview, overview_of

ABNORMAL_SHOWN, NORMAL_SHOWN, TILES_SHOWN, STRIP = 12, 3, 6, 4
OVERVIEWS, MAPPED = 4, 400
SIDE = 160
TILES = ""  # The gallery of tiles, among those of classes.


@dataclass(frozen=True)
class Findings:
    """A row's `image` is its place in `images`. `scans` has those that are open."""

    images: Sequence[ImageRecord]
    cells: pd.DataFrame | None
    tiles: pd.DataFrame | None
    scans: Mapping[str, Scan | None]

    @property
    def scored(self) -> pd.DataFrame | None:
        """What the grade rests on."""
        rows = self.cells if self.tiles is None else self.tiles
        return rows if rows is not None and "p_abnormal" in rows else None

    def leading(self, count: int) -> np.ndarray:
        """The places of the scored rows that weigh most towards abnormal."""
        assert self.scored is not None
        scores = self.scored["p_abnormal"].to_numpy(float)
        if self.tiles is not None:
            scores = scores * self.tiles["weight"].to_numpy()
        return np.argsort(-scores, kind="stable")[:count]


@dataclass
class Pictures:
    """`galleries` are by class, from the worst. `scores` has the highest of the top images."""

    galleries: dict[str, list[Example]] = field(default_factory=dict)
    overviews: list[Overview] = field(default_factory=list)
    scores: list[tuple[str, float]] = field(default_factory=list)

    @property
    def strip(self) -> list[str]:
        """A few, for its row in the worklist."""
        shown = [example for gallery in self.galleries.values() for example in gallery]
        return [example.pictures[0] for example in shown[:STRIP]]


def draw_slide(root: Path, model: Model, findings: Findings) -> Pictures:
    chosen, scores = _chosen(model.info, findings), _scores(findings)
    ranked = np.argsort(-scores, kind="stable").tolist()
    by_image: dict[int, list[dict[str, Any]]] = defaultdict(
        list, {n: [] for n in ranked[:OVERVIEWS]}
    )
    for row in (row for rows in chosen.values() for row in rows):
        by_image[row["image"]].append(row)
    pictures = Pictures()
    for place, rows in by_image.items():
        image = findings.images[place]
        held = findings.scans.get(image.name)
        # A file that has gone since it was screened only costs its pictures.
        with (
            suppress(InputError, OSError),
            nullcontext(held) if held else open_scan(root / image.file, image.scene) as found,
        ):
            scan = found.levelled()  # Or a dim field's pictures would be nearly black.
            for row in rows:
                row["example"] = _example(scan, image, row, model.info)
            if place in ranked[:OVERVIEWS]:
                cells, tiles = (_within(each, place) for each in (findings.cells, findings.tiles))
                pictures.overviews.append(overview_of(scan, image, cells, tiles, model.info))
    for name, rows in chosen.items():
        pictures.galleries[name] = [row["example"] for row in rows if "example" in row]
    if findings.scored is not None and len(ranked) > 1:
        pictures.scores = [(findings.images[n].name, scores[n]) for n in sorted(ranked[:MAPPED])]
    return pictures


def _within(rows: pd.DataFrame | None, place: int) -> pd.DataFrame | None:
    if rows is None or (own := rows["image"].to_numpy() == place).all():
        return rows
    return rows[own]


def _scores(findings: Findings) -> np.ndarray:
    """Each image's highest or, where nothing is graded, its number of cells."""
    scores = np.zeros(len(findings.images))
    if (rows := findings.scored) is not None:
        np.maximum.at(scores, rows["image"].to_numpy(int), rows["p_abnormal"].to_numpy(float))
    elif findings.cells is not None:
        np.add.at(scores, findings.cells["image"].to_numpy(int), 1)
    return scores


def _chosen(info: ModelInfo, findings: Findings) -> dict[str, list[dict[str, Any]]]:
    """The most suspicious cells of each class, and the tiles that count most."""
    chosen, cells = {}, findings.cells
    if findings.tiles is not None:
        chosen[TILES] = findings.tiles.iloc[findings.leading(TILES_SHOWN)].to_dict("records")
    if cells is not None and "p_abnormal" in cells:
        columns = {n: cells[n].to_numpy() for n in ("image", "x", "y", "p_abnormal", "review")}
        order = np.argsort(-columns["p_abnormal"], kind="stable")
        called = cells["prediction"].to_numpy()[order]
        for name in by_severity(info.classes, info.abnormal, info.grades):
            most = ABNORMAL_SHOWN if name in info.abnormal else NORMAL_SHOWN
            places = order[called == name][:most]
            chosen[name] = [{key: values[n] for key, values in columns.items()} for n in places]
    return {name: rows for name, rows in chosen.items() if rows}


def _example(scan: Scan, image: ImageRecord, row: dict[str, Any], info: ModelInfo) -> Example:
    """A cell at the model's scale, which the browser fits. A tile is read no larger than shown."""
    scale, side = image.scale, 3 * (info.crop or 96) // 2
    if "side" in row or side > 2 * SIDE:
        scale, side = SIDE / row.get("side", side / scale), SIDE
    x, y = (int((row[axis] + 0.5) * scale) for axis in "xy")
    if "side" in row:
        remark = f"{row['weight']:.1%} of the weight"
    else:
        remark = row["review"] and f"in doubt: {row['review']}"
    caption = ", ".join(filter(None, [f"p_abnormal {row['p_abnormal']:.2f}", remark]))
    picture = jpeg_url(picture_of(scan, scale, x, y, side))
    return Example(f"{image.name} at {row['x']}, {row['y']}", caption, [picture])
