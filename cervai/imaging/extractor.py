"""Cells from a whole field by thresholds and watershed, as the ImageJ macro of paper 003 does."""

from collections.abc import Iterator
from dataclasses import dataclass

import cv2
import numpy as np
from scipy import ndimage

from cervai.errors import InputError
from cervai.imaging.thresholds import minimum, otsu, shanbhag

MEDIAN_SIDE = 9
# ImageJ's defaults for Enhance Contrast, Sharpen and Watershed.
CLIPPED_PERCENT = 0.35
SHARPEN = np.array([[-1, -1, -1], [-1, 12, -1], [-1, -1, -1]], np.float32) / 4
NECK_DEPTH = 0.5
# The paper states none of these. Areas suit fields in which a nucleus is 12 to 60 pixels across.
SMALLEST_AREA = 100
LARGEST_AREA = 40_000
# A threshold splits even bare glass, so the stretch is capped and a segment must hold an edge.
NARROWEST_STRETCH = 64
FAINTEST_EDGE = 16
NOISE = 4


@dataclass(frozen=True)
class Segment:
    """A centre, and an outline of N × 2 (x, y) pixels."""

    x: int
    y: int
    outline: np.ndarray


def extract_cells(field: np.ndarray) -> list[Segment]:
    """The segments of an 8-bit RGB field, each cell once, from top to bottom."""
    if field.dtype != np.uint8 or field.shape[2:] != (3,) or not field.size:
        raise InputError(
            f"an array of {field.dtype} and shape {field.shape} is not a field. "
            "Give 8-bit RGB, as height × width × 3."
        )
    # A median commutes with the stretch. Taking it first lets edges be judged unstretched.
    smooth = cv2.medianBlur(np.ascontiguousarray(field), MEDIAN_SIDE)
    edges = _edges(smooth)
    if not edges.any():
        return []
    stretched = cv2.LUT(smooth, _stretch_table(field))
    sharp = cv2.filter2D(stretched, -1, SHARPEN, borderType=cv2.BORDER_REPLICATE)
    saturation = cv2.cvtColor(sharp, cv2.COLOR_RGB2HSV)[..., 1]

    segments: list[Segment] = []
    centres = np.zeros(saturation.shape, bool)
    # The strictest threshold goes first, since its segments lie closest around the nuclei.
    for level in sorted(_levels(saturation), reverse=True):
        for box, inside in _pieces(saturation > level):
            if edges[box][inside].any() and not centres[box][inside].any():
                segments.append(segment := _segment(box, inside))
                centres[segment.y, segment.x] = True
    return sorted(segments, key=lambda segment: (segment.y, segment.x))


def _edges(smooth: np.ndarray) -> np.ndarray:
    square = np.ones((MEDIAN_SIDE, MEDIAN_SIDE), np.uint8)
    red, green, blue = cv2.split(cv2.morphologyEx(smooth, cv2.MORPH_GRADIENT, square))
    return np.maximum(np.maximum(red, green), blue) >= FAINTEST_EDGE


def _stretch_table(field: np.ndarray) -> np.ndarray:
    """One linear map for all three channels, so that hues stay as they are."""
    grey = cv2.cvtColor(field, cv2.COLOR_RGB2GRAY)
    percents = np.cumsum(np.bincount(grey.ravel())) * (100 / grey.size)
    low, high = np.searchsorted(percents, [CLIPPED_PERCENT / 2, 100 - CLIPPED_PERCENT / 2])
    span = max(high - low, NARROWEST_STRETCH)
    return np.rint(np.interp(np.arange(256), [high - span, high], [0, 255])).astype(np.uint8)


def _levels(saturation: np.ndarray) -> set[int]:
    """The three thresholds, less any that only splits the background's noise."""
    histogram = np.bincount(saturation.ravel(), minlength=256)
    levels = (threshold(histogram) for threshold in (minimum, shanbhag, otsu))
    background = histogram.argmax()
    return {level for level in levels if level is not None and abs(level - background) > NOISE}


def _pieces(mask: np.ndarray) -> Iterator[tuple[tuple[slice, slice], np.ndarray]]:
    """The box and the pixels of every watershed piece within the size limits."""
    labels = _watershed(mask)
    areas = np.bincount(labels.ravel())
    for label, box in enumerate(ndimage.find_objects(labels), 1):
        if SMALLEST_AREA <= areas[label] <= LARGEST_AREA:
            yield box, labels[box] == label


def _watershed(mask: np.ndarray) -> np.ndarray:
    """Label a mask's pieces, cut at its necks: every pixel climbs the distance map to a peak.

    scikit-image's h_maxima and watershed would do, but take seconds on a field.
    """
    padded = np.pad(mask, 1).astype(np.uint8)
    heights = cv2.distanceTransform(padded, cv2.DIST_L2, cv2.DIST_MASK_PRECISE).ravel()
    places, row = np.flatnonzero(padded), padded.shape[1]
    steps = np.array([1, row, row - 1, row + 1])
    own = heights[places]
    best_step, best_slope = np.zeros_like(places), np.zeros_like(own)
    for step, length in zip([*steps, *-steps], [1, 1, 2**0.5, 2**0.5] * 2, strict=True):
        slope = (heights[places + step] - own) / length
        best_step[slope > best_slope] = step
        np.maximum(slope, best_slope, out=best_slope)

    basins = np.zeros(padded.size, np.int32)
    basins[places] = np.arange(len(places))
    uphill = basins[places + best_step]
    while not np.array_equal(further := uphill[uphill], uphill):
        uphill = further
    is_peak = best_step == 0
    basins[places] = np.cumsum(is_peak)[uphill]

    passes = []
    here = basins[places]
    for step in steps:
        there = basins[places + step]
        border = np.flatnonzero((there != here) & (there > 0))
        height = np.minimum(own[border], heights[places[border] + step])
        passes.append(np.column_stack([here[border], there[border], height]))
    joined = _join_shallow(np.append(0, own[is_peak]), np.concatenate(passes))
    return joined[basins].reshape(padded.shape)[1:-1, 1:-1]


def _join_shallow(peaks: np.ndarray, passes: np.ndarray) -> np.ndarray:
    """New labels, shared by basins whose pass lies within `NECK_DEPTH` of the lower peak."""
    owners = list(range(len(peaks)))

    def owner(basin: int) -> int:
        while owners[basin] != basin:
            owners[basin] = owners[owners[basin]]
            basin = owners[basin]
        return basin

    first, second = passes[:, :2].astype(int).T
    shallow = passes[np.minimum(peaks[first], peaks[second]) - passes[:, 2] <= NECK_DEPTH]
    for one, other, height in shallow[np.argsort(-shallow[:, 2], kind="stable")].tolist():
        lower, higher = sorted((owner(int(one)), owner(int(other))), key=peaks.__getitem__)
        if peaks[lower] - height <= NECK_DEPTH:
            owners[lower] = higher
    roots = [owner(basin) for basin in range(len(peaks))]
    return np.unique(roots, return_inverse=True)[1].astype(np.int32)


def _segment(box: tuple[slice, slice], inside: np.ndarray) -> Segment:
    corner = np.array([box[1].start, box[0].start])
    pixels = np.argwhere(inside)[:, ::-1]
    # A crescent's centroid lies outside it, so take its nearest pixel.
    x, y = corner + pixels[np.square(pixels - pixels.mean(axis=0)).sum(axis=1).argmin()]
    contours, _ = cv2.findContours(
        inside.astype(np.uint8), cv2.RETR_EXTERNAL, cv2.CHAIN_APPROX_SIMPLE
    )
    return Segment(int(x), int(y), max(contours, key=cv2.contourArea)[:, 0] + corner)
