"""Slides drawn from a screening run's test cells: python -m benchmarks.slide_rule RUN

Cells are drawn with replacement, so a large slide repeats the same few mistakes.
"""

import argparse
from pathlib import Path

import numpy as np
import pandas as pd

import cervai
from cervai.evaluation.decision import ABNORMAL_FROM
from cervai.inference.slide_rule import SURE, grade_by_cells

DRAWS = 20
# How many cells a slide has, and how many of them are HSIL.
KINDS = [(50, 0), (500, 0), (5000, 0), (50_000, 0), (50_000, 3), (50_000, 250), (50_000, 1000)]


def main() -> None:
    parser = argparse.ArgumentParser("slide_rule", description=__doc__)
    parser.add_argument("run", type=Path)
    run = cervai.Run(parser.parse_args().run)
    cells, info = run.table("predictions").fillna({"review": ""}), run.model.info
    normal, hsil = cells[~cells["label"].isin(info.abnormal)], cells[cells["label"] == "HSIL"]
    if normal.empty or hsil.empty:
        raise SystemExit("The run's test rows need normal cells, and cells labelled HSIL.")
    called, sure = ((normal["p_abnormal"] >= limit).mean() for limit in (ABNORMAL_FROM, SURE))
    print(f"{len(normal)} normal and {len(hsil)} HSIL cells. The divisor is {info.discount:g}.")
    print(f"Of the normal ones, {called:.1%} are called abnormal, and {sure:.1%} reach {SURE}.")

    random, rows = np.random.default_rng(0), []
    for count, lesion in KINDS * DRAWS:
        parts = (normal, count - lesion), (hsil, lesion)
        slide = pd.concat(pool.sample(n, replace=True, random_state=random) for pool, n in parts)
        grade = grade_by_cells(slide, info)
        rows.append((count, lesion, grade.p_abnormal, grade.prediction, not grade.flagged))
    slides = pd.DataFrame(rows, columns=["cells", "HSIL", "score", "abnormal", "set aside"])
    slides["abnormal"] = slides["abnormal"].isin(info.abnormal)
    print(slides.groupby(["cells", "HSIL"]).mean().round(2))


if __name__ == "__main__":
    main()
