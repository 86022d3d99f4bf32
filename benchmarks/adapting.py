"""What a laboratory gains from 0 to 400 labels, asked for by the teaching queue or at random.

python -m benchmarks.adapting --cache DIR --on RUN DATA [--on RUN DATA ...]

Each dataset is embedded once. A fixed 40% of its groups are scored, and the others are the pool,
whose own labels answer the queue. `--develop` scores a third of the pool instead, drawn anew each
time, and never looks at the scored groups: use it to choose between methods.
"""

import argparse
import tempfile
from collections.abc import Iterator
from dataclasses import dataclass
from pathlib import Path

import numpy as np
import pandas as pd
from sklearn.model_selection import GroupShuffleSplit

import cervai
from cervai import cpu
from cervai.commands.adaptation.learning import evidence_of, measurement_columns
from cervai.commands.adaptation.roles import are_enough
from cervai.commands.trial import open_trial
from cervai.console import quietly
from cervai.data.options import DataOptions
from cervai.evaluation.classification import auroc
from cervai.evaluation.decision import ABNORMAL_FROM, p_abnormal
from cervai.evaluation.intervals import estimate, ratio
from cervai.inference.calibration import Scaling
from cervai.inference.evidence import Evidence
from cervai.inference.refitting import UNKNOWN, Lessons, corrected
from cervai.inference.teaching import next_cells
from cervai.reporting.wording import with_interval

COUNTS = (50, 100, 200, 300, 400)
AT_A_TIME = 10
SCORED_SHARE = 0.4
HEADLINE = 200


@dataclass(frozen=True)
class Laboratory:
    name: str
    scaling: Scaling
    abnormal: np.ndarray
    evidence: Evidence
    sick: np.ndarray
    groups: np.ndarray
    columns: list[str]

    def scores(self, scaling: Scaling, rows: np.ndarray) -> np.ndarray:
        return p_abnormal(scaling.probabilities(self.evidence.take(rows)), self.abnormal)

    def adapted(self, rows: np.ndarray) -> Scaling:
        """As `cervai adapt` does, from labels that say only normal or abnormal."""
        if not are_enough(pd.Series(self.sick[rows])):  # It refuses, and the original stays.
            return self.scaling
        unknown, fresh = np.full(len(rows), UNKNOWN), np.ones(len(rows), bool)
        parts = self.evidence.take(rows), unknown, self.sick[rows], self.groups[rows], fresh
        return corrected(self.scaling, self.abnormal, Lessons(*parts), 0.95, self.columns)


def embedded(run: Path, data: Path, cache: Path) -> Laboratory:
    model = cervai.load(run)
    kept = cache / f"{model.info.identity}-{data.name}.npz"
    if not kept.exists():
        with quietly(True), tempfile.TemporaryDirectory() as store:
            trial = open_trial(model, data, DataOptions(), Path(store))
            table = trial.pipeline.graded(trial.model, trial.part(~trial.known))
            arrays = evidence_of(trial.model, table)._asdict() | {
                "sick": table.rows["label"].isin(table.abnormal or ()).to_numpy(),
                "groups": table.rows["group"].to_numpy(str),
                "columns": np.array(measurement_columns(trial.model, table), str),
            }
        cache.mkdir(parents=True, exist_ok=True)
        np.savez(kept, allow_pickle=False, **arrays)
    with np.load(kept) as saved:
        evidence = Evidence(*(saved[name] for name in Evidence._fields))
        known = saved["sick"], saved["groups"], saved["columns"].tolist()
    return Laboratory(
        data.name, model.calibration.scaling, model.info.is_abnormal, evidence, *known
    )


def parted(lab: Laboratory, rows: np.ndarray, share: float, seed: int) -> list[np.ndarray]:
    """The pool, and the rows to score."""
    splitter = GroupShuffleSplit(1, test_size=share, random_state=seed)
    return [rows[part] for part in next(splitter.split(rows, groups=lab.groups[rows]))]


def by_queue(lab: Laboratory, pool: np.ndarray, seed: int) -> Iterator[np.ndarray]:
    """The rows to learn from, at each count. Those kept apart are counted, but teach nothing."""
    features, scores = lab.evidence.features[pool], lab.scores(lab.scaling, pool)
    asked: list[tuple[int, bool]] = []
    for count in COUNTS:
        for _ in range(len(asked), count, AT_A_TIME):
            labelled = {place: bool(lab.sick[pool[place]]) for place, _ in asked}
            asked += next_cells(features, scores, lab.groups[pool], labelled, (), AT_A_TIME, seed)
        yield pool[[place for place, kept_apart in asked if not kept_apart]]


def at_random(lab: Laboratory, pool: np.ndarray, seed: int) -> Iterator[np.ndarray]:
    """All of them are learned from, which leaves none to measure the gain."""
    order = np.random.default_rng(seed).permutation(pool)
    return (order[:count] for count in COUNTS)


def measured(weights: np.ndarray, sick: np.ndarray, scores: np.ndarray) -> dict[str, np.ndarray]:
    called = scores >= ABNORMAL_FROM
    caught, passed = (ratio(weights @ (s & (called == sick)), weights @ s) for s in (sick, ~sick))
    recalls = {"recall:abnormal": caught, "recall:normal": passed}
    return {
        "auroc": auroc(weights, sick, scores),
        "balanced_accuracy": (caught + passed) / 2,
    } | recalls


def trials(lab: Laboratory, draws: int, develop: bool, redraw: bool) -> Iterator[dict[str, object]]:
    for seed in range(draws):
        pool, scored = parted(lab, np.arange(len(lab.sick)), SCORED_SHARE, seed if redraw else 0)
        if develop:
            pool, scored = parted(lab, pool, 1 / 3, seed)
        models = {("none", 0): lab.scaling}
        for way, choose in (("queue", by_queue), ("random", at_random)):
            for count, rows in zip(COUNTS, choose(lab, pool, seed), strict=True):
                models[way, count] = lab.adapted(rows)
        for (way, count), scaling in models.items():
            scores, sick = lab.scores(scaling, scored), lab.sick[scored]
            found = measured(np.ones((1, len(scored))), sick, scores)
            flagged = scores >= (scaling.threshold or ABNORMAL_FROM)
            yield {name: values[0] for name, values in found.items()} | {
                **{"set": lab.name, "way": way, "labels": count, "rows": scored, "scores": scores},
                "flagged_sensitivity": flagged[sick].mean(),
                "flagged_specificity": 1 - flagged[~sick].mean(),
            }


def with_intervals(lab: Laboratory, draws: pd.DataFrame) -> str:
    """The mean over the draws, with the scored groups resampled."""
    rows = draws["rows"].iloc[0]

    def mean(weights: np.ndarray) -> dict[str, np.ndarray]:
        each = [measured(weights, lab.sick[rows], scores) for scores in draws["scores"]]
        return {name: np.mean([found[name] for found in each], axis=0) for name in each[0]}

    found = estimate(mean, lab.groups[rows])
    return ", ".join(f"{name} {with_interval(value)}" for name, value in found.items())


def main() -> None:
    parser = argparse.ArgumentParser("benchmarks.adapting", description=__doc__)
    parser.add_argument("--on", type=Path, nargs=2, action="append", required=True)
    parser.add_argument("--cache", type=Path, required=True, help="a folder for the embeddings")
    parser.add_argument("--draws", type=int, default=5)
    ways = parser.add_mutually_exclusive_group()
    ways.add_argument("--develop", action="store_true")
    ways.add_argument("--redraw", action="store_true", help="score other groups in each draw")
    given = parser.parse_args()
    cpu.keep_freed_memory()
    labs = [embedded(run, data, given.cache) for run, data in given.on]
    design = given.draws, given.develop, given.redraw
    rows = pd.DataFrame(row for lab in labs for row in trials(lab, *design))
    for name in ("auroc", "balanced_accuracy", "flagged_sensitivity", "flagged_specificity"):
        table = rows.pivot_table(name, ["way", "labels"], "set")
        print(f"\n{name}\n{table.assign(mean=table.mean(axis=1)).round(3)}")
    headline = rows[(rows["way"] == "queue") & (rows["labels"] == HEADLINE)]
    for lab in () if given.develop or given.redraw else labs:
        print(f"{lab.name}: {with_intervals(lab, headline[headline['set'] == lab.name])}")


if __name__ == "__main__":
    main()
