"""The stored values of one TIFF page, a window at a time."""

import struct
from collections import OrderedDict
from dataclasses import dataclass
from itertools import product

import numpy as np
from tifffile import TiffFrame, TiffPage

from cervai.errors import InputError
from cervai.imaging.formats.scene import PIXEL_LIMIT, Box, Size, damaged

# Strips span the picture, so a row of windows needs the same ones again and again.
_CACHED_ROWS = 4096
_MOST_STRIP_BYTES = 2**30
_MOST_TILE_BYTES = 2**24
# JPEG, and JPEG 2000 under its four numbers.
_END_MARKED = (7, 33003, 33004, 33005, 34712)
# Bits, description, strips, resolution, palette, tiles, sample kinds and JPEG tables.
_VITAL_TAGS = {258, 270, 273, 279, 282, 283, 320, 324, 325, 338, 339, 347}


def require_tags(page: TiffPage) -> None:
    """tifffile drops a tag whose value lies past the file's end, and assumes a default."""
    file, layout = page.parent.filehandle, page.parent.tiff
    if file.closed:
        file.open()
    file.seek(page.offset)
    (count,) = struct.unpack(layout.tagnoformat, file.read(layout.tagnosize))
    if count != len(page.tags):
        entries = file.read(count * layout.tagsize)
        codes = np.frombuffer(entries, f"{layout.byteorder}u2")[:: layout.tagsize // 2].tolist()
        if any(code in _VITAL_TAGS and code not in page.tags for code in codes):
            raise damaged("tags are missing, as when the file is truncated")


class SegmentCache:
    """The tiles and strips of a file that were last decoded."""

    def __init__(self) -> None:
        self._segments: OrderedDict[tuple[int, int], np.ndarray] = OrderedDict()
        self._bytes = 0
        self._room = _MOST_TILE_BYTES

    def segment(self, page: "Page", index: int) -> np.ndarray:
        key = id(page), index
        if key in self._segments:
            self._segments.move_to_end(key)
            return self._segments[key]
        segment = self._segments[key] = page.decoded(index)
        self._bytes += segment.nbytes
        if not page.tags.is_tiled:
            band = 3 * _CACHED_ROWS * page.size[0] * segment.itemsize
            self._room = max(self._room, min(band, _MOST_STRIP_BYTES), 3 * segment.nbytes)
        while self._bytes > self._room:
            self._bytes -= self._segments.popitem(last=False)[1].nbytes
        return segment

    def clear(self) -> None:
        self._segments.clear()
        self._bytes = 0


@dataclass(frozen=True)
class Page:
    """`shift` is for ImageJ, which may give only the first of its planes a directory."""

    frame: TiffPage | TiffFrame
    cache: SegmentCache
    shift: int = 0

    @property
    def tags(self) -> TiffPage:
        assert self.frame.keyframe is not None
        return self.frame.keyframe

    @property
    def size(self) -> Size:
        return self.tags.imagewidth, self.tags.imagelength

    @property
    def _segment_size(self) -> Size:
        tags = self.tags
        if tags.is_tiled:
            return tags.tilewidth, tags.tilelength
        return tags.imagewidth, min(tags.rowsperstrip, tags.imagelength)

    @property
    def _grid(self) -> tuple[int, int, int]:
        """The separately stored samples, and the rows and columns of segments in each."""
        (width, height), (across, down) = self.size, self._segment_size
        return self.tags.shaped[0], -(-height // down), -(-width // across)

    @property
    def _is_large_raw(self) -> bool:
        """Such a page is often a single strip. Any part of it can be read directly."""
        tags = self.tags
        is_large = tags.imagewidth * tags.imagelength > PIXEL_LIMIT
        return is_large and not tags.is_tiled and tags.is_final

    def check(self) -> None:
        """Refuse what the headers show cannot be read to the end."""
        require_tags(self.tags)
        offsets, counts = self.frame.dataoffsets, self.frame.databytecounts
        samples, rows, columns = self._grid
        if min(len(offsets), len(counts)) < samples * rows * columns or not any(counts):
            raise damaged("pixels are missing")
        if not self.tags.is_tiled and not (all(counts) and all(offsets)):
            raise damaged("rows are missing")
        if max(map(int.__add__, offsets, counts)) + self.shift > self.frame.parent.filehandle.size:
            raise damaged("the file is truncated")
        across, down = self._segment_size
        if across * down > PIXEL_LIMIT and not self._is_large_raw:
            raise InputError(
                f"over {PIXEL_LIMIT // 10**6} million of its pixels are compressed as one block. "
                "Save it as a tiled TIFF."
            )

    def scanned(self, x: np.ndarray, y: np.ndarray) -> np.ndarray:
        """For each point, whether the file has its tile. Scanners leave out empty glass."""
        across, down = self._segment_size
        return np.asarray(self.frame.databytecounts)[y // down * self._grid[2] + x // across] > 0

    def read(self, box: Box) -> tuple[np.ndarray, np.ndarray | None]:
        """Height × width × samples, and, if tiles are left out, where they are."""
        if self._is_large_raw:
            return self._raw(box), None
        left, top, right, bottom = box
        (across, down), (samples, rows, columns) = self._segment_size, self._grid
        values = np.zeros((bottom - top, right - left, self.tags.samplesperpixel), self.tags.dtype)
        unscanned = None
        is_whole = box == (0, 0, *self.size)
        offsets, counts = self.frame.dataoffsets, self.frame.databytecounts
        for sample, y, x in product(
            range(samples),
            range(top - top % down, bottom, down),
            range(left - left % across, right, across),
        ):
            index = (sample * rows + y // down) * columns + x // across
            place = np.s_[max(y - top, 0) : y + down - top, max(x - left, 0) : x + across - left]
            if not (offsets[index] and counts[index]):
                if unscanned is None:
                    unscanned = np.zeros(values.shape[:2], bool)
                unscanned[place] = True
                continue
            segment = self.decoded(index) if is_whole else self.cache.segment(self, index)
            part = segment[max(top - y, 0) : bottom - y, max(left - x, 0) : right - x]
            values[place][..., sample : sample + part.shape[2]] = part
        return values, unscanned

    def decoded(self, index: int) -> np.ndarray:
        tags = self.tags
        data = self._bytes(self.frame.dataoffsets[index], self.frame.databytecounts[index])
        # The decoder would make up the missing part. NDPI's tiles are pieces of one JPEG.
        is_jpeg = tags.compression in _END_MARKED and not tags.jpegheader
        if is_jpeg and b"\xff\xd9" not in data.rstrip(b"\0")[-16:]:
            raise damaged("a tile is cut short")
        tables, header = self.frame.jpegtables, tags.jpegheader
        segment = tags.decode(data, index, jpegtables=tables, jpegheader=header)[0]
        assert segment is not None
        return segment[0]

    def _raw(self, box: Box) -> np.ndarray:
        left, top, right, bottom = box
        separate, _, height, width, together = self.tags.shaped
        kind = np.dtype(self.tags.dtype).newbyteorder(self.frame.parent.byteorder)
        step, start = together * kind.itemsize, self.frame.dataoffsets[0]
        data = b"".join(
            self._bytes(
                start + ((sample * height + y) * width + left) * step, (right - left) * step
            )
            for sample, y in product(range(separate), range(top, bottom))
        )
        planes = np.frombuffer(data, kind).reshape(separate, bottom - top, right - left, together)
        return np.dstack(list(planes)).astype(self.tags.dtype, copy=False)

    def _bytes(self, offset: int, count: int) -> bytes:
        file = self.frame.parent.filehandle
        if file.closed:  # A further file of an OME-TIFF. It is closed again with the first.
            file.open()
        file.seek(offset + self.shift)
        data = file.read(count)
        if len(data) < count:
            raise damaged("the file is truncated")
        return data
