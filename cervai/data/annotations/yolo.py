"""YOLO: a text file for each image, in fractions of its size, and a list of the classes."""

import re
from collections import defaultdict
from collections.abc import Iterator, Sequence
from dataclasses import dataclass, field
from functools import cache
from pathlib import Path, PurePosixPath
from typing import Any

import shapely
import yaml

from cervai.data.annotations.drawings import (
    FRACTIONS,
    Drawing,
    Export,
    ImageIndex,
    content_of,
    folders_in,
    parsing,
    path_in,
    role_in,
)
from cervai.data.annotations.formats import YOLO, format_of
from cervai.data.annotations.shapes import Marks, Shape, outline_through
from cervai.data.annotations.sidecars import pair_by_name
from cervai.data.sheets import ROLES, read_text
from cervai.errors import InputError

_CLASS_LIST = re.compile(r"(?i)_?classes\.txt|labels\.txt|.*\.(names|labels|ya?ml)")
_SPLIT_LIST = re.compile(r"(?i)(autosplit_)?(train(ing)?|val(id(ation)?)?|test)\d*\.txt")
_BY_PRODUCT = re.compile(r"notes\.json|obj\.data|(labels|train|val|valid|test)\.cache")
# Ultralytics saves its predictions here, by default without their confidence.
_RUNS = re.compile(r"(^|/)runs/(detect|segment|obb|pose)/[^/]+/labels/[^/]+$")
_LINE = "Each line is a class's number, then a box or a polygon in fractions of the image's size."
# A shape may reach this far beyond its image.
MARGIN = 0.5


@dataclass(frozen=True)
class _Classes:
    file: PurePosixPath
    names: dict[int, str]
    has_keypoints: bool = False
    # The names of the folders that data.yaml gives, each with its role.
    roles: list[tuple[str, str]] = field(default_factory=list)


def read(images: Sequence[PurePosixPath], folder: Path, files: Sequence[PurePosixPath]) -> Export:
    export = Export("YOLO")
    lists = [found for f in files if _CLASS_LIST.fullmatch(f.name) and (found := _list(folder, f))]
    # `test1.txt` may also be the labels of `test1.jpg`.
    splits = [f for f in files if _SPLIT_LIST.fullmatch(f.name) and format_of(folder / f) != YOLO]
    others = {*splits, *(each.file for each in lists)}
    labels = {f: f.stem for f in files if f.suffix.lower() == ".txt" and f not in others}
    paired = pair_by_name(images, folder, labels).unambiguous()
    if not paired:
        return export
    roles = _listed_roles(images, folder, splits)
    folder_roles = _folder_roles(lists)
    lists_in: dict[Path, list[_Classes]] = defaultdict(list)
    for each in lists:
        lists_in[folder / each.file.parent].append(each)

    @cache
    def lists_for(parent: Path) -> list[_Classes]:
        return [each for above in (parent, *parent.parents) for each in lists_in[above]] or lists

    for (image, _), paths in paired.items():
        for path in paths:
            with parsing("it is not readable as YOLO labels", _LINE, path):
                marks = _marks(path, lists_for(path.parent))
            above = [folder_roles.get(name, name) for name in folders_in(path.relative_to(folder))]
            for role in sorted(roles[image]) or [role_in(above)]:
                export.drawings.append(Drawing(path, image, marks, FRACTIONS, role))
    others.update(file for file in files if _BY_PRODUCT.fullmatch(file.name))
    export.files.update(folder / file for file in others)
    return export


def _text(path: Path) -> str:
    return content_of(path).decode("utf-8-sig")


def _list(folder: Path, file: PurePosixPath) -> _Classes | None:
    with parsing("it is no list of classes", "Mend it, or move it away.", folder / file):
        is_yaml, content = file.suffix.lower() in (".yaml", ".yml"), content_of(folder / file)
        if is_yaml and not re.search(rb"""(?m)^(\xef\xbb\xbf)?["']?names["']?\s*:""", content):
            return None
        text = read_text(folder / file)
        if not is_yaml:
            return _Classes(file, _numbered(text))
        try:  # This loader leaves every name as text, such as `007` and `no`.
            settings = yaml.load(text, yaml.BaseLoader)
        except yaml.YAMLError as error:
            raise ValueError(error) from error
        names = settings["names"]
        if isinstance(names, str):  # The path of a list, which is read for itself.
            return None
        pairs = names.items() if isinstance(names, dict) else enumerate(names)
        numbered = {int(n): name.strip() for n, name in pairs}
        return _Classes(file, numbered, "kpt_shape" in settings, list(_given_folders(settings)))


def _numbered(text: str) -> dict[int, str]:
    names = [line.strip() for line in re.split(r"\r*\n|\r", text.rstrip())]
    if any(names) and not all(names):
        raise InputError(
            f"its line {names.index('') + 1} is empty. Some tools count that as a class and "
            "others do not. Delete the line, or name its class."
        )
    return dict(enumerate(names))


def _given_folders(settings: dict[str, Any]) -> Iterator[tuple[str, str]]:
    """`laba` and `train` for `train: ../labA/images`."""
    for key in settings.keys() & ROLES.keys():
        paths = settings[key]
        for written in [paths] if isinstance(paths, str) else paths:
            for name in folders_in(path_in(written) / "*")[-1:]:
                yield name, ROLES[key]


def _folder_roles(lists: list[_Classes]) -> dict[str, str]:
    """A folder that is given for training and validation alike is no part of a split."""
    roles: dict[str, set[str]] = defaultdict(set)
    for name, role in (pair for each in lists for pair in each.roles):
        roles[name].add(role)
    return {name: own.pop() for name, own in roles.items() if len(own) == 1}


def _listed_roles(
    images: Sequence[PurePosixPath], folder: Path, splits: list[PurePosixPath]
) -> dict[str, set[str]]:
    """The roles that `train.txt` and the like give to the images whose paths they list."""
    roles: dict[str, set[str]] = defaultdict(set)
    index = ImageIndex(images if splits else ())
    for file in splits:
        with parsing("it is no list of images", "Mend it, or move it away.", folder / file):
            for line in _text(folder / file).splitlines():
                if len(found := index.find(line.strip(), file)) == 1:
                    roles[found[0]].add(role_in([file.name]))
    return roles


def _marks(path: Path, lists: list[_Classes]) -> Marks:
    marks, is_predicted = Marks(), _RUNS.search(path.absolute().as_posix())
    for line in filter(str.strip, _text(path).splitlines()):
        number, *values = map(float, line.split())
        label = _class_of(number, lists)
        if any(each.has_keypoints for each in lists) and len(values) > 5:
            values = values[:4]
        if len(values) < 4 or not all(-MARGIN <= value <= 1 + MARGIN for value in values):
            raise ValueError(f"it has the line {line[:60]!r}")
        score = values.pop() if len(values) % 2 else 0 if is_predicted else None
        if len(values) == 4:
            x, y, width, height = values
            box = shapely.box(x - width / 2, y - height / 2, x + width / 2, y + height / 2)
            shape = Shape(label, box if box.area else shapely.Point(x, y), is_box=True)
        else:
            shape = Shape(label, outline_through(values))
        marks.add_scored(shape, score)
    return marks


def _class_of(number: float, lists: list[_Classes]) -> str:
    if not number.is_integer():
        raise ValueError(f"{number} is no class's number")
    named = {name: each.file for each in lists if (name := each.names.get(int(number)))}
    if not named:
        raise InputError(
            f"nothing names its YOLO class {number:.0f}. List the classes, counted from 0, in "
            "classes.txt or under `names` in data.yaml, and give the folder that holds that file."
        )
    if len(named) > 1:
        both = " but ".join(f"{name} in {file}" for name, file in named.items())
        raise InputError(f"its class {number:.0f} is {both}. Keep the right list.")
    return next(iter(named))
