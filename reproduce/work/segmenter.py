"""A variant's segmenter, and its GAN if it has one, with no classifier after them."""

from dataclasses import replace

import pandas as pd

from cervai.data.splits import hold_out
from cervai.data.table import SampleTable
from cervai.pipelines.scoring import mask_rows
from cervai.pipelines.variants import VARIANTS
from reproduce.plan import Job
from reproduce.work.parts import cohort_of, each_fit, with_repeat, write_run


def one_part(table: SampleTable, parts: int, seed: int) -> SampleTable:
    """One of so many parts of the groups, repeated to about the whole's length.

    The epochs, the validations and the share of generated images then stay those of the whole.
    """
    rows = table.rows[hold_out(table.rows, seed, parts)]
    copies = round(len(table.rows) / len(rows))
    return table.with_rows(pd.concat([rows] * copies, ignore_index=True))


def train(job: Job, parts: int = 1) -> None:
    cohort, scores, records, note = cohort_of(job), [], [], ""
    for stages in each_fit(job, cohort):
        rows = cohort.learning(stages.fold)
        if parts > 1:
            rows = replace(rows, train=one_part(rows.train, parts, job.settings.seed))
            images, groups = rows.train.rows[["image", "group"]].nunique()
            note = note or f"; learns from {images} cells of {groups} groups, repeated"
        drawn = [stages.generate(rows)] if VARIANTS[job.pipeline].gan_feeds else []
        masker = stages.segment(rows, drawn).masker
        test = cohort.split.part(stages.fold, "test")
        scores.append(with_repeat(mask_rows(masker, test), stages))
        records += stages.records
    write_run(job, cohort.table, {"segmentation.csv": scores}, records, note)
