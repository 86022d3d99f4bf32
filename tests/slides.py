"""Small slides, and the smears on them."""

import struct

import cv2
import numpy as np
import tifffile
from PIL import Image


def write_slide(path, pixels, microns=None, downsamples=(1, 2, 4)):
    """A lossless tiled pyramid. Sizes round down, as a scanner's do."""
    picture = Image.fromarray(pixels)
    with tifffile.TiffWriter(path) as tiff:
        for downsample in downsamples:
            width, height = (max(1, int(side / downsample)) for side in picture.size)
            box = (0, 0, *np.minimum((width * downsample, height * downsample), picture.size))
            tiff.write(
                np.asarray(picture.resize((width, height), Image.Resampling.BOX, box)),
                tile=(128, 128),
                photometric="rgb",
                compression="zlib",
                compressionargs={"level": 1},
                subfiletype=int(downsample > 1),
                resolution=(10_000 / microns / downsample,) * 2 if microns else None,
                resolutionunit="CENTIMETER" if microns else None,
                metadata=None,
            )
    return path


def smear(seed=0, height=150, width=200):
    """Dark, tinted cells on bright glass. Each seed shows other cells."""
    random = np.random.default_rng(seed)
    pixels = np.full((height, width, 3), (238, 232, 244), np.uint8)
    for centre in random.integers(0, (width, height), (height * width // 2500, 2)).tolist():
        cv2.circle(pixels, centre, 16, random.integers(130, 210, 3).tolist(), -1)
        cv2.circle(pixels, centre, 6, (70, 40, 110), -1)
    return pixels


def _elements(*elements):
    """DICOM's explicit little-endian encoding of (tag, type, value); a sequence holds one item."""
    encoded = b""
    for tag, kind, value in sorted(elements):
        if kind == "SQ":
            item = _elements(*value)
            value = struct.pack("<HHI", 0xFFFE, 0xE000, len(item)) + item
        elif kind in ("US", "UL"):
            value = value.to_bytes(2 if kind == "US" else 4, "little")
        elif isinstance(value, str):
            value = value.encode() + (b"\0" if kind == "UI" else b" ") * (len(value) % 2)
        length = struct.pack("<xxI" if kind in ("SQ", "OB") else "<H", len(value))
        encoded += struct.pack("<HH", *divmod(tag, 2**16)) + kind.encode() + length + value
    return encoded


def write_dicom(path, pixels, series="1.2.3", microns=0.5, planes=1, whole_slide=True):
    """One level of a DICOM slide, as a single square tile."""
    kind = "1.2.840.10008.5.1.4.1.1." + ("77.1.6" if whole_slide else "7")
    side = len(pixels)
    instance = f"{series}.{side}"
    meta = _elements(
        (0x00020002, "UI", kind),
        (0x00020003, "UI", instance),
        (0x00020010, "UI", "1.2.840.10008.1.2.1"),
    )
    spacing = (0x00280030, "DS", f"{microns / 1000}\\{microns / 1000}")
    counts = {0x02: 3, 0x06: 0, 0x10: side, 0x11: side, 0x100: 8, 0x101: 8, 0x102: 7, 0x103: 0}
    body = _elements(
        (0x00080008, "CS", "ORIGINAL\\PRIMARY\\VOLUME\\NONE"),
        (0x00080016, "UI", kind),
        (0x00080018, "UI", instance),
        (0x0020000D, "UI", "1.2"),
        (0x0020000E, "UI", series),
        (0x00209311, "CS", "TILED_FULL"),
        (0x00280004, "CS", "RGB"),
        (0x00280008, "IS", str(planes)),
        *((0x00280000 + tag, "US", count) for tag, count in counts.items()),
        (0x00480006, "UL", side),
        (0x00480007, "UL", side),
        (0x00480303, "UL", planes),
        (0x52009229, "SQ", [(0x00289110, "SQ", [spacing])]),
        (0x7FE00010, "OB", pixels.tobytes() * planes),
    )
    path.write_bytes(bytes(128) + b"DICM" + _elements((0x00020000, "UL", len(meta))) + meta + body)
    return path
