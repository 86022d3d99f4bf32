"""Which images make a slide: a slide file, a folder of fields, or fields named after their slide.

An image's slide follows from its own path, so that it stays the same as a folder grows. Only a
field that names no slide of its own may join one that it is named after, or lies below.
"""

import re
from collections import defaultdict
from collections.abc import Callable, Iterable, Iterator, Mapping
from functools import lru_cache
from pathlib import PurePosixPath

from cervai.data.grouping.clues import Kind
from cervai.data.grouping.words import DATE, YEAR, names_a_class, parts_of
from cervai.data.listing import is_image
from cervai.errors import InputError

_SCENE = re.compile(r"\.scene\d+$")
_FIELD_WORD = "f|fld|field|fov|img|image|pic|photo|frame|roi|region|tile|patch"
# What counts a slide's fields at the end of their names. Mirrors of Mendeley LBC write (3) as -3-.
_COUNTER = re.compile(
    rf"(?:[ _]*\(\d+\)|[ _]*-\d+-|[ _.-]+(?:{_FIELD_WORD})[ _-]?\d+|[ _-]+x[=_]?\d+[ _,-]*y[=_]?\d+"
    r"|(?P<bare>[ _]\d{1,3}|-\d{1,2}))$",
    re.IGNORECASE,
)
_TIME = re.compile(
    rf"(?<!\d)(?:(?:{DATE})(?:[ _t-]\d\d(?:[.:_-]?\d\d){{1,2}})?|{YEAR}(?:[_.-]\d\d)?)(?![\d-])"
)
_ACCESSION = re.compile(r"[a-z]+\d*-?\d{3,}[a-z]?|\d{5,}")
_COLLECTION = re.compile(r"in|inbox|incoming|inputs?|uploads?|today|misc|unsorted|others?|te?mp")
_SOMEONE = (Kind.PATIENT, Kind.CASE, Kind.SLIDE)
_SEPARATOR = re.compile(r"[ _.,(-]")
# After a slide's name, these may go on to name another slide: `_2_1`, `_2024`.
_FURTHER_ID = re.compile(r"[\W_]*(?:\d{4}|\d+[_.-]\d)")


def slides_of(
    names: Iterable[str],
    is_slide: Callable[[str], bool],
    *,
    folder: str = "",
    pattern: str | None = None,
) -> dict[str, list[str]]:
    """Each slide's images. A field that nothing ties to others is a slide under its own name.

    Args:
        names: Relative paths with forward slashes. A file's further scenes end in `.scene2`.
        is_slide: Whether the image of that name is a whole slide.
        folder: The name of the folder that they are relative to. It may itself be a slide.
        pattern: The user's own rule: a regular expression that finds the slide in a path.
    """
    own_rule = compiled_pattern(pattern) if pattern else None
    found, fields = {}, {}
    for name in names:
        file = _SCENE.sub("", name)
        if own_rule and (match := own_rule.search(file)) and match[min(1, own_rule.groups)]:
            key = slide = match[min(1, own_rule.groups)]
        elif own_rule or is_slide(name):
            key = slide = file
        else:
            fields[name] = PurePosixPath(file)
            key, slide = _slide_of_field(fields[name], folder)
        found[name] = key, slide
    found |= _joined(fields, found, folder)
    images, spellings = defaultdict(list), defaultdict(set)
    for name, (key, slide) in found.items():
        images[key].append(name)
        spellings[key].add(slide)
    slides: dict[str, list[str]] = defaultdict(list)
    for key, members in images.items():
        slides[min(spellings[key])] += members
    return dict(slides)


def namesakes_of(slides: Iterable[str]) -> dict[str, list[str]]:
    """For each slide, those that may be a part of it or it of them, by their names or folders."""
    paths = {slide: PurePosixPath(slide.casefold()) for slide in slides}
    named = defaultdict(list)
    for slide, path in paths.items():
        named[_without_suffix(path)].append(slide)
    namesakes = defaultdict(list)
    for slide, path in paths.items():
        bare = _without_suffix(path)
        # `image` and `image (2)` have nothing in common.
        starts = [path.parent / s for s in _starts(bare.name) if re.search(r"\d", s)]
        for start in (*starts, *path.parents):
            for other in named.get(start, ()):
                if other == slide:
                    continue
                namesakes[other].append(slide)
                if start != bare and _is_an_id(start.name):
                    namesakes[slide].append(other)
    return dict(namesakes)


def _without_suffix(path: PurePosixPath) -> PurePosixPath:
    return path.parent / path.stem.removesuffix(".ome") if is_image(path) else path


def _starts(name: str) -> Iterator[str]:
    """The name, and each start of it that a separator follows, from the longest."""
    yield name
    yield from (name[: m.start()] for m in reversed([*_SEPARATOR.finditer(name, 1)]))


def _joined(
    fields: Mapping[str, PurePosixPath], found: Mapping[str, tuple[str, str]], top: str
) -> dict[str, tuple[str, str]]:
    """The key and slide of each field that plainly belongs to another's slide."""
    hosts: dict[str, tuple[str, str]] = {}
    separators, strays = defaultdict(set), []
    for name, file in fields.items():
        slide, stem = found[name][1], _slide_in_name(file.stem)
        if stem not in ("", file.stem):  # It has a counter, and so a slide of its own.
            hosts[slide.casefold()] = found[name]
            separators[slide.casefold()].add(file.stem[len(stem)])
            continue
        strays.append(name)
        if not stem and slide != str(file) and _is_one_smear(PurePosixPath(slide).name):
            hosts[slide.casefold()] = found[name]
    joined = {}
    for name in strays if hosts else ():
        file = PurePosixPath(str(fields[name]).casefold())
        own = found[name][1].casefold()
        host = _host_by_name(file, hosts, separators)
        if not host and own not in hosts:
            host = _host_above(file, hosts, top.casefold())
        if host:
            joined[name] = hosts[host]
    return joined


def _host_by_name(
    file: PurePosixPath, hosts: Mapping[str, object], separators: Mapping[str, set[str]]
) -> str:
    """`s1` for `s1_2b` and `s1_3 - copy`, but not for `s12`, `s1-2b` or `s1_slide2`."""
    for start in _starts(file.stem):
        if (host := str(file.parent / start)) in hosts:
            rest = file.stem[len(start) :]
            # A hyphen or a dot may be part of an id, unless the slide's own fields count with it.
            set_off = rest[:1] in {"", " ", "_", "(", ",", *separators.get(host, ())}
            plain = set_off and not _FURTHER_ID.match(rest) and not _is_an_id(rest)
            return host if plain else ""
    return ""


def _host_above(file: PurePosixPath, hosts: Mapping[str, object], top: str) -> str:
    """`s26-0020` for `s26-0020/extra/b.jpg`. A number or a letter between may be another slide."""
    for folder in file.parents:
        name = folder.name or top
        if (host := str(folder) if folder.name else top) in hosts and _is_one_smear(name):
            return "" if _is_an_id(file.stem) else host
        if _is_an_id(name) or any(len(part) < 2 or part[-1].isdigit() for part in _unnamed(name)):
            break
    return ""


@lru_cache(maxsize=4096)
def _is_one_smear(folder: str) -> bool:
    """A patient's folder may hold several."""
    name = folder.casefold()
    return _is_an_id(name) and (Kind.SLIDE in _kinds(name) or Kind.PATIENT not in _kinds(name))


def compiled_pattern(pattern: str) -> re.Pattern[str]:
    try:
        return re.compile(pattern)
    except re.error as error:
        raise InputError(f"{pattern!r} is no regular expression ({error}). Mend it.") from error


def _slide_of_field(file: PurePosixPath, top: str) -> tuple[str, str]:
    """A key that ignores the case of file names, and the slide's name."""
    home, stem = _folder_that_is_a_slide(file.parent, top), _slide_in_name(file.stem)
    if stem and home:
        inner = PurePosixPath(home).name.casefold()
        repeats_folder = re.search(rf"(?<![^\W_]){re.escape(stem.casefold())}(?![^\W_])", inner)
        if repeats_folder or Kind.SLIDE in _kinds(inner):
            stem = ""
    if stem:
        return str(file.parent / stem.casefold()), str(file.parent / stem)
    return (home or str(file),) * 2


def _slide_in_name(stem: str) -> str:
    """`HSIL_1` in `HSIL_1 (3)` and `S21-0412` in `S21-0412_7`, but nothing in `IMG_0007`."""
    if counter := _COUNTER.search(stem):
        start = stem[: counter.start()]
        numbered = re.search(r"\d", "".join(_unnamed(start.casefold())))
        if _is_an_id(start.casefold()) or (numbered and not counter["bare"]):
            return start
    # Without a counter only a word will do: a camera's P0007 is no patient, nor is sample3 a case.
    named = [part.text for part in parts_of(stem.casefold()) if part.kind in _SOMEONE]
    return stem if any(not re.match(r"p[_-]?\d|sample", text) for text in named) else ""


@lru_cache(maxsize=4096)
def _folder_that_is_a_slide(folder: PurePosixPath, top: str) -> str:
    """Its own, unless that only collects images. One further up must plainly have an id."""
    if folder.name and not _collects(folder.name.casefold()):
        return str(folder)
    for above in (folder, *folder.parents):
        if re.search(r"\d", name := above.name or top) and _is_an_id(name.casefold()):
            return str(above) if above.name else top
    return ""


def _collects(name: str) -> bool:
    """Like `HSIL`, `images`, `test`, `batch 3` and `2026-03-01`."""
    if names_a_class(name) or _COLLECTION.fullmatch(name):
        return True
    return not (_unnamed(name) or _is_an_id(name))


def _is_an_id(name: str) -> bool:
    """It names a patient, a case or a slide, or holds an accession number."""
    return bool(_kinds(name) & set(_SOMEONE)) or any(map(_ACCESSION.fullmatch, _unnamed(name)))


def _kinds(name: str) -> set[Kind]:
    return {part.kind for part in parts_of(name)}


def _unnamed(name: str) -> list[str]:
    """The parts of a name that might be ids, which dates and times are not."""
    return [part.text for part in parts_of(_TIME.sub(" ", name)) if part.kind is Kind.UNNAMED]
