"""What a model learned from. It is kept with the run, since it tells who was in the data."""

import json
import re
from collections.abc import Iterable
from dataclasses import dataclass, replace
from pathlib import Path
from typing import Literal

import numpy as np
import pandas as pd
import safetensors.numpy
from safetensors import SafetensorError, safe_open

from cervai.data.groups import ids_of, is_among
from cervai.data.survey import Survey
from cervai.errors import InputError
from cervai.files import replacing
from cervai.imaging import signatures
from cervai.inference.folder import find_model, verify_model

FOLDER = "seen"
IN_THE_MODEL = "seen.safetensors"  # Where formats 1 to 3 have it.
UNMISTAKABLE = re.compile(r"\d{5}|^\D{8,}$")  # A record number, or a name.
Patients = Literal["same", "other"] | None


@dataclass(frozen=True)
class Seen:
    """Signatures of whole images and of single cells, and the ids of the patients or slides.

    A `partial` record is of a model that came from another, whose own record was not at hand.
    """

    images: np.ndarray
    cells: np.ndarray
    ids: frozenset[str] = frozenset()
    partial: bool = False

    @classmethod
    def of(cls, survey: Survey, rows: pd.DataFrame) -> "Seen":
        images = survey.signatures[rows.drop_duplicates("digest").index]
        ids = ids_of(rows) if survey.table.grouping else ()
        return cls(images, survey.cell_signatures[rows.index], frozenset(ids))

    @classmethod
    def joined(cls, parts: Iterable["Seen"]) -> "Seen":
        images, cells, ids, partial = zip(*(vars(part).values() for part in parts), strict=True)
        return cls(np.vstack(images), np.vstack(cells), frozenset().union(*ids), any(partial))

    def after(self, parent: "Seen | None") -> "Seen":
        """With the record of the model that this one came from."""
        return Seen.joined([self, parent]) if parent else replace(self, partial=True)

    def pictures_in(self, survey: Survey) -> np.ndarray:
        """For each row: its image was learned from, or its cell was, in whatever cut."""
        whole = signatures.any_match(survey.signatures, self.images)
        return whole | signatures.any_centre_match(survey.cell_signatures, self.cells)

    def patients_in(self, survey: Survey) -> np.ndarray:
        rows = survey.table.rows
        return is_among(rows, self.ids).to_numpy() & bool(survey.table.grouping)

    def certain_for(self, survey: Survey, patients: Patients = None) -> "Seen":
        """With the ids that name the same people in another dataset.

        Every laboratory has a patient 7. So unless the user says whose `patients` they are, short
        ids count only where a shared picture shows that the dataset has the same source.
        """
        if patients == "same" or (patients is None and self.pictures_in(survey).any()):
            return self
        long = frozenset(filter(UNMISTAKABLE.search, self.ids))
        return replace(self, ids=frozenset() if patients == "other" else long)

    def save(self, run: Path, identity: str) -> None:
        arrays = {
            "signatures": np.unique(self.images.astype(np.float16), axis=0),
            "cells": np.unique(self.cells.astype(np.float16), axis=0),
        }
        arrays |= {"partial": np.ones(1, bool)} if self.partial else {}
        content = safetensors.numpy.save(arrays, {"ids": json.dumps(sorted(self.ids))})
        with replacing(run / FOLDER / f"{identity}.safetensors") as scratch:
            scratch.write_bytes(content)

    @classmethod
    def load(cls, path: Path) -> "Seen":
        try:
            with safe_open(path, "numpy") as file:
                arrays = {name: file.get_tensor(name).astype(np.float32) for name in file.keys()}  # noqa: SIM118
                ids = json.loads((file.metadata() or {}).get("ids", "[]"))
            cells = arrays.get("cells", np.empty((0, signatures.CENTRE_LENGTH), np.float32))
            return cls(arrays["signatures"], cells, frozenset(ids), "partial" in arrays)
        except (SafetensorError, KeyError, ValueError) as error:
            raise InputError(f"{path} is damaged ({error}). Restore it from a copy.") from error


def find_seen(model: Path, identity: str, run: Path | None = None) -> Seen | None:
    """In the run that holds the model, or in the given one, which must be the model's."""
    folder = find_model(model).resolve()
    runs = [run] if run else folder.parents[:2]  # A further fold's model lies two levels down.
    places = [each / FOLDER / f"{identity}.safetensors" for each in runs] + [folder / IN_THE_MODEL]
    if found := next((path for path in places if path.is_file()), None):
        return Seen.load(found)
    if run is None:
        return None
    for path in (*run.glob(f"model/{IN_THE_MODEL}"), *run.glob(f"folds/*/{IN_THE_MODEL}")):
        if verify_model(path.parent)["identity"] == identity:
            return Seen.load(path)
    raise InputError(f"{run} holds no record of this model. Give --run the run that trained it.")
