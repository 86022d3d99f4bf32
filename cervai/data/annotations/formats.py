"""Annotation formats, known by their content. Those that are not read are named."""

import codecs
import gzip
import re
import zipfile
import zlib
from pathlib import Path
from typing import NamedTuple

HEAD_BYTES = 2**16

_MANIFEST = "Convert it to a manifest with the columns image, label, x and y"
_POLYGONS = (
    "Convert it to GeoJSON that is named after the image: a polygon for each region, in pixels, "
    "with its class in properties.classification.name"
)
_WITH_IMAGES = (
    "A person's annotations are used if you give the folder that holds both them and their "
    "images, under the same names, and no manifest. `cervai cut` needs them converted to GeoJSON"
)
_FRACTION = rb"[ \t]+-?([01](\.\d*)?|\.\d+|\d(\.\d+)?[eE]-\d+)([eE]\+0+)?"
_EXPORT = "choose File > Export objects as GeoJSON"


class Format(NamedTuple):
    """`sign` is searched for in the head of each file with one of the `suffixes`."""

    name: str
    suffixes: tuple[str, ...]
    sign: bytes
    remedy: str
    is_read: bool = False

    @property
    def advice(self) -> str:
        fate = "which are not used" if self.is_read else "which cervai does not read"
        return f"it holds {self.name}, {fate}. {self.remedy}."


GEOJSON = Format("GeoJSON", (".json", ".json.gz"), rb'"type"\s*:\s*"Feature|"geometry"\s*:', "")
LABELME = Format(
    "labelme annotations",
    (".json",),
    rb'"shapes"\s*:\s*\[|"imageData"\s*:',
    _WITH_IMAGES,
    is_read=True,
)
COCO = Format(
    "COCO annotations",
    (".json",),
    rb'"(category_id|iscrowd)"\s*:|"categories"\s*:\s*\[\s*\{'
    rb'|(?s:"images"\s*:\s*\[\s*\{.{0,2000}?"file_name")',
    _WITH_IMAGES,
    is_read=True,
)
YOLO = Format(
    "YOLO labels",
    (".txt",),
    rb"\A(\xef\xbb\xbf)?\s*\d+(\.0+(e\+00)?)?(%b){4}" % _FRACTION,
    _WITH_IMAGES,
    is_read=True,
)
APERIO = Format(
    "Aperio XML annotations (ImageScope)",
    (".xml",),
    rb"(?s)<Annotations[\s>].*?<Regions",
    "Name the file after its image, and put it beside that or in the folder data.marks",
    is_read=True,
)
FORMATS = (
    GEOJSON,
    LABELME,
    COCO,
    YOLO,
    APERIO,
    Format("Label Studio's own tasks", (".json",), rb'"from_name"\s*:', "Export them as COCO"),
    Format(
        "VGG Image Annotator regions",
        (".json",),
        rb'"(shape_attributes|_via_settings)"',
        f"{_MANIFEST}, at the centre of each region",
    ),
    Format(
        "Pascal VOC annotations",
        (".xml",),
        rb"(?s)<annotation[\s>].*?<(object|size)>",
        f"{_MANIFEST}, at the centre of each bndbox",
    ),
    Format(
        "ASAP XML annotations",
        (".xml",),
        rb"<ASAP_Annotations",
        _POLYGONS,
    ),
    Format(
        "CVAT XML annotations",
        (".xml",),
        rb"<annotations>\s*<version>",
        "Export them from CVAT as COCO",
    ),
    Format(
        "Hamamatsu NDPA annotations",
        (".ndpa",),
        b"",
        f"Import them into QuPath with a script, and {_EXPORT}",
    ),
    Format(
        "ImageJ ROIs",
        (".zip", ".roi"),
        rb"(?im)\AIout|\.roi$",
        f"Import them into QuPath (Extensions > ImageJ), give them classes, and {_EXPORT}",
    ),
    Format("zipped GeoJSON", (".zip",), rb"(?i)\A[^\n]*\.geojson\Z", "Unpack it"),
    Format(
        "QuPath's own data (.qpproj, .qpdata)",
        (".qpproj", ".qpdata"),
        b"",
        f"Open it in QuPath and, for each image, {_EXPORT}",
    ),
)


def format_of(path: Path) -> Format | None:
    name = path.name.lower()
    if name.endswith((".geojson", ".geojson.gz")):  # Even if damaged, which its reader will say.
        return GEOJSON
    possible = [kind for kind in FORMATS if name.endswith(kind.suffixes)]
    head = head_of(path) if possible else b""
    return next((kind for kind in possible if re.search(kind.sign, head)), None)


def head_of(path: Path) -> bytes:
    """The first bytes, or a zip file's names, a line each. Nothing if it cannot be read."""
    try:
        if path.suffix.lower() == ".zip":
            with zipfile.ZipFile(path) as archive:
                return "\n".join(archive.namelist()).encode(errors="replace")
        head = first_bytes(path, HEAD_BYTES)
        is_wide = head.startswith((codecs.BOM_UTF16_LE, codecs.BOM_UTF16_BE))
        return head.decode("utf-16", "replace").encode() if is_wide else head
    except (OSError, EOFError, ValueError, NotImplementedError, zlib.error, zipfile.BadZipFile):
        return b""


def first_bytes(path: Path, count: int) -> bytes:
    with gzip.open(path) if path.suffix.lower() == ".gz" else path.open("rb") as file:
        return file.read(count)
