"""The teaching queue: which cells to ask a person about next (active learning)."""

import hashlib
from collections.abc import Collection, Mapping
from typing import Any

import numpy as np
import pandas as pd

from cervai.inference.regression import fit_head

APART_EVERY = 5  # One question in so many is drawn at random, for the measure.
APART_GROUPS = 0.25
CANDIDATES = 6000  # Of a large pool, so many at random and so many suspicious cells are weighed.
MOST_LEARNED = 3000
FREEDOM = 2.0
SHARES = (0.2, 0.8)  # A side that is rarer than this draws the questions no further from it.
FEWEST_OF_A_SIDE = 3


def groups_apart(names: Collection[Any], seed: int) -> np.ndarray:
    """Which groups are only measured on, and never learned from. A single group cannot be.

    Each name decides for itself, so slides that arrive later move no other, unless there are so
    few that one side would be empty.
    """
    digests = (hashlib.sha256(f"{seed} {name}".encode()).digest() for name in names)
    lots = np.array([int.from_bytes(digest[:4]) / 2**32 for digest in digests])
    if len(lots) < 2:
        return np.zeros(len(lots), bool)
    return ((lots < APART_GROUPS) | (lots == lots.min())) & (lots < lots.max())


def next_cells(
    embeddings: np.ndarray,
    p_abnormal: Any,
    groups: Any,
    labelled: Mapping[int, bool],
    seen: Collection[int],
    count: int,
    seed: int = 0,
) -> list[tuple[int, bool]]:
    """The places of the cells to ask next, each with whether it is kept apart for the measure.

    `labelled` says which of the decided cells are abnormal, and `seen` are any others that must
    not be asked again. Keep one `seed` for a folder: it decides which groups are set aside.
    """
    scores = np.asarray(p_abnormal, float)
    codes, names = pd.factorize(np.asarray(groups), use_na_sentinel=False)
    apart = groups_apart(names, seed)[codes]
    asked = np.zeros(len(scores), bool)
    asked[np.fromiter({*labelled, *seen}, int)] = True
    usable = np.isfinite(scores) & np.isfinite(embeddings[:, :1]).all(axis=1)
    random = np.random.default_rng([seed, int(asked.sum())])

    turns = np.arange(asked.sum(), asked.sum() + count) % APART_EVERY == APART_EVERY - 1
    lessons = {
        place: sick for place, sick in labelled.items() if usable[place] and not apart[place]
    }
    pool = _candidates(np.flatnonzero(usable & ~asked & ~apart), scores, random)
    taught = []
    if len(pool):
        # Drawn, since the least certain cells are often alike. So are the cells of one group.
        learned = np.bincount(codes[list(lessons)], minlength=len(names))
        worth = _worth(embeddings, scores, pool, lessons) / (1 + learned[codes[pool]])
        taught = random.choice(pool, min(count, len(pool)), False, worth / worth.sum()).tolist()
    waiting = np.flatnonzero(usable & ~asked & apart)
    drawn = random.choice(waiting, min(count, len(waiting)), replace=False).tolist()

    queue = []
    for at_random in turns[: len(taught) + len(drawn)]:
        kept_apart = bool(drawn and (at_random or not taught))
        queue.append(((drawn if kept_apart else taught).pop(0), kept_apart))
    return queue


def _candidates(places: np.ndarray, scores: np.ndarray, random: np.random.Generator) -> np.ndarray:
    """Abnormal cells are rare on real slides, and a random sample alone would hold few."""
    if len(places) <= 2 * CANDIDATES:
        return places
    suspicious = places[np.argpartition(-scores[places], CANDIDATES)[:CANDIDATES]]
    return np.union1d(suspicious, random.choice(places, CANDIDATES, replace=False))


def _worth(
    embeddings: np.ndarray, scores: np.ndarray, pool: np.ndarray, lessons: Mapping[int, bool]
) -> np.ndarray:
    """Of each cell's label: the more, the less certain the labels so far leave it."""
    known = np.array(list(lessons)[-MOST_LEARNED:], int)
    sick = np.array([lessons[place] for place in known], bool)
    if min(sick.sum(), (~sick).sum()) < FEWEST_OF_A_SIDE:
        # Until both sides are known the model's threshold means little, so only its ranks count.
        towards_rarer = scores[pool] if sick.sum() > (~sick).sum() else -scores[pool]
        return 1 / np.sqrt(1 + np.argsort(np.argsort(towards_rarer)))

    def evidence(places: np.ndarray) -> tuple[np.ndarray, np.ndarray]:
        return embeddings[places].astype(np.float32), np.c_[1 - scores[places], scores[places]]

    head = fit_head(*evidence(known), sick.astype(int), FREEDOM, balanced=False)
    found = head.probabilities(*evidence(pool))
    # Adapting weighs both sides alike, so its boundary lies where a cell is as likely as any.
    found /= found.mean(axis=0).clip(*SHARES)
    return (found.prod(axis=1) / found.sum(axis=1) ** 2) ** 2 + 1e-12
