"""The files that are there to screen, and those that are still being copied."""

import os
import stat
import sys
import time
from collections import defaultdict
from collections.abc import Iterable
from contextlib import suppress
from dataclasses import dataclass
from pathlib import Path, PurePosixPath

from cervai.console import quietly
from cervai.data.inputs import find_scans, pictures_in
from cervai.data.inventory import Inventory
from cervai.data.left_out import LeftOut
from cervai.imaging.formats.names import DICOM_SUFFIXES

SETTLE = 2.0
LONGEST_PAUSE = 5.0
STALLED = 3600  # Seconds for which a file that has stopped growing may yet be open for writing.
# What browsers and transfer programs call a file until it is whole.
UNFINISHED = (".part", ".partial", ".filepart", ".crdownload", ".download", ".tmp")
_WITH_SIBLINGS = (*DICOM_SUFFIXES, ".vms", ".vmu")
_INNER = (*DICOM_SUFFIXES, ".jpg", ".ngr", ".opt")


@dataclass(frozen=True)
class Arrivals:
    """`stamps` has each image file's size and time. A file that is `waiting` may be no image."""

    stamps: dict[str, list[int]]
    parts: dict[str, list[str]]
    waiting: set[str]
    left_out: list[LeftOut]


def stamp_of(root: Path, names: Iterable[str]) -> list[int]:
    """The bytes of a slide's files, and their latest time of change. Empty if one is gone."""
    try:
        return _stamp([(root / name).stat() for name in names])
    except OSError:
        return []


def _stamp(found: list[os.stat_result]) -> list[int]:
    return [sum(each.st_size for each in found), max(each.st_mtime_ns for each in found)]


def finished_name(name: str) -> str:
    """What a file will be called once it is whole."""
    return name.rpartition(".")[0] if name.lower().endswith(UNFINISHED) else name


def find_arrivals(path: Path, known: Iterable[str], settle: float) -> Arrivals:
    """Files that changed in the last `settle` seconds wait. `known` are those of earlier calls."""
    known = list(known)
    first, ages = _look(path, known)
    second = first
    if (youngest := min(ages.values(), default=STALLED)) < min(settle, LONGEST_PAUSE):
        # What was copied just before the call is told from what is still growing by a second look.
        time.sleep(min(settle, LONGEST_PAUSE) - max(youngest, 0))
        with quietly(True):
            second, ages = _look(path, known)
    waiting = {name for name, stamp in second.stamps.items() if stamp != first.stamps.get(name)}
    # A time in the future comes from another machine's clock, and says nothing.
    waiting |= {name for name, age in ages.items() if 0 <= age < settle}
    waiting |= {name for name, _ in second.left_out if name.lower().endswith(UNFINISHED)}
    if recent := [name for name, age in ages.items() if age < STALLED]:
        root, written = (path if path.is_dir() else path.parent).resolve(), _open_for_writing()
        waiting |= {
            name
            for name in recent
            if any(f"{root}/{part}" in written for part in second.parts.get(name, [name]))
        }
    left_out = [entry for entry in second.left_out if entry.image not in waiting]
    return Arrivals(second.stamps, second.parts, waiting, left_out)


def _look(path: Path, known: list[str]) -> tuple[Arrivals, dict[str, float]]:
    """With the seconds since each file changed."""
    root, names, left_out = _listed(path, known)
    parts = _parts(root, names)
    stamps: dict[str, list[int]] = {name: [] for name in names}
    ages, folder = {}, os.fspath(root)
    for name in (*names, *(entry.image for entry in left_out)):
        with suppress(OSError):  # Opening it will say what is wrong.
            found = [os.stat(f"{folder}/{part}") for part in parts.get(name, [name])]  # noqa: PTH116
            ages[name] = time.time() - max(map(_last_touched, found))
            if name in stamps:
                stamps[name] = _stamp(found)
    return Arrivals(stamps, parts, set(), left_out), ages


def _last_touched(status: os.stat_result) -> float:
    """Copies may keep the original's time of change, but never its time of status."""
    if sys.platform == "win32":  # There, ctime is the time of creation.
        return max(status.st_ctime, status.st_mtime)
    return status.st_ctime


def _listed(path: Path, known: list[str]) -> tuple[Path, list[str], list[LeftOut]]:
    if known and path.is_dir():  # An inbox that has been emptied is no fault.
        pictures, left_out = pictures_in(Inventory.of(path))
        return path, list(map(str, pictures)), left_out
    root, names, left_out = find_scans(path)
    # One file joins those before it, which may be fields of the same slide.
    return root, sorted({*names, *(name for name in known if (root / name).exists())}), left_out


def _parts(root: Path, names: list[str]) -> dict[str, list[str]]:
    """All the files of each slide that has several."""
    parts, series = {}, defaultdict(list)
    for name in names:
        if name.lower().endswith(".mrxs"):
            inner = (root / name).with_suffix("").glob("*")
            parts[name] = [name, *(file.relative_to(root).as_posix() for file in inner)]
        elif name.lower().endswith(_WITH_SIBLINGS):
            series[PurePosixPath(name).parent].append(name)
    listed = set(names)
    for folder, (name, *others) in series.items():
        if not others:  # Or one slide's arrival would pass for a change in all of them.
            beside = (str(folder / file.name) for file in (root / folder).glob("*.*"))
            inner_files = (each for each in beside if each.lower().endswith(_INNER))
            parts[name] = [name, *(each for each in inner_files if each not in listed)]
    return parts


def _open_for_writing() -> set[str]:
    """As far as Linux tells this user. Elsewhere, and for other machines, there is only growth."""
    files = set()
    for descriptors in Path("/proc").glob("[0-9]*/fd"):
        with suppress(OSError):
            for link in descriptors.iterdir():
                with suppress(OSError):
                    if link.lstat().st_mode & stat.S_IWUSR:
                        files.add(str(link.readlink()))
    return files
