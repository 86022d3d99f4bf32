"""From evidence to answers: the blend, the temperature, the threshold and the marks for review."""

from collections import defaultdict
from collections.abc import Iterable
from dataclasses import dataclass, replace
from functools import lru_cache
from pathlib import PurePosixPath
from typing import NamedTuple

import numpy as np
from pydantic import BaseModel, Field

from cervai.evaluation import calibration as fitting
from cervai.evaluation.decision import ABNORMAL_FROM, decide, p_abnormal
from cervai.imaging.morphometry import OF_THE_CROP
from cervai.inference.abstention import (
    CLOSE,
    DISPUTED,
    OVERTURNED,
    UNCHECKED,
    UNLIKE,
    Abstention,
    margins,
)
from cervai.inference.correction import Correction
from cervai.inference.evidence import Evidence
from cervai.inference.morphometry_head import MorphometryHead


class Scaling(BaseModel, frozen=True, allow_inf_nan=False):
    """A blend, with the temperature and the threshold that were fitted on it and on no other.

    Each round of adapting adds one of the `corrections`, and sets the threshold again.
    """

    head: MorphometryHead | None = Field(default=None, alias="measurer")
    temperature: float = Field(default=1.0, gt=0)
    sensitivity: float | None = None
    threshold: float | None = Field(default=None, ge=0, le=1)
    corrections: list[Correction] = []

    @classmethod
    def fit(
        cls,
        val: Evidence,
        labels: np.ndarray,
        abnormal: np.ndarray,
        sensitivity: float,
        head: MorphometryHead | None = None,
    ) -> "Scaling":
        if head:
            opinion = head.probabilities(val.measurements)
            share = fitting.fit_share(val.opinion, opinion, labels)
            head = head.model_copy(update={"share": share})
        temperature = fitting.fit_temperature(cls(measurer=head).probabilities(val), labels)
        scaled = cls(measurer=head, temperature=temperature)
        scores = p_abnormal(scaled.probabilities(val), abnormal)
        threshold = fitting.fit_threshold(scores, abnormal[labels], sensitivity)
        if threshold is None:
            return scaled
        return scaled.model_copy(update={"threshold": threshold, "sensitivity": sensitivity})

    @property
    def reads_crop_size(self) -> bool:
        readers = [self.head, *(each.inputs for each in self.corrections)]
        return any(each and set(OF_THE_CROP) & set(each.columns) for each in readers)

    def overturning_none_unmarked(self) -> "Scaling":
        *earlier, last = self.corrections
        last = last.model_copy(update={"surest_overturned": ABNORMAL_FROM})
        return self.model_copy(update={"corrections": [*earlier, last]})

    def probabilities(self, evidence: Evidence) -> np.ndarray:
        return self.steps(evidence)[-1]

    def steps(self, evidence: Evidence) -> list[np.ndarray]:
        """The probabilities before the corrections, and after each."""
        blended = evidence.opinion
        if self.head:
            opinion = self.head.probabilities(evidence.measurements)
            blended = fitting.blend(blended, opinion, self.head.share)
        steps = [fitting.apply_temperature(blended, self.temperature)]
        for correction in self.corrections:
            steps.append(correction.probabilities(evidence, steps[-1]))
        return steps


class Answers(NamedTuple):
    """A row for each image. `unusual` is what `Abstention.has_shifted` judges a batch by."""

    probabilities: np.ndarray
    decision: np.ndarray
    review: list[str]
    unusual: np.ndarray


@dataclass(frozen=True)
class Calibration:
    """All that validation rows decide. `abnormal` says which of the classes are.

    `network_alone` stands in for a `scaling` that reads the crop's size, where that says nothing.
    """

    abnormal: np.ndarray
    scaling: Scaling = Scaling()  # noqa: RUF009 (it is frozen)
    abstention: Abstention | None = None
    network_alone: Scaling | None = None

    def fitted(
        self,
        train: Evidence,
        val: Evidence,
        val_labels: np.ndarray,
        sensitivity: float,
        head: MorphometryHead | None = None,
    ) -> "Calibration":
        rows = (val, val_labels, self.abnormal, sensitivity)
        scaling = Scaling.fit(*rows, head)
        abstention = Abstention.fit(train, val, margins(scaling.probabilities(val), self.abnormal))
        alone = Scaling.fit(*rows) if scaling.reads_crop_size else None
        return Calibration(self.abnormal, scaling, abstention, alone)

    def without_blend(self) -> "Calibration":
        """A model of format 3 fitted nothing for its network alone, which then stays unscaled."""
        return replace(self, scaling=self.network_alone or Scaling(), network_alone=None)

    def before_last_round(self) -> "Calibration":
        """Without its last correction, for labels that include those of that round."""
        scaling, alone = (
            each and each.model_copy(update={"corrections": each.corrections[:-1]})
            for each in (self.scaling, self.network_alone)
        )
        return replace(self, scaling=scaling or self.scaling, network_alone=alone)

    def unproven(self, original: "Calibration") -> "Calibration":
        """For a last correction not shown to work: it takes none of the `original`'s marks away."""
        alone = self.network_alone and self.network_alone.overturning_none_unmarked()
        scaling = self.scaling.overturning_none_unmarked()
        return Calibration(self.abnormal, scaling, original.abstention, alone)

    def answers(self, evidence: Evidence) -> Answers:
        *earlier, probabilities = steps = self.scaling.steps(evidence)
        decision = decide(probabilities, self.abnormal)
        normal = ~self.abnormal[decision]
        # At another magnification, one opinion can wrongly talk another down.
        suspected = self._called(evidence.probabilities) | self._called(evidence.close_up)
        disputed = suspected & ~self._called(steps[0]) & normal
        overturned = np.zeros(len(normal), bool)
        for correction, before in zip(self.scaling.corrections, earlier, strict=True):
            overturned |= normal & correction.beyond_labels(before)
        unlike = unusual = evidence.empty
        tests = {DISPUTED: disputed, UNCHECKED: normal & self.abnormal.any()}
        if self.abstention:
            unlike, unusual = self.abstention.strangeness(evidence, normal)
            close = margins(probabilities, self.abnormal) < self.abstention.limits[1]
            tests = {CLOSE: close, DISPUTED: disputed, OVERTURNED: overturned}
        review = np.select([unlike | evidence.empty, *tests.values()], [UNLIKE, *tests], "")
        return Answers(probabilities, decision, review.tolist(), unusual & ~evidence.empty)

    def _called(self, probabilities: np.ndarray) -> np.ndarray:
        return self.abnormal[decide(probabilities, self.abnormal)]

    def shifted(self, unusual: np.ndarray, names: Iterable[str] = ()) -> np.ndarray:
        """Which rows lie in a shifted batch. All of them are one batch, and so is each folder."""
        batches: dict[str, list[int]] = defaultdict(list)
        for place, name in enumerate(names):
            for folder in _folders(name):
                batches[folder].append(place)
        shifted = np.zeros(len(unusual), bool)
        for rows in (list(range(len(unusual))), *batches.values()):
            shifted[rows] |= bool(self.abstention and self.abstention.has_shifted(unusual[rows]))
        return shifted


@lru_cache(maxsize=1)  # A slide's cells follow each other.
def _folders(name: str) -> list[str]:
    return list(map(str, PurePosixPath(name).parents[:-1]))
