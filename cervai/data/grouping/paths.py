"""Clues in the images' paths: folders, parts of the file names, and copies."""

import re
import unicodedata
from collections import defaultdict
from collections.abc import Iterable, Iterator
from dataclasses import dataclass, field, replace
from functools import cache
from typing import NamedTuple

import numpy as np
import pandas as pd

from cervai.data.grouping import copies
from cervai.data.grouping.clues import FEW, Clue, Kind, Place, same_ids
from cervai.data.grouping.words import DATE, Part, class_names, names_a_class, parts_of
from cervai.data.labels import plain
from cervai.data.sheets import ROLES

# `cervai cut` puts a slide's fields into a folder with the slide's name.
_SCAN = re.compile(r"\.(?:svs|ndpi|mrxs|scn|bif|vms|vmu|svslide|czi|dcm|tiff?|png|jpe?g|bmp|webp)$")


class Slot(NamedTuple):
    """Where an id stands: as the first, second or later one of its kind in a path."""

    kind: Kind
    number: int
    place: Place


@dataclass
class Found:
    """A slot's text in each path that has it, and what follows it in the file names."""

    texts: dict[int, str] = field(default_factory=dict)
    tails: set[str] = field(default_factory=set)
    depth: int = 0
    opens_name: bool = False


def path_clues(images: pd.Series, classes: Iterable[str]) -> list[Clue]:
    """`images` are distinct paths. Each clue has their index."""
    paths = _taken_apart(images)
    clues = [*_copy_clues(paths)]
    if len(scans := paths["scan"][paths["scan"] != ""]):
        clues.append(Clue("scans", "slide", Kind.COPY, Place.FOLDER, scans))
    slots = _slots(paths, set(classes))
    every = {slot: _clue(slot, found) for slot, found in slots.items()}
    for slot, clue in every.items():
        folders = every.get(slot._replace(place=Place.FOLDER))
        if slot.place is Place.FOLDER:
            # One class may have a folder for each patient, and another the id in its file names.
            if names := every.get(twin := slot._replace(place=Place.NAME)):
                plainly = _is_repeated_part(names, slots[twin], every.values(), paths)
                fitting = names.spelled[plainly | (names.ids.isin(clue.ids) & (not names.counter))]
                clue = replace(clue, spelled=pd.concat([clue.spelled, fitting]))
            clues += [*_folder_starts(clue), clue]
        elif not folders and _is_repeated_part(clue, slots[slot], every.values(), paths):
            clues.append(clue)
    # What every path has in common tells nothing.
    return [c for c in clues if c.count > 1 or c.kind is Kind.COPY or len(c.ids) < len(paths)]


def _taken_apart(images: pd.Series) -> pd.DataFrame:
    rows = []
    for image in images:
        folder, _, name = unicodedata.normalize("NFC", image.casefold()).rpartition("/")
        scan = ""
        if _SCAN.search(folder):
            scan = image.rpartition("/")[0]
            folder, _, name = folder.rpartition("/")
        stem = name.rpartition(".")[0] or name
        rows.append((folder, stem, copies.source_of(stem), scan))
    return pd.DataFrame(rows, columns=["folder", "stem", "source", "scan"], index=images.index)


def _slots(paths: pd.DataFrame, classes: set[str]) -> dict[Slot, Found]:
    class_folders, class_words = set(map(plain, classes)), class_names(classes)

    @cache
    def in_folder(name: str) -> list[Part]:
        # A class that is a number must not hide the patient of that number.
        if plain(name) in class_folders and not name.isdigit():
            return []
        if names_a_class(name) or copies.holds_copies(name):
            return []
        parts = parts_of(class_words.sub(" ", name))
        unnamed = [part.text for part in parts if part.kind is Kind.UNNAMED]
        if len(unnamed) < 2:
            return parts
        named = [part for part in parts if part.kind is not Kind.UNNAMED]
        whole = Part(Kind.UNNAMED, "_".join(unnamed) if named else name)
        return [whole, *named] if parts[0].kind is Kind.UNNAMED else [*named, whole]

    @cache
    def in_folders(folder: str) -> list[Part]:
        return [part for name in folder.split("/") for part in in_folder(name)]

    slots: dict[Slot, Found] = defaultdict(Found)
    for index, folder, source in paths[["folder", "source"]].itertuples():
        above, in_name = in_folders(folder), parts_of(class_words.sub(" ", source))
        if in_name and in_name[0].tail and any(in_name[0].text == part.text for part in above):
            in_name = in_name[1:]  # The name repeats its folder's.
        numbers: dict[Kind, int] = {}
        for depth, part in enumerate((*above, *in_name)):
            numbers[part.kind] = numbers.get(part.kind, 0) + 1
            place = Place.FOLDER if depth < len(above) else Place.NAME
            found = slots[Slot(part.kind, numbers[part.kind], place)]
            found.texts[index], found.depth = part.text, max(found.depth, depth)
            found.opens_name = depth == len(above)
            if len(found.tails) < 2:
                found.tails.add(part.tail)
    return slots


def _clue(slot: Slot, found: Found) -> Clue:
    kind, ids, in_name = slot.kind, pd.Series(found.texts), slot.place is Place.NAME
    where = "file" if in_name else "folder"
    if kind is not Kind.UNNAMED:
        phrase = f"the {kind.name.lower()} in the {where} names"
    elif ids.drop_duplicates().str.fullmatch(rf"{DATE}|20[0-3]\d").all():
        kind, phrase = Kind.BATCH, f"the date in the {where} names"
    elif in_name:
        phrase = f"{'the start' if found.opens_name else 'a part'} of the file names"
    else:
        phrase = "the folders"
    counter = _counts(ids) or (in_name and not found.opens_name and ids.str.isdigit().all())
    word = "" if slot.kind is Kind.UNNAMED else f"{slot.kind.name.lower()}_"
    key = f"{word}{slot.place.name.lower()}{slot.number}"
    return Clue(key, phrase, kind, slot.place, ids, counter=bool(counter), depth=found.depth)


def _counts(ids: pd.Series, from_start: bool = True) -> bool:
    """Whether these run 1, 2, 3 or a, b, c, perhaps behind a prefix, or lie on a grid."""
    distinct = ids.drop_duplicates()
    if distinct.str[:-1].nunique() == 1 and distinct.str[-1].str.isalpha().all():
        return True
    numbered = distinct.str.extract(r"^(\D*)(\d{1,18})$")
    if numbered[1].isna().any() or numbered[0].nunique() > FEW:
        return False
    numbers = numbered[1].astype("int64").unique()
    start = 0 if from_start else numbers.min()
    return bool(numbers.max() - start <= 2 * len(numbers) or np.gcd.reduce(numbers) >= 16)


def _is_repeated_part(clue: Clue, found: Found, every: Iterable[Clue], paths: pd.DataFrame) -> bool:
    """Whether a part of the file names is shared by design, and not as counters coincide."""
    if clue.kind in (Kind.PATIENT, Kind.CASE, Kind.SLIDE):
        return True
    files = paths.loc[clue.ids.index, ["folder", "source"]].assign(id=clue.ids)
    files = files.drop_duplicates()
    in_a_folder = files.duplicated(["folder", "id"], keep=False)
    if clue.kind is not Kind.UNNAMED:
        return bool(in_a_folder.any())
    if len(found.tails) > 1:
        return bool(in_a_folder.any()) or _names_across_folders(clue, files)
    if in_a_folder.mean() < 0.5:
        return _names_across_folders(clue, files)
    # A last number counts cells, unless what stands before it already does.
    earlier = [c for c in every if c.place is Place.NAME and c.depth < clue.depth and c.count > 1]
    counts_cells = clue.counter and not all(c.ids.is_unique for c in earlier)
    return clue.count > FEW and not counts_cells


def _names_across_folders(clue: Clue, files: pd.DataFrame) -> bool:
    """As in `visit1/anna.png` and `visit2/anna.png`, but not `HSIL/c1.png` and `NILM/c1.png`."""
    repeated = files.duplicated("id", keep=False).any()
    return repeated and clue.count > FEW and not _counts(clue.spelled, from_start=False)


def _folder_starts(clue: Clue) -> Iterator[Clue]:
    """Folders such as `A7731_1` and `A7731_2` are one patient's."""
    if clue.kind is Kind.UNNAMED:
        starts = clue.spelled.str.replace(r"[ _.-]+(?:[a-z]?\d{1,2}|[a-z])$", "", regex=True)
        first_words = starts.str.replace(r"[\W_].*", "", regex=True)
        starts = starts.mask(same_ids(first_words).isin(clue.ids), first_words)
        if 1 < starts.nunique() < clue.count:
            yield replace(
                clue,
                key=f"{clue.key}_start",
                phrase="the start of the folder names",
                spelled=starts,
                counter=_counts(starts),
            )


def _home(folders: pd.Series) -> pd.Series:
    """The folders without those that part a source from its copies, or training from testing."""

    def home(folder: str) -> str:
        names = folder.split("/")
        return "/".join(n for n in names if n not in ROLES and not copies.holds_copies(n))

    return folders.map(cache(home))


def _copy_clues(paths: pd.DataFrame) -> Iterator[Clue]:
    in_copies = paths["folder"].map(cache(lambda f: any(map(copies.holds_copies, f.split("/")))))
    marked = (paths["source"] != paths["stem"]) | in_copies
    if not marked.any():
        return
    sources = _home(paths["folder"]) + "/" + paths["source"]
    # train/1.png and test/1.png are two originals, each with its own copies.
    originals = sources[~marked]
    namesakes = sources.isin(originals[originals.duplicated()])
    sources = sources.mask(namesakes, paths["folder"] + "/" + paths["source"])
    sources = sources[sources.duplicated(keep=False) & sources.isin(sources[marked])]
    if len(sources):
        phrase = "the source of augmented copies"
        yield Clue("copies", phrase, Kind.COPY, Place.NAME, sources.str.lstrip("/"))
