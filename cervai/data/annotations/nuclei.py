"""A nucleus and the cell around it, drawn as two shapes, are one cell."""

import math
import re
from dataclasses import replace
from functools import lru_cache

import shapely

from cervai.data.annotations.shapes import Shape
from cervai.data.labels import is_known_class, meaning

_WORD = r"(?i)(?<![a-z])(?:{})(?![a-z])"
_NUCLEUS = re.compile(_WORD.format("nucleus|nuclei|nuc|nucl|nucleo|núcleo"))
_CELL = re.compile(_WORD.format("(?:whole[ _-])?cells?|cytoplasm|cyto|cyt|citoplasma"))
# A shape lies in another that covers this share of it. A nucleus fills less of its cell.
INSIDE = 0.9
# Where this share of an image's shapes lie one in another, that is how its cells are drawn.
MOSTLY = 0.75


def is_nucleus(label: str) -> bool:
    return bool(_NUCLEUS.search(label))


@lru_cache(maxsize=1024)
def class_in(label: str) -> str:
    """`HSIL` for `HSIL_nucleus`. Empty for `cell` or `nucleus_2`, which only name a part."""
    rest = _CELL.sub("", _NUCLEUS.sub("", label)).strip(" _-:/()")
    if rest == label or is_known_class(label):
        return label
    return "" if rest.isdecimal() else rest


def with_nuclei(shapes: list[Shape]) -> tuple[list[Shape], list[Shape]]:
    """The cells, each with its nucleus if it has one, and the nuclei that are in none of them."""
    are_nuclei = {n for n, shape in enumerate(shapes) if is_nucleus(shape.label)} or _nested(shapes)
    nuclei = [shapes[n] for n in sorted(are_nuclei)]
    cells = [shape for n, shape in enumerate(shapes) if n not in are_nuclei]
    owned = _owned(nuclei, cells)
    for cell, nucleus in owned.items():
        label = cells[cell].label if class_in(cells[cell].label) else nuclei[nucleus].label
        cells[cell] = replace(
            cells[cell],
            label=label if class_in(label) else cells[cell].label,
            nucleus=nuclei[nucleus].geometry,
        )
    taken = set(owned.values())
    return cells, [nucleus for n, nucleus in enumerate(nuclei) if n not in taken]


def _may_be_one(first: Shape, second: Shape) -> bool:
    classes = {meaning(name) for shape in (first, second) if (name := class_in(shape.label))}
    return len(classes) < 2 and len({first.group, second.group} - {None}) < 2


def _nested(shapes: list[Shape]) -> set[int]:
    """The nuclei that have their cell's label. A box in another by chance is a second cell."""
    areas = [None if each.point else each.geometry for each in shapes]
    if not any(areas):
        return set()
    pairs = [
        (inner, outer)
        for inner, outer in shapely.STRtree(areas).query(areas).T.tolist()
        if _lies_in(shapes[inner], shapes[outer])
    ]
    inners = {inner for inner, _ in pairs} - {outer for _, outer in pairs}
    if 2 * len(inners) >= MOSTLY * sum(map(bool, areas)):
        return inners
    return inners & {i for i, outer in pairs if shapes[i].group and shapes[outer].group}


def _lies_in(inner: Shape, outer: Shape) -> bool:
    area = inner.geometry.area
    if area >= INSIDE * outer.geometry.area or _CELL.search(inner.label):
        return False
    if not _may_be_one(inner, outer):
        return False
    return inner.geometry.intersection(outer.geometry).area >= INSIDE * area


def _owned(nuclei: list[Shape], cells: list[Shape]) -> dict[int, int]:
    """Each cell's nucleus. Where cells overlap, the nuclei that have no choice go first."""
    if not nuclei:
        return {}
    tree = shapely.STRtree([None if cell.point else cell.geometry for cell in cells])
    choices: dict[int, dict[int, float]] = {}
    for n, nucleus in enumerate(nuclei):
        around = tree.query(shapely.Point(nucleus.mark), "intersects").tolist()
        fitting = [c for c in around if _may_be_one(nucleus, cells[c])]
        fitting = [c for c in fitting if nucleus.group and cells[c].group] or fitting
        if fitting:
            choices[n] = {c: math.dist(nucleus.mark, cells[c].mark) for c in fitting}
    owned: dict[int, int] = {}
    while choices:
        fewest = min(map(len, choices.values()))
        ready = [n for n in choices if len(choices[n]) == fewest]
        for n in sorted(ready, key=lambda n: min(choices[n].values())):
            free = {c: distance for c, distance in choices.pop(n).items() if c not in owned}
            # Between cells of two classes, the nearer one would be a guess at a label.
            if len({meaning(class_in(cells[c].label)) for c in free}) == 1:
                owned[min(free, key=free.__getitem__)] = n
        choices = {
            n: free
            for n, around in choices.items()
            if (free := {c: distance for c, distance in around.items() if c not in owned})
        }
    return owned
