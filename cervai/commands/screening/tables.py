"""The CSV files in `out`. A new slide's cells are appended, and a person's edits are set aside."""

import json
import zlib
from collections.abc import Callable, Iterable, Iterator
from contextlib import nullcontext
from itertools import count
from pathlib import Path
from typing import Any, BinaryIO

from cervai.console import say
from cervai.files import flush_to_disk, read_json, replacing, write_text

BLOCK = 2**20
# Up to this many bytes, a table is written anew to keep its parts in the order of their names.
SORTED_UP_TO = 2**24


class Table:
    """A file made of named parts, with a ledger of their versions and lengths, in their order.

    The caller holds the worklist's lock.
    """

    def __init__(self, path: Path, store: Path) -> None:
        self.path, self._ledger = path, store / f"{path.name}.json"
        self.parts: dict[str, list[Any]] = {}
        self.checksum = 0
        # A writer that was killed left an empty ledger, and the file is then made anew.
        if self._ledger.exists() and path.exists() and (ledger := read_json(self._ledger)):
            if self._stamp() == ledger["stamp"] or _checksum(path) == ledger["checksum"]:
                self.parts, self.checksum = ledger["parts"], ledger["checksum"]
            else:
                self._set_aside()

    def write(self, text: str) -> None:
        self.update({"": str(zlib.crc32(_encoded(text)))}, lambda _: text)

    def update(self, versions: dict[str, str], text_of: Callable[[str], str]) -> None:
        """Have these parts at these versions. `text_of` is asked only for those that are new."""
        kept = {name for name, (version, _) in self.parts.items() if versions.get(name) == version}
        new = sorted(versions.keys() - kept)
        if len(kept) == len(self.parts) and not new:
            return
        size, order = sum(length for _, length in self.parts.values()), [*self.parts, *new]
        appendable = kept and len(kept) == len(self.parts)
        write_text(self._ledger, "{}")
        if appendable and (size > SORTED_UP_TO or order == sorted(order)):
            with self.path.open("ab") as file:
                for name in new:
                    self._add(file, name, versions[name], [_encoded(text_of(name))])
            flush_to_disk(self.path)
        else:
            self._rewrite(versions, kept, text_of)
        ledger = {"stamp": self._stamp(), "checksum": self.checksum, "parts": self.parts}
        write_text(self._ledger, json.dumps(ledger))

    def _rewrite(
        self, versions: dict[str, str], kept: set[str], text_of: Callable[[str], str]
    ) -> None:
        spans, start = {}, 0
        for name, (_, length) in self.parts.items():
            spans[name], start = (start, length), start + length
        self.parts, self.checksum = {}, 0
        with (
            replacing(self.path) as scratch,
            scratch.open("wb") as file,
            self.path.open("rb") if kept else nullcontext() as old,
        ):
            for name in sorted(versions):
                blocks = _span(old, *spans[name]) if name in kept else [_encoded(text_of(name))]
                self._add(file, name, versions[name], blocks)

    def _add(self, file: BinaryIO, name: str, version: str, blocks: Iterable[bytes]) -> None:
        length = 0
        for block in blocks:
            length += file.write(block)
            self.checksum = zlib.crc32(block, self.checksum)
        self.parts[name] = [version, length]

    def _stamp(self) -> list[int]:
        status = self.path.stat()
        return [status.st_size, status.st_mtime_ns]

    def _set_aside(self) -> None:
        names = (self.path.with_stem(f"{self.path.stem}-edited-{n}") for n in count(1))
        kept = self.path.rename(next(name for name in names if not name.exists()))
        say(f"{self.path} was edited, so it is kept as {kept.name}, and written anew.")


def _encoded(text: str) -> bytes:
    return text.encode(errors="backslashreplace")


def _span(file: Any, start: int, length: int) -> Iterator[bytes]:
    file.seek(start)
    return (file.read(min(BLOCK, length - done)) for done in range(0, length, BLOCK))


def _checksum(path: Path) -> int:
    checksum = 0
    with path.open("rb") as file:
        while block := file.read(BLOCK):
            checksum = zlib.crc32(block, checksum)
    return checksum
