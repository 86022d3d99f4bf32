"""A folder as an inventory: every file is used, reported, or known to be no data."""

import os
import re
from collections.abc import Iterable
from dataclasses import dataclass
from pathlib import Path, PurePosixPath
from typing import Self

from cervai.data.annotations.formats import GEOJSON, format_of, head_of
from cervai.data.left_out import LeftOut
from cervai.data.listing import is_image, list_folder
from cervai.imaging.slides import parts_of_slides

TABLES = frozenset({".csv", ".tsv", ".xlsx", ".xlsm", ".xls", ".ods"})
ARCHIVES = frozenset({".zip", ".7z", ".rar", ".tar", ".gz", ".tgz", ".bz2", ".xz", ".zst"})
DOCUMENTS = frozenset(
    {
        *(".md", ".rst", ".pdf", ".doc", ".docx", ".odt", ".rtf", ".ppt", ".pptx", ".tex"),
        *(".html", ".htm", ".css", ".bib", ".cff", ".url", ".log", ".md5", ".sha1", ".sha256"),
        *(".py", ".ipynb", ".sh", ".bat", ".r", ".m", ".groovy", ".ijm"),
    }
)
# Text that describes images. It may hold labels, but never pixels.
DESCRIPTIONS = TABLES | {".txt", ".json", ".xml", ".yaml", ".yml", ".toml", ".ini", ".xmp"}
# What YOLO keeps beside its labels.
DESCRIPTIONS |= {".names", ".labels", ".cache"}

_PAPERWORK = re.compile(
    r"(read[_ ]?me|licen[cs]e|copying|citation|changelog|notice|authors|notes?|description|terms"
    r"|report|requirements|makefile|checksums?|(md5|sha\d+)sums?)(?![a-z])",
    re.IGNORECASE,
)
_CONTOUR = re.compile(r"_(cyt|nuc)\d*\.dat$", re.IGNORECASE)
# The headers of the tables that cervai writes.
_RESULTS = re.compile(
    rb"image,(.*,p_abnormal\b|cells,score,|error\r?\n)|slide,fields,cells,adequacy,"
    rb"|image,label,.*\bdecided_by,decided_at,model\b"
)


@dataclass(frozen=True)
class Inventory:
    """`files` are relative to `root`. The inner files of slides and projects are not among them."""

    root: Path
    files: list[PurePosixPath]
    unreachable: list[LeftOut]

    @classmethod
    def of(cls, root: Path) -> Self:
        files, unreachable = list_folder(root)
        inner = parts_of_slides(root, files) | _parts_of_projects(files)
        return cls(root, [file for file in files if file not in inner], unreachable)

    def rest(self, taken: Iterable[str], unused_image: str = "") -> list[LeftOut]:
        """What may be data and is not `taken`. Those paths are absolute or relative to `root`."""
        names = set(taken)
        rest = [
            LeftOut(str(file), unused_image if is_image(file) else _reason(self.root / file))
            for file in self.files
            if str(file) not in names and not _is_no_data(self.root / file)
        ]
        rest += [entry for entry in self.unreachable if entry.image not in names]
        if rest and (spelt_otherwise := names - set(map(str, self.files))):
            same = set(map(self._identity, spelt_otherwise))
            rest = [entry for entry in rest if self._identity(entry.image) not in same]
        return sorted(rest)

    def _identity(self, name: str) -> object:
        """Equal for all the paths to one file."""
        path = self.root / name
        try:
            status = path.stat()
        except (OSError, ValueError):
            return os.path.normpath(path.absolute())
        return (status.st_dev, status.st_ino) if status.st_ino else os.path.realpath(path)

    def without_pixels(self) -> list[str]:
        """Tables, annotations and contours, in which there is plainly nothing to grade."""
        return [
            str(file)
            for file in self.files
            if not is_image(file)
            and (
                file.suffix.lower() in DESCRIPTIONS
                or is_contour(file)
                or format_of(self.root / file)
            )
        ]


def is_contour(file: PurePosixPath) -> bool:
    """Named like SIPaKMeD's. Other `.dat` files may be a slide's pixels."""
    return bool(_CONTOUR.search(file.name))


def _parts_of_projects(files: list[PurePosixPath]) -> set[PurePosixPath]:
    """A QuPath project keeps a thumbnail for each image, among other things."""
    projects = [file for file in files if file.name.endswith(".qpproj")]
    if not projects:
        return set()
    classifiers = {project.parent / "classifiers" for project in projects}
    entries = {project.parent / "data" for project in projects}
    own = ("thumbnail.jpg", "server.json", "summary.json", "data.qpdata", "data.qpdata.bkp")
    return {
        file
        for file in files
        if (file.name in own and file.parent.parent in entries)
        or (file.suffix == ".json" and not classifiers.isdisjoint(file.parents))
        or file.name.endswith(".qpproj.backup")
    }


def _is_no_data(path: Path) -> bool:
    suffix = path.suffix.lower()
    if suffix in ("", ".txt"):
        return bool(_PAPERWORK.match(path.name))
    return suffix in DOCUMENTS or (suffix == ".csv" and bool(_RESULTS.match(head_of(path))))


def _reason(path: Path) -> str:
    suffix, kind = path.suffix.lower(), format_of(path)
    if kind is GEOJSON:
        return (
            "this GeoJSON file is not used. Classify or confirm its objects, name it after its "
            "image, and put it beside that or in the folder data.marks."
        )
    if kind:
        return kind.advice
    if suffix in ARCHIVES:
        return "it is an archive, which cervai does not open. Unpack it, or move it away."
    if suffix in TABLES:
        return (
            "this table is not used. If it holds labels or patients, make it a manifest: "
            "a CSV or xlsx file with the columns image and label."
        )
    if not suffix:
        return (
            "it has no suffix. If it is a picture, add its own, such as .png; if not, move it away."
        )
    return (
        f"cervai does not read {suffix} files. "
        "If it is an image or a slide, export it as TIFF, PNG or JPEG; if not, move it away."
    )
