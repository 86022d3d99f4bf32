"""Sign-offs in `slides.csv` and in the report's worklist."""

import html
import re

import pandas as pd

from cervai.commands.screening.tables import Table
from cervai.files import csv_text, write_text
from cervai.inference.catalogue import Catalogue
from cervai.inference.decisions import Decisions, SignOff

COLUMNS = ["signed_grade", "signed_by", "signed_at", "signed_note"]
_PLACE = re.compile(r"(<!--signed (\S+?)-->).*?(<!--/signed-->)", re.DOTALL)


def write_sign_offs(catalogue: Catalogue, decisions: Decisions) -> None:
    results = catalogue.results
    signed = [(decisions.sign_off(e), decisions.lapsed(e, catalogue)) for e in catalogue.entries]
    table = pd.DataFrame([{"slide": entry.name} | entry.row for entry in catalogue.entries])
    own = pd.DataFrame([_values(*each) for each in signed], columns=COLUMNS)
    if len(table):
        text = csv_text(pd.concat([table, own], axis=1))
        Table(results.out / "slides.csv", results.store).write(text)
    if (report := results.out / "report.html").exists():
        pages = zip((entry.row.get("page") for entry in catalogue.entries), signed, strict=True)
        lines = {page: _line(*each) for page, each in pages}
        before = report.read_text(encoding="utf-8")
        after = _PLACE.sub(lambda place: place[1] + lines.get(place[2], "") + place[3], before)
        if after != before:
            write_text(report, after)


def _values(signed: SignOff | None, lapsed: str) -> list[str]:
    if lapsed or signed is None:
        return ["", "", "", lapsed]
    return [signed.grade, signed.who, signed.when, signed.note]


def _line(signed: SignOff | None, lapsed: str) -> str:
    if lapsed:
        return f"<br><small>{html.escape(lapsed)}</small>"
    if signed is None:
        return ""
    text = f"✓ Signed off as {signed.grade} by {signed.who} on {signed.when[:10]}"
    return f"<br><strong>{html.escape(text)}</strong>"
