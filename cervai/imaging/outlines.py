"""Outlines as polygons, in which a pixel spans from one whole number to the next."""

import cv2
import numpy as np
import shapely
from scipy import ndimage

# Of the window's side: the prompt fades to a third at this distance from the nucleus.
PROMPT_REACH = 0.2


def polygon_of(inside: np.ndarray, left: float = 0, top: float = 0) -> shapely.Geometry:
    """Exactly the pixels that are true, in an array whose corner lies at `left`, `top`."""
    rows, edges = np.nonzero(np.diff(inside.astype(bool), axis=1, prepend=False, append=False))
    runs = shapely.box(edges[::2] + left, rows[::2] + top, edges[1::2] + left, rows[::2] + top + 1)
    return shapely.simplify(shapely.union_all(runs), 0)


def inside_of(outline: shapely.Geometry, left: int, top: int, side: int) -> np.ndarray:
    """The pixels of a square whose centres lie in the outline."""
    centres = np.arange(side) + 0.5
    return shapely.contains_xy(outline, left + centres, top + centres[:, None])


def piece_at_centre(inside: np.ndarray) -> np.ndarray:
    """The connected piece nearest to the middle, without holes. Others belong to neighbours."""
    count, pieces = cv2.connectedComponents(inside.astype(np.uint8), connectivity=4)
    if count == 1:
        return inside
    places = np.argwhere(pieces)
    nearest = places[np.square(places - len(inside) // 2).sum(axis=1).argmin()]
    return ndimage.binary_fill_holes(pieces == pieces[tuple(nearest)])


def prompted(window: np.ndarray) -> np.ndarray:
    """A square around a nucleus, whose blue gives way to a glow that says which cell is meant.

    Red and green still tell the Papanicolaou stain's pink cells from its blue ones, and any
    network for colour images can take the result.
    """
    offsets = (np.arange(len(window)) + 0.5) / len(window) - 0.5
    glow = 255 * np.exp(-np.hypot(offsets, offsets[:, None]) / PROMPT_REACH)
    return np.dstack([window[..., :2], glow.astype(np.uint8)])
