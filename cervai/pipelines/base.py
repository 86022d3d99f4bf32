"""What every kind of pipeline does: check its data, fit a fold, and score a model."""

from collections.abc import Mapping
from dataclasses import dataclass, field, replace
from pathlib import Path
from typing import Any

import pandas as pd

from cervai.config.settings import Settings
from cervai.console import say
from cervai.data.demo import write_demo
from cervai.data.labels import require_abnormal
from cervai.data.loading.cache import content_key
from cervai.data.loading.datamodules import AnyDataModule
from cervai.data.options import DataOptions
from cervai.data.readers import read_table
from cervai.data.splits import Shares, Split, extended_split, make_split, read_split
from cervai.data.survey import Survey
from cervai.data.table import SampleTable
from cervai.errors import InputError
from cervai.inference.calibration import Calibration
from cervai.inference.model import Model, ModelInfo
from cervai.pipelines.calibrating import calibrated
from cervai.pipelines.further_data import all_binary
from cervai.pipelines.idle import Idle
from cervai.pipelines.magnification import stated_scale
from cervai.pipelines.run_data import Cohort, RunData
from cervai.pipelines.scoring import classification_scores, prediction_rows
from cervai.pipelines.seen import Seen
from cervai.pipelines.stages import Stages
from cervai.reporting.examples import Examples
from cervai.store import Store

# A file's name, and its rows.
Tables = dict[str, pd.DataFrame]


@dataclass(frozen=True)
class Pipeline:
    """By itself, a classifier on the untouched images. Each kind overrides what it adds."""

    name: str
    settings: Settings
    store: Store
    trust: set[str] = field(default_factory=set)  # Modules that a saved model may import.

    # Reading a dataset, to train on or to evaluate on.

    def write_demo(self, folder: Path) -> None:
        write_demo(folder)

    def read(self, source: AnyDataModule) -> SampleTable:
        return self.labelled(source.read())

    def examine(
        self, source: AnyDataModule, table: SampleTable, masks: bool
    ) -> tuple[Survey, dict[str, Any]]:
        """Open every file once. Gives the audit's report too."""
        return source.examine(table, masks, self.masks_may_be_empty)

    def labelled(self, table: SampleTable) -> SampleTable:
        """With what this kind knows about the classes."""
        return table

    def reads_masks(self, table: SampleTable) -> bool:
        return False

    @property
    def masks_may_be_empty(self) -> bool:
        return False

    # Training.

    def check_table(self, table: SampleTable) -> SampleTable:
        """Refuse a dataset of the wrong kind before its images are read."""
        if set(require_abnormal(table)) == set(table.classes):
            note = "No class is normal, so there are no normal/abnormal scores."
            table = replace(table, abnormal=()).with_note(note)
        if len(table.classes) < 2:
            raise InputError(
                f"{table.root} has only the class {table.classes[0]}, and a classifier needs two. "
                "Give the folder that holds all the class folders."
            )
        return table

    def split(self, table: SampleTable) -> Split:
        settings = self.settings
        shares = Shares(settings.test_share, settings.val_share)
        if settings.split is None:
            return make_split(table, settings.folds, settings.seed, shares)
        grows = settings.new_rows == "learn" if settings.new_rows else bool(settings.init)
        read = extended_split if grows else read_split
        split = read(table, settings.split, settings.seed, shares)
        if settings.folds not in (1, len(split.folds)):
            raise InputError(f"{settings.split} has {len(split.folds)} folds. Leave out --folds.")
        for note in split.table.notes[len(table.notes) :]:
            say(f"  {note}")
        return split

    def refuse_further_datasets(self) -> None:
        if self.settings.data.also:
            raise InputError("This pipeline learns from one dataset. Leave out data.also.")

    def read_further(self, path: Path, options: DataOptions) -> SampleTable:
        """One of `data.also`."""
        return read_table(path, options)

    def in_common(self, tables: list[SampleTable]) -> list[SampleTable]:
        """The run's own dataset and the further ones, under the same classes."""
        return all_binary(tables)

    def further_split(self, table: SampleTable, main: Cohort) -> Split:
        """Of a surveyed further dataset, at the magnification of the run's own."""
        scale = stated_scale(table, main.table.microns) or 1
        return make_split(replace(table, scale=scale), seed=self.settings.seed)

    def check(self, data: RunData) -> RunData:
        """Refuse what would fail only after hours of training, and add what else it needs."""
        return data

    def sections(self, data: RunData) -> list[str]:
        """Those of the settings that it trains."""
        return ["classifier"]

    def idle(self, data: RunData) -> Idle:
        """Beyond its sections: the keys that only it takes, under None, or why it ignores one."""
        return {}

    def data_key(self, data: RunData) -> list[Any]:
        """Changes with anything in the data that could change the result."""
        table, split = data.cohort.table, data.cohort.split.as_rows()
        return [content_key(table), table.abnormal, table.grades, split.to_numpy().tolist()]

    def fit(self, data: RunData, stages: Stages) -> tuple[Model, Seen]:
        rows = data.learning(stages.fold)
        model = self.model(data, stages.classify(rows), crop=rows.crop)
        return calibrated(model, rows, self.settings.sensitivity), data.seen(stages.fold)

    def model(self, data: RunData, classifiers: list[Any], **info: Any) -> Model:
        """Not yet calibrated."""
        known = {"variant": self.name, "trained_on": data.describe()}
        classifier = self.settings.classifier
        ways = classifier.picked("turns", "turn_from") | {"averaged": classifier.ensemble == "mean"}
        described = ModelInfo.of(data.cohort.table, **known | ways | info)
        return Model(described, classifiers, Calibration(described.is_abnormal))

    def methods(self, metrics: Mapping[str, Any]) -> list[str]:
        """Its own sentences for the methods paragraph."""
        return []

    def facts(self, data: RunData) -> dict[str, Any]:
        """Its own entries in `metrics.json`."""
        return {}

    # Scoring, for a run and for `evaluate` alike.

    def graded(self, model: Model, table: SampleTable) -> SampleTable:
        """The samples that the classifier is given."""
        return table

    def score(self, model: Model, table: SampleTable, examples: Examples) -> Tables:
        predictions = prediction_rows(model, table, model.run(table.images()))
        examples.add_mistakes(model, table, predictions)
        return {"predictions.csv": predictions}

    def score_fold(self, model: Model, data: RunData, fold: int, examples: Examples) -> Tables:
        return self.score(model, data.cohort.split.part(fold, "test"), examples)

    def summarise(self, tables: Tables, table: SampleTable) -> dict[str, Any]:
        """The scores in `metrics.json`."""
        return classification_scores(tables["predictions.csv"], table) | {"segmentation": None}
