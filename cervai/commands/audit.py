"""`cervai audit`: a dataset's findings, as JSON and as a page."""

from collections.abc import Callable, Mapping
from dataclasses import dataclass
from pathlib import Path
from typing import Any

from cervai.commands.results import PathLike
from cervai.config.recipes import data_options
from cervai.console import quietly, say
from cervai.data.audit import audit as audit_of
from cervai.data.labels import with_verdict
from cervai.data.left_out import write_errors
from cervai.data.options import DataOptions
from cervai.data.readers import read_table
from cervai.data.readers.outlines import read_outlines
from cervai.data.slides.detection import read_as_it_is
from cervai.data.slides.reader import read_slides
from cervai.data.slides.survey import survey_slides
from cervai.data.slides.table import SlideTable
from cervai.data.stain import stain_of, stain_report
from cervai.data.survey import survey
from cervai.data.table import SampleTable
from cervai.errors import require_one_of
from cervai.files import write_json
from cervai.outputs import staged
from cervai.pipelines import KINDS
from cervai.reporting.audit_findings import headline, ranked_findings
from cervai.reporting.audit_page import write_audit_page


@dataclass(frozen=True)
class Reading:
    """How a pipeline takes a dataset. `photographs` have lesions for masks, and no glass."""

    read: Callable[[Path, DataOptions], SampleTable] = read_table
    photographs: bool = False
    two_classes_are_verdicts: bool = False  # Such as low and high.


READINGS = {
    None: Reading(read_as_it_is, two_classes_are_verdicts=True),
    "cervigram": Reading(photographs=True, two_classes_are_verdicts=True),
    "outlines": Reading(read_outlines),
    "slides": Reading(read_slides),
}


def audit(
    data: PathLike,
    *,
    out: PathLike,
    pipeline: str | None = None,
    settings: Mapping[str, Any] | None = None,
    quiet: bool = False,
) -> dict[str, Any]:
    """Check a dataset for duplicates, faults and shortcuts. Returns the contents of `audit.json`.

    Args:
        data: The dataset's folder or manifest.
        out: A new folder for the findings and their page.
        pipeline: Read the dataset as this pipeline would: `slides` counts fields by their slide,
            and `cervigram` takes masks for lesions. By default the files decide.
        settings: How to read the dataset, such as `{"data.masks": "masks"}`.
        quiet: Print nothing.
    """
    options = data_options(settings)
    if pipeline is not None:
        require_one_of("pipeline", pipeline, KINDS)
    with quietly(quiet):
        reading = READINGS.get(pipeline, Reading())
        table = reading.read(Path(data), options)
        if reading.two_classes_are_verdicts:
            table = with_verdict(table)
        with staged(Path(out), Path(data)) as work:
            table, report = _examined(table, options, lesions=reading.photographs)
            stain = stain_of(table, on_glass=not reading.photographs)
            report["stain"] = stain_report(stain, table.abnormal)
            findings = ranked_findings(report, given_split="role" in table.rows)
            write_json(work / "audit.json", report)
            write_errors(work, table.left_out)
            write_audit_page(work, report, findings, table, stain)
        lines = [report["dataset"], headline(findings), *findings, Path(out, "report.html")]
        say("\n  ".join(map(str, lines)))
    return report


def _examined(
    table: SampleTable, options: DataOptions, lesions: bool
) -> tuple[SampleTable, dict[str, Any]]:
    if not isinstance(table, SlideTable):
        found = survey(table, lesions=lesions, microns=options.microns)
        return found.table, audit_of(found)
    found = survey_slides(table, options.microns)
    # The stain's AUROC is the shortcut by slide, which one by image would only contradict.
    report = audit_of(found)
    report["shortcut"] = None
    for name, count in found.table.rows.groupby("label")["slide"].nunique().items():
        report["classes"][name]["samples"] = count
    return found.table, report
