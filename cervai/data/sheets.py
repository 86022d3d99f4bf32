"""Users' tables, CSV or xlsx, read as text from wherever their header stands."""

import csv
import io
import re
import unicodedata
import zipfile
from collections.abc import Iterable, Iterator, Sequence
from itertools import islice
from pathlib import Path

import charset_normalizer
import pandas as pd

from cervai.data.numerals import read_numbers
from cervai.data.options import DataOptions
from cervai.data.spelling import as_on_disk
from cervai.data.table import SAMPLE_LIMIT
from cervai.errors import InputError
from cervai.files import unescape_cell

SHEET_SUFFIXES = frozenset({".csv", ".tsv", ".xlsx"})
WORKBOOKS = frozenset({".xlsx", ".xlsm"})
# Read only if named: Excel's "Unicode Text" is a table, but most text files in a folder are none.
NAMED_SUFFIXES = SHEET_SUFFIXES | WORKBOOKS | {".txt", ".xls", ".ods"}
BYTE_LIMIT = 200 * 10**6
HEADER_WITHIN = 30
# What Excel saves. Among all encodings, a table's few accents would often be guessed wrong.
ENCODINGS = ["utf_8", "utf_16", "cp1252"]
_ACROSS = re.compile(r"(?:^|[\W_]|cent(?:er|re|roid)|pos|coord|^c)x(?:min|[01])?(?:[\W_]|$)")
MARKING_FLAGS = ("extracted", "sparse")
ROLES = {
    "train": "train",
    "training": "train",
    "val": "val",
    "valid": "val",
    "validation": "val",
    "test": "test",
    "testing": "test",
}


# None stands for a row whose quotes do not pair up.
Rows = Iterable[Sequence[str] | None]
NumberedRows = Iterator[tuple[int, Sequence[str] | None]]


class NoHeaderError(InputError):
    """The file is a table, but not the kind that was looked for."""


def column_name(text: str) -> str:
    return re.sub(r"[\s_-]+", "_", unicodedata.normalize("NFC", text).strip().lower())


def read_text(path: Path) -> str:
    """A text file's contents, without a byte order mark."""
    match = charset_normalizer.from_bytes(
        path.read_bytes(), cp_isolation=ENCODINGS, threshold=0.5, preemptive_behaviour=False
    ).best()
    if match is None:
        raise InputError(f"{path} is not UTF-8, UTF-16 or Windows-1252 text. Save it as UTF-8.")
    return str(match)


def read_samples(path: Path, options: DataOptions, required: Sequence[str]) -> pd.DataFrame:
    """A table of samples, with the user's own columns renamed to `image`, `label`, `x` and `y`.

    Its places are tidy, and its file names are spelled as on the disk.
    """
    given = {
        "image": options.image_column,
        "label": options.label_column,
        "x": options.x_column,
        "y": options.y_column,
    }
    own = {name: column_name(column) for name, column in given.items() if column}
    wanted = {name: name for name in required} | own
    if len(set(wanted.values())) < len(wanted):
        raise InputError(f"One column of {path} cannot be two of {', '.join(wanted)}. Name two.")
    try:
        table = read_sheet(path, list(wanted.values()))
    except NoHeaderError as error:
        flags = ", ".join(f"--data.{name}_column" for name in wanted if name in given)
        raise NoHeaderError(f"{error} Or name your own columns with {flags}.") from error
    displaced = {name: f"other_{name}" for name in own}
    table = table.rename(columns=displaced | {column: name for name, column in own.items()})
    table = with_places(path, table)
    _refuse_unnamed_points(path, table)
    for name in table.columns.intersection(["image", "mask"]):
        table[name] = as_on_disk(path.parent, table[name])
    return table


def _refuse_unnamed_points(path: Path, table: pd.DataFrame) -> None:
    """Rows that are cells of one field must not be taken for repeats of a whole picture."""
    across = [name for name in table if _ACROSS.search(name)]
    if "x" not in table and across and (table.groupby("image")[across[0]].nunique() > 1).any():
        raise InputError(
            f"{path} has several rows for an image, which differ in {across[0]}. If they are its "
            "cells, name the columns of their centres with --data.x_column and --data.y_column."
        )


def read_sheet(path: Path, required: Sequence[str], filled: bool = True) -> pd.DataFrame:
    """Every cell as stripped text, under lower-case headers, indexed by its row in the file."""
    if not path.is_file():
        raise InputError(f"There is no file {path.absolute()}. Check the path.")
    _check_size(path, path.stat().st_size)
    suffix = path.suffix.lower()
    if suffix in (".xls", ".ods"):
        raise InputError(
            f"{path}: cervai does not read {suffix} workbooks. Save it as xlsx or CSV."
        )
    readings = _worksheets(path) if suffix in WORKBOOKS else _separations(path)
    numbered = [enumerate(rows, start=1) for rows in readings]
    headers = [_find_header(rows, required) for rows in numbered]
    fitting = [
        (header, rows)
        for header, rows in zip(headers, numbered, strict=True)
        if set(required) <= set(header)
    ]
    if not fitting:
        found = max(headers, key=lambda header: _likeness(header, required), default=[])
        missing = ", ".join(name for name in required if name not in found)
        raise NoHeaderError(
            f"{path} has no header row with the columns {', '.join(required)}. The columns found "
            f"are: {', '.join(filter(None, found))[:500] or 'none'}. Add {missing}."
        )
    if suffix in WORKBOOKS and len(fitting) > 1:
        raise InputError(f"{path} has {len(fitting)} sheets with these columns. Keep one.")
    table = _body(path, *max(fitting, key=lambda reading: len(reading[0])))
    if table.empty:
        raise InputError(f"{path} has a header but no rows. Add a row for each image.")
    require_filled(path, table, required if filled else ())
    return table


def _check_size(path: Path, size: int) -> None:
    if size > BYTE_LIMIT:
        raise InputError(f"{path} holds over {BYTE_LIMIT // 10**6} MB. Remove unused columns.")


def _separations(path: Path) -> list[Rows]:
    text = read_text(path)
    stated = re.match(r'"?sep=([^\r\n" ])', text, re.IGNORECASE)
    return [_csv_rows(text, mark) for mark in (stated[1] if stated else ",;\t|")]


def _csv_rows(text: str, separator: str) -> Rows:
    lines = io.StringIO(text, newline=None)
    reader = csv.reader(lines, delimiter=separator, skipinitialspace=True, strict=True)
    while True:
        try:
            yield from reader
            return
        except csv.Error:
            yield None


def _worksheets(path: Path) -> list[Rows]:
    import openpyxl  # Slow to import, and most sheets are text.

    try:
        with zipfile.ZipFile(path) as archive:
            _check_size(path, sum(member.file_size for member in archive.infolist()))
        book = openpyxl.load_workbook(io.BytesIO(path.read_bytes()), read_only=True, data_only=True)
    except (zipfile.BadZipFile, KeyError, SyntaxError) as error:
        raise InputError(f"{path} is not a readable workbook. Save it as xlsx again.") from error
    for sheet in book.worksheets:
        sheet.reset_dimensions()  # Some programs record a wrong extent, which would cut rows off.
    return [
        (["" if cell is None else str(cell) for cell in row] for row in sheet.values)
        for sheet in book.worksheets
    ]


def _likeness(header: Sequence[str], required: Sequence[str]) -> tuple[int, int]:
    return len(set(required) & set(header)), sum(map(bool, header))


def _find_header(numbered: NumberedRows, required: Sequence[str]) -> list[str]:
    """Read up to the row that has the required names. Failing that, give the likeliest row."""
    seen = []
    for _, row in islice(numbered, HEADER_WITHIN):
        seen.append([column_name(cell) for cell in row or ()])
        if set(required) <= set(seen[-1]):
            break
    return max(seen, key=lambda header: _likeness(header, required), default=[])


def _body(path: Path, header: list[str], numbered: NumberedRows) -> pd.DataFrame:
    if twice := [name for name in header if name and header.count(name) > 1]:
        raise InputError(f"{path} has two columns named {twice[0]}. Rename one.")
    body = {}
    for number, row in numbered:
        if row is None:
            raise InputError(
                f"{path}, row {number}: its quotes do not pair up. Mend or remove them."
            )
        cells = [unescape_cell(cell.strip()) for cell in row]
        if any(cells[len(header) :]):
            raise InputError(
                f"{path}, row {number}: it has more cells than the header. "
                "Put quotes around names that contain the separator."
            )
        if any(cells) and [column_name(cell) for cell in row] != header:
            body[number] = (cells + [""] * len(header))[: len(header)]
        if len(body) > 5 * SAMPLE_LIMIT:
            raise InputError(f"{path} has over {5 * SAMPLE_LIMIT:,} rows. Use a part of it.")
    table = pd.DataFrame(list(body.values()), index=list(body), columns=header)
    return table.loc[:, table.columns != ""]


def _refuse(path: Path, column: pd.Series, bad: pd.Series, expected: str) -> None:
    if bad.any():
        row = column.index[bad][0]
        found = repr(column[row]) if column[row] else "empty"
        raise InputError(f"{path}, row {row}: {column.name} is {found}. {expected}")


def require_filled(path: Path, table: pd.DataFrame, columns: Sequence[str]) -> None:
    for name in columns:
        _refuse(path, table[name], table[name] == "", "Fill it in, or remove the row.")


def _numbers(path: Path, table: pd.DataFrame) -> pd.DataFrame:
    """The columns are judged together, as one table has one decimal mark."""
    values, unclear = read_numbers(pd.concat({name: table[name] for name in table}))
    for name in table:
        remedy = "That could be decimals or thousands. Write the numbers with no thousands mark."
        _refuse(path, table[name], unclear[name], remedy)
        _refuse(path, table[name], ~values[name].between(0, 10**9), "Write a number, zero or more.")
    return pd.DataFrame({name: values[name] for name in table})


def _rounded(numbers: pd.Series) -> pd.Series:
    return (numbers + 0.5).astype(int)


def whole_numbers(path: Path, column: pd.Series) -> pd.Series:
    """Rounded numbers, with a decimal point or comma."""
    return _rounded(_numbers(path, column.to_frame())[column.name])


def roles(path: Path, column: pd.Series) -> pd.Series:
    known = column.str.lower().map(ROLES)
    _refuse(path, column, known.isna(), "Write train, val or test.")
    return known


def with_places(path: Path, table: pd.DataFrame) -> pd.DataFrame:
    """Tidy the columns that say where a sample is: `image`, `mask`, `x` and `y`."""
    table = table.loc[:, (table != "").any()].copy()
    for name in table.columns.intersection(["image", "mask"]):
        table[name] = table[name].str.replace("\\", "/").str.removeprefix("./")
    if ("x" in table) != ("y" in table):
        raise InputError(f"{path} has only one of the columns x and y. Give both or neither.")
    if "x" not in table:
        return table
    points = _numbers(path, table[["x", "y"]])
    if 0 < points.to_numpy().max() < 2:
        raise InputError(
            f"{path}: x and y run from 0 to 1, but must be in pixels. "
            "Multiply them by each image's width and height."
        )
    return table.assign(x=_rounded(points["x"]), y=_rounded(points["y"]))


def marking_flags(sheet: pd.DataFrame) -> dict[str, pd.Series]:
    """Its columns that say how fully a cell's field is marked."""
    return {name: sheet[name].str.lower() == "true" for name in MARKING_FLAGS if name in sheet}
