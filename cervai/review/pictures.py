"""Pixels for the page: a viewer's tiles, and a picture of each cell."""

import io
import math
from collections import OrderedDict
from collections.abc import Callable, Iterator
from contextlib import ExitStack, contextmanager
from threading import Lock
from typing import Any

import numpy as np
from PIL import Image

from cervai.errors import InputError
from cervai.imaging.formats.names import DICOM_SUFFIXES
from cervai.imaging.slides import Scan, open_scan
from cervai.imaging.views import BEYOND_FIELD, filled_outside
from cervai.inference.catalogue import Picture, Scheme
from cervai.inference.decisions import content_of
from cervai.review.cells import picture_id

TILE = 512
CELL_SIDE = 256  # At least so many pixels of a cell's picture are sent, if the file has them.
CONTEXT = 2  # Times the model's crop, since a person judges the cytoplasm too.
USUAL_CROP = 96
OPEN_SCANS, OPEN_PIXELS, KEPT_PICTURES = 6, 50 * 10**6, 600
_OF_SEVERAL_FILES = (".mrxs", ".vms", ".vmu", *DICOM_SUFFIXES)


def require_unchanged(picture: Picture) -> None:
    """Old outlines on new pixels would mislead. A copy has another time, but the same content."""
    try:
        status = picture.path.stat()
    except FileNotFoundError:
        raise InputError(
            f"{picture.path} is gone. Put it back, or start cervai review with --images."
        ) from None
    if [status.st_size, status.st_mtime_ns] == picture.stamp:
        return
    alone = not picture.path.name.lower().endswith(_OF_SEVERAL_FILES)
    if (alone and status.st_size != picture.stamp[0]) or content_of(picture) != picture.content:
        raise InputError(f"{picture.path} has changed since the model saw it. Screen it again.")


def least_zoom(picture: Picture) -> int:
    """At zoom 0 a tile has the file's own pixels, and at this one it holds the whole image."""
    return -max(0, math.ceil(math.log2(max(picture.size) / TILE)))


def side_of(picture: Picture, crop: int | None) -> float:
    """Of what a cell's picture shows, in the image's pixels."""
    return CONTEXT * (crop or USUAL_CROP) / picture.scale


class Pictures:
    """Keeps a few files open, and the latest pictures. Any thread may ask."""

    def __init__(self) -> None:
        self._reading, self._keeping = Lock(), Lock()
        self._scans: OrderedDict[str, tuple[Scan, ExitStack]] = OrderedDict()
        self._kept: OrderedDict[Any, bytes] = OrderedDict()

    def described(self, picture: Picture, crop: int | None) -> dict[str, Any]:
        require_unchanged(picture)
        with self._scan(picture) as scan:
            microns = picture.microns or scan.microns
        return {
            "name": picture.name,
            "size": picture.size,
            "microns": microns,
            "tile": TILE,
            "least_zoom": least_zoom(picture),
            "side": side_of(picture, crop),
        }

    def tile(self, picture: Picture, zoom: int, column: int, row: int) -> bytes:
        def read(scan: Scan) -> np.ndarray:
            scale, corner = 2.0**zoom, np.array([column, row]) * TILE
            width, height = np.clip(scan.scaled_size(scale) - corner, 0, TILE).tolist()
            pixels = np.full((TILE, TILE, 3), BEYOND_FIELD, np.uint8)
            if width and height:
                pixels[:height, :width] = scan.read(column * TILE, row * TILE, width, height, scale)
            return pixels

        if not least_zoom(picture) <= zoom <= 0 or max(column, row) > max(picture.size):
            raise InputError("The image has no such tile.")
        return self._jpeg(picture, (zoom, column, row), read)

    def cell(self, picture: Picture, x: int, y: int, scheme: Scheme) -> bytes:
        def read(scan: Scan) -> np.ndarray:
            if scheme.whole:
                return scan.preview(CELL_SIDE)
            # At a scale of the viewer's, so that the two share what was read.
            shown = side_of(picture, scheme.crop)
            scale = 0.5 ** max(0, math.floor(math.log2(shown / CELL_SIDE)))
            across, down, side = (round(each * scale) for each in (x, y, shown))
            square = scan.read(across - side // 2, down - side // 2, side, side, scale)
            return filled_outside(square, across, down, scan.scaled_size(scale))

        if x > picture.size[0] or y > picture.size[1]:
            raise InputError("That place is outside the image.")
        return self._jpeg(picture, (x, y), read)

    def _jpeg(self, picture: Picture, part: Any, read: Callable[[Scan], np.ndarray]) -> bytes:
        require_unchanged(picture)
        key = picture_id(picture), part
        if content := self._kept.get(key):
            return content
        with self._scan(picture) as scan:
            pixels = read(scan)
        file = io.BytesIO()
        # Chromatin is what a cytologist reads, so colour keeps its full resolution.
        Image.fromarray(pixels).save(file, "JPEG", quality=95, subsampling=0)
        with self._keeping:
            self._kept[key] = file.getvalue()
            if len(self._kept) > KEPT_PICTURES:
                self._kept.popitem(last=False)
        return file.getvalue()

    @contextmanager
    def _scan(self, picture: Picture) -> Iterator[Scan]:
        key = picture_id(picture)
        with self._reading:
            try:
                if key not in self._scans:
                    self._make_room()
                    closer = ExitStack()
                    scan = closer.enter_context(open_scan(picture.path, picture.scene))
                    self._scans[key] = scan, closer
                self._scans.move_to_end(key)
                if list((scan := self._scans[key][0]).size) != picture.size:
                    raise InputError("it has changed since the model saw it. Screen it again.")
                yield scan
            except InputError as error:
                raise InputError(f"{picture.path}: {error}") from error

    def _make_room(self) -> None:
        """A field is held whole, and of a slide about as many pixels as a large field has."""

        def held() -> int:
            scans = (scan for scan, _ in self._scans.values())
            return sum(OPEN_PIXELS // 2 if s.is_slide else math.prod(s.size) for s in scans)

        while len(self._scans) >= OPEN_SCANS or held() > OPEN_PIXELS:
            _, (_, closer) = self._scans.popitem(last=False)
            closer.close()
