"""A slide's grade: from its tiles and, where the model has them, its cells and clinical columns."""

from collections.abc import Mapping, Sequence
from dataclasses import dataclass, field
from typing import TYPE_CHECKING, Any

import numpy as np
from pydantic import BaseModel

from cervai.data.clinical import ClinicalColumn
from cervai.evaluation.decision import decide, p_abnormal
from cervai.imaging.slides import Scan
from cervai.inference.abstention import CLOSE, FEATURE_SLACK, UNLIKE, FeatureGaussian, margins
from cervai.inference.cell_table import CellTable
from cervai.inference.network import finite
from cervai.inference.slide_blend import Blend, cell_summary, quantiles
from cervai.inference.tile_encoder import TileEncoder
from cervai.models.registry import phrase_of

if TYPE_CHECKING:
    from cervai.models.attention import AttentionMIL, TileOutputs

BLANK, NO_CELLS = "nothing but glass", "graded without cells"
STRANGE_TILES, OVERRULED = "some tiles unlike training data", "tiles or cells alone look abnormal"
NOT_UNDERSTOOD = "a clinical value is not understood"
TILES, CELLS, CLINICAL = "tiles", "cells", "clinical"
CLOSE_MARGIN = 0.2  # A `p_abnormal` from 0.4 to 0.6.
# The median tile shows another stain, scale or focus. The strangest may show an unknown lesion.
STRANGENESS_QUANTILES = (0.5, 0.99)
CHUNK = 8192  # Tiles at a time.


class SlideInfo(BaseModel, frozen=True, allow_inf_nan=False):
    """All of a grader that is no array.

    `blends` has one for each set of sources, such as `tiles+cells`. `limits` are the greatest
    familiar values of `strangeness`.
    """

    classes: list[str]
    abnormal: list[str]
    grades: dict[str, int]
    cell_classes: list[str] = []
    columns: list[ClinicalColumn] = []
    blends: dict[str, Blend]
    limits: tuple[float, float]

    @property
    def is_abnormal(self) -> np.ndarray:
        return np.isin(self.classes, self.abnormal)


@dataclass(frozen=True)
class SlideGrade:
    """`weights` and `tile_p_abnormal` have an array for each image, with a value for each tile.

    All weights add up to 1. `missing` names the clinical columns that the grade had to do without,
    and `refused` has the values that were given for them.
    A slide without tiles has no `prediction`, its probabilities are NaN, and it is flagged.
    """

    probabilities: np.ndarray
    prediction: str
    p_abnormal: float
    flagged: bool
    review: str
    weights: list[np.ndarray]
    tile_p_abnormal: list[np.ndarray]
    missing: tuple[str, ...] = ()
    refused: Mapping[str, str] = field(default_factory=dict)

    @property
    def note(self) -> str:
        lacking = [f"graded without {', '.join(self.missing)}"] if self.missing else []
        refused = (
            f'{name} "{value}" is not understood, or far from those in training'
            for name, value in self.refused.items()
        )
        return "; ".join([*lacking, *refused])


def bag_of(tiles: Sequence[CellTable]) -> np.ndarray:
    parts = [each.embeddings for each in tiles if len(each)]
    return np.concatenate(parts) if parts else np.empty((0, 0), np.float16)


def _chunks(bag: np.ndarray) -> list[np.ndarray]:
    return np.split(bag, range(CHUNK, len(bag), CHUNK))


def attend(network: "AttentionMIL", bag: np.ndarray) -> "TileOutputs":
    outputs = network.over_chunks(_chunks(bag))
    for each in outputs:
        finite(each.numpy(), "attention network")
    return outputs


def strangeness(familiar: FeatureGaussian, bag: np.ndarray) -> np.ndarray:
    distances = [familiar.distances(part.astype(np.float32)) for part in _chunks(bag)]
    return quantiles(np.concatenate(distances), STRANGENESS_QUANTILES)


def sources_key(further: Sequence[str]) -> str:
    return "+".join([TILES, *further])


@dataclass(frozen=True)
class SlideGrader:
    """`familiar` describes the tiles that it learned from."""

    encoder: TileEncoder
    network: "AttentionMIL"
    familiar: FeatureGaussian
    info: SlideInfo

    @property
    def classes(self) -> list[str]:
        return self.info.classes

    @property
    def abnormal(self) -> list[str]:
        return self.info.abnormal

    @property
    def clinical(self) -> list[str]:
        """The columns that it can use."""
        return [column.name for column in self.info.columns]

    def described(self) -> dict[str, Any]:
        """For a run's record of its models. The last blend has every source."""
        *_, blend = self.info.blends.values()
        return {
            "encoder": phrase_of(self.encoder.network.spec),
            "tile": self.encoder.side,
            "members": self.network.spec["members"],
            **blend.model_dump(include={"temperature", "threshold", "sensitivity"}),
        }

    def tiles(self, scan: Scan, scale: float = 1) -> CellTable:
        """One image's tiles that are not blank: `x`, `y` and `side`, with their embeddings."""
        return self.encoder(scan, scale)

    def grade(
        self,
        tiles: Sequence[CellTable],
        cells: Sequence[CellTable] | None = None,
        clinical: Mapping[str, Any] | None = None,
    ) -> SlideGrade:
        """From the tiles and the graded cells of each of a slide's images."""
        info, abnormal = self.info, self.info.is_abnormal
        further, missing = self._further(cells or (), clinical or {})
        given = {column.name: column.given(clinical or {}) for column in info.columns}
        refused = {name: given[name] for name in missing if given[name]}
        if not len(bag := bag_of(tiles)):
            unknown, empty = np.full(len(abnormal), np.nan), [np.empty(0)] * len(tiles)
            return SlideGrade(unknown, "", np.nan, True, BLANK, empty, empty, missing, refused)
        outputs = attend(self.network, bag)
        logits = outputs.pooled().mean(dim=0, keepdim=True).numpy()
        # A row for the tiles alone, and one for each source that joins them.
        steps = [list(further)[:count] for count in range(len(further) + 1)]
        blends = [info.blends[sources_key(names)] for names in steps]
        opinions = np.vstack(
            [
                blend.probabilities(logits, np.hstack([[], *(further[n] for n in names)])[None])
                for blend, names in zip(blends, steps, strict=True)
            ]
        )
        decisions, score = decide(opinions, abnormal), float(p_abnormal(opinions, abnormal)[-1])
        normal = not abnormal[decisions[-1]]
        # Only a normal slide may be set aside, so its median tile gets no slack.
        slack = np.array([1 if normal else FEATURE_SLACK, FEATURE_SLACK])
        typical, strangest = strangeness(self.familiar, bag) > slack * info.limits
        reasons = {
            UNLIKE: typical,
            OVERRULED: normal and abnormal[decisions].any(),
            STRANGE_TILES: normal and strangest,
            NO_CELLS: normal and info.cell_classes and CELLS not in further,
            NOT_UNDERSTOOD: normal and refused,
            CLOSE: margins(opinions, abnormal)[-1] < CLOSE_MARGIN,
        }
        own = blends[0].probabilities(outputs.logits.mean(dim=1).numpy(), np.empty((1, 0)))
        ends = np.cumsum([len(each) for each in tiles])[:-1]
        return SlideGrade(
            probabilities=opinions[-1],
            prediction=info.classes[decisions[-1]],
            p_abnormal=score,
            flagged=score >= blends[-1].threshold,
            review=next((reason for reason, holds in reasons.items() if holds), ""),
            weights=np.split(outputs.weights.mean(dim=1).numpy(), ends),
            tile_p_abnormal=np.split(p_abnormal(own, abnormal), ends),
            missing=missing,
            refused=refused,
        )

    def _further(
        self, cells: Sequence[CellTable], clinical: Mapping[str, Any]
    ) -> tuple[dict[str, Any], tuple[str, ...]]:
        """The values of each source that this slide has, and the clinical columns that it lacks."""
        encoded = {column.name: column.encoded(clinical) for column in self.info.columns}
        classes = self.info.cell_classes
        values = {
            CELLS: cell_summary(cells, classes) if classes else np.empty(0),
            CLINICAL: np.hstack([[], *encoded.values()]),
        }
        missing = tuple(name for name, each in encoded.items() if np.isnan(each).all())
        return {name: each for name, each in values.items() if np.isfinite(each).any()}, missing
