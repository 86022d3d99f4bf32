"""A report's galleries as figures for a paper: their pictures and captions, but no file names."""

import textwrap
from collections.abc import Sequence

import cv2
import numpy as np
from matplotlib.figure import Figure
from matplotlib.lines import Line2D

from cervai.reporting.galleries import SIDE, Gallery, pixels_of

INCHES = 7  # Across two columns of a journal.
# In points.
TYPE, LINE, GAP = 6.5, 8, 5
LETTER = 0.6 * TYPE
COLUMNS = 8  # Of thumbnails.
WIDEST = 760  # Pixels of a field, two of which are then printed at about 220 dpi.
LEGEND_COLUMNS = 4


def _side_by_side(urls: Sequence[str]) -> np.ndarray:
    pictures = [pixels_of(url, WIDEST) for url in urls]
    height = max(map(len, pictures))
    padded = [
        np.pad(each, ((0, height - len(each)), (0, 4), (0, 0)), constant_values=255)
        for each in pictures
    ]
    return np.hstack(padded)[:, :-4]


def gallery_panel(gallery: Gallery, figure: Figure) -> None:
    """The figure takes the resolution of its pictures, so that none is resampled."""
    tiles = [_side_by_side(each.pictures) for each in gallery.examples]
    shown = len(gallery.examples[0].pictures)
    columns = min(2, len(tiles)) if gallery.wide else COLUMNS // shown
    if len(tiles) == (columns - 1) ** 2 > 1:  # A square, in place of a last row of one.
        columns -= 1
    widest = max(shown * SIDE, *(tile.shape[1] for tile in tiles))
    figure.set_dpi(round(columns * widest / (INCHES - (columns + 1) * GAP / 72)))
    point = figure.dpi / 72
    letters = int(widest / point / LETTER)
    captions = [textwrap.wrap(each.caption, letters) for each in gallery.examples]

    corners, top = [], round(3 * LINE * point)  # Below the room for a title.
    for first in range(0, len(tiles), columns):
        row = slice(first, first + columns)
        lefts = GAP * point + np.arange(len(tiles[row])) * (widest + GAP * point)
        corners += [(round(left), top) for left in lefts]
        below = GAP + LINE * max(map(len, captions[row]))
        top += max(map(len, tiles[row])) + round(below * point)
    legend_lines = -(-len(gallery.legend) // LEGEND_COLUMNS)
    height = top + round(1.5 * LINE * legend_lines * point)

    figure.set_layout_engine(None)
    figure.set_size_inches(INCHES, height / figure.dpi)
    figure.suppressComposite = True  # Or a PDF would get all the pictures blended into one.
    for (left, top), tile, lines in zip(corners, tiles, captions, strict=True):
        bottom = height - top - len(tile)
        figure.figimage(cv2.cvtColor(tile, cv2.COLOR_RGB2RGBA), left, bottom)
        place = left / (INCHES * figure.dpi), (bottom - point) / height
        figure.text(*place, "\n".join(lines), fontsize=TYPE, va="top")
    if gallery.legend:
        dots = [
            Line2D([], [], marker="o", ls="", c=np.divide(c, 255)) for c in gallery.legend.values()
        ]
        style = {"ncols": LEGEND_COLUMNS, "frameon": False, "fontsize": TYPE}
        figure.legend(dots, list(gallery.legend), loc="lower center", **style)


def generated_panel(grid: np.ndarray, classes: Sequence[str], figure: Figure) -> None:
    """The GAN's grid, with the class of each row."""
    names = [textwrap.fill(name, 22) for name in classes]
    longest = max(len(line) for name in names for line in name.splitlines())
    margin = (LETTER * longest + 2 * GAP) / 72
    figure.set_layout_engine(None)
    figure.set_dpi(max(72, round(grid.shape[1] / (INCHES - margin))))
    inches = len(grid) / figure.dpi
    height = inches + 5 * LINE / 72
    figure.set_size_inches(INCHES, height)
    figure.figimage(cv2.cvtColor(grid, cv2.COLOR_RGB2RGBA), INCHES * figure.dpi - grid.shape[1], 0)
    left = 1 - grid.shape[1] / figure.dpi / INCHES
    for place, name in enumerate(names):
        middle = inches * (1 - (place + 0.5) / len(names)) / height
        figure.text(left - GAP / 72 / INCHES, middle, name, fontsize=TYPE, ha="right", va="center")
    for x, side, text in ((left, "left", "Real"), (0.995, "right", "Generated")):
        figure.text(x, (inches + 2 / 72) / height, text, fontsize=TYPE, ha=side, va="bottom")
