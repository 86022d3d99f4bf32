"""Clues in the images' paths: folders, parts of the file names, and copies."""

import re
from collections import Counter, defaultdict
from collections.abc import Iterable, Iterator, Set
from dataclasses import dataclass, field, replace
from functools import cache
from typing import NamedTuple

import pandas as pd

from cervai.data.grouping import copies
from cervai.data.grouping.clues import FEW, Clue, Kind, Place
from cervai.data.grouping.numbering import (
    coordinates,
    counts,
    counts_pictures,
    numbers_cells,
    recurs,
)
from cervai.data.grouping.starts import first_word, folder_starts, name_starts
from cervai.data.grouping.words import DATE, VIEW, Part, class_names, names_a_class, parts_of
from cervai.data.labels import plain
from cervai.data.sheets import ROLES
from cervai.data.spelling import folded

# `cervai cut` puts a slide's fields into a folder with the slide's name.
_SCAN = re.compile(r"\.(?:svs|ndpi|mrxs|scn|bif|vms|vmu|svslide|czi|dcm|tiff?|png|jpe?g|bmp|webp)$")
_TIME = re.compile(rf"(?<!\d)({DATE})[ _t-][0-2]\d[0-5]\d[0-5]\d(?!\d)")
_SURNAMES = frozenset({"green", "low", "light"})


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


def path_clues(images: pd.Series, classes: Set[str]) -> list[Clue]:
    """`images` are distinct paths. Each clue has their index."""
    class_words = class_names(classes)
    paths = _taken_apart(images, class_words)
    clues = [*_copy_clues(paths), *_view_clues(paths)]
    if len(scans := paths["scan"][paths["scan"] != ""]):
        clues.append(Clue("scans", "slide", Kind.COPY, Place.FOLDER, scans))
    slots = _slots(paths, set(map(plain, classes)), class_words)
    every = {slot: _clue(slot, found) for slot, found in slots.items()}
    places = coordinates(every.values())
    every = {slot: clue for slot, clue in every.items() if clue not in places}
    every = {slot: c for slot, c in every.items() if not counts_pictures(c, every.values())}
    first, second = (every.get(Slot(Kind.UNNAMED, n, Place.NAME)) for n in (1, 2))
    if first and second and first.counter and recurs(second):
        every[Slot(Kind.UNNAMED, 2, Place.NAME)] = replace(second, counter=False)
    for slot, clue in every.items():
        folders = every.get(slot._replace(place=Place.FOLDER))
        if slot.place is Place.FOLDER:
            # One class may have a folder for each patient, and another the id in its file names.
            if names := every.get(twin := slot._replace(place=Place.NAME)):
                plainly = _is_repeated_part(names, slots[twin], every.values(), paths)
                fitting = names.spelled[plainly | (names.ids.isin(clue.ids) & (not names.counter))]
                clue = replace(clue, spelled=pd.concat([clue.spelled, fitting]))
            clues += [*folder_starts(clue), clue]
        elif not folders:
            clues += name_starts(clue)
            if _is_repeated_part(clue, slots[slot], every.values(), paths):
                clues.append(clue)
    # What every path has in common tells nothing.
    return [c for c in clues if c.count > 1 or c.kind is Kind.COPY or len(c.ids) < len(paths)]


def _taken_apart(images: pd.Series, class_words: re.Pattern[str]) -> pd.DataFrame:
    rows = []
    for image in images:
        folder, _, name = folded(image).rpartition("/")
        scan = ""
        if _SCAN.search(folder):
            scan = image.rpartition("/")[0]
            folder, _, name = folder.rpartition("/")
        stem = name.rpartition(".")[0] or name
        source = copies.source_of(stem)
        if source != stem and not parts_of(class_words.sub(" ", source)):
            source = stem  # img_resized_12 is the twelfth picture, and no copy of img.
        rows.append((folder, stem, source, scan))
    return pd.DataFrame(rows, columns=["folder", "stem", "source", "scan"], index=images.index)


def _folder_parts(
    folders: Iterable[str], classes: Set[str], class_words: re.Pattern[str]
) -> dict[str, list[Part]]:
    """The ids on the way to each folder."""

    def sorts_images(name: str) -> bool:
        # A class that is a number must not hide the patient of that number.
        is_class = plain(name) in classes and not name.isdigit()
        return is_class or name in ROLES or copies.holds_copies(name)

    @cache
    def in_name(name: str) -> list[Part]:
        if sorts_images(name) or names_a_class(name):
            return []
        parts = parts_of(VIEW.sub(" ", class_words.sub(" ", name)))
        unnamed = [part.text for part in parts if part.kind is Kind.UNNAMED]
        if len(unnamed) < 2:
            return parts
        named = [part for part in parts if part.kind is not Kind.UNNAMED]
        whole = Part(Kind.UNNAMED, "_".join(unnamed) if named else name)
        return [whole, *named] if parts[0].kind is Kind.UNNAMED else [*named, whole]

    ways = {folder: list(enumerate(folder.split("/"))) for folder in folders}
    steps = {step for way in ways.values() for step in way}
    found = {(level, name): in_name(name) for level, name in steps}
    # Among people's names, Green is no filter and Low is no grade.
    words = {(level, first_word(name)) for level, name in steps}
    people = Counter(level for level, word in words if in_name(word))
    for level, name in steps:
        overlooked = first_word(name) in _SURNAMES or (name.isalpha() and not in_name(name))
        if people[level] > FEW and overlooked and not sorts_images(name):
            found[level, name] = [Part(Kind.UNNAMED, name)]
    return {folder: [part for step in way for part in found[step]] for folder, way in ways.items()}


def _with_surnames(names: pd.Series, classes: Set[str]) -> pd.Series:
    """Where file names start with people, Green is one. Its capital hides it from the words."""
    starts = names.str.extract(re.compile(r"^([^\W\d_]*)"))[0]
    if sum(bool(parts_of(start)) for start in starts.unique()) <= FEW:
        return names
    return names.mask(starts.isin(_SURNAMES - classes), names.str.capitalize())


def _slots(
    paths: pd.DataFrame, classes: Set[str], class_words: re.Pattern[str]
) -> dict[Slot, Found]:
    in_folders = _folder_parts(paths["folder"].unique(), classes, class_words)
    slots: dict[Slot, Found] = defaultdict(Found)
    sources = _with_surnames(paths["source"], classes).str.replace(_TIME, r"\1", regex=True)
    for index, folder, source in zip(paths.index, paths["folder"], sources, strict=True):
        above, in_name = in_folders[folder], parts_of(class_words.sub(" ", source))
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
    counter = counts(ids) or (in_name and not found.opens_name and ids.str.isdigit().all())
    word = "" if slot.kind is Kind.UNNAMED else f"{slot.kind.name.lower()}_"
    key = f"{word}{slot.place.name.lower()}{slot.number}"
    return Clue(key, phrase, kind, slot.place, ids, counter=bool(counter), depth=found.depth)


def _is_repeated_part(clue: Clue, found: Found, every: Iterable[Clue], paths: pd.DataFrame) -> bool:
    """Whether a part of the file names is shared by design, and not as counters coincide."""
    just_numbered = clue.counter and clue.spelled.str.startswith("sample").all()
    if clue.kind in (Kind.PATIENT, Kind.CASE, Kind.SLIDE) and not just_numbered:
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
    counts_cells = clue.counter and not all(c.ids.is_unique or numbers_cells(c) for c in earlier)
    return clue.count > FEW and not counts_cells


def _names_across_folders(clue: Clue, files: pd.DataFrame) -> bool:
    """As in `visit1/anna.png` and `visit2/anna.png`, but not `HSIL/c1.png` and `NILM/c1.png`."""
    repeated = files.duplicated("id", keep=False).any()
    return repeated and clue.count > FEW and not counts(clue.spelled, from_start=False)


def _view_clues(paths: pd.DataFrame) -> Iterator[Clue]:
    """`aceto1/7.png` and `iodine1/7.png` show one cervix, though 7 looks like a counter."""
    views = paths["folder"].map(cache(lambda folder: "".join(VIEW.findall(folder))))
    if views[views != ""].nunique() < 2:
        return

    def without_views(folder: str) -> str:
        return "".join(f"{name}/" for name in folder.split("/") if not VIEW.search(name))

    names = paths["source"].str.replace(VIEW, "", regex=True)
    ids = (paths["folder"].map(cache(without_views)) + names)[views != ""]
    if ids.duplicated().any():
        yield Clue("views", "the file names under each view", Kind.UNNAMED, Place.NAME, ids)


def _home(folders: pd.Series) -> pd.Series:
    """The folders without those that part a source from its copies, or training from testing."""

    def home(folder: str) -> str:
        names = (name for name in folder.split("/") if not copies.holds_copies(name))
        return "/".join(n for n in names if ROLES.keys().isdisjoint(re.findall("[a-z]+", n)))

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
