"""What a person can do on the page. Each action is checked, and becomes one line of the log."""

from typing import Annotated, Any, Literal

from pydantic import BaseModel, Field, StringConstraints

from cervai.errors import InputError, require_one_of
from cervai.inference.catalogue import Picture
from cervai.inference.decisions import CLEARED, LABELLED, Point
from cervai.review.cells import cell_id
from cervai.review.desk import CHANGED, Desk
from cervai.review.pictures import require_unchanged

CONFIRMED = "confirmed"
MOST_AT_ONCE = 2000

CellId = Annotated[str, StringConstraints(pattern=r"^[0-9a-f]{20}/[0-9]{1,9}/[0-9]{1,9}$")]
Name = Annotated[str, StringConstraints(strip_whitespace=True, min_length=1, max_length=100)]


class Ids(BaseModel):
    cells: list[CellId] = Field([], max_length=MOST_AT_ONCE)


class Action(BaseModel):
    """The page makes up the name of the `action`, by which it can be undone."""

    action: Name
    who: Name


class CellsAction(Action, Ids):
    """With `adding`, a place may be one at which the model found no cell."""

    answer: Literal["confirmed", "labelled", "not a cell", "unsure", "cleared"]
    label: str = ""
    adding: bool = False


class SignAction(Action):
    slide: str
    version: str
    grade: str
    note: str = Field("", max_length=2000)


class UndoAction(Action, Ids):
    """`cells` are those whose decisions the page wants to know afterwards."""

    undoes: Name


def decide(desk: Desk, action: CellsAction) -> dict[str, Any]:
    """The cells' decisions as they are afterwards."""
    if action.answer == LABELLED:
        require_one_of("The class", action.label, desk.catalogue.scheme.classes)
    places = [desk.place(cell) for cell in dict.fromkeys(action.cells)]
    pictures = {picture.name: picture for picture, _ in places}
    desk.require_current(pictures.values())
    cells = []
    for (picture, point), called in zip(places, _predictions(desk, places), strict=True):
        if cell := _line(desk, action, picture, point, called):
            cells.append(cell)
    images = {name: _seen(pictures[name]) for name in {cell["image"] for cell in cells}}
    desk.decisions.add(action.action, action.who, images=images, cells=cells)
    return desk.decisions_of(action.cells)


def _predictions(desk: Desk, places: list[tuple[Picture, Point]]) -> list[str | None]:
    """The model's class at each place, or None where it found no cell."""
    keys = [(picture.name, *point) for picture, point in places]
    # The queue's cells are of many slides, which would take seconds to open again.
    asked = zip(keys, (desk.asked.get(cell_id(*place)) for place in places), strict=True)
    called: dict[Any, str | None] = {key: each.prediction for key, each in asked if each}
    entry_of = desk.catalogue.entry_of
    entries = {entry_of[key[0]].name: entry_of[key[0]] for key in keys if key not in called}
    for entry in entries.values():
        own = [key for key in keys if entry_of[key[0]] is entry]
        called |= desk.view(entry).predictions(own)
    return [called[key] for key in keys]


def _line(
    desk: Desk, action: CellsAction, picture: Picture, point: Point, called: str | None
) -> dict[str, Any] | None:
    earlier = desk.decisions.at(picture, point)
    answer, label = str(action.answer), action.label if action.answer == LABELLED else ""
    if called is None and earlier is None:
        if answer == CLEARED:
            return None
        inside = point[0] < picture.size[0] and point[1] < picture.size[1]
        if not (action.adding and label and inside) or desk.catalogue.scheme.whole:
            raise InputError("There is no cell at that place. To add one, give it a class.")
    if answer == CONFIRMED:
        # Confirming many cells must never put the model's word over a person's.
        if called is None or (earlier and (earlier.label or len(action.cells) > 1)):
            return None
        answer, label = LABELLED, called
    asked = desk.asked.get(cell_id(picture, point))
    return {
        "image": picture.name,
        "x": point[0],
        "y": point[1],
        "answer": answer,
        "label": label,
        "prediction": called,
        "added": called is None,
        "kept_apart": any(each.kept_apart for each in (earlier, asked) if each),
    }


def _seen(picture: Picture) -> dict[str, Any]:
    """Nobody can have judged a cell whose picture cannot be shown."""
    require_unchanged(picture)
    return {"stamp": picture.stamp, "content": picture.content}


def sign(desk: Desk, action: SignAction) -> None:
    entry = desk.entry(action.slide)
    if action.version != entry.version:
        raise InputError(CHANGED)
    if action.grade:
        require_one_of("The grade", action.grade, desk.grades)
    signed = {"slide": entry.name, "images": entry.images}
    signed |= action.model_dump(include={"version", "grade", "note"})
    desk.decisions.add(action.action, action.who, sign_off=signed)


def undo(desk: Desk, action: UndoAction) -> dict[str, Any]:
    """What others decided about the same cells since then still stands."""
    if action.undoes not in desk.decisions:
        raise InputError("That was never saved, so there is nothing to undo.")
    desk.decisions.add(action.action, action.who, undoes=action.undoes)
    return desk.decisions_of(action.cells)
