"""What the pipelines on whole fields share: a cell finder, trained or borrowed."""

from collections.abc import Mapping
from dataclasses import replace
from typing import Any, Self

import numpy as np

from cervai.config.recipes import load_settings
from cervai.console import say
from cervai.data.sparse_marks import learns_from_sparse_marks, taken_as_sparse
from cervai.data.table import SampleTable
from cervai.evaluation.screening import RECALL, SPARSE
from cervai.inference.finding import Finder, ThresholdFinder
from cervai.inference.model import Model
from cervai.inference.ruler import Ruler
from cervai.pipelines.base import Pipeline, Tables
from cervai.pipelines.finders import train_finder
from cervai.pipelines.further_data import saved_finder
from cervai.pipelines.idle import Idle
from cervai.pipelines.rulers import fit_ruler
from cervai.pipelines.run_data import RunData
from cervai.pipelines.seen import Seen
from cervai.pipelines.stages import Stages, TrainVal
from cervai.reporting.examples import Examples
from cervai.reporting.methods import epochs_of, network_of

USUAL_NUCLEUS = 24  # Its diameter in pixels, for which the default zoom and radius are chosen.
UNCHECKED = "Whether it had learned from the test fields was not checked."


class FieldsPipeline(Pipeline):
    """Each kind adds what it does with the found cells, and scores that in `tables`."""

    def learns_finder(self, table: SampleTable) -> bool:
        settings = self.settings.finder
        return table.marked and settings.method != "thresholds" and not settings.model

    def check(self, data: RunData) -> RunData:
        if path := self.settings.finder.model:
            data = replace(data, saved_finder=saved_finder(path, data.cohort, self.trust))
        sparse = frozenset(f for f in data.cohort.split.folds if self._is_sparse(data.learning(f)))
        if sparse and self.settings.finder.marks == "auto":
            say("  If most nuclei are marked after all, add --finder.marks complete.")
        return replace(data, sparse=sparse)

    def _is_sparse(self, rows: TrainVal) -> bool:
        settings = self.settings.finder
        if settings.marks != "auto":
            return settings.marks == "sparse" and rows.train.marked
        return learns_from_sparse_marks(rows.train, rows.val, settings.zoom)

    def for_nuclei_of(self, size: float | None, *names: str) -> Self:
        """With the finder's `zoom` or `radius` fitted to them, unless the user chose those."""
        finder, usual = self.settings.finder, load_settings(pipeline=self.name).finder
        # In whole powers of √2, so that ordinary fields keep the defaults.
        factor = 2 ** (int(2 * np.log2(USUAL_NUCLEUS / (size or USUAL_NUCLEUS))) / 2)
        fitted = {"zoom": np.clip(usual.zoom * factor, 0.1, 2), "radius": usual.radius / factor}
        free = (name for name in names if getattr(finder, name) == getattr(usual, name))
        finder = finder.model_copy(update={name: round(float(fitted[name]), 3) for name in free})
        return replace(self, settings=self.settings.model_copy(update={"finder": finder}))

    def sections(self, data: RunData) -> list[str]:
        return ["finder"] * self.learns_finder(data.cohort.table)

    def idle(self, data: RunData) -> Idle:
        points = "x" in data.cohort.table.rows
        return {
            "finder.method": None,
            "finder.model": None,
            "segmenter.model": None,
            "finder.marks": None if data.cohort.table.marked else "no field is marked cell by cell",
            "finder.patches": "only weak labels take a sample of patches" if points else None,
            "finder.radius": None if points else "there are no marks to match",
        }

    def data_key(self, data: RunData) -> list[Any]:
        return super().data_key(data) + [each.key for each in data.borrowed]

    def finder(self, data: RunData, stages: Stages) -> tuple[Finder, dict[str, float]]:
        """With its scores on the validation fields."""
        if data.saved_finder:
            return data.saved_finder.finder, {}
        if self.learns_finder(data.cohort.table):
            rows = self.fields(data, stages.fold)
            others = tuple(filter(None, map(self._marked_fields, rows.others)))
            return train_finder(replace(rows, others=others), stages, stages.fold in data.sparse)
        return ThresholdFinder(), {}

    def ruler(self, finder: Finder, data: RunData, stages: Stages) -> Ruler | None:
        if not self.settings.finder.estimates_scale:
            return None
        return fit_ruler(finder, data.learning(stages.fold), stages.seed)

    def fields(self, data: RunData, fold: int) -> TrainVal:
        """What that fold learns from."""
        return data.learning(fold)

    def _marked_fields(self, rows: TrainVal) -> TrainVal | None:
        """The part of a further dataset that the finder can learn from."""
        rows = replace(rows, train=rows.train.fully_marked(), val=rows.val.fully_marked())
        if rows.train.rows.empty or rows.val.rows.empty:
            say(f"  {rows.train.root} has too few fully marked fields to teach the finder.")
            return None
        settings = self.settings.finder
        return replace(
            rows,
            sparse=taken_as_sparse(settings.marks, rows.train, settings.zoom, str(rows.train.root)),
        )

    def seen(self, data: RunData, fold: int) -> Seen:
        seen = data.seen(fold)
        for each in data.borrowed:
            seen = seen.after(each.seen)
        return seen

    def facts(self, data: RunData) -> dict[str, Any]:
        saved = data.saved_finder
        return {
            "saved_finder": saved and saved.trained_on,
            "saved_finder_unchecked": bool(saved and not saved.seen),
        }

    def methods(self, metrics: Mapping[str, Any]) -> list[str]:
        settings = self.settings.finder
        matched = f"Found and marked cells were matched one to one within {settings.radius:g} px."
        if saved := metrics["saved_finder"]:
            reused = f"Cells were found by a saved finder, of a run on {saved}."
            return [reused, *[UNCHECKED] * metrics["saved_finder_unchecked"], matched]
        if not (records := [each for each in metrics["stages"] if each["stage"] == "find"]):
            weak = "Patches took their whole image's label (weak labels)."
            cut = "Cells were cut out by three thresholds on saturation, and a watershed."
            return [cut, weak if metrics["weak"] else matched]
        network = network_of(settings, f"a feature pyramid on {settings.encoder}")
        chosen = "its threshold was chosen by F1 on validation fields"
        if metrics.get(SPARSE):
            chosen = (
                "as marks were sparse, unmarked spots that looked like nuclei were left out of its "
                f"loss, and its threshold was chosen to find {RECALL:.0%} of the validation marks"
            )
        return [
            f"The cell finder ({network}) learned from tiles of fields at {settings.zoom:g} times "
            f"their size for {epochs_of(records)}, and {chosen}.",
            matched,
        ]

    def score(self, model: Model, table: SampleTable, examples: Examples) -> Tables:
        zoom = getattr(model.finder, "zoom", self.settings.finder.zoom)
        sparse = taken_as_sparse(self.settings.finder.marks, table, zoom)
        return self.tables(model, table, examples, sparse)

    def score_fold(self, model: Model, data: RunData, fold: int, examples: Examples) -> Tables:
        test = data.cohort.split.part(fold, "test")
        return self.tables(model, test, examples, fold in data.sparse)

    def tables(self, model: Model, table: SampleTable, examples: Examples, sparse: bool) -> Tables:
        """The scores' rows. `sparse` says that few of these fields' nuclei are marked."""
        raise NotImplementedError
