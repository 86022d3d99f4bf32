"""Clues in a manifest's columns, known by their names."""

import re
from pathlib import Path

import pandas as pd

from cervai.data import sheets
from cervai.data.grouping.clues import Clue, Kind, Place, same_id
from cervai.data.grouping.words import names_a_class
from cervai.data.labels import plain
from cervai.data.options import DataOptions
from cervai.errors import InputError

_NUMBER = "(?=no|nr|num)"
_SUBJECTS = {
    Kind.PATIENT: "patient|patientin|patienten|patiente|paciente|paziente|pacjent|pat|pt(?=.)|pid|"
    "subject|subj|participant|person|individual|woman|donor|client|proband|mrn|medicalrecord|nhs|"
    "hasta|prontuario|dossier|uhid|empi|患者|病人|пациента?|"
    f"(?:hospital|record|chart){_NUMBER}",
    Kind.CASE: "case|caso|fall|accession|acc(?=.)|specimen|muestra|amostra|studyinstance|"
    "einsende|病例|"
    f"(?:biopsy|exam|examination|encounter|cytology|pathology|requisition)(?:(?=id)|{_NUMBER})",
    Kind.SLIDE: "slide|wsi|smear|lamina|lame|vetrino|objekttrager|praparat|barcode|"
    f"(?:scan|block|vial)(?:(?=id)|{_NUMBER})",
    # These may as well name a row, a project or a laboratory.
    Kind.UNNAMED: f"sample|(?:study|lab)(?:(?=id)|{_NUMBER})",
    # The picture that a cell was cut from.
    Kind.FIELD: "field|fov|(?:source|src|parent|orig|original)(?:image|img|file|photo)",
}
_DISGUISED = "anon|anonymous|anonymi[sz]ed|pseudo|pseudonymi[sz]ed|deid|deidentified|hashed|unique"
_BEFORE = (
    "source|src|orig|original|parent|study|hospital|lab|lis|local|internal|external|glass|whole|"
    "pap|de|del|do|da|du|of|the"
)
_ID = (
    "id|ids|uid|uuid|identifier|identification|ident|no|nr|num|number|nummer|numero|n|code|codigo|"
    "name|nom|nombre|nome|key|ref|reference|index|idx|hash|pseudonym|barcode|accession|mrn|"
    f"file|filename|path|submitter|record|full|编号|番号|号|姓名|{_DISGUISED}"
)
_NAMED = {
    kind: re.compile(rf"(?:{_BEFORE}|{_ID}){{0,3}}(?:{words})(?:{_ID}|\d){{0,3}}")
    for kind, words in _SUBJECTS.items()
}
_GROUP = re.compile(rf"groups?(?:{_ID})?")
_LIKELY = re.compile(
    r"patient|subject|specimen|accession|slide|mrn|^case|"
    r"^(?:id|pt|chart|source|src|origin|cluster|(?:last|sur)?name)$"
)
# An id of something that has no word here, unless that is part of a picture or who looked at it.
_SOME_ID = re.compile(
    r"(?!.*(?:cell|nucle|object|roi|tile|patch|crop|box|row|fold|batch|annot|reader|rater|review|"
    r"observer|user|patholog|technolog|device|camera|hospital|cent(?:er|re)|clinic))"
    r".+(?:_id|_uu?id|_no\.?|_number|nummer|#)"
)
_ATTRIBUTE = re.compile(
    r"(?<!im)age|sex|gender|birth|dob|date|year|time|quality|type|status|count|size|width|height|"
    r"weight|bmi|score|grade|class|diagnos|dx|result|stain|adequa|note|comment|history|hpv|"
    r".source|site|area|level|mpp|magnif|scanner|prep|method|race|ethnic|smok|parity|categor|"
    r"slide[xy]$|^n(?!a)"
)
# Nothing, or a mark for "as above".
_BLANKS = ("", '"', "''", "”", "″", "〃", "ditto", "Ditto")
_PLACEHOLDERS = frozenset({"na", "nan", "none", "null", "unknown", "missing", "-", "?"})


def _kind(column: str) -> Kind | None:
    name = plain(same_id(column.replace("#", "no")))
    if _GROUP.fullmatch(name):
        return Kind.GROUP
    for kind, pattern in _NAMED.items():
        if pattern.fullmatch(name):
            return kind
    likely = _LIKELY.search(name) or _SOME_ID.fullmatch(column)
    return Kind.UNCLEAR if likely and not _ATTRIBUTE.search(name) else None


def kinds_of(sheet: pd.DataFrame, options: DataOptions) -> dict[str, Kind]:
    """The columns that may tell who a sample came from."""
    kinds = {name: kind for name in sheet.columns if (kind := _kind(name))}
    if options.group_column:
        name = sheets.column_name(options.group_column)
        if name not in sheet:
            raise InputError(
                f"data.group_column needs a manifest with a filled column {name}. The further "
                f"columns found are: {', '.join(sheet.columns) or 'none'}. "
                "For file names, use data.group_pattern."
            )
        kinds[name] = Kind.PATIENT if kinds.get(name) is Kind.PATIENT else Kind.GIVEN
    return kinds


def require_ids(path: Path, sheet: pd.DataFrame, options: DataOptions) -> None:
    """A row without the widest id could be anyone's, as under a spreadsheet's merged cells."""
    ignored = set(map(sheets.column_name, options.group_ignore))
    kinds = {name: kind for name, kind in kinds_of(sheet, options).items() if name not in ignored}
    for widest in ((Kind.PATIENT, Kind.GIVEN, Kind.GROUP), (Kind.CASE,), (Kind.SLIDE,)):
        if names := [name for name in kinds if kinds[name] in widest]:
            if len(lacking := sheet.index[sheet[names].isin(_BLANKS).all(axis=1)]):
                raise InputError(
                    f"{path}, row {lacking[0]}: {names[0]} is empty. Fill it in, or remove the "
                    f"row. If it does not tell who a sample came from, give "
                    f"--data.group_ignore '{names[0]}'."
                )
            return


def column_clues(sheet: pd.DataFrame, options: DataOptions) -> list[Clue]:
    kinds = kinds_of(sheet, options)
    cells = sheet[list(kinds)]
    real = cells.map(lambda cell: cell.lower().replace("/", "") not in _PLACEHOLDERS)
    # "Unknown" must not tie together rows that another column tells apart.
    sure = [name for name in kinds if kinds[name] not in (Kind.UNCLEAR, Kind.FIELD)]
    known = (real & (cells != ""))[sure].any(axis=1)
    return [
        Clue(name, f"the column {name}", kind, Place.COLUMN, cells[name][filled])
        for name, kind in kinds.items()
        if (filled := (cells[name] != "") & (real[name] | (~known & (name in sure)))).any()
        and not (kind is Kind.UNCLEAR and all(map(names_a_class, cells[name][filled].unique())))
        and not (kind in (Kind.UNNAMED, Kind.FIELD) and cells[name].is_unique)
    ]
