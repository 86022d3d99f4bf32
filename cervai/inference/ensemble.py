"""The classifiers' joint opinion of some views: over quarter turns, then over the networks."""

from collections.abc import Iterable, Sequence
from dataclasses import dataclass
from typing import Any

import numpy as np
from scipy.special import softmax

from cervai.imaging.views import around_nucleus
from cervai.inference.model_info import ModelInfo
from cervai.inference.network import Network, classifier_input, finite


@dataclass(frozen=True)
class CloseUp:
    """Further classifiers, which see `side` pixels around the nucleus, whatever the cell's size."""

    classifiers: Sequence[Any]
    side: int

    def views(self, cells: Iterable[tuple[np.ndarray, Any]]) -> list[np.ndarray]:
        return [around_nucleus(image, mask, self.side) for image, mask in cells]


def classify(
    members: Sequence[Network], views: Sequence[np.ndarray], info: ModelInfo
) -> tuple[np.ndarray, np.ndarray]:
    """The probabilities, and the first network's features of the unturned views."""
    opinions, features = zip(*(_opinion(each, views, info) for each in members), strict=True)
    joint = np.mean(opinions, axis=0) if info.averaged else majority_vote(np.stack(opinions))
    return joint, features[0]


def _look(member: Network, pixels: np.ndarray) -> tuple[np.ndarray, np.ndarray]:
    logits, features = (finite(each, "classifier") for each in member.infer(pixels))
    return softmax(logits.astype(float), axis=1), features


def _opinion(
    member: Network, views: Sequence[np.ndarray], info: ModelInfo
) -> tuple[np.ndarray, np.ndarray]:
    """The mean over quarter turns. Plainly normal images keep their first answer."""
    pixels = classifier_input(views, member)
    opinion, features = _look(member, pixels)
    rows = np.arange(len(opinion))
    if info.turn_from and info.abnormal:
        rows = rows[opinion[:, info.is_abnormal].sum(axis=1) >= info.turn_from]
    if len(rows):
        turned = [_look(member, np.rot90(pixels[rows], k, (1, 2)))[0] for k in range(1, info.turns)]
        opinion[rows] = np.mean([opinion[rows], *turned], axis=0)
    return opinion, features


def majority_vote(probabilities: np.ndarray) -> np.ndarray:
    """Combine an ensemble's probabilities, members × images × classes, by hard voting.

    Each of N members votes for one class, which scores (votes + mean probability) / (N + 1). The
    mean breaks ties and keeps the scores continuous, but cannot outweigh a whole vote.
    """
    members, _, classes = probabilities.shape
    if members == 1:
        return probabilities[0]
    votes = np.eye(classes)[probabilities.argmax(axis=2)].sum(axis=0)
    return (votes + probabilities.mean(axis=0)) / (members + 1)
