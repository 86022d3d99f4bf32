"""Which image files are masks, and whose."""

import re
from collections import Counter, defaultdict
from collections.abc import Collection, Iterable, Iterator
from functools import lru_cache
from itertools import combinations_with_replacement
from pathlib import PurePosixPath
from typing import NamedTuple

from cervai.data.left_out import LeftOut
from cervai.data.listing import is_image
from cervai.data.table import SampleTable

IMAGE_FOLDERS = frozenset({"images", "image", "imgs", "img", "jpegimages"})
MASK_FOLDERS = frozenset({"masks", "mask"})

# Folders and a name, in lower case, without the words that say "image" or "mask".
Key = tuple[str, ...]


def _affix(words: str) -> re.Pattern[str]:
    """The words as a whole name, as its ending, or as its beginning."""
    return re.compile(rf"(?:^|[_ .-])(?:{words})$|^(?:{words})(?:[_ .-]|(?=\d))")


# Cellpose saves these pictures beside its masks. They are neither cells nor masks to learn from.
_BY_PRODUCT = re.compile(r"_(?:flows|dp|cp_output|(?:cp_)?outlines)$")
# `-d` is Herlev's, whose files are often sorted into other folders.
_SURELY_MASK = re.compile(r"(?:^|[_ .-])(?:cp_)?masks?$|(?<=\d{6}-\d{3})-d$")
_MASK_WORD = _affix(
    r"masks?|seg|segs|segmentations?(?:class|object)?|gt|ground[_ -]?truths?|"
    r"labels?(?:tr|ts)?|lbl|label[_ -]?maps?|ann|annotations?"
)
# nnU-Net ends an image's name with the number of its channel.
_IMAGE_WORD = _affix(r"images?(?:tr|ts)?|imgs?|jpegimages|raw|0000")


def _surely_mask(path: PurePosixPath) -> bool:
    """Whether the path alone says so."""
    return in_mask_folder(path) or bool(_SURELY_MASK.search(_name(path)))


def in_mask_folder(path: PurePosixPath) -> bool:
    return any(part.lower() in MASK_FOLDERS for part in path.parent.parts)


def find_masks(files: Iterable[PurePosixPath]) -> set[PurePosixPath]:
    """The masks among a folder's files.

    Words such as `labels` and `seg` turn up in the names of cells too. They count only where the
    image is there, or where a neighbour named in the same way has its image.
    """
    pictures = [path for path in files if is_image(path)]
    masks = set(filter(_surely_mask, pictures))
    hints = {path: _hints(path) for path in pictures if path not in masks}
    suspects = {path: _mask_keys(path) for path, words in hints.items() if words}
    if not suspects:
        return masks
    wanted = {key for keys in suspects.values() for key in keys}
    owners = defaultdict(set)
    for path, words in hints.items():
        for key in wanted.intersection(_shortened(_image_keys(path))):
            owners[key].add(words)
    # A word that both paths have, such as that of a folder around everything, says nothing.
    proven = {
        (path.parent, hints[path])
        for path, keys in suspects.items()
        if any(words < hints[path] for key in keys for words in owners[key])
    }
    return masks | {path for path in suspects if (path.parent, hints[path]) in proven}


def _name(path: PurePosixPath) -> str:
    """`a.bmp.png` is named `a`."""
    return _without_format(path.stem.casefold())


def _without_format(name: str) -> str:
    inner = PurePosixPath(name)
    return inner.stem if is_image(inner) else name


def _mask_word(name: str) -> str:
    found = _BY_PRODUCT.search(name) or _SURELY_MASK.search(name) or _MASK_WORD.search(name)
    return found[0] if found else ""


@lru_cache(maxsize=1024)
def _folders(parent: PurePosixPath) -> tuple[Key, frozenset[str]]:
    """What tells a folder from others, and the words in its path that hint at masks."""
    names = [part.casefold() for part in parent.parts]
    bare = (_IMAGE_WORD.sub("", _MASK_WORD.sub("", name)) for name in names)
    return tuple(filter(None, bare)), frozenset(filter(_MASK_WORD.search, names))


def _hints(path: PurePosixPath) -> frozenset[str]:
    in_folders = _folders(path.parent)[1]
    word = _mask_word(_name(path))
    return in_folders | {f"name {word}"} if word else in_folders


def _keys(path: PurePosixPath, *names: str) -> list[Key]:
    return [(*_folders(path.parent)[0], name) for name in dict.fromkeys(names)]


def _image_keys(path: PurePosixPath) -> list[Key]:
    name = _name(path)
    return _keys(path, name, _IMAGE_WORD.sub("", name))


def _mask_keys(path: PurePosixPath) -> list[Key]:
    name = _name(path)
    word = _mask_word(name)
    bare = name.removesuffix(word) if name.endswith(word) else name.removeprefix(word)
    return _keys(path, name, _without_format(bare))


def _shortened(keys: list[Key]) -> Iterator[Key]:
    """With any run of folders left out, as masks are often not sorted into classes."""
    for key in keys:
        for start, stop in combinations_with_replacement(range(len(key)), 2):
            yield key[:start] + key[stop:]


def _tails(keys: list[Key]) -> list[Key]:
    """With ever fewer of the folders."""
    return [key[start:] for start in range(len(keys[0])) for key in keys]


class Pairing(NamedTuple):
    """Each image's mask or "", the masks that fit no image, and why the others are not used."""

    partners: dict[str, str]
    lone: list[str]
    unused: list[LeftOut]


def with_masks(table: SampleTable, masks: Collection[PurePosixPath]) -> SampleTable:
    partners, lone, unused = pair(set(table.rows["image"]), masks)
    unused += [LeftOut(mask, "this mask has no image of its name. Rename it.") for mask in lone]
    rows = table.rows.assign(mask=table.rows["image"].map(partners))
    return table.with_rows(rows).leaving_out(sorted(unused))


def pair(images: Iterable[str], masks: Collection[PurePosixPath]) -> Pairing:
    """Each image's mask: the longest ending of the path that only the two of them have."""
    tails = {image: _tails(_image_keys(PurePosixPath(image))) for image in images}
    image_counts = Counter(tail for endings in tails.values() for tail in endings)
    image_folders = {tail[-2] for tail in image_counts if len(tail) == 2}
    by_products = {mask for mask in masks if _BY_PRODUCT.search(_name(mask))}
    candidates: dict[Key, list[str]] = {}
    for mask in sorted(set(masks) - by_products, key=str):
        keys = _mask_keys(mask)
        # A mask filed under one class is not for a namesake in another.
        filed = len(keys[0]) > 1 and keys[0][-2] in image_folders
        for tail in _tails(keys):
            if len(tail) > 1 or not filed:
                candidates.setdefault(tail, []).append(str(mask))

    def partner(image: str) -> str:
        unique = (t for t in tails[image] if image_counts[t] == len(candidates.get(t, ())) == 1)
        return next((candidates[tail][0] for tail in unique), "")

    partners = {image: partner(image) for image in tails}
    reasons = dict.fromkeys(map(str, by_products), "it is a by-product of Cellpose, not a mask.")
    reasons |= _clashes({i: tails[i] for i, mask in partners.items() if not mask}, candidates)
    rest = sorted(set(map(str, masks)) - set(partners.values()))
    lone = [mask for mask in rest if mask not in reasons]
    return Pairing(partners, lone, [LeftOut(m, reasons[m]) for m in rest if m in reasons])


def _clashes(unpaired: dict[str, list[Key]], candidates: dict[Key, list[str]]) -> dict[str, str]:
    """Why masks are not used although images have their name."""
    claims = defaultdict(list)
    for image, tails in sorted(unpaired.items()):
        if tail := next((tail for tail in tails if tail in candidates), None):
            claims[tail].append(image)
    reasons: dict[str, str] = {}
    for tail in sorted(claims, key=len):
        images, masks = claims[tail], candidates[tail]
        if len(masks) > 1:
            reason = f"{' and '.join(masks[:2])} both match {images[0]}. Keep one of them."
        else:
            reason = (
                f"this mask matches {' and '.join(images[:2])} among several images of its name. "
                "Put the masks in folders named like the images' folders."
            )
        reasons |= dict.fromkeys(masks, reason)
    return reasons
