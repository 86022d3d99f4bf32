"""What a new laboratory's labels change in a model's answers. The networks stay as they are."""

import numpy as np
from pydantic import BaseModel, Field
from scipy.special import softmax

from cervai.evaluation.decision import decide, p_abnormal
from cervai.imaging.morphometry import MEASUREMENTS
from cervai.inference.evidence import Evidence

FLOOR = 1e-9


def logs_of(probabilities: np.ndarray) -> np.ndarray:
    return np.log(np.maximum(probabilities, FLOOR))


def by_side(probabilities: np.ndarray, abnormal: np.ndarray) -> np.ndarray:
    """A column for normal, and one for abnormal."""
    return probabilities @ np.column_stack([~abnormal, abnormal])


class LinearHead(BaseModel, frozen=True, allow_inf_nan=False):
    """Logistic regression on features and on the earlier answer, which has the weight `trust`."""

    trust: float
    weights: list[list[float]]
    bias: list[float]

    def probabilities(self, inputs: np.ndarray, earlier: np.ndarray) -> np.ndarray:
        logits = self.trust * logs_of(earlier) + inputs @ np.transpose(self.weights) + self.bias
        return softmax(logits, axis=1)


class Inputs(BaseModel, frozen=True, allow_inf_nan=False):
    """The features, then these `columns` of the measurements, each held within its `bounds`."""

    columns: list[str] = []
    bounds: list[tuple[float, float]] = []

    def of(self, evidence: Evidence) -> np.ndarray:
        own = evidence.measurements[:, [MEASUREMENTS.index(name) for name in self.columns]]
        low, high = np.reshape(self.bounds, (-1, 2)).T
        # A failed mask must not outshout the network.
        measured = np.where(np.isnan(own), (low + high) / 2, own.clip(low, high))
        return np.hstack([evidence.features, measured])


class Correction(BaseModel, frozen=True, allow_inf_nan=False):
    """`side` decides between normal and abnormal. Each of `within` shares out some of one side's
    classes anew, and the others keep their share of that side.

    Labels cannot speak against what they lack. So the abnormal classes that are `kept` never lose
    probability, and a call that was surer than `surest_overturned` is not overturned unmarked.
    Nor can they speak for it: what the abnormal side gains goes to the classes that are `shown`.
    The threshold of this round rests on `threshold_cells` abnormal cells.
    """

    abnormal: list[bool]
    inputs: Inputs = Inputs()
    side: LinearHead | None = None
    within: list[tuple[list[int], LinearHead]] = []
    kept: list[int] = []
    shown: list[int] = []
    threshold_cells: int = 0
    surest_overturned: float = Field(default=1, ge=0, le=1)

    def probabilities(self, evidence: Evidence, earlier: np.ndarray) -> np.ndarray:
        inputs, abnormal = self.inputs.of(evidence), np.array(self.abnormal)
        found = np.maximum(earlier, FLOOR)
        for classes, head in self.within:
            share = found[:, classes].sum(axis=1, keepdims=True)
            found[:, classes] = share * head.probabilities(inputs, found[:, classes] / share)
        if self.side:
            sides = by_side(found, abnormal)
            found *= (self.side.probabilities(inputs, sides) / sides)[:, abnormal.astype(int)]
        found = self._with_kept(found / found.sum(axis=1, keepdims=True), earlier)
        return self._with_gains_shown(found, earlier)

    def _with_gains_shown(self, found: np.ndarray, earlier: np.ndarray) -> np.ndarray:
        """Or the class that the original keeps for doubtful cells would take all new calls.

        Probability moves only among the abnormal classes, and earlier calls of a kept class stay.
        """
        if not (self.kept and self.shown):
            return found
        gained = (found - earlier)[:, self.kept].clip(min=0)
        gained[np.isin(decide(earlier, np.array(self.abnormal)), self.kept)] = 0
        shares = found[:, self.shown] / found[:, self.shown].sum(axis=1, keepdims=True)
        found[:, self.kept] -= gained
        found[:, self.shown] += shares * gained.sum(axis=1, keepdims=True)
        return found

    def _with_kept(self, found: np.ndarray, earlier: np.ndarray) -> np.ndarray:
        """What a kept class regains comes from the normal ones, so no cell grows less suspect."""
        if not self.kept:
            return found
        normal = ~np.array(self.abnormal)
        owed = (earlier - found)[:, self.kept].clip(min=0)
        debt, spare = owed.sum(axis=1, keepdims=True), found[:, normal].sum(axis=1, keepdims=True)
        paid = np.minimum(debt, spare)
        found[:, normal] *= 1 - paid / np.maximum(spare, FLOOR)
        found[:, self.kept] += owed * paid / np.maximum(debt, FLOOR)
        return found

    def beyond_labels(self, earlier: np.ndarray) -> np.ndarray:
        """The earlier calls that no label gives reason to take back."""
        abnormal = np.array(self.abnormal)
        surer = p_abnormal(earlier, abnormal) > self.surest_overturned
        return surer | np.isin(decide(earlier, abnormal), self.kept)
