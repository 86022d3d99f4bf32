"""What a finder learns from a fifth of the marks: python -m benchmarks.sparse_marks FIELDS OUT

FIELDS is fully marked. Its marks are thinned at random for training, and each finder is scored
against all those of the test fields.
"""

import argparse
from pathlib import Path

import pandas as pd

import cervai
from benchmarks.optics import matched
from cervai.data.readers import read_table
from cervai.data.splits import make_split
from cervai.data.survey import survey
from cervai.evaluation.screening import score_finding
from cervai.files import write_csv
from cervai.imaging.slides import open_scan
from cervai.inference.finding import find_all
from cervai.inference.model import Model
from cervai.reporting.wording import with_interval

KEPT = 0.2
# Only the finder is scored, so the classifier is hardly trained.
SETTINGS = {"finder.step_budget": 1200, "finder.estimates_scale": False, "classifier.epochs": 1}


def print_scores(model: Model, marks: pd.DataFrame) -> None:
    assert model.finder and model.info.radius
    cells = []
    for name in marks["image"].unique():
        with open_scan(Path(name)) as scan:
            cells += [(name, cell.x, cell.y) for cell in find_all(model.finder, scan)]
    rows = matched(marks, pd.DataFrame(cells, columns=["image", "x", "y"]), model.info.radius)
    abnormal = score_finding(rows[rows["label"].isin(model.info.abnormal)])["finding_recall"]
    for name, score in (score_finding(rows) | {"abnormal_found": abnormal}).items():
        print(f"  {name} {with_interval(score)}", flush=True)


def main() -> None:
    parser = argparse.ArgumentParser("sparse_marks", description=__doc__)
    parser.add_argument("fields", type=Path)
    parser.add_argument("out", type=Path)
    given = parser.parse_args()
    table = survey(read_table(given.fields)).table
    rows = make_split(table).as_rows().drop(columns="fold")
    rows["image"] = [str((table.root / name).absolute()) for name in rows["image"]]
    manifest = given.out / "data/manifest.csv"
    write_csv(manifest, rows.groupby("role").sample(frac=KEPT, random_state=0))
    for marks in ("complete", "auto"):
        settings, out = SETTINGS | {"finder.marks": marks}, given.out / marks
        cervai.train("screening", manifest, out=out, settings=settings, quiet=True)
        print(f"finder.marks {marks}: sparse is {cervai.Run(out).metrics['sparse_marks']}")
        print_scores(cervai.load(out), rows[rows["role"] == "test"])


if __name__ == "__main__":
    main()
