"""Does a slides run lean on the glass, lose a small lesion, or change with a slide's size?

    python -m benchmarks.slide_robustness RUN FIELDS

Each fold's model sees only its own test slides, which must be made of fields.
"""

import argparse
from collections.abc import Callable, Iterator
from pathlib import Path

import cv2
import numpy as np
import pandas as pd

import cervai
from cervai.imaging.geometry import rescaled
from cervai.imaging.glass import glass_colour, with_gains
from cervai.imaging.reading import read_image
from cervai.imaging.slides import scan_of
from cervai.inference.cell_table import CellTable
from cervai.inference.slide_model import SlideGrade, SlideGrader

HIDDEN, AMONG, DRAWS, REPEATS = 2, 30, 10, 10
Change = Callable[[np.ndarray], np.ndarray]
# Faults that must not turn an abnormal slide into a plain negative.
FAULTS: dict[str, Change] = {
    "blurred": lambda pixels: cv2.GaussianBlur(pixels, (0, 0), 3),
    "at half the size": lambda pixels: rescaled(pixels, 0.5),
    "faded": lambda pixels: cv2.addWeighted(pixels, 0.5, np.full_like(pixels, 255), 0.5, 0),
}
Trial = tuple[str, str, SlideGrade]  # A check, the slide's label, and its grade.


def tiles_of(grader: SlideGrader, files: pd.Series, change: Change = np.asarray) -> list[CellTable]:
    return [grader.tiles(scan_of(change(read_image(file)))) for file in files]


def tinted(rows: pd.DataFrame, everyone: pd.DataFrame) -> Change:
    """Gives a slide's glass the usual colour of the other side's."""
    others = everyone[everyone["sick"] != rows["sick"].iloc[0]]
    wanted, own = (np.median(np.stack(each["glass"].tolist()), axis=0) for each in (others, rows))
    return lambda pixels: with_gains(pixels, wanted / own)


def trials(grader: SlideGrader, test: pd.DataFrame, everyone: pd.DataFrame) -> Iterator[Trial]:
    normal_fields, high_grade = [], []
    for _, rows in test.groupby("slide"):
        label, files = rows["label"].iloc[0], rows["file"]
        tiles = tiles_of(grader, files)
        yield "as it is", label, grader.grade(tiles)
        yield "tinted", label, grader.grade(tiles_of(grader, files, tinted(rows, everyone)))
        yield f"repeated {REPEATS} times", label, grader.grade(tiles * REPEATS)
        if label not in grader.abnormal:
            normal_fields += tiles
            continue
        high_grade += [tiles] * (label == "HSIL")
        for name, fault in FAULTS.items():
            yield name, label, grader.grade(tiles_of(grader, files, fault))

    random = np.random.default_rng(0)

    def some(fields: list[CellTable], count: int) -> list[CellTable]:
        return [fields[place] for place in random.permutation(len(fields))[:count]]

    [normal, *_] = (name for name in grader.classes if name not in grader.abnormal)
    for tiles in high_grade * DRAWS:
        crowd = some(normal_fields, AMONG)
        yield f"{AMONG} normal fields", normal, grader.grade(crowd)
        yield f"{HIDDEN} HSIL fields among them", "HSIL", grader.grade(crowd + some(tiles, HIDDEN))


def main() -> None:
    parser = argparse.ArgumentParser(description=__doc__)
    parser.add_argument("run", type=Path)
    parser.add_argument("fields", type=Path, help="the folder that the run read")
    given = parser.parse_args()
    run = cervai.Run(given.run)
    metrics, tested = run.metrics, run.table("split").query("role == 'test'")
    files = [given.fields / name for name in tested["image"]]
    tested = tested.assign(
        file=files,
        glass=[glass_colour(read_image(file)) for file in files],
        sick=tested["label"].isin(metrics["abnormal"]),
    )
    found = []
    for entry in metrics["models"]:
        grader = cervai.load(run.path / entry["folder"]).slide_grader
        assert grader, "the run must be of the slides pipeline"
        for check, label, grade in trials(grader, tested[tested["fold"] == entry["fold"]], tested):
            called, sick = (name in grader.abnormal for name in (grade.prediction, label))
            silent = sick and not (called or grade.flagged or grade.review)
            found.append((check, grade.prediction, sick, called, bool(grade.review), silent))
    columns = ["check", "grade", "abnormal", "called abnormal", "marked", "missed in silence"]
    rows = pd.DataFrame(found, columns=columns).assign(slides=1)
    print(rows.groupby("check", sort=False)[["slides", *columns[2:]]].sum().to_string())
    before = rows[rows["check"] == "as it is"]
    for check in ("tinted", f"repeated {REPEATS} times"):
        after = rows[rows["check"] == check]
        grades, sides = ((after[c].to_numpy() != before[c]).sum() for c in columns[1:4:2])
        print(f"{check}: {sides} slides change side, and {grades} their grade")


if __name__ == "__main__":
    main()
