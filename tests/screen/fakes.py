"""Cells and a model that need no training."""

from contextlib import contextmanager
from types import SimpleNamespace
from unittest.mock import patch

import cv2
import numpy as np
import pandas as pd

from cervai.inference.calibration import Calibration
from cervai.inference.cell_table import CellTable
from cervai.inference.model import Model, ModelInfo

INFO = ModelInfo(
    variant="screening",
    trained_on="dots",
    synthetic=False,
    classes=["NILM", "LSIL", "HSIL"],
    abnormal=["LSIL", "HSIL"],
    grades={"NILM": 0, "LSIL": 2, "HSIL": 4},
    crop=24,
    microns=0.5,
    identity="0123456789abcdef",
)


def cells_of(p_abnormal, kind="HSIL"):
    p = np.array(p_abnormal, float)
    shares = {"p:NILM": 1 - p, "p:LSIL": 0.0, "p:HSIL": 0.0, f"p:{kind}": p}
    called = np.where(p >= 0.5, kind, "NILM")
    marks = {"flagged": p >= 0.3, "review": ""}
    return pd.DataFrame({"prediction": called, "p_abnormal": p, **shares, **marks})


def dots(normal=12, high=0, blur=0):
    """A field of blue dots, which are normal cells, and of red ones."""
    pixels = np.full((240, 240, 3), 240, np.uint8)
    for index in range(normal + high):
        centre = 20 + 40 * (index % 6), 20 + 40 * (index // 6)
        cv2.circle(pixels, centre, 10, (200, 0, 0) if index < high else (0, 0, 200), -1)
    return cv2.GaussianBlur(pixels, (0, 0), blur) if blur else pixels


def find_dots(model, scan, *_):
    pixels = scan.read(0, 0, *scan.size)
    places = cv2.connectedComponentsWithStats(np.uint8(pixels[..., 1] < 100))[3][1:].astype(int)
    x, y = places.T
    rows = cells_of(np.where(pixels[y, x, 0] > pixels[y, x, 2], 0.99, 0.01))
    rows = rows.assign(x=x, y=y, unusual=False, p_cell=1.0, outline=None, nucleus=None)
    return CellTable(rows, places.astype(np.float16))


@contextmanager
def dot_model(folder, find=find_dots):
    """One whose cells come from `find`, in place of networks."""
    folder.mkdir(exist_ok=True)
    (folder / "model.json").write_text(folder.name)
    finder = SimpleNamespace(grades_squares=True)
    columns = ["x", "y", *cells_of([]), "p_cell"]
    with (
        patch("cervai.commands.screening.images.screen_scan", find),
        patch("cervai.commands.screening.worklist.cell_columns", lambda _: columns),
    ):
        yield Model(INFO, [None], Calibration(INFO.is_abnormal), finder=finder, folder=folder)
