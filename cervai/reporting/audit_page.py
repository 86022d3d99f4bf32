"""The audit's page."""

from functools import partial
from pathlib import Path
from typing import Any

import pandas as pd

from cervai.data.slides.table import SlideTable
from cervai.data.stain import Stain
from cervai.data.table import SampleTable
from cervai.reporting import audit_pictures as pictures
from cervai.reporting.audit_findings import Finding, headline
from cervai.reporting.galleries import Example
from cervai.reporting.outlines import given_outlines
from cervai.reporting.palette import class_colours
from cervai.reporting.rendering import write_page
from cervai.reporting.saving import save_figure
from cervai.reporting.stain_figure import stain_figure

MOST_SHOWN = 18  # Of each kind of finding.
COPIES_SHOWN = 4


def _marks_of(table: SampleTable) -> SampleTable | None:
    """The marked cells of the images that could be read."""
    if isinstance(table, SlideTable) and (marks := table.marks):
        return marks.with_rows(marks.rows[marks.rows["image"].isin(table.rows["image"])])
    return table if "x" in table.rows and "outline" not in table.rows else None


def _real_fields(table: SampleTable) -> SampleTable:
    """Composites can far outnumber them."""
    real = table.rows[~table.rows["composite"]]
    return table.with_rows(real) if len(real) else table


def write_audit_page(
    folder: Path, audit: dict[str, Any], findings: list[Finding], table: SampleTable, stain: Stain
) -> None:
    def picture(image: str) -> list[str]:
        return pictures.file_pictures(table, image)[:1] if image in readable else []

    def caption(each: dict[str, Any]) -> str:
        facts = each["labels"] | {"group": each["group"]}
        return ", ".join(f"{name} {value}" for name, value in facts.items())

    def gallery(images: list[dict[str, Any]]) -> list[Example]:
        return [Example(e["image"], caption(e), picture(e["image"])) for e in images[:COPIES_SHOWN]]

    def problems(key: str) -> list[Example]:
        first = audit[key][:MOST_SHOWN]
        return [Example(each["image"], each["message"], picture(each["image"])) for each in first]

    readable, is_outlined = set(table.rows["image"]), "outline" in table.rows
    marks = _marks_of(table)
    colours = class_colours(marks.classes, marks.abnormal or ()) if marks else {}
    draw = partial(stain_figure, stain, table.classes, table.abnormal or ())
    # Outlined cells have no classes for a tint to tell.
    figure = None if is_outlined else save_figure(folder, "stain", audit["synthetic"], draw)
    write_page(
        "audit.html",
        folder,
        audit=audit,
        name=table.title,
        synthetic=audit["synthetic"],
        headline=headline(findings),
        findings=findings,
        most=MOST_SHOWN,
        stain=stain,
        stain_figure=figure,
        group_sizes=pd.Series(audit["groups"]).sort_values(ascending=False, kind="stable"),
        unit=table.unit,
        cut_out=bool(table.crop),
        galleries={} if is_outlined else pictures.class_galleries(table),
        fields=pictures.marked_fields(marks, colours) if marks else [],
        colours=colours,
        outlines=given_outlines(_real_fields(table)) if is_outlined else [],
        masks=pictures.outlined_masks(table) if audit["mask_values"] else [],
        conflicts=[gallery(each["images"]) for each in audit["label_conflicts"][:MOST_SHOWN]],
        copies=[(e["identical"], gallery(e["images"])) for e in audit["duplicates"][:MOST_SHOWN]],
        faults=problems("faults"),
        mask_problems=problems("mask_problems"),
    )
