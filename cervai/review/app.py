"""The page's addresses. Files are asked for by the ids that the desk gave out, never by path."""

from pathlib import Path
from typing import Any

from flask import Blueprint, Flask, Response, jsonify, request, send_from_directory
from pydantic import ValidationError
from safetensors import SafetensorError
from werkzeug.exceptions import HTTPException
from xstatic.pkg import leaflet

from cervai.errors import InputError
from cervai.review.actions import CellsAction, Ids, SignAction, UndoAction, decide, sign, undo
from cervai.review.adapting import Adapting
from cervai.review.desk import Desk
from cervai.review.guard import guard
from cervai.review.pictures import Pictures
from cervai.review.scribe import Scribe
from cervai.review.teacher import Teacher
from cervai.review.worklist import slide_summary, worklist

STATIC = Path(__file__).with_name("static")
LARGEST_REQUEST = 2**20
LARGEST_PAGE = 500
# Windows takes these from its registry, which often has them wrong.
_TYPES = {".js": "text/javascript", ".css": "text/css", ".html": "text/html"}


def make_app(desk: Desk, scribe: Scribe, adapting: Adapting, token: str) -> Flask:
    app, page = Flask(__name__, static_folder=None), Blueprint("page", __name__)
    app.config["MAX_CONTENT_LENGTH"] = LARGEST_REQUEST
    app.json.sort_keys = False  # type: ignore[attr-defined]
    guard(app, token)
    _add_files(page)
    _add_reading(page, desk, scribe)
    _add_pictures(page, desk)
    _add_deciding(page, desk)
    _add_teaching(page, desk, adapting)
    app.register_blueprint(page, url_prefix=f"/{token}")
    for kind in (HTTPException, InputError, OSError, SafetensorError, ValidationError):
        app.register_error_handler(kind, _failure)
    return app


def _failure(error: Exception) -> Response:
    """Always plain text, which a browser shows as it is."""
    status, text = 409, str(error)
    if isinstance(error, HTTPException):
        status, text = error.code or 500, error.description or ""
    elif isinstance(error, ValidationError):
        fault = error.errors()[0]
        status, text = 400, f"{' '.join(map(str, fault['loc']))}: {fault['msg']}."
    elif isinstance(error, SafetensorError):
        status, text = 500, f"The stored cells are damaged ({error}). Restore them from a copy."
    elif isinstance(error, OSError):
        status, text = 500, f"A file cannot be read or written: {error}"
    return Response(text.encode(errors="backslashreplace"), status, mimetype="text/plain")


def _number(name: str, default: int, most: int = 10**9) -> int:
    return min(max(request.args.get(name, default, int), 0), most)


def _add_files(page: Blueprint) -> None:
    @page.get("/")
    @page.get("/static/<name>")
    def own(name: str = "index.html") -> Response:
        return send_from_directory(STATIC, name, mimetype=_TYPES.get(Path(name).suffix))

    @page.get("/leaflet/<any('leaflet.js', 'leaflet.css'):name>")
    def viewer(name: str) -> Response:
        return send_from_directory(leaflet.BASE_DIR, name, mimetype=_TYPES[Path(name).suffix])


def _add_reading(page: Blueprint, desk: Desk, scribe: Scribe) -> None:
    @page.get("/api/about")
    def about() -> Any:
        with desk.current():
            return desk.about()

    @page.get("/api/state")
    def state() -> Any:
        with desk.current():
            revision = desk.decisions.revision
            return {"revision": revision, "edition": desk.edition, "fault": scribe.fault}

    @page.get("/api/worklist")
    def listed() -> Any:
        with desk.current():
            show, search = request.args.get("show", ""), request.args.get("search", "")
            return worklist(desk, show, search, _number("offset", 0))

    @page.get("/api/slides/<slide>")
    def slide(slide: str) -> Any:
        with desk.current():
            return slide_summary(desk, slide)

    @page.get("/api/slides/<slide>/cells")
    def gallery(slide: str) -> Any:
        with desk.current():
            view, tab = desk.view(desk.entry(slide)), request.args.get("tab", "")
            return view.page(tab, _number("offset", 0), _number("count", 48, LARGEST_PAGE))

    @page.get("/api/pictures/<picture>/cells")
    def within(picture: str) -> Any:
        with desk.current():
            shown = desk.picture(picture)
            box = [_number(side, 0) for side in ("left", "top", "right", "bottom")]
            return desk.view_of(shown).within(shown, *box)

    @page.post("/api/decisions")
    def decisions() -> Any:
        with desk.current():
            return desk.decisions_of(Ids.model_validate(request.get_json()).cells)


def _add_pictures(page: Blueprint, desk: Desk) -> None:
    pictures = Pictures()

    @page.get("/api/pictures/<picture>")
    def described(picture: str) -> Any:
        return pictures.described(desk.picture(picture), desk.catalogue.scheme.crop)

    @page.get("/pictures/<picture>/tile/<int(signed=True):zoom>/<int:column>/<int:row>")
    def tile(picture: str, zoom: int, column: int, row: int) -> Response:
        content = pictures.tile(desk.picture(picture), zoom, column, row)
        return Response(content, mimetype="image/jpeg")

    @page.get("/pictures/<picture>/<int:x>/<int:y>")
    def cell(picture: str, x: int, y: int) -> Response:
        content = pictures.cell(desk.picture(picture), x, y, desk.catalogue.scheme)
        return Response(content, mimetype="image/jpeg")


def _add_deciding(page: Blueprint, desk: Desk) -> None:
    def saved(act: Any, kind: Any) -> Response:
        action = kind.model_validate(request.get_json())
        with desk.current(), desk.decisions.locked():
            answer = act(desk, action)
            return jsonify({"revision": desk.decisions.revision, "decisions": answer or {}})

    page.add_url_rule("/api/decide", "decide", lambda: saved(decide, CellsAction), methods=["POST"])
    page.add_url_rule("/api/sign", "sign", lambda: saved(sign, SignAction), methods=["POST"])
    page.add_url_rule("/api/undo", "undo", lambda: saved(undo, UndoAction), methods=["POST"])


def _add_teaching(page: Blueprint, desk: Desk, adapting: Adapting) -> None:
    teacher = Teacher(desk)

    @page.get("/api/queue")
    def queue() -> Any:
        return teacher.ask(_number("count", 10, 50))

    @page.get("/api/adapt")
    def adaptation() -> Any:
        with desk.current():
            return adapting.state() | {"labels": desk.label_counts()}

    @page.post("/api/adapt")
    def adapt() -> Any:
        adapting.start(desk.catalogue.results.origin.model)
        return adaptation()
