"""One pass over a dataset's slides, which reads little of a slide file."""

from dataclasses import replace
from pathlib import Path
from typing import Any

import cv2
import numpy as np
import pandas as pd

from cervai.console import progress_bar
from cervai.data.left_out import LeftOut
from cervai.data.slides.table import SlideTable
from cervai.data.survey import Problem, Survey, merge_copies, too_many_lost
from cervai.errors import InputError, listing
from cervai.imaging import signatures
from cervai.imaging.slides import Scan, open_scan, scenes_of
from cervai.store import key_of

GLASS = ["glass_red", "glass_green", "glass_blue"]
PREVIEW = 1024
DETAIL = 512


def _telling_part(scan: Scan, preview: np.ndarray) -> np.ndarray:
    """Its most crowded place. From afar all liquid-based slides are one disc, and would match."""
    grey = cv2.cvtColor(preview, cv2.COLOR_RGB2GRAY).astype(np.float32)
    detail = cv2.blur(np.abs(cv2.Laplacian(grey, cv2.CV_32F)), (31, 31))
    y, x = np.array(np.unravel_index(detail.argmax(), detail.shape)) * scan.size[0] / grey.shape[1]
    return scan.read(int(x) - DETAIL // 2, int(y) - DETAIL // 2, DETAIL, DETAIL)


def _looked_at(path: Path) -> tuple[dict[str, Any], np.ndarray, np.ndarray]:
    """The further columns of a file's row, and its two signatures."""
    scenes = len(scenes_of(path))
    with open_scan(path) as scan:
        pixels = scan.preview(PREVIEW) if scan.is_slide else scan.read(0, 0, *scan.size)
        shown = _telling_part(scan, pixels) if scan.is_slide else pixels
        digest, signature = signatures.digest(pixels), signatures.signature(shown)
        if scan.is_slide or scenes > 1:  # Much of the file was not read.
            digest = key_of([digest, signatures.digest(shown), path.stat().st_size])
        if not signature.any():  # Two blank fields are no sign of one patient.
            digest = key_of([digest, path.parent.name, path.name])
        columns = {
            **dict(zip(("width", "height"), scan.size, strict=True)),
            **dict(zip(("red", "green", "blue"), cv2.mean(pixels), strict=False)),
            **dict(zip(GLASS, scan.glass, strict=True)),
            "digest": digest,
            "scenes": scenes,
            "whole": scan.is_slide,
            "microns": scan.microns or np.nan,
        }
    return columns, signature, signatures.centre_signature(shown)


def survey_slides(table: SlideTable, microns: float | None = None) -> Survey:
    """`microns` replace those that the files state. The files may differ in scale."""
    rows, whole, centres, lost = [], [], [], []
    with progress_bar() as bar:
        for row in bar.track(table.rows.to_dict("records"), description="Checking slides"):
            try:
                columns, signature, centre = _looked_at(table.root / row["image"])
            except InputError as error:
                lost.append(LeftOut(row["image"], str(error)))
                continue
            rows.append(row | columns)
            whole.append(signature)
            centres.append(centre)
    if not rows:
        raise InputError(f"No slide in {table.root} can be used:{listing(lost)}")
    found = pd.DataFrame(rows)
    incomplete = table.rows["slide"][table.rows["image"].isin({each.image for each in lost})]
    found = found.assign(
        partial=found["slide"].isin(incomplete), microns=microns or found["microns"]
    )
    stated = found["microns"].dropna().sort_values()
    usual = float(stated.iloc[len(stated) // 2]) if len(stated) else None
    surveyed = replace(table, rows=found, microns=usual).leaving_out(lost)
    problems = [Problem("image", *each) for each in lost] + too_many_lost(table.rows, lost)
    vectors = np.stack(whole)
    return Survey(merge_copies(surveyed, vectors), vectors, problems, np.stack(centres))
