"""`cervai audit`: a dataset's findings, as JSON and as a page."""

from collections.abc import Mapping
from contextlib import suppress
from pathlib import Path
from typing import Any

from cervai.commands.results import PathLike
from cervai.config.recipes import data_options
from cervai.console import quietly, say
from cervai.data.audit import audit as audit_of
from cervai.data.left_out import write_errors
from cervai.data.options import DataOptions
from cervai.data.readers import read_table
from cervai.data.readers.outlines import read_any, read_outlines
from cervai.data.slides.reader import read_slides
from cervai.data.slides.survey import survey_slides
from cervai.data.slides.table import SlideTable
from cervai.data.stain import stain_of, stain_report
from cervai.data.survey import survey
from cervai.data.table import SampleTable
from cervai.errors import InputError, require_one_of
from cervai.files import write_json
from cervai.imaging.slides import is_slide
from cervai.outputs import staged
from cervai.pipelines import KINDS
from cervai.reporting.audit_findings import headline, ranked_findings
from cervai.reporting.audit_page import write_audit_page

READERS = {"slides": read_slides, "outlines": read_outlines}
PROBED = 50  # Files that are looked at to tell slides from images.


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
        read = READERS.get(pipeline, read_table) if pipeline else _read_as_it_is
        table = read(Path(data), options)
        with staged(Path(out), Path(data)) as work:
            table, report = _examined(table, options, lesions=pipeline == "cervigram")
            stain = stain_of(table, on_glass=pipeline != "cervigram")
            report["stain"] = stain_report(stain, table.abnormal)
            findings = ranked_findings(report, given_split="role" in table.rows)
            write_json(work / "audit.json", report)
            write_errors(work, table.left_out)
            write_audit_page(work, report, findings, table, stain)
        lines = [report["dataset"], headline(findings), *findings, Path(out, "report.html")]
        say("\n  ".join(map(str, lines)))
    return report


def _read_as_it_is(path: Path, options: DataOptions) -> SampleTable:
    """As images, marked cells or outlines, unless it holds slides."""
    if options.slide_pattern:
        return read_slides(path, options)
    try:
        table = read_any(path, options)
    except InputError:
        with suppress(InputError):
            if _has_slides(slides := read_slides(path, options)):
                return slides
        raise
    return read_slides(path, options) if "x" not in table.rows and _names_slides(table) else table


def _probed(table: SampleTable) -> list[Path]:
    names = table.rows["image"]
    return [table.root / name for name in names[:: max(1, len(names) // PROBED)]]


def _names_slides(table: SampleTable) -> bool:
    """Whether its "images" are whole slides, or folders of fields."""
    return any(path.is_dir() or (path.is_file() and is_slide(path)) for path in _probed(table))


def _has_slides(table: SlideTable) -> bool:
    return any(path.is_file() for path in _probed(table))


def _examined(
    table: SampleTable, options: DataOptions, lesions: bool
) -> tuple[SampleTable, dict[str, Any]]:
    if not isinstance(table, SlideTable):
        found = survey(table, lesions=lesions, microns=options.microns)
        return found.table, audit_of(found)
    found = survey_slides(table, options.microns)
    # The stain's AUROC is the shortcut by slide, which one by image would only contradict.
    report = audit_of(found) | {"shortcut": None}
    for name, count in found.table.rows.groupby("label")["slide"].nunique().items():
        report["classes"][name]["samples"] = count
    return found.table, report
