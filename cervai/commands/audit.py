"""`cervai audit`: a dataset's findings, as JSON and as a page."""

from collections.abc import Mapping
from pathlib import Path
from typing import Any

from cervai.commands.results import PathLike
from cervai.config.recipes import data_options
from cervai.console import quietly, say
from cervai.data.audit import audit as audit_of
from cervai.data.audit import findings
from cervai.data.left_out import write_errors
from cervai.data.readers.outlines import read_any
from cervai.data.survey import survey
from cervai.files import write_json
from cervai.outputs import staged
from cervai.reporting.audit_page import write_audit_page


def audit(
    data: PathLike, *, out: PathLike, settings: Mapping[str, Any] | None = None, quiet: bool = False
) -> dict[str, Any]:
    """Check a dataset for duplicates, faults and shortcuts. Returns the contents of `audit.json`.

    Args:
        data: The dataset's folder or manifest.
        out: A new folder for the findings and their page.
        settings: How to read the dataset, such as `{"data.masks": "masks"}`.
        quiet: Print nothing.
    """
    options = data_options(settings)
    with quietly(quiet):
        table = read_any(Path(data), options)
        with staged(Path(out), Path(data)) as work:
            found = survey(table, microns=options.microns)
            report = audit_of(found)
            write_json(work / "audit.json", report)
            write_errors(work, found.table.left_out)
            write_audit_page(work, report, found.table)
        say("\n  ".join([report["dataset"], *findings(report), str(Path(out, "report.html"))]))
    return report
