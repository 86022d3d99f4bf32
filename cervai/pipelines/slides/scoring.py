"""Any model that grades slides, against their diagnoses: a slides model, or a screening one."""

from typing import Any

import numpy as np
import pandas as pd

from cervai.data.audit import audit
from cervai.data.labels import severities
from cervai.data.loading.datamodules import AnyDataModule, announce
from cervai.data.slides.reader import read_slides
from cervai.data.slides.survey import GLASS, survey_slides
from cervai.data.slides.table import SlideTable, further_values
from cervai.data.survey import Survey
from cervai.data.table import SampleTable
from cervai.errors import InputError, listing
from cervai.evaluation.classification import Scores
from cervai.evaluation.slides import (
    WITHOUT,
    SlideScores,
    cross_validated_glass,
    gains,
    missed_slides,
)
from cervai.inference.cell_table import CellTable
from cervai.inference.model import Model
from cervai.inference.optics import Optics
from cervai.inference.slide_rule import grade_by_cells
from cervai.pipelines.base import Pipeline, Tables
from cervai.pipelines.scoring import classification_scores
from cervai.pipelines.slides.stored import StoredSlides, each_slide, optics_for, scales_of
from cervai.reporting.attention import Attended, add_attention
from cervai.reporting.examples import Examples

PARTIAL = "some of its images could not be read"
UNGRADED = "ungraded.csv"


def slides_in(table: SampleTable) -> SlideTable:
    assert isinstance(table, SlideTable)
    return table


def glass_of(table: SampleTable) -> pd.DataFrame:
    """A row for each slide: its glass's colour, its group, and whether it is `sick`."""
    slides = table.rows.groupby("slide", sort=False)
    sick = slides["label"].first().isin(table.abnormal or ())
    return slides[GLASS].median().assign(group=slides["group"].first(), sick=sick)


class SlideScoring(Pipeline):
    def read(self, source: AnyDataModule) -> SampleTable:
        settings = self.settings.slides
        return read_slides(source.locate(), source.options, settings.cells and not settings.model)

    def examine(
        self, source: AnyDataModule, table: SampleTable, masks: bool
    ) -> tuple[Survey, dict[str, Any]]:
        found = survey_slides(slides_in(table), source.options.microns)
        found.require_usable(masks=False)
        report = audit(found)
        counts = slides_in(found.table).slides["label"].value_counts()
        for name, entry in report["classes"].items():
            entry["samples"] = int(counts[name])
        # The report has the shortcut by slide, which the audit's by image would only contradict.
        return found, announce(report | {"shortcut": None})

    def score(self, model: Model, table: SampleTable, examples: Examples) -> Tables:
        glass = glass_of(table)
        columns = (glass[name].to_numpy() for name in (GLASS, "sick", "group"))
        p_glass = pd.Series(cross_validated_glass(*columns), glass.index)
        return self.tables(model, slides_in(table), examples, p_glass, model.info.identity)

    def tables(
        self, model: Model, table: SlideTable, examples: Examples, p_glass: pd.Series, key: str
    ) -> Tables:
        """`key` stands for the part of the model that finds and grades cells."""
        info = model.info
        optics = Optics(trained=info.microns, unstated=info.prescale)
        if info.ruler:
            optics = optics_for(table, info.microns, table.scale)
        stored, records, shown = StoredSlides(self.store, table.root, optics), [], []
        for rows in each_slide(table, "Grading slides"):
            known: Any = rows.iloc[0][["slide", "group", "label"]].to_dict()
            answer, places = _graded(model, rows, stored, key)
            if rows["partial"].any() and not answer["review"]:
                answer["review"] = PARTIAL
            records.append(known | answer | {"fields": len(rows)})
            if answer["prediction"]:
                shown.append(Attended.of(records[-1], rows["image"], places))
        found = pd.DataFrame(records)
        found = found.assign(p_glass=found["slide"].map(p_glass))
        ungraded = found.loc[found["prediction"] == "", ["slide", "label", "review"]]
        if len(ungraded) == len(found):
            lines = listing(ungraded["slide"] + ": " + ungraded["review"])
            raise InputError(f"No test slide of {table.root} can be graded:{lines}")
        found = _in_classes_of(table, found.drop(ungraded.index), model)
        add_attention(examples, table.root, shown, found.set_index("slide"))
        return {"predictions.csv": found} | ({UNGRADED: ungraded} if len(ungraded) else {})

    def summarise(self, tables: Tables, table: SampleTable) -> dict[str, Any]:
        rows, sensitivity = tables["predictions.csv"], self.settings.sensitivity
        scores = Scores(rows, table.classes, table.abnormal or (), table.grades)
        order = severities(table.classes)
        ungraded = tables[UNGRADED].drop_duplicates("slide") if UNGRADED in tables else None
        return classification_scores(rows, table) | {
            "segmentation": None,
            "slides": SlideScores(scores, order, sensitivity).estimates(),
            "set_aside_at": sensitivity,
            "missed": missed_slides(scores, order),
            "ungraded": [] if ungraded is None else ungraded.to_dict("records"),
            "gains": gains(scores),
        }


def _graded(
    model: Model, rows: pd.DataFrame, stored: StoredSlides, key: str
) -> tuple[dict[str, Any], pd.DataFrame]:
    """A slide's columns, and its tiles or cells, each with its `weight` and `p_abnormal`."""
    cells = stored.cells(rows, model, key) if model.finder else None
    if not (grader := model.slide_grader):
        assert cells is not None
        by_cells = grade_by_cells(cells.rows, model.info)
        scales = np.take(scales_of(rows, stored.optics), cells.rows["place"])
        places = cells.rows.assign(weight=by_cells.weights, side=(model.info.crop or 0) / scales)
        return _columns(by_cells, model.classes), places
    tiles = CellTable.load(stored.tiles(rows, grader.encoder))
    found = None if cells is None else [cells]
    grade = grader.grade([tiles], found, further_values(rows))
    columns = _columns(grade, grader.classes)
    lesser = {"cells": (model.finder, None), "clinical columns": (grader.clinical, found)}
    for source, (is_used, kept) in lesser.items():
        if is_used:
            without = _columns(grader.grade([tiles], kept), [])
            columns |= {n + WITHOUT[source]: without[n] for n in ("prediction", "p_abnormal")}
    columns |= {"note": grade.note} if grader.clinical else {}
    return columns, tiles.rows.assign(weight=grade.weights[0], p_abnormal=grade.tile_p_abnormal[0])


def _columns(grade: Any, classes: list[str]) -> dict[str, Any]:
    return {
        "prediction": grade.prediction,
        "p_abnormal": grade.p_abnormal,
        **{f"p:{name}": p for name, p in zip(classes, grade.probabilities, strict=False)},
        "flagged": bool(grade.flagged),
        "review": grade.review,
    }


def _in_classes_of(table: SampleTable, found: pd.DataFrame, model: Model) -> pd.DataFrame:
    """The table has the model's classes and perhaps more, or else only normal and abnormal."""
    own = model.slide_grader.info if model.slide_grader else model.info
    if set(own.classes) <= set(table.classes):
        return found.assign(**{f"p:{c}": 0.0 for c in table.classes if c not in own.classes})
    sides = {
        name: np.where(found[name].isin(own.abnormal), "abnormal", "normal")
        for name in found.filter(regex="^prediction")
    }
    binary = {"p:normal": 1 - found["p_abnormal"], "p:abnormal": found["p_abnormal"]}
    kept = found.drop(columns=found.filter(regex="^p:").columns)
    return kept.assign(model_prediction=found["prediction"], **sides, **binary)
