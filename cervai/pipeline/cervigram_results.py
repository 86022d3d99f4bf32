"""Scoring the cervigram pipeline: by image, by case, and by lesion pixel."""

from typing import Any

import pandas as pd

from cervai.data.table import SampleTable
from cervai.evaluation import cervigrams
from cervai.evaluation.classification import Scores
from cervai.files import write_csv
from cervai.imaging.cervigram import step_pictures
from cervai.inference.framing import transform_in
from cervai.inference.model import Model
from cervai.pipeline.results import Results
from cervai.pipeline.run_folder import RunFolder
from cervai.pipeline.stages import Stages
from cervai.reporting.examples import Example, thumbnail

SHOWN = 6


class CervigramResults(Results):
    def score(self, model: Model, test: SampleTable, stages: Stages) -> dict[str, pd.DataFrame]:
        predictions = self.graded(model, test).assign(case=test.rows["given_group"])
        if not self.examples.steps:
            self._illustrate(model, test.with_rows(test.rows.loc[_likeliest(predictions)]))
        if not (model.info.lesions and test.has_masks):
            return {"predictions.csv": predictions}
        masked = test.masked()
        pairs = zip(masked.images_and_masks(), model.run(masked.images()), strict=True)
        counts = [cervigrams.count_pixels(truth, found.mask) for (_, truth), found in pairs]  # type: ignore[arg-type]
        lesions = masked.rows[["image", "group"]].join(pd.DataFrame(counts, masked.rows.index))
        return {"predictions.csv": predictions, "lesions.csv": lesions}

    def _illustrate(self, model: Model, table: SampleTable) -> None:
        spec = model.classifiers[0].spec
        for name, image in zip(table.rows["image"], table.images(), strict=True):
            if not self.examples.steps:
                steps = {"Photograph": image}
                if transform := transform_in(spec):
                    steps = step_pictures(image, spec["size"], transform)
                self.examples.steps = [Example(name, t, [thumbnail(p)]) for t, p in steps.items()]
            [found] = model.run([image])
            if found.mask is not None and found.mask.any():
                pictures = [thumbnail(image), thumbnail(image, found.mask)]
                self.examples.lesions.append(Example(name, "called abnormal", pictures))

    def write(self, run: RunFolder) -> None:
        super().write(run)
        table = self.study.cohort.table
        cases = cervigrams.by_case(
            run.table("predictions.csv"), table.classes, table.abnormal or ()
        )
        write_csv(run.path / "cases.csv", cases)

    def scores(self, run: RunFolder) -> dict[str, Any]:
        table = self.study.cohort.table
        images, cases = (
            Scores(run.table(name), table.classes, table.abnormal or ())
            for name in ("predictions.csv", "cases.csv")
        )
        found = cervigrams.score_cases(cases)
        if table.abnormal:
            found |= cervigrams.detection_indices(images)
        if "lesions.csv" in self.tables:
            found |= cervigrams.score_lesions(run.table("lesions.csv"))
        return super().scores(run) | {"cervigram": found}


def _likeliest(predictions: pd.DataFrame) -> pd.Index:
    return predictions.sort_values("p_abnormal", ascending=False).index[:SHOWN]
