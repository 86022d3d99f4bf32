"""Writing results: whole or not at all, and with users' text kept as text."""

import errno
import io
import json
import os
import re
import uuid
from collections.abc import Iterator
from contextlib import contextmanager
from pathlib import Path
from typing import Any

import pandas as pd

from cervai.errors import InputError

# A spreadsheet runs a cell that starts like this, unless an apostrophe comes first.
_FORMULA = re.compile(r"'*[=+\-@\t\r]")
_SCRATCH = ".cervai-scratch-"
_LONGEST_SUFFIX = 16
LONGEST_NAME = 255  # Bytes, on common file systems.


def is_disk_full(error: BaseException) -> bool:
    """By the system's words, which libraries written in Rust or C++ pass on without the number."""
    return any(os.strerror(number) in str(error) for number in (errno.ENOSPC, errno.EDQUOT))


def flush_to_disk(path: Path) -> None:
    with path.open("rb") as file:
        try:
            os.fsync(file.fileno())
        except OSError as error:
            if error.errno not in (errno.EINVAL, errno.ENOTSUP, errno.EBADF):  # Not offered here.
                raise


@contextmanager
def replacing(path: Path) -> Iterator[Path]:
    """Yield a scratch path, of the same suffix, that becomes `path` only if the block succeeds."""
    path.parent.mkdir(parents=True, exist_ok=True)
    scratch = path.with_name(f"{_SCRATCH}{uuid.uuid4().hex}{path.suffix[:_LONGEST_SUFFIX]}")
    try:
        yield scratch
        flush_to_disk(scratch)  # Or a power cut could leave the new name on an empty file.
        scratch.replace(path)
    except OSError as error:
        if error.errno and is_disk_full(error):  # A failed write names no file.
            raise OSError(error.errno, error.strerror, str(error.filename or path)) from error
        raise
    finally:
        scratch.unlink(missing_ok=True)


def remove_scratch(folder: Path) -> None:
    """Clear away what killed writers left. The caller holds the folder's lock."""
    for scratch in folder.glob(f"{_SCRATCH}*"):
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
        raise _damaged(path, error) from error


def _damaged(path: Path, cause: Exception) -> InputError:
    return InputError(f"{path} is damaged ({str(cause).strip()}). Restore it from a copy.")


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
    texts = ("image", "slide", "group", "case", "label", "prediction", "role")
    names = dict.fromkeys(texts, unescape_cell)
    try:
        content = path.read_bytes()
        # pandas would read both of these without complaint, as missing values.
        if not content.endswith(b"\n"):
            raise ValueError("it is cut short")
        if b"\0\0" in content:
            raise ValueError("part of it is blank")
        return pd.read_csv(io.BytesIO(content), converters=names, encoding="utf-8-sig")
    except FileNotFoundError as error:
        raise InputError(f"{path} is missing. Restore it from a copy.") from error
    except ValueError as error:
        raise _damaged(path, error) from error


def require_outside(out: Path, data: Path) -> None:
    """Datasets are read-only, and results inside one would be read as data next time."""
    if data.is_dir() and out.resolve().is_relative_to(data.resolve()):
        raise InputError(f"{out} is inside the data folder {data}. Choose a folder outside it.")
