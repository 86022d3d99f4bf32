"""Scoring the cervigram pipeline: by image, by case, and by lesion pixel."""

from collections.abc import Sequence
from typing import Any

import pandas as pd

from cervai.data.table import SampleTable
from cervai.evaluation import cervigrams
from cervai.evaluation.classification import Scores
from cervai.imaging.cervigram.maps import step_pictures
from cervai.inference.framing import transform_in
from cervai.inference.model import Model
from cervai.pipelines.results import Results
from cervai.pipelines.run_folder import RunFolder
from cervai.pipelines.stages import Stages
from cervai.reporting.examples import Example, Examples, thumbnail

SHOWN = 6


class CervigramResults(Results):
    def score(self, model: Model, test: SampleTable, stages: Stages) -> dict[str, pd.DataFrame]:
        predictions = self.graded(model, test)
        tables = case_tables(model, test, predictions, model.classes, self.examples)
        return tables | {"predictions.csv": predictions.assign(case=test.rows["given_group"])}

    def scores(self, run: RunFolder) -> dict[str, Any]:
        table, images = self.data.cohort.table, run.table("predictions.csv")
        return super().scores(run) | case_scores(run, images, table.classes, table.abnormal or ())


def case_tables(
    model: Model,
    table: SampleTable,
    predictions: pd.DataFrame,
    classes: Sequence[str],
    examples: Examples,
) -> dict[str, pd.DataFrame]:
    if not examples.steps:
        likeliest = predictions.sort_values("p_abnormal", ascending=False).index[:SHOWN]
        _illustrate(model, table.with_rows(table.rows.loc[likeliest]), examples)
    images = predictions.assign(case=table.rows["given_group"])
    tables = {"cases.csv": cervigrams.by_case(images, classes, table.abnormal or ())}
    if model.info.lesions and table.has_masks:
        masked = table.masked()
        guesses: Any = (found.mask for found in model.run(masked.images()))
        truths = (truth for _, truth in masked.images_and_masks())
        counts = pd.DataFrame(map(cervigrams.count_pixels, truths, guesses), masked.rows.index)
        tables["lesions.csv"] = masked.rows[["image", "group"]].join(counts)
    return tables


def _illustrate(model: Model, table: SampleTable, examples: Examples) -> None:
    spec = model.classifiers[0].spec
    for name, image in zip(table.rows["image"], table.images(), strict=True):
        if not examples.steps:
            steps = {"Photograph": image}
            if transform := transform_in(spec):
                steps = step_pictures(image, spec["size"], transform)
            examples.steps = [Example(name, title, [thumbnail(p)]) for title, p in steps.items()]
        [found] = model.run([image])
        if found.mask is not None and found.mask.any():
            pictures = [thumbnail(image), thumbnail(image, found.mask)]
            examples.lesions.append(Example(name, "called abnormal", pictures))


def case_scores(
    run: RunFolder, images: pd.DataFrame, classes: Sequence[str], abnormal: Sequence[str]
) -> dict[str, Any]:
    found = cervigrams.score_cases(Scores(run.table("cases.csv"), classes, abnormal))
    if abnormal:
        found |= cervigrams.detection_indices(Scores(images, classes, abnormal))
    if (run.path / "lesions.csv").exists():
        found |= cervigrams.score_lesions(run.table("lesions.csv"))
    return {"cervigram": found}
