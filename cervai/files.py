"""Writing results: whole or not at all, and with users' text kept as text."""

import json
import re
from collections.abc import Iterator
from contextlib import contextmanager
from pathlib import Path
from typing import Any

import pandas as pd

from cervai.errors import InputError

# A spreadsheet runs a cell that starts like this, unless an apostrophe comes first.
_FORMULA = re.compile(r"'*[=+\-@\t\r]")


@contextmanager
def replacing(path: Path) -> Iterator[Path]:
    """Yield a scratch path that becomes `path` only if the block succeeds."""
    path.parent.mkdir(parents=True, exist_ok=True)
    scratch = path.with_name(f".{path.name}")
    try:
        yield scratch
        scratch.replace(path)
    finally:
        scratch.unlink(missing_ok=True)


def write_text(path: Path, text: str) -> None:
    with replacing(path) as scratch:
        scratch.write_text(text, encoding="utf-8", errors="backslashreplace", newline="")


def write_json(path: Path, value: Any) -> None:
    write_text(path, json.dumps(value, indent=2, ensure_ascii=False, allow_nan=False) + "\n")


def read_json(path: Path) -> Any:
    try:
        return json.loads(path.read_text(encoding="utf-8"))
    except ValueError as error:
        raise InputError(f"{path} is damaged ({error}). Restore it from a copy.") from error


def escape_cell(value: Any) -> Any:
    return f"'{value}" if isinstance(value, str) and _FORMULA.match(value) else value


def unescape_cell(text: str) -> str:
    return text[1:] if text.startswith("'") and _FORMULA.match(text) else text


def csv_text(table: pd.DataFrame, header: bool = True) -> str:
    safe = table.map(escape_cell).rename(columns=escape_cell)
    return safe.to_csv(index=False, header=header, lineterminator="\n")


def write_csv(path: Path, table: pd.DataFrame) -> None:
    write_text(path, csv_text(table))


def read_result_csv(path: Path) -> pd.DataFrame:
    """Read back a table that `write_csv` wrote. Names such as `NA` and `007` stay text."""
    names = dict.fromkeys(("image", "group", "case", "label", "prediction", "role"), unescape_cell)
    return pd.read_csv(path, converters=names, encoding="utf-8-sig")


def require_outside(out: Path, data: Path) -> None:
    """Datasets are read-only, and results inside one would be read as data next time."""
    if data.is_dir() and out.resolve().is_relative_to(data.resolve()):
        raise InputError(f"{out} is inside the data folder {data}. Choose a folder outside it.")


def make_output_folder(out: Path, data: Path | None = None) -> None:
    if data is not None:
        require_outside(out, data)
    if out.exists() and (out.is_file() or any(not p.name.startswith(".") for p in out.iterdir())):
        raise InputError(f"{out} already holds files. Give --out a new or empty folder.")
    out.mkdir(parents=True, exist_ok=True)
