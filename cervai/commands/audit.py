"""`cervai audit`: a dataset's findings, as JSON and as a page."""

from pathlib import Path
from typing import Any

from cervai.console import say
from cervai.data.audit import audit, findings
from cervai.data.left_out import write_errors
from cervai.data.options import DataOptions
from cervai.data.readers import read_table
from cervai.data.survey import survey
from cervai.files import write_json
from cervai.outputs import staged
from cervai.reporting.audit_page import write_audit_page


def audit_to_folder(path: Path, options: DataOptions, out: Path) -> dict[str, Any]:
    table = read_table(path, options)
    with staged(out, path) as work:
        found = survey(table, microns=options.microns)
        report = audit(found)
        write_json(work / "audit.json", report)
        write_errors(work, found.table.left_out)
        write_audit_page(work, report, found.table)
    say("\n  ".join([report["dataset"], *findings(report), str(out / "report.html")]))
    return report
