"""What a slide's grade rests on, for the report of a run or an evaluation."""

from collections.abc import Mapping, Sequence
from dataclasses import dataclass
from pathlib import Path
from typing import Any

import cv2
import numpy as np
import pandas as pd

from cervai.imaging.slides import Scan, open_scan
from cervai.reporting.examples import MISTAKES, Examples
from cervai.reporting.galleries import SIDE, Example, Gallery, highest, jpeg_url, thumbnail
from cervai.reporting.harm import Rank
from cervai.reporting.palette import HEAT, NORMAL

TITLE = "What the grades rest on"
TEXT = (
    "The most harmful mistakes first, then the most suspicious slides. Each shows its weightiest "
    "images, under the weight of their tiles or cells in the grade: the stronger the colour, the "
    "greater. Below them are the weightiest ones, with their own probability of abnormal."
)
LEGEND = {"looks abnormal": HEAT, "looks normal": NORMAL[0]}
SLIDES, IMAGES, PLACES = 8, 4, 7
KEPT_PLACES = 2000
WIDTH = PLACES * SIDE
OPACITY = 0.3


@dataclass(frozen=True)
class Attended:
    """`places` are a slide's weightiest tiles or cells, in order, each with its `image`."""

    slide: str
    places: pd.DataFrame

    @classmethod
    def of(cls, row: Mapping[str, Any], images: pd.Series, places: pd.DataFrame) -> "Attended":
        columns = ["place", "scene", "x", "y", "side", "weight", "p_abnormal"]
        kept = places[columns].nlargest(KEPT_PLACES, "weight")
        return cls(row["slide"], kept.assign(image=images.to_numpy()[kept["place"]]))


def add_attention(
    examples: Examples, root: Path, slides: Sequence[Attended], predictions: pd.DataFrame
) -> None:
    """Keep the best examples of all the folds so far. `predictions` are indexed by slide."""
    places = {each.slide: each.places for each in slides}
    for slide, rank, caption in examples.new_mistakes(predictions):
        example = Example(slide, caption, [thumbnail(_close_up(root, places[slide].iloc[0]))], rank)
        examples.mistakes = highest([*examples.mistakes, example], MISTAKES)

    gallery = examples.galleries.setdefault(TITLE, Gallery(TEXT, LEGEND, wide=True))
    rows = {str(slide): row for slide, row in predictions.to_dict("index").items()}
    ranks: dict[str, Rank] = {slide: (False, row["p_abnormal"]) for slide, row in rows.items()}
    ranks |= {slide: (True, *rank) for slide, rank, _ in examples.harm.mistakes(predictions)}
    for slide in sorted(ranks, key=ranks.__getitem__, reverse=True)[:SLIDES]:
        caption = "{label}, called {prediction}, p_abnormal {p_abnormal:.2f}".format_map(
            rows[slide]
        )
        picture = jpeg_url(_plate(root, places[slide]))
        gallery.examples.append(Example(slide, caption, [picture], ranks[slide]))
    gallery.examples = highest(gallery.examples, SLIDES)


def _close_up(root: Path, place: pd.Series) -> np.ndarray:
    scale = SIDE / place["side"]
    left, top = (round(place[axis] * scale - SIDE / 2) for axis in "xy")
    with open_scan(root / place["image"], place["scene"]) as scan:
        return scan.read(left, top, SIDE, SIDE, scale)


def _heat_map(scan: Scan, places: pd.DataFrame, greatest: float, side: int) -> np.ndarray:
    picture = scan.preview(side).astype(np.float32)
    scale = picture.shape[1] / scan.size[0]
    for place in places[::-1].to_dict("records"):
        reach = max(2, place["side"] * scale / 2)
        left, top = (max(0, round(place[axis] * scale - reach)) for axis in "xy")
        area = picture[top : top + round(2 * reach), left : left + round(2 * reach)]
        colour = LEGEND["looks abnormal" if place["p_abnormal"] >= 0.5 else "looks normal"]
        area += OPACITY * place["weight"] / greatest * (np.array(colour) - area)
    return picture.round().astype(np.uint8)


def _plate(root: Path, places: pd.DataFrame) -> np.ndarray:
    images = list(places.groupby(["image", "scene"], sort=False))[:IMAGES]
    side = WIDTH // max(2, len(images))
    plate = np.full((side + SIDE, WIDTH, 3), 255, np.uint8)
    for column, (_, own) in enumerate(images):
        with open_scan(root / own["image"].iloc[0], own["scene"].iloc[0]) as scan:
            heat = _heat_map(scan, own, places["weight"].max(), side - 4)
        plate[: len(heat), column * side :][:, : heat.shape[1]] = heat
    for column, (_, place) in enumerate(places[:PLACES].iterrows()):
        plate[side:, column * SIDE :][:, : SIDE - 4] = _close_up(root, place)[:, 2:-2]
        text, corner = f"{place['p_abnormal']:.2f}", (column * SIDE + 5, side + 18)
        for colour, thickness in (((255, 255, 255), 4), ((0, 0, 0), 1)):
            cv2.putText(plate, text, corner, cv2.FONT_HERSHEY_SIMPLEX, 0.5, colour, thickness)
    return plate
