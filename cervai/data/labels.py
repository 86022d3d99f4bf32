"""Label schemes: a dataset's own classes, normal/abnormal, or a user's mapping."""

import re
from collections.abc import Iterable, Sequence
from dataclasses import replace

from cervai.data.options import DataOptions
from cervai.data.table import SampleTable
from cervai.errors import InputError

DROP = "drop"

# Spellings of the Bethesda squamous categories, from negative up.
_BETHESDA = (
    "nilm nsil nl normal negative negativeforintraepitheliallesion "
    "negativeforintraepithelialmalignancy negativeforintraepitheliallesionormalignancy",
    "ascus atypicalsquamouscellsofundeterminedsignificance",
    "lsil lowsquamousintraepitheliallesion lowgradesquamousintraepitheliallesion",
    "asch atypicalsquamouscellscannotexcludehsil",
    "hsil highsquamousintraepitheliallesion highgradesquamousintraepitheliallesion",
    "scc squamouscellcarcinoma",
)
_RANKS = {name: rank for rank, names in enumerate(_BETHESDA) for name in names.split()}
_GLANDULAR = {"agc": 3, "agus": 3, "ais": 4, "adenocarcinoma": 5}
_ABNORMAL_UNRANKED = frozenset({"abnormal", *_GLANDULAR})
# Pairs of class names that, for photographs, say which is abnormal.
VERDICTS = (("low", "high"), ("healthy", "cancer"), ("negative", "positive"))


def plain(name: str) -> str:
    """A name without its case, spaces and punctuation."""
    return re.sub(r"[\W_]", "", name.casefold())


def bethesda_rank(name: str) -> int | None:
    return _RANKS.get(plain(name))


def severities(classes: Sequence[str]) -> dict[str, int]:
    """Bethesda's ranks, in which glandular classes join their squamous peers. All, or none."""
    known = {name: (_RANKS | _GLANDULAR).get(plain(name)) for name in classes}
    ranks = {name: rank for name, rank in known.items() if rank is not None}
    return ranks if len(ranks) == len(classes) else {}


def is_known_class(name: str) -> bool:
    return plain(name) in _RANKS or plain(name) in _ABNORMAL_UNRANKED


def _abnormal_by_name(classes: Sequence[str]) -> tuple[str, ...] | None:
    if all(map(is_known_class, classes)):
        return tuple(name for name in classes if bethesda_rank(name) != 0)
    return None


def _grades_by_name(classes: Sequence[str]) -> dict[str, int]:
    ranks = {name: rank for name in classes if (rank := bethesda_rank(name)) is not None}
    return ranks if len(ranks) == len(classes) else {}


def match_classes(wanted: Iterable[str], classes: Sequence[str], setting: str) -> tuple[str, ...]:
    known = {name.casefold(): name for name in classes}
    if unknown := [name for name in wanted if name.casefold() not in known]:
        raise InputError(
            f"{setting} names {unknown[0]!r}, which is not a class. "
            f"The classes are: {', '.join(classes)}."
        )
    return tuple(known[name.casefold()] for name in wanted)


def require_abnormal(table: SampleTable) -> tuple[str, ...]:
    if table.abnormal is None:
        raise InputError(
            f"cervai cannot tell which of these classes are abnormal: {', '.join(table.classes)}. "
            "Name them with --data.abnormal A,B, or give --data.abnormal none."
        )
    return table.abnormal


def apply_scheme(table: SampleTable, options: DataOptions) -> SampleTable:
    table = _one_spelling(table)
    if table.abnormal is None:
        classes = table.classes
        table = replace(table, abnormal=_abnormal_by_name(classes), grades=_grades_by_name(classes))
    if isinstance(options.labels, dict):
        sources = match_classes(options.labels, table.classes, "data.labels")
        if not all(options.labels.values()):
            raise InputError(
                f"data.labels leaves a new name empty. To leave a class out, write {DROP}."
            )
        spelling = {
            name.casefold(): name for name in (*options.labels.values(), *table.classes, DROP)
        }
        targets = (spelling[name.casefold()] for name in options.labels.values())
        table = _mapped(table, dict(zip(sources, targets, strict=True)))
    if options.abnormal is not None:
        named = match_classes(options.abnormal, table.classes, "data.abnormal")
        table = replace(table, abnormal=named)
    if options.labels == "binary":
        table = as_binary(table)
    if options.grades is not None:
        order = match_classes(options.grades, table.classes, "data.grades")
        if order and sorted(order) != sorted(table.classes):
            raise InputError(f"data.grades must list each class once: {', '.join(table.classes)}.")
        table = replace(table, grades={name: rank for rank, name in enumerate(order)})
    if table.abnormal:
        table = replace(table, abnormal=tuple(c for c in table.classes if c in table.abnormal))
    return table


def with_verdict(table: SampleTable) -> SampleTable:
    names = {name.casefold(): name for name in table.classes}
    for healthy, sick in VERDICTS:
        if table.abnormal is None and set(names) == {healthy, sick}:
            table = replace(
                table, abnormal=(names[sick],), grades={names[healthy]: 0, names[sick]: 1}
            )
            return table.with_note(f"The class {names[sick]} counts as abnormal.")
    return table


def as_binary(table: SampleTable) -> SampleTable:
    abnormal = require_abnormal(table)
    if not abnormal:
        raise InputError(f"{table.name} has no abnormal class. Name them with --data.abnormal A,B.")
    return _mapped(table, {c: "abnormal" if c in abnormal else "normal" for c in table.classes})


def meaning(name: str) -> int | str:
    """Equal for `LSIL` and `lsil`, and for `NILM` and `Negative`."""
    return _RANKS.get(plain(name), name.casefold())


def _one_spelling(table: SampleTable) -> SampleTable:
    """Names that mean the same are one class, under the commonest."""
    counts = table.rows["label"].value_counts().sort_index().sort_values(kind="stable")
    commonest = {meaning(name): name for name in counts.index}
    spelling = {name: commonest[meaning(name)] for name in counts.index}
    for name in (name for name in spelling if spelling[name] != name):
        table = table.with_note(f"The label {name} is read as {spelling[name]}.")
    return table.with_rows(table.rows.assign(label=table.rows["label"].map(spelling)))


def _mapped(table: SampleTable, mapping: dict[str, str]) -> SampleTable:
    rows = table.rows.assign(label=[mapping.get(name, name) for name in table.rows["label"]])
    kept = rows["label"] != DROP
    if not kept.any():
        raise InputError("data.labels drops every class. Keep at least two.")
    sources: dict[str, set[str]] = {}
    for old, new in zip(table.rows["label"][kept], rows["label"][kept], strict=True):
        sources.setdefault(new, set()).add(old)
    abnormal = _abnormal_by_name(list(sources))
    if abnormal is None and table.abnormal is not None:
        was_abnormal = set(table.abnormal)
        if all(old <= was_abnormal or not old & was_abnormal for old in sources.values()):
            abnormal = tuple(new for new, old in sources.items() if old <= was_abnormal)
    grades = _grades_by_name(list(sources)) or _inherited_grades(table, sources)
    if dropped := int((~kept).sum()):
        table = table.with_note(f"data.labels drops {dropped:,} samples.")
    return replace(table, rows=rows[kept], abnormal=abnormal, grades=grades)


def _inherited_grades(table: SampleTable, sources: dict[str, set[str]]) -> dict[str, int]:
    """Merged classes keep an order only if each is an unbroken stretch of the old one."""
    if not table.grades:
        return {}
    ranks = {new: sorted(table.grades[name] for name in old) for new, old in sources.items()}
    stretches = [rank for stretch in sorted(ranks.values()) for rank in stretch]
    return {new: r[0] for new, r in ranks.items()} if stretches == sorted(stretches) else {}
