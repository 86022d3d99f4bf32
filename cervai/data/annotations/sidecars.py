"""Which annotation file marks which image, by the names that the tools give them."""

import re
from collections import defaultdict
from collections.abc import Iterable, Mapping, Sequence
from dataclasses import dataclass, field
from functools import lru_cache
from pathlib import Path, PurePosixPath

from cervai.data.annotations.formats import APERIO, GEOJSON, format_of
from cervai.data.inventory import Inventory
from cervai.data.left_out import LeftOut
from cervai.data.pairing import IMAGE_FOLDERS
from cervai.data.spelling import folded
from cervai.errors import InputError, listing

# Words in a folder's name that say what kind of file it holds, and not whose.
_KINDS = "|".join(
    [
        *IMAGE_FOLDERS,
        "photos?|pictures?|pics?|fields?|frames?|data|raw|jpe?gs?|pngs?|tiffs?",
        "annotations?|annots?|anno|anns?|marks|labels?|lbls?|gt|ground[ _-]?truths?",
        "(b|bounding[ _-]?)?box(es)?|polygons?|seg|segments?|segmentations?|detections?",
        "labelme|yolo(v[0-9]+)?|darknet|obb|(geo)?jsons?|txts?|xmls?|files|format",
    ]
)
# They may be run together, as in `YOLOLabels` and `trainImages`.
_KIND = re.compile(rf"[ _-]?(?<![a-z])(train|val|test)??({_KINDS}){{1,3}}(?![a-z])[ _-]?")
_SUFFIX = re.compile(r"\.((geo)?json(\.gz)?|xml)$", re.IGNORECASE)
_SCENE = re.compile(r"(.+)\.scene([1-9]\d*)")

Key = tuple[int, str]


@dataclass
class Sidecars:
    """`files` has the marks of each image and scene, counted from 0."""

    files: dict[tuple[str, int], list[Path]] = field(default_factory=dict)
    ambiguous: list[LeftOut] = field(default_factory=list)

    def paths(self) -> list[str]:
        paired = [str(file.absolute()) for files in self.files.values() for file in files]
        return paired + [entry.image for entry in self.ambiguous]

    def unambiguous(self) -> dict[tuple[str, int], list[Path]]:
        if self.ambiguous:
            raise InputError(f"It is unclear which image these mark:{listing(self.ambiguous)}")
        return self.files


def marks_inventory(folder: Path) -> Inventory:
    if not folder.is_dir():
        raise InputError(f"There is no folder {folder}. Check data.marks.")
    return Inventory.of(folder)


def find_sidecars(
    images: Iterable[PurePosixPath], folder: Path, files: Sequence[PurePosixPath]
) -> Sidecars:
    """`files` are relative to `folder`, which is the images' own or has the same subfolders."""
    names = {
        file: _SUFFIX.sub("", file.name)
        for file in files
        if _SUFFIX.search(file.name) and format_of(folder / file) in (GEOJSON, APERIO)
    }
    return pair_by_name(images, folder, names)


def pair_by_name(
    images: Iterable[PurePosixPath], folder: Path, names: Mapping[PurePosixPath, str]
) -> Sidecars:
    """`names` has each file's name without its suffix."""
    found = Sidecars()
    if not names:
        return found
    owners: dict[Key, set[str]] = defaultdict(set)
    for image in images:
        for key in _image_keys(image):
            owners[key].add(str(image))
    for file, written in names.items():
        name, scene = folded(written), 0
        fitting = _fitting(owners, file.parent, name)
        if not fitting and (numbered := _SCENE.fullmatch(name)):
            fitting, scene = _fitting(owners, file.parent, numbered[1]), int(numbered[2]) - 1
        if len(fitting) == 1:
            found.files.setdefault((fitting[0], scene), []).append(folder / file)
        elif fitting:
            error = (
                f"it fits both {fitting[0]} and {fitting[1]}. Name it in full, as in "
                f"a.png{file.suffix}, and keep it in a subfolder like its image's."
            )
            found.ambiguous.append(LeftOut(str((folder / file).absolute()), error))
    return found


@lru_cache(maxsize=1024)
def _telling(folder: PurePosixPath) -> str:
    return "/".join(filter(None, (_KIND.sub(r"\1", folded(part)) for part in folder.parts)))


def _keys(folder: PurePosixPath, name: str) -> list[Key]:
    """From the closest fit on: the same folder, a folder like it, and any folder."""
    return list(enumerate([folded(folder / name), f"{_telling(folder)}/{name}", name]))


def _image_keys(image: PurePosixPath) -> list[Key]:
    # `screen` keeps the whole file name. QuPath drops the suffix, of which `.ome` is a part.
    stem = folded(image.stem)
    names = {folded(image.name), stem, stem.removesuffix(".ome")}
    return [key for name in names for key in _keys(image.parent, name)]


def _fitting(owners: dict[Key, set[str]], folder: PurePosixPath, name: str) -> list[str]:
    keys = _keys(folder, name)
    if _telling(folder):  # Marks filed under one patient are not for a namesake under another.
        keys.pop()
    return next((sorted(owners[key]) for key in keys if key in owners), [])
