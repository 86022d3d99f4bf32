"""The colours of every figure and picture, which colour-blind readers can tell apart.

Blues are normal and warm colours abnormal. No colour carries a meaning alone: a word, a marker,
a dash or a line's width goes with it. `theme.css` has the pages' colours.
"""

from collections.abc import Sequence
from typing import Any

Colour = tuple[int, int, int]

# From Okabe and Ito's palette.
BLUE, ORANGE, GREEN, PURPLE = "#0072b2", "#d55e00", "#009e73", "#cc79a7"
SKY, AMBER, BLACK, GREY = "#56b4e9", "#e69f00", "#000000", "#999999"
_SERIES = (BLUE, ORANGE, GREEN, BLACK, PURPLE, SKY, AMBER)
_DASHES = ("-", "--", "-.", ":")
_MARKERS = ("o", "s", "^", "D", "v", "P", "X")

WHITE: Colour = (255, 255, 255)
NORMAL: Sequence[Colour] = ((0, 114, 220), (70, 200, 255), (10, 30, 150), (150, 150, 255))
# Darker with each grade, so that their order survives any colour blindness, and a grey print.
ABNORMAL: Sequence[Colour] = (
    (255, 235, 60),
    (250, 180, 0),
    (230, 115, 0),
    (195, 50, 0),
    (130, 0, 0),
)
HEAT: Colour = (255, 110, 0)
# For neighbouring cells, where a colour means nothing.
NEIGHBOURS: Sequence[Colour] = (
    NORMAL[0],
    ABNORMAL[0],
    ABNORMAL[3],
    NORMAL[1],
    (0, 0, 0),
    (200, 90, 200),
)


def strokes(colour: Colour, width: int) -> list[tuple[Colour, int]]:
    """To draw a class's outline with. An abnormal one has an edge, which shows on any stain."""
    edge = (0, 0, 0) if colour in ABNORMAL[:3] else WHITE
    return [(edge, width + 2)] * (colour in ABNORMAL) + [(colour, width)]


def line_style(index: int) -> dict[str, Any]:
    """matplotlib's keywords for one of several lines. 28 of them differ."""
    return {"color": _SERIES[index % len(_SERIES)], "linestyle": _DASHES[index % len(_DASHES)]}


def point_style(index: int) -> dict[str, Any]:
    """The same for one of several sets of points."""
    turn, place = divmod(index, len(_SERIES))
    return {"color": _SERIES[place], "marker": _MARKERS[(place + turn) % len(_MARKERS)]}


def class_colours(classes: Sequence[str], abnormal: Sequence[str]) -> dict[str, Colour]:
    """The last abnormal class, which is the worst, is always dark red."""
    normal = [name for name in classes if name not in abnormal]
    step = (len(ABNORMAL) - 1) / max(1, len(abnormal) - 1)
    return {name: NORMAL[place % len(NORMAL)] for place, name in enumerate(normal)} | {
        name: ABNORMAL[-1 - round(step * (len(abnormal) - 1 - place))]
        for place, name in enumerate(abnormal)
    }
