"""What the readers of annotation files share: loading them, and finding their images."""

import json
import re
import zlib
from collections import defaultdict
from collections.abc import Iterable, Iterator, Set
from contextlib import contextmanager
from dataclasses import dataclass, field
from pathlib import Path, PurePath, PurePosixPath
from typing import Any
from urllib.parse import unquote

import shapely

from cervai.data.annotations.formats import first_bytes
from cervai.data.annotations.shapes import Marks
from cervai.data.left_out import LeftOut
from cervai.data.pairing import IMAGE_FOLDERS
from cervai.data.sheets import ROLES
from cervai.data.spelling import folded
from cervai.errors import InputError

BYTE_LIMIT = 256 * 10**6
# The size of a drawing whose places are fractions of its image's.
FRACTIONS = (1, 1)
# An examination's name, which says nothing about a split.
_EXAMINATION = re.compile(r"(pap|papanicolaou|smear|hpv|lbc|thinprep|cytology)[ _-]test(ing)?")


@dataclass(frozen=True)
class Drawing:
    """One image's marks, drawn on a picture of the `size` that the file states, if it does."""

    file: Path
    image: str
    marks: Marks
    size: tuple[float, float] | None = None
    role: str = ""


@dataclass
class Export:
    """A tool's drawings, its further `files` that were used, and what has no image."""

    name: str
    drawings: list[Drawing] = field(default_factory=list)
    files: set[Path] = field(default_factory=set)
    lost: list[LeftOut] = field(default_factory=list)


def content_of(path: Path) -> bytes:
    """Errors leave the file's name to the caller."""
    try:
        too_large = path.stat().st_size > BYTE_LIMIT
        if too_large or len(content := first_bytes(path, BYTE_LIMIT + 1)) > BYTE_LIMIT:
            raise InputError(
                f"it is over {BYTE_LIMIT // 10**6} MB. Export only the objects you have checked."
            )
    except FileNotFoundError as error:
        raise InputError("there is no such file. Check its path and letter case.") from error
    return content


def json_in(path: Path) -> Any:
    return json.loads(content_of(path))


@contextmanager
def parsing(complaint: str, remedy: str, file: Path | None = None) -> Iterator[None]:
    """Turn whatever a malformed file raises into an `InputError`, which names a given `file`."""
    name = f"{file}: " if file else ""
    try:
        yield
    except InputError as error:
        raise InputError(f"{name}{error}") from error
    except (
        *(OSError, EOFError, zlib.error, SyntaxError, RecursionError, shapely.errors.ShapelyError),
        *(ArithmeticError, AttributeError, LookupError, TypeError, ValueError),
    ) as error:
        cause = f"{error} is missing" if isinstance(error, KeyError) else error
        raise InputError(f"{name}{complaint} ({cause}). {remedy}") from error


def stated_size(width: Any, height: Any) -> tuple[float, float] | None:
    size = float(width or 0), float(height or 0)
    return size if min(size) > 0 else None


def confidence_of(entry: dict[str, Any]) -> float | None:
    """Some tools give a score of 1 to what a person drew."""
    score = entry.get("score", entry.get("confidence"))
    return None if score == 1 else score


def role_in(names: Iterable[str]) -> str:
    """The role that the last of such names as `train2017` and `obj_valid_data` gives."""
    for name in reversed(list(names)):
        words = re.findall("[a-z]+", _EXAMINATION.sub(" ", name.lower()))
        roles = {ROLES[word] for word in words if word in ROLES}
        if len(roles) == 1:
            return roles.pop()
    return ""


def path_in(written: str) -> PurePosixPath:
    """The folded path in what a tool wrote, which for Label Studio may be a web address."""
    if "?d=" in written:
        written = unquote(written.partition("?d=")[2])
    elif "://" in written:
        written = unquote(written.partition("?")[0])
    return PurePosixPath(folded(written).replace("\\", "/"))


def folders_in(path: PurePath) -> list[str]:
    """The folded names of its folders that may say whose it is."""
    names = map(folded, path.parts[:-1])
    return [name for name in names if name not in IMAGE_FOLDERS and name not in ("/", "..")]


class ImageIndex:
    """Finds the image that a file names, perhaps by its path on another computer."""

    def __init__(self, images: Iterable[PurePosixPath]) -> None:
        self._by_ending: dict[tuple[str, tuple[str, ...]], list[str]] = defaultdict(list)
        self._folders: set[str] = set()
        self._names: set[str] = set()
        self._above: dict[str, set[str]] = {}
        for image in images:
            parts = tuple(map(folded, image.parts))
            self._above[str(image)] = set(folders_in(image))
            self._names |= self._above[str(image)]
            for depth in range(len(parts)):
                folder = "/".join(parts[:depth])
                self._folders.add(folder)
                for start in range(depth, len(parts)):
                    self._by_ending[folder, parts[start:]].append(str(image))

    def find(self, written: str, file: PurePosixPath, named: Set[str] = frozenset()) -> list[str]:
        """The images that fit best, in the closest folder around `file` that has any.

        An image that is missing from one patient's folder is not its namesake in another's. So
        the folders that other annotations have `named` only hold the images that name them too.
        """
        around = (folded("/".join(parent.parts)) for parent in file.parents)
        folder = next((name for name in around if name in self._folders), "")
        path = path_in(written)
        own = {*folders_in(path), *folders_in(file)}
        if ".." in path.parts:
            folder = "/".join(folder.split("/")[: -path.parts.count("..")])
        for start in range(len(path.parts)):
            ending = path.parts[start:]
            if found := self._by_ending.get((folder, ending)):
                beside = str(PurePosixPath(folder, *ending))
                found = [image for image in found if folded(image) == beside] or found
                # The nearest folder that did not fit must be in the image's path, if it is here.
                dropped = folders_in(PurePosixPath(*path.parts[: start + 1]))[-1:]
                needed = self._names.intersection(dropped)
                return [
                    image
                    for image in found
                    if needed <= self._above[image] and named.isdisjoint(self._above[image] - own)
                ]
        return []
