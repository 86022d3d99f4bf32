"""The directional noise reduction filter (DNRF): mend impulse noise, leave other pixels alone."""

import numpy as np

WINDOW = 11
# A share of the full range. Lower ones alter more of a clean cervigram.
THRESHOLD = 0.2
_REACH = WINDOW // 2
_KEPT = WINDOW - 3  # A line without its centre, its least value and its greatest.
_DIRECTIONS = ((0, 1), (1, 0), (1, 1), (1, -1))


def dnrf(image: np.ndarray) -> np.ndarray:
    """Replace each pixel that is far from the steadiest line through it by that line's mean.

    The image is 8-bit, grey or colour. Channels are filtered apart and borders are mirrored.
    """
    if image.ndim == 3:
        return np.dstack([dnrf(channel) for channel in np.moveaxis(image, 2, 0)])
    line = _steadiest_line(image)
    distance = np.abs(line - image).sum(axis=0, dtype=np.int16)
    mean = (line.sum(axis=0, dtype=np.int16) + _KEPT // 2) // _KEPT
    return np.where(distance > THRESHOLD * 255 * _KEPT, mean.astype(np.uint8), image)


def _steadiest_line(grey: np.ndarray) -> np.ndarray:
    """Each pixel's trimmed line of least variance, along the first axis. The first wins a tie."""
    padded = np.pad(grey, _REACH, mode="reflect")
    steadiest = np.zeros((_KEPT, *grey.shape), np.uint8)
    least = np.full(grey.shape, np.iinfo(np.int32).max, np.int32)
    for down, right in _DIRECTIONS:
        line = _trimmed_line(padded, down, right)
        squares = np.square(line, dtype=np.uint16).sum(axis=0, dtype=np.int32)
        # A multiple of the variance in whole numbers, so that rounding decides no tie.
        spread = _KEPT * squares - line.sum(axis=0, dtype=np.int32) ** 2
        steadiest = np.where(spread < least, line, steadiest)
        least = np.minimum(spread, least)
    return steadiest.astype(np.int16)


def _trimmed_line(padded: np.ndarray, down: int, right: int) -> np.ndarray:
    height, width = (length - 2 * _REACH for length in padded.shape)
    first, second, *others = (
        padded[_REACH + step * down :, _REACH + step * right :][:height, :width]
        for step in range(-_REACH, _REACH + 1)
        if step
    )
    # Carrying the two extremes along leaves the rest behind, much faster than sorting would.
    least, greatest = np.minimum(first, second), np.maximum(first, second)
    kept = []
    for values in others:
        kept.append(np.minimum(np.maximum(values, least), greatest))
        least, greatest = np.minimum(least, values), np.maximum(greatest, values)
    return np.stack(kept)
