"""How many abnormal cells pass `predict` as normal, with neither a flag nor a mark for review.

python -m benchmarks.false_calm --runs RUN... [--fields MENDELEY]

Each model meets its own test cells at three sizes, the other runs' test cells, and whole fields.
"""

import argparse
from collections.abc import Iterator
from dataclasses import replace
from pathlib import Path

import numpy as np
import pandas as pd

import cervai
from cervai import cpu
from cervai.config.recipes import load_settings
from cervai.data.readers import read_table
from cervai.data.table import SampleTable
from cervai.evaluation.intervals import estimate, weighted_mean
from cervai.imaging.geometry import rescaled
from cervai.inference.model import Model
from cervai.pipelines.run_folder import RunFolder
from cervai.reporting.wording import with_interval


def held_out(run: Path) -> SampleTable:
    data = load_settings(str(run / "config.yaml")).data
    assert data.path, "a run on the demo has no real cells"
    table = read_table(data.path, data)
    tested = RunFolder(run).table("split.csv").query("role == 'test' and fold == 0")
    return table.with_rows(table.rows.merge(tested[table.identity]))


def share(values: pd.Series, groups: pd.Series) -> str:
    found = estimate(
        lambda weights: {"share": weighted_mean(weights, values.to_numpy(float))}, groups.to_numpy()
    )
    return with_interval(found["share"])


def trial(model: Model, table: SampleTable, scale: float = 1) -> dict[str, object]:
    """In one batch, and as if each image were given alone."""
    table = replace(table, levelled=model.info.levelled)
    images: Iterator[np.ndarray] = (rescaled(image, scale) for image in table.images())
    alone = model.table(model.run(images))
    together, groups = model.with_batch_marks(alone), table.rows["group"].reset_index(drop=True)
    sick = table.rows["label"].isin(table.abnormal or ()).to_numpy()
    silent = [(~rows["flagged"] & (rows["review"] == ""))[sick] for rows in (together, alone)]
    return {
        "abnormal": sick.sum(),
        "silent": share(silent[0], groups[sick]),
        "silent, singly": f"{silent[1].mean():.3f}",
        "marked": share(together["review"] != "", groups),
    }


def main() -> None:
    parser = argparse.ArgumentParser("benchmarks.false_calm", description=__doc__)
    parser.add_argument("--runs", type=Path, nargs="+", required=True)
    parser.add_argument("--fields", type=Path, help="a dataset of labelled whole fields")
    given = parser.parse_args()
    cpu.keep_freed_memory()
    tables = {run: held_out(run) for run in given.runs}
    for run, own in tables.items():
        model = cervai.load(run)
        trials = {f"{own.name} × {scale}": (own, scale) for scale in (1, 0.5, 2)}
        trials |= {other.name: (other, 1) for other in tables.values() if other is not own}
        if given.fields and not model.info.crop:  # A model of squares refuses whole fields.
            fields = read_table(given.fields)
            sick = fields.rows[fields.rows["label"].isin(fields.abnormal or ())]
            trials[fields.name] = fields.with_rows(sick), 1
        rows = {name: trial(model, *each) for name, each in trials.items()}
        print(f"\n{run}\n{pd.DataFrame(rows).T.to_string()}", flush=True)


if __name__ == "__main__":
    main()
