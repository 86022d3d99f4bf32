"""Whether networks limit the Dice, or outlines do: python -m benchmarks.outline_limit RUN RUN DATA

Two segmenters that each err by chance agree less with each other than with the truth. If they agree
more, what they miss is something that the training outlines taught neither.
"""

import argparse
from collections.abc import Iterator
from pathlib import Path

import numpy as np
import pandas as pd

import cervai
from cervai.data.readers import read_table
from cervai.data.survey import survey
from cervai.data.table import SampleTable
from cervai.evaluation.intervals import estimate, weighted_mean
from cervai.evaluation.segmentation import score_mask


def dice(one: np.ndarray, other: np.ndarray) -> float:
    return score_mask(one, other)["dice_cell"]


def agreements(runs: list[cervai.Run], table: SampleTable) -> Iterator[dict[str, object]]:
    """For each test cell, by the models of its own fold."""
    splits = [run.table("split") for run in runs]
    if not splits[0].equals(splits[1]):
        raise SystemExit("The two runs need the same split.")
    tested = splits[0][splits[0]["role"] == "test"]
    for entries in zip(*(run.metrics["models"] for run in runs), strict=True):
        models = [cervai.load(run.path / e["folder"]) for run, e in zip(runs, entries, strict=True)]
        names = tested["image"][tested["fold"] == entries[0]["fold"]]
        part = table.with_rows(table.rows[table.rows["image"].isin(names)])
        for row, (image, mask) in zip(part.rows.itertuples(), part.images_and_masks(), strict=True):
            first, second = (model.masker([image])[0] for model in models if model.masker)
            yield {
                "label": row.label,
                "group": row.group,
                "first and expert": dice(first, mask),
                "second and expert": dice(second, mask),
                "first and second": dice(first, second),
            }


def main() -> None:
    parser = argparse.ArgumentParser("outline_limit", description=__doc__)
    parser.add_argument("runs", nargs=2, type=Path)
    parser.add_argument("data", type=Path)
    given = parser.parse_args()
    table = survey(read_table(given.data)).table
    rows = pd.DataFrame(agreements([cervai.Run(path) for path in given.runs], table))
    scores = rows.drop(columns=["label", "group"])
    print(scores.groupby(rows["label"]).mean().round(3))
    print("Correlation of their Dice with the expert:", scores.corr().iloc[0, 1].round(2))

    def means(weights: np.ndarray) -> dict[str, np.ndarray]:
        return {name: weighted_mean(weights, scores[name].to_numpy()) for name in scores}

    print(pd.DataFrame(estimate(means, rows["group"].to_numpy())).T.round(3))


if __name__ == "__main__":
    main()
