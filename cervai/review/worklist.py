"""The worklist, and what the page says of one slide."""

import re
from collections import Counter
from dataclasses import asdict
from typing import Any

from cervai.inference.catalogue import Entry
from cervai.inference.decisions import UNSURE, standing
from cervai.review.cells import picture_id
from cervai.review.desk import Desk
from cervai.store import key_of

ROWS, MOST_PROBLEMS, MOST_FIELDS = 50, 200, 2000
SHOWN = ("status", "prediction", "p_abnormal", "adequacy", "reason", "notes")
SHOWN_COUNTS = ("fields", "cells", "abnormal")
_PLACE = re.compile(r"(.+?) at (\d+), (\d+)(?:; |$)")

Record = dict[str, Any]


def _is_signed(desk: Desk, entry: Entry) -> bool:
    return desk.decisions.is_signed(entry, desk.catalogue)


def worklist(desk: Desk, show: str, search: str, offset: int) -> Record:
    """`show` is `open`, `signed`, or anything else for all."""
    catalogue = desk.catalogue
    states = ["signed" if _is_signed(desk, entry) else "open" for entry in catalogue.entries]
    fitting = [
        entry
        for entry, state in zip(catalogue.entries, states, strict=True)
        if (state == show or show not in ("open", "signed"))
        and search.casefold() in entry.name.casefold()
    ]
    return {
        "open": states.count("open"),
        "signed": states.count("signed"),
        "total": len(fitting),
        "step": ROWS,
        "slides": [_row(desk, entry) for entry in fitting[offset : offset + ROWS]],
        "failures": len(catalogue.errors),
        "errors": catalogue.errors[:MOST_PROBLEMS],
        "waiting": catalogue.waiting[:MOST_PROBLEMS],
    }


def _row(desk: Desk, entry: Entry) -> Record:
    signed, strip = (
        desk.decisions.sign_off(entry),
        desk.catalogue.results.slide_path(entry.name, "strip"),
    )
    decided = [cell for each in desk.decided(entry) for cell in desk.decisions.of(each).values()]
    return {name: entry.row.get(name) for name in (*SHOWN, *SHOWN_COUNTS)} | {
        "id": key_of(entry.name),
        "name": entry.name,
        "version": entry.version,
        "signed": signed and asdict(signed) | {"holds": _is_signed(desk, entry)},
        "lapsed": desk.decisions.lapsed(entry, desk.catalogue),
        "decided": len(decided),
        "labels": Counter(cell.label for cell in decided if cell.label),
        "strip": strip.read_text(encoding="utf-8").split() if strip.exists() else [],
    }


def slide_summary(desk: Desk, slide: str) -> Record:
    entry = desk.entry(slide)
    view, entries = desk.view(entry), desk.catalogue.entries
    pictures, decided = view.found.pictures, standing(view.found, desk.decisions)
    place = next(index for index, each in enumerate(entries) if each is entry)
    others = (each for each in entries[place + 1 :] + entries[:place] if not _is_signed(desk, each))
    settled = [key for key, each in decided.items() if each.answer != UNSURE]
    evidence = _PLACE.findall(entry.row.get("evidence") or "")
    return _row(desk, entry) | {
        "tabs": {tab: len(places) for tab, places in view.tabs.items()},
        "unchecked": view.unchecked_abnormal(settled),
        "outdated": sum(map(desk.decisions.outdated, desk.decided(entry))),
        "pictures": [[picture_id(each), each.name] for each in [*pictures.values()][:MOST_FIELDS]],
        "evidence": [
            {"picture": picture_id(pictures[name]), "x": int(x), "y": int(y)}
            for name, x, y in evidence
            if name in pictures
        ],
        "next": next((key_of(each.name) for each in others), None),
    }
