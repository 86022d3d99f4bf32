"""The one image reader, for training and for prediction."""

from dataclasses import dataclass
from pathlib import Path

import numpy as np

from cervai.errors import InputError
from cervai.imaging.depth import as_rgb, on_glass
from cervai.imaging.formats.names import IMAGE_SUFFIXES
from cervai.imaging.formats.opening import open_scenes
from cervai.imaging.formats.scene import PIXEL_LIMIT, Pyramid, Scene
from cervai.imaging.orientation import Orientation

__all__ = [
    "IMAGE_SUFFIXES",
    "PIXEL_LIMIT",
    "Picture",
    "as_rgb",
    "orientation_of",
    "read_image",
    "read_picture",
]

_AS_SLIDE = "Give it to `cervai screen`, or cut out its marked parts with `cervai cut`."


@dataclass(frozen=True)
class Picture:
    """`microns` a pixel, if the file states them. `notes` say what was chosen, such as a plane."""

    pixels: np.ndarray
    microns: float | None = None
    notes: tuple[str, ...] = ()


def read_picture(path: Path) -> Picture:
    """A file of one scene, whole. Errors leave the file's name to the caller."""
    with open_scenes(path) as scenes:
        if len(scenes) > 1:
            raise InputError(f"it is a stack of {len(scenes)} scenes, not one picture. {_AS_SLIDE}")
        (scene,) = scenes
        if scene.size[0] * scene.size[1] > PIXEL_LIMIT:
            raise InputError(
                f"it is a whole slide, of over {PIXEL_LIMIT // 10**6} million pixels. {_AS_SLIDE}"
            )
        pyramid = scene.load()
        return Picture(upright_pixels(scene, pyramid), scene.microns, pyramid.notes)


def read_image(path: Path) -> np.ndarray:
    """Upright 8-bit RGB, as height × width × 3."""
    return read_picture(path).pixels


def orientation_of(path: Path) -> Orientation:
    """How reading turns this file's stored pixels. A slide is never turned."""
    with open_scenes(path) as scenes:
        return scenes[0].orientation()


def upright_pixels(scene: Scene, pyramid: Pyramid) -> np.ndarray:
    stored = pyramid.levels[0].crop((0, 0, *scene.size))
    return scene.orientation().upright(on_glass(stored))
