"""Mask files to region labels: 0 background, 1 cytoplasm (or whole cell), 2 nucleus.

A file is first read as *codes*, one integer for each grey level or colour. What the codes mean is
then settled once for the whole dataset, as a legend: the cytoplasm's codes and the nucleus's.
"""

from pathlib import Path

import cv2
import numpy as np
from PIL import Image, ImageColor, ImageOps, JpegImagePlugin
from scipy import ndimage
from skimage.draw import polygon

from cervai.errors import InputError
from cervai.imaging.formats.opening import is_tiff
from cervai.imaging.formats.plain import opened

Legend = tuple[tuple[int, ...], ...]

# The PNG text chunk in which `predict` states the digest of a mask's pixels.
PREDICTED = "cervai-predicted"
COLOUR = 1 << 24
ANY = 1 << 25  # In a legend: every code but 0.
MOST_CODES = 8
HERLEV_LEGEND: Legend = ((COLOUR | 0x000080,), (COLOUR | 0x0000FF,))
HERLEV_INSIDE = frozenset(code for (code,) in HERLEV_LEGEND)
LABEL_LEGEND: Legend = ((1,), (2,))
_INVERTED_GREYS = np.repeat(np.arange(255, -1, -1), 3).tolist()
# Ringing and blur are told from a region by this share of the mask's contrast.
_NOISE = 0.06
# Wider than a JPEG block, so that no ringing fills it.
_WIDE = np.ones((12, 12), np.uint8)


def frame_of(pixels: np.ndarray) -> np.ndarray:
    return np.concatenate([pixels[0], pixels[-1], pixels[:, 0], pixels[:, -1]])


def sums_by_code(codes: np.ndarray, *values: np.ndarray) -> tuple[np.ndarray, np.ndarray]:
    """The codes, and a line for each: its count, then the sum of each of `values` under it."""
    # A mask has far fewer runs than pixels, so only those are sorted.
    flat = codes.ravel()
    starts = np.flatnonzero(np.concatenate([[True], flat[1:] != flat[:-1]]))
    found, places = np.unique(flat[starts], return_inverse=True)
    runs = [np.add.reduceat(each.ravel(), starts, dtype=np.int64) for each in values]
    runs.insert(0, np.diff(starts, append=flat.size))
    return found, np.stack([np.bincount(places, each) for each in runs], axis=1)


def _colour_codes(rgb: np.ndarray) -> np.ndarray:
    red, green, blue = np.moveaxis(rgb.astype(np.int32), -1, 0)
    grey = (red == green) & (green == blue)
    return np.where(grey, red, COLOUR | red << 16 | green << 8 | blue)


def parse_code(text: str) -> int:
    """A grey level such as `255`, a colour such as `#0000ff` or `blue`, or `any`."""
    if text.isdecimal():
        return int(text)
    if text.lower() == "any":
        return ANY
    return int(_colour_codes(np.array(ImageColor.getcolor(text, "RGB"))))


def name_code(code: int) -> str:
    if code == ANY:
        return "any value but 0"
    return f"#{code - COLOUR:06x}" if code >= COLOUR else str(code)


def read_codes(path: Path) -> np.ndarray:
    if (values := _tiff_labels(path)) is not None:
        codes = _number_codes(values)
    else:
        with opened(path) as stored:
            codes = _codes_of(ImageOps.exif_transpose(stored))
            if isinstance(stored, JpegImagePlugin.JpegImageFile):
                # The step to which a block's mean is rounded. Fainter labels come out as blocks.
                return _sharpened(codes, faintest=stored.quantization[0][0] / 4)
    return _sharpened(codes) if _is_smoothed(codes) else codes


def _tiff_labels(path: Path) -> np.ndarray | None:
    if not is_tiff(path):
        return None
    from cervai.imaging.formats.tiff import stored_labels  # Slow to import, and seldom needed.

    return stored_labels(path)


def _number_codes(values: np.ndarray) -> np.ndarray:
    """Bits, and fractions of 1, count as the grey levels that they are shown in."""
    if values.dtype.kind == "f":
        values = np.nan_to_num(values)
        are_fractions = values.max() <= 1 and (values % 1).any()
        values = np.rint(values * 255 if are_fractions else values)
    return values.astype(np.int32) * (255 if values.dtype == bool else 1)


def _codes_of(picture: Image.Image) -> np.ndarray:
    if picture.mode == "L" or picture.mode.startswith("I"):
        return _number_codes(np.asarray(picture))
    rgba = np.asarray(picture.convert("RGBA"))
    codes, painted = _colour_codes(rgba[..., :3]), rgba[..., 3] > rgba[..., 3].max() // 2
    if not painted.all() and frame_of(painted).mean() < 0.5:
        codes[codes == 0] = 255  # On a transparent ground, black is paint too.
    codes *= painted
    if picture.mode == "P" and _indices_are_labels(picture, codes):
        return np.asarray(picture).astype(np.int32)
    return codes


def _indices_are_labels(picture: Image.Image, codes: np.ndarray) -> bool:
    """Optimisers renumber palettes, so colours are trusted unless they hide the labels."""
    if picture.getpalette() == _INVERTED_GREYS:
        return True
    indices, colours = np.unique(np.asarray(picture)), set(np.unique(codes).tolist())
    if indices.max() > 2 or colours >= HERLEV_INSIDE:
        return False
    return len(colours) < len(indices) or (indices[0] == 0 and 0 not in colours)


def _is_smoothed(codes: np.ndarray) -> bool:
    """Whether many codes only blend others along an edge, and fill no patch of their own."""
    marked = np.setdiff1d(sums_by_code(codes)[0], [0])
    if len(marked) < 3 or set(marked.tolist()) >= HERLEV_INSIDE:
        return False
    flat = ndimage.minimum_filter(codes, 3) == ndimage.maximum_filter(codes, 3)
    solid = np.setdiff1d(codes[flat], [0])
    if len(marked) >= MOST_CODES:
        return len(solid) < len(marked) / 2
    return solid.tolist() == [marked[-1]] and marked[-1] > MOST_CODES


def _brightness(codes: np.ndarray) -> np.ndarray:
    luma = 0.299 * (codes >> 16 & 255) + 0.587 * (codes >> 8 & 255) + 0.114 * (codes & 255)
    return np.where(codes >= COLOUR, luma, codes).astype(np.float32)


def _sharpened(codes: np.ndarray, faintest: float = 0) -> np.ndarray:
    """Undo JPEG noise or smoothed edges in a mask of one value on black."""
    values = _brightness(codes)
    calm = cv2.medianBlur(values, 3)
    if not calm.any():
        return np.zeros_like(codes)
    # Where the labels are 0 and 1, a stray 2 is as large as the contrast. It fills no patch.
    top = float(cv2.erode(calm, np.ones((3, 3), np.uint8)).max() or calm.max())
    inside = values > top / 2
    if top < faintest or _has_third_level(calm, top):
        raise InputError(
            "JPEG noise or smoothed edges make its regions uncertain. "
            "Export it as PNG, without smoothing."
        )
    found, counts = np.unique(codes[inside], return_counts=True)
    code = found[counts.argmax()]
    return np.where(inside, 255 if 192 <= code <= 255 else code, 0)


def _has_third_level(values: np.ndarray, top: float) -> bool:
    noise = _NOISE * top
    flat = ndimage.morphological_gradient(values, 3) < noise
    between = flat & (values > noise) & (values < top - noise)
    faint = (values > values.min()) & (values <= noise)
    return bool(
        cv2.erode(between.astype(np.uint8), np.ones((2, 2), np.uint8), borderValue=(0,)).any()
        or cv2.erode(faint.astype(np.uint8), _WIDE, borderValue=(0,)).any()
    )


def apply_legend(codes: np.ndarray, legend: Legend) -> np.ndarray:
    mask = np.zeros(codes.shape, np.uint8)
    for region, members in enumerate(legend, start=1):
        mask[codes != 0 if ANY in members else np.isin(codes, members)] = region
    return mask


def fill_contours(paths: list[Path], shape: tuple[int, ...]) -> np.ndarray:
    """Fill outlines given as one `x,y` a line: the cell's, then the nucleus's."""
    mask = np.zeros(shape[:2], np.int32)
    for region, path in enumerate(paths, start=1):
        try:
            x, y = np.loadtxt(path, delimiter=",", ndmin=2, encoding="utf-8-sig").T
        except (OSError, ValueError) as error:
            raise InputError(f"{path.name} is missing or is not one x,y pair a line.") from error
        inside = polygon(y, x, mask.shape)
        if not len(inside[0]):
            raise InputError(f"{path.name} lies outside the image. Use the crop's coordinates.")
        mask[inside] = region
    return mask
