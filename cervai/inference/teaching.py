"""The teaching queue: which cells to ask a person about next (active learning)."""

import hashlib
from collections.abc import Collection, Mapping
from typing import Any

import numpy as np
import pandas as pd
from scipy.optimize import minimize
from scipy.special import expit, logit

APART_EVERY = 5  # One question in so many is drawn at random, for the measure.
APART_GROUPS = 0.25
CANDIDATES = 6000  # Of a large pool, so many at random and so many suspicious cells are weighed.
MOST_LEARNED = 3000
SHORTLIST = 5  # Times as many uncertain cells as are asked for, from which unlike ones are taken.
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
    taught = _most_telling(embeddings, scores, pool, lessons, count, random).tolist()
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


def _most_telling(
    embeddings: np.ndarray,
    scores: np.ndarray,
    pool: np.ndarray,
    lessons: Mapping[int, bool],
    count: int,
    random: np.random.Generator,
) -> np.ndarray:
    """Of the pool, the cells that the labels so far leave least certain, and unlike each other."""
    if not len(pool) or count < 1:
        return pool[:0]
    known = np.array(list(lessons)[-MOST_LEARNED:], int)
    sick = np.array([lessons[place] for place in known], bool)
    places = np.concatenate([known, pool])
    features = embeddings[places].astype(np.float32)
    features -= features.mean(axis=0)
    features /= features.std(axis=0).clip(min=1e-6) * np.sqrt(features.shape[1])
    odds = logit(scores[places].clip(1e-4, 1 - 1e-4))
    if min(sick.sum(), (~sick).sum()) < FEWEST_OF_A_SIDE:
        return _across_scores(pool, scores[pool], count, random)
    doubt = np.abs(_corrected(features, odds, sick))[len(known) :]
    shortlist = np.argsort(doubt)[: SHORTLIST * count]
    return pool[shortlist[_spread_out(features[len(known) :][shortlist], count)]]


def _across_scores(
    pool: np.ndarray, scores: np.ndarray, count: int, random: np.random.Generator
) -> np.ndarray:
    """Until both sides are known, the model's threshold means little. High ranks count more."""
    ranks = np.argsort(np.argsort(-scores))
    chances = 1 / np.sqrt(ranks + 1)
    return random.choice(pool, min(count, len(pool)), replace=False, p=chances / chances.sum())


def _corrected(features: np.ndarray, odds: np.ndarray, sick: np.ndarray) -> np.ndarray:
    """Every row's log-odds, by a logistic regression on the first rows that starts from `odds`."""
    inputs = np.column_stack([6 * features, 0.3 * odds, np.full(len(odds), 3)])

    def loss(weights: np.ndarray) -> tuple[float, np.ndarray]:
        own = odds[: len(sick)] + inputs[: len(sick)] @ weights
        value = (np.logaddexp(0, own) - sick * own).sum() + weights @ weights / 2
        return value, (expit(own) - sick) @ inputs[: len(sick)] + weights

    return odds + inputs @ minimize(loss, np.zeros(inputs.shape[1]), jac=True, method="L-BFGS-B").x


def _spread_out(features: np.ndarray, count: int) -> list[int]:
    """The first row, then each time the one furthest from those taken."""
    taken, nearest = [0], np.full(len(features), np.inf)
    while len(taken) < min(count, len(features)):
        nearest = np.minimum(nearest, np.linalg.norm(features - features[taken[-1]], axis=1))
        nearest[taken] = -1
        taken.append(int(nearest.argmax()))
    return taken
