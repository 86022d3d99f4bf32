"""What `predict` keeps for `cervai review`, in the form in which `screen` keeps it."""

import hashlib
from collections import Counter
from dataclasses import dataclass, field
from pathlib import Path, PurePosixPath
from typing import Any

import numpy as np
import pandas as pd

from cervai.data.left_out import LeftOut
from cervai.data.slide_names import slides_of
from cervai.evaluation.decision import ABNORMAL_FROM
from cervai.inference.catalogue import PICTURE_COLUMNS, PREDICT, Catalogue, Entry, predicted_path
from cervai.inference.cell_table import CellTable
from cervai.inference.decisions import checksum_of
from cervai.inference.folder import DESCRIPTION
from cervai.inference.model import Model
from cervai.inference.optics import Optics
from cervai.inference.samples import Sample
from cervai.inference.screened import Origin, Screened, write_record
from cervai.reporting.worklist_page import scheme_of
from cervai.store import key_of


@dataclass
class PredictionStore:
    """Images are named within `root`. All their rows go into one table, as there may be 200,000."""

    model: Model
    root: Path
    optics: Optics
    pictures: list[tuple[Any, ...]] = field(default_factory=list)
    embeddings: list[np.ndarray] = field(default_factory=list)

    def add(self, sample: Sample, embedding: np.ndarray, mask: str) -> None:
        """`mask` is the file of its mask within the results, if it has one."""
        path = Path(str(sample.source.source))
        status, scale = path.stat(), len(sample.pixels) / sample.shape[0]
        stamp = status.st_size, status.st_mtime_ns
        self.pictures.append((*stamp, checksum_of(path, *stamp), *sample.size, scale, mask))
        self.embeddings.append(embedding.astype(np.float16))

    def write(self, out: Path, table: pd.DataFrame, left_out: list[LeftOut]) -> None:
        """`table` has a row for each sample that was added."""
        results, whole = Screened(out), "x" not in table
        rows = table.reset_index(drop=True).join(
            pd.DataFrame(self.pictures, columns=PICTURE_COLUMNS)
        )
        if whole:
            rows = rows.assign(x=rows["width"] // 2, y=rows["height"] // 2)
        slides = slides_of(rows["image"].unique(), lambda _: False, folder=self.root.name)
        rows["slide"] = rows["image"].map({n: s for s, names in slides.items() for n in names})
        cells = CellTable(rows, np.array(self.embeddings))
        cells = cells.take(~rows.duplicated(["image", "x", "y"]).to_numpy())
        cells.save(predicted_path(results))
        write_record(results.origin_path, self._origin())
        entries = self._entries(cells.rows, whole)
        Catalogue(results, scheme_of(self.model, PREDICT, whole), entries, left_out).save()

    def _entries(self, rows: pd.DataFrame, whole: bool) -> list[Entry]:
        """Pictures of single cells that nothing ties to a slide are listed by their folder."""
        names = rows["slide"].to_numpy(object, copy=True)
        if whole:
            loose = (rows["slide"].map(Counter(rows["slide"])) == 1).to_numpy()
            folders = (str(PurePosixPath(name).parent) for name in rows["image"][loose])
            names[loose] = [self.root.name if each == "." else each for each in folders]
        images, scores = rows["image"].to_numpy(object), rows["p_abnormal"].to_numpy()
        entries = []
        for name, places in rows.groupby(names).indices.items():
            own = list(dict.fromkeys(images[places]))
            row = {"fields": len(own), "cells": len(places)}
            if self.model.info.abnormal:
                row["p_abnormal"] = scores[places].max().item()
                row["abnormal"] = int((scores[places] >= ABNORMAL_FROM).sum())
            entries.append(Entry(str(name), key_of(own), own, row))
        return sorted(entries, key=lambda entry: -entry.row.get("p_abnormal", 0))

    def _origin(self) -> Origin:
        # A model that was built in memory has no folder, and then cannot be adapted.
        description = self.model.folder / DESCRIPTION
        saved = description.read_bytes() if description.exists() else b""
        return Origin(
            images=str(self.root),
            model=str(self.model.folder.resolve()),
            model_key=hashlib.sha256(saved).hexdigest(),
            identity=self.model.info.identity,
            microns=self.optics.given,
            model_microns=self.optics.trained,
        )
