"""The single-cell paper's classifier on its extractor's patches, under either kind of split.

cervai never splits a group. So the patches become a dataset of their own, whose manifest says
what a group is: a slide or, as in the paper, a single patch.
"""

from functools import partial
from pathlib import Path

from PIL import Image

import cervai
from cervai.data.loading.cache import content_key
from cervai.data.table import SampleTable
from cervai.files import read_result_csv, write_csv
from cervai.pipelines.finders import patches
from cervai.pipelines.run_folder import RunFolder
from reproduce.plan import Job
from reproduce.work.parts import cohort_of, store_of, write_run

BY_SLIDE, BY_PATCH = "by_slide.csv", "by_patch.csv"


def _write_dataset(table: SampleTable, folder: Path) -> None:
    names = [f"{number}.png" for number in range(len(table.rows))]
    for name, pixels in zip(names, table.images(), strict=True):
        Image.fromarray(pixels).save(folder / name)
    rows = table.rows[["label", "group"]].assign(image=names)
    write_csv(folder / BY_SLIDE, rows)
    write_csv(folder / BY_PATCH, rows.assign(group=names))


def train(job: Job, leaky: bool) -> None:
    settings, store = job.settings, store_of(job)
    fields = cohort_of(job).table
    table = patches(fields, settings.finder, store, settings.data.crop)
    inputs = [content_key(table), table.rows["group"].tolist()]
    dataset = store.obtain("patches", inputs, partial(_write_dataset, table))
    manifest, out = dataset / (BY_PATCH if leaky else BY_SLIDE), job.folder / "run"
    cervai.train("baseline", manifest, out=out, config=job.recipe)

    # However they were split, the patches of one slide are one piece of evidence.
    slides = read_result_csv(dataset / BY_SLIDE).set_index("image")["group"]
    run = RunFolder(out)
    rows = run.table("predictions.csv")
    rows["group"] = rows["image"].map(slides)
    width, height = fields.rows[["width", "height"]].median()  # Copies are often shrunken.
    note = f"; cut from {len(fields.rows):,} fields of {width:.0f}×{height:.0f} px"
    write_run(job, table, {"predictions.csv": [rows]}, run.metrics()["stages"], note)
