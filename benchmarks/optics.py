"""How a screening model finds and grades cells under other optics, with no scale given.

    python -m benchmarks.optics RUN FIELDS [--nuclei DATASET]

FIELDS is the dataset of RUN, whose test fields are resized, dimmed or made grey. DATASET is another
laboratory's, with `images/F.jpg` and `nuclei/F.png`, as BTTFA has.
"""

import argparse
import tempfile
from collections.abc import Callable
from functools import partial
from pathlib import Path

import numpy as np
import pandas as pd
from PIL import Image
from skimage.measure import label, regionprops

import cervai
from cervai.errors import InputError
from cervai.evaluation.screening import match_cells, score_cells, score_finding
from cervai.imaging.geometry import rescaled
from cervai.imaging.reading import read_image
from cervai.inference.image_status import CLEAR
from cervai.inference.model import Model
from cervai.inference.scale_estimates import batch_scale
from cervai.reporting.wording import with_interval

NUCLEI_RADIUS = 8
Change = Callable[[np.ndarray], np.ndarray]
CHANGES: dict[str, tuple[float, Change]] = {
    "half size": (0.5, partial(rescaled, scale=0.5)),
    "double size": (2, partial(rescaled, scale=2)),
    "dim and yellow": (1, lambda pixels: (pixels * (0.55, 0.5, 0.4)).astype(np.uint8)),
    "grey": (1, lambda pixels: np.asarray(Image.fromarray(pixels).convert("L"))),
}


def matched(marks: pd.DataFrame, cells: pd.DataFrame, radius: float) -> pd.DataFrame:
    return pd.concat(
        match_cells(rows, cells[cells["image"] == name], radius).assign(group=name)
        for name, rows in marks.groupby("image")
    )


def alone(model: Model, folder: Path, size: float) -> str:
    """How the scale comes out if each field is given by itself."""
    errors, asked = [], 0
    for path in sorted(folder.iterdir()):
        try:
            errors.append(size * batch_scale(model, [(path, 0)]).factor)
        except InputError:
            asked += 1
    return f"{min(errors):.2f} to {max(errors):.2f} times the right scale, asked for {asked}"


def changed(run: Path, fields: Path, title: str, work: Path) -> None:
    model, (size, change) = cervai.load(run), CHANGES[title]
    marks = pd.read_csv(run / "split.csv").query("fold == 0 and role == 'test'")
    names = {name: f"{number}.bmp" for number, name in enumerate(marks["image"].unique())}
    (work / "in").mkdir(parents=True)
    for name, new in names.items():
        Image.fromarray(change(read_image(fields / name))).save(work / "in" / new)
    marks = marks.assign(image=marks["image"].map(names), x=marks["x"] * size, y=marks["y"] * size)
    results = cervai.screen(model, work / "in", out=work / "out", settle=0, quiet=True)
    rows = matched(marks, results.table("cells"), (model.info.radius or 0) * size)
    scores, images = score_cells(rows, model.info.abnormal), results.table("images")
    sick = images["image"].isin(marks["image"][marks["label"].isin(model.info.abnormal)])
    print(f"{title}: {images['notes'].dropna().value_counts().to_dict()}")
    for name in ("finding_f1", "chain_sensitivity_at_90"):
        print(f"  {name} {with_interval(scores[name])}")
    print(f"  {(images['status'][sick] == CLEAR).sum()} of {sick.sum()} abnormal fields read clear")
    if size != 1:
        print(f"  one at a time: {alone(model, work / 'in', size)}", flush=True)


def foreign(run: Path, dataset: Path, work: Path) -> None:
    results = cervai.screen(run, dataset / "images", out=work, quiet=True)
    marks = pd.DataFrame(
        {"image": path.name, "x": spot.centroid[1], "y": spot.centroid[0], "label": "cell"}
        for path in sorted((dataset / "images").iterdir())
        for spot in regionprops(label(read_image(dataset / f"nuclei/{path.stem}.png")[..., 0] > 0))
    )
    print(f"{dataset.name}: {results.table('images')['notes'].value_counts().to_dict()}")
    for name, score in score_finding(matched(marks, results.table("cells"), NUCLEI_RADIUS)).items():
        print(f"  {name} {with_interval(score)}", flush=True)


def main() -> None:
    parser = argparse.ArgumentParser(description=__doc__)
    parser.add_argument("run", type=Path)
    parser.add_argument("fields", type=Path)
    parser.add_argument("--nuclei", type=Path)
    parser.add_argument("--only", nargs="*", choices=CHANGES, default=list(CHANGES))
    given = parser.parse_args()
    with tempfile.TemporaryDirectory() as scratch:
        if given.nuclei:
            foreign(given.run, given.nuclei, Path(scratch, "foreign"))
        for title in given.only:
            changed(given.run, given.fields, title, Path(scratch, title))


if __name__ == "__main__":
    main()
