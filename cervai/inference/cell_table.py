"""The cells of one field or slide, as `screen` makes them and all later steps read them."""

import json
from collections.abc import Sequence
from dataclasses import dataclass
from pathlib import Path
from typing import Self

import numpy as np
import pandas as pd
import safetensors.numpy

from cervai.files import replacing

SHAPES = ("outline", "nucleus")


@dataclass(frozen=True)
class CellTable:
    """`rows` are in the image's own pixels, and `embeddings` has a row for each of them.

    An `outline` or `nucleus` is an array of corners, or None for a cell that has none.
    """

    rows: pd.DataFrame
    embeddings: np.ndarray

    def __len__(self) -> int:
        return len(self.rows)

    @property
    def ids(self) -> pd.Series:
        """Within the image. They hold as long as the cells are found in the same places."""
        return self.rows["x"].astype(str) + "_" + self.rows["y"].astype(str)

    def take(self, places: np.ndarray) -> Self:
        """Some rows, by position or by a mask."""
        return type(self)(self.rows.iloc[places].reset_index(drop=True), self.embeddings[places])

    @classmethod
    def joined(cls, parts: Sequence[Self]) -> Self:
        parts = [part for part in parts if len(part)] or parts[:1]
        rows = pd.concat([part.rows for part in parts], ignore_index=True)
        return cls(rows, np.concatenate([part.embeddings for part in parts]))

    def save(self, path: Path) -> None:
        arrays, words = {"embeddings": self.embeddings.astype(np.float16)}, {}
        for name, column in self.rows.items():
            if name in SHAPES:
                arrays[f"{name} counts"], arrays[f"{name} values"] = _packed(column)
            elif pd.api.types.is_numeric_dtype(column):
                arrays[f"{name} values"] = np.ascontiguousarray(column)
            else:
                codes, known = pd.factorize(column)
                arrays[f"{name} values"], words[name] = codes.astype(np.int32), list(known)
        layout = json.dumps({"columns": list(self.rows), "words": words})
        with replacing(path) as scratch:
            scratch.write_bytes(safetensors.numpy.save(arrays, {"layout": layout}))

    @classmethod
    def load(cls, path: Path, embeddings: bool = True) -> Self:
        """Without `embeddings`, which are most of the file, they have no columns."""
        with safetensors.safe_open(path, "numpy") as file:
            layout, columns = json.loads(file.metadata()["layout"]), {}
            for name in layout["columns"]:
                values = file.get_tensor(f"{name} values")
                if name in SHAPES:
                    values = _unpacked(file.get_tensor(f"{name} counts"), values)
                elif name in layout["words"]:
                    values = pd.Categorical.from_codes(values, layout["words"][name]).astype("str")
                columns[name] = values
            rows = pd.DataFrame(columns)
            absent = np.empty((len(rows), 0), np.float16)
            return cls(rows, file.get_tensor("embeddings") if embeddings else absent)


def _packed(shapes: pd.Series) -> tuple[np.ndarray, np.ndarray]:
    """Each shape's number of corners, which is -1 for None, and all the corners."""
    counts = np.array([-1 if each is None else len(each) for each in shapes], np.int32)
    corners = [np.empty((0, 2)), *(each for each in shapes if each is not None)]
    return counts, np.concatenate(corners, dtype=np.float32)


def _unpacked(counts: np.ndarray, corners: np.ndarray) -> pd.Series:
    ends = np.cumsum(counts.clip(min=0)).tolist()
    pairs = zip(counts.tolist(), ends, strict=True)
    return pd.Series([None if n < 0 else corners[end - n : end] for n, end in pairs], dtype=object)
