"""CervixNet's chain from a photograph to feature maps: denoise, transform, describe the texture."""

from collections.abc import Callable
from typing import Literal

import cv2
import numpy as np

from cervai.errors import InputError
from cervai.imaging.cervigram.denoising import dnrf
from cervai.imaging.cervigram.gabor import gabor_maximum
from cervai.imaging.cervigram.multiscale import (
    BANDS,
    DIRECTIONS,
    contourlet_maximum,
    mirrored_nsct,
    wavelet_maximum,
)
from cervai.imaging.cervigram.texture import GLCM_PROPERTIES, glcm, lbp, ltp
from cervai.imaging.geometry import resize_image

Transform = Literal["gabor", "wavelet", "contourlet"]
CHANNELS: tuple[str, ...] = (
    *("red", "green", "blue", "magnitude", "lbp", "ltp_upper", "ltp_lower"),
    *(f"glcm_{name}" for name in GLCM_PROPERTIES),
    *(f"nsct_{band}" for band in BANDS),
)
_TRANSFORMS: dict[Transform, Callable[[np.ndarray], np.ndarray]] = {
    "gabor": gabor_maximum,
    "wavelet": wavelet_maximum,
    "contourlet": contourlet_maximum,
}

# Every scaling is fixed, so that an image's features do not depend on the images beside it.
# Magnitudes, in grey levels, are logarithmic above the knee: glare is ten times tissue's.
MAGNITUDE_KNEE = 0.25
MAGNITUDE_CEILING = 16
GLCM_RANGES = {
    "energy": (0, 1),
    "correlation": (-0.5, 1),
    "entropy": (0, 4.5),
    "homogeneity": (0.25, 1),
}
# Directional bands are squashed by tanh(band / scale). The Gabor map is far smoother than the rest.
NSCT_SCALES: dict[Transform, dict[str, float]] = {
    "gabor": {"fine": 1.5, "coarse": 4},
    "wavelet": {"fine": 16, "coarse": 12},
    "contourlet": {"fine": 16, "coarse": 12},
}

LESION_DISC = 7
# The least rise across the disc, on the 8-bit magnitude map, that counts as an edge.
LESION_FLOOR = 16


def feature_maps(image: np.ndarray, side: int, transform: Transform) -> np.ndarray:
    """An RGB image's 8-bit maps, as side × side × `CHANNELS`."""
    denoised = dnrf(resize_image(image, side))
    magnitude = _magnitude(denoised, transform)
    statistics = [_to_bytes(values, *GLCM_RANGES[name]) for name, values in glcm(magnitude).items()]
    bands = _contourlet_bands(magnitude, transform)
    return np.dstack([denoised, magnitude, lbp(magnitude), *ltp(magnitude), *statistics, *bands])


def lesion_map(image: np.ndarray, side: int, transform: Transform) -> np.ndarray:
    """1 where dilation minus erosion is large, at the image's own size: edges, not regions."""
    edges = _edges(_magnitude(dnrf(resize_image(image, side)), transform))
    height, width = image.shape[:2]
    return cv2.resize(edges, (width, height), interpolation=cv2.INTER_NEAREST_EXACT)


def step_pictures(image: np.ndarray, side: int, transform: Transform) -> dict[str, np.ndarray]:
    """A side × side RGB picture of each step, in order, by its title."""
    features = feature_maps(image, side, transform)
    maps = dict(zip(CHANNELS, np.moveaxis(features, 2, 0), strict=True))
    greys = {
        f"{transform.capitalize()} maximum": maps["magnitude"],
        "LBP": maps["lbp"],
        "LTP upper": maps["ltp_upper"],
        "LTP lower": maps["ltp_lower"],
        **{f"GLCM {name}": maps[f"glcm_{name}"] for name in GLCM_PROPERTIES},
        "NSCT fine": _strongest_direction(maps, "fine"),
        "NSCT coarse": _strongest_direction(maps, "coarse"),
        "NSCT low-pass": maps["nsct_low"],
        "Dilation minus erosion": 255 * _edges(maps["magnitude"]),
    }
    return {
        "Resized": resize_image(image, side),
        "Denoised": features[..., :3].copy(),
        **{title: np.dstack([grey] * 3) for title, grey in greys.items()},
    }


def _magnitude(denoised: np.ndarray, transform: Transform) -> np.ndarray:
    if transform not in _TRANSFORMS:
        raise InputError(f"there is no transform {transform!r}. Use {' or '.join(_TRANSFORMS)}.")
    grey = cv2.cvtColor(denoised.astype(np.float32), cv2.COLOR_RGB2GRAY)
    compressed = np.log1p(_TRANSFORMS[transform](grey) / MAGNITUDE_KNEE)
    return _to_bytes(compressed, 0, np.log1p(MAGNITUDE_CEILING / MAGNITUDE_KNEE))


def _contourlet_bands(magnitude: np.ndarray, transform: Transform) -> list[np.ndarray]:
    *directional, low = mirrored_nsct(magnitude)
    scales = np.repeat([NSCT_SCALES[transform][stage] for stage in ("fine", "coarse")], DIRECTIONS)
    # Zero falls on a level, not between two, where rounding error would speckle flat regions.
    squashed = [
        128 + 127 * np.tanh(band / scale)
        for band, scale in zip(directional, scales.tolist(), strict=True)
    ]
    return [_to_bytes(band, 0, 255) for band in (*squashed, low)]


def _edges(magnitude: np.ndarray) -> np.ndarray:
    disc = cv2.getStructuringElement(cv2.MORPH_ELLIPSE, (LESION_DISC, LESION_DISC))
    rise = cv2.morphologyEx(magnitude, cv2.MORPH_GRADIENT, disc)
    otsu, _ = cv2.threshold(rise, 0, 1, cv2.THRESH_BINARY | cv2.THRESH_OTSU)
    return (rise > max(otsu, LESION_FLOOR)).astype(np.uint8)


def _strongest_direction(maps: dict[str, np.ndarray], stage: str) -> np.ndarray:
    bands = np.array([maps[f"nsct_{stage}_{k}"] for k in range(DIRECTIONS)], np.int16)
    return _to_bytes(np.abs(bands - 128).max(axis=0), 0, 127)


def _to_bytes(values: np.ndarray, black: float, white: float) -> np.ndarray:
    return np.rint((values - black) * (255 / (white - black))).clip(0, 255).astype(np.uint8)
