"""What the server shows, and to whom."""

import io
import socket

import numpy as np
import pytest
from PIL import Image

import cervai
from cervai.data.readers import read_table
from cervai.errors import InputError
from cervai.inference.decisions import decided_cells
from cervai.outputs import remove
from tests.helpers import RELEASED, save, save_cells
from tests.helpers import cervai as command
from tests.review.conftest import Page
from tests.screen.fakes import dots


def pixels(page, path):
    return np.asarray(Image.open(io.BytesIO(page.client.get(f"/token/pictures/{path}").data)))


@pytest.mark.parametrize(
    ("path", "headers", "status"),
    [
        ("/token/api/worklist", {"Host": "127.0.0.1:9", "Origin": "http://127.0.0.1:9"}, 200),
        ("/", {}, 403),
        ("/api/worklist", {}, 403),
        ("/tokén/api/worklist", {}, 403),
        ("/token/api/worklist", {"Host": "localhost.example"}, 403),
        ("/token/api/worklist", {"Origin": "http://localhost:9"}, 403),
        ("/token/api/worklist", {"Origin": "null"}, 403),
        ("/token/static/..%2Fapp.py", {}, 404),
        ("/token/slides.csv", {}, 404),
        ("/token/pictures/a.png/1/1", {}, 409),
    ],
)
def test_only_its_own_page_is_answered(page, path, headers, status):
    answer = page.client.get(path, headers=headers)
    assert answer.status_code == status and ("slide1" in answer.text) == (status == 200)
    assert "default-src 'none'" in answer.headers["Content-Security-Policy"]
    assert answer.headers["Cache-Control"] == "no-store"


def test_actions_that_make_no_sense_are_refused(page):
    [cell, *_] = page.cells("slide1")
    nowhere, outside = ([{"id": f"{cell['picture']}/{x}/3"}] for x in (3, 240))
    assert "Choose from" in page.decide([cell], "SCC", expect=409)
    assert "who" in page.decide([cell], "HSIL", who=" ", expect=400)
    assert "no cell" in page.decide(nowhere, "HSIL", expect=409)
    assert "no cell" in page.decide(outside, "HSIL", adding=True, expect=409)
    assert "Choose from" in page.sign("slide1", "fine", expect=409)
    assert "never saved" in page.post("undo", undoes="x", expect=409)
    assert page.get("state")["revision"] == 0


def test_pictures_show_the_place_that_was_asked_for(page):
    [cell, *_] = page.cells("slide1", "class:HSIL")
    own = pixels(page, cell["id"])
    assert np.allclose(own[len(own) // 2, len(own) // 2], (200, 0, 0), atol=5)
    tile = pixels(page, f"{cell['picture']}/tile/0/0/0")
    assert np.abs(tile[:240, :240] - dots(high=2).astype(int)).mean() < 2
    box = {"left": 40, "top": 0, "right": 110, "bottom": 30}
    within = page.get(f"pictures/{cell['picture']}/cells", **box)["cells"]
    assert [(each["x"], each["prediction"]) for each in within] == [(60, "HSIL"), (100, "NILM")]


def test_the_queue_asks_each_cell_once_and_keeps_slides_apart(screen, tmp_path):
    for number in range(5):
        save(tmp_path / f"in/slide{number}/a.png", dots(normal=6, high=4))
    page, asked = Page(screen(quiet=True).path), []
    page.decide(first := page.cells("slide0")[:1], "unsure")
    while cells := page.get("queue", count=8)["cells"]:
        assert not any(cell["prediction"] or cell["score"] or cell["shares"] for cell in cells)
        page.decide(cells, "NILM")
        asked += cells
    assert len({cell["id"] for cell in asked + first}) == len(asked) + 1 == 50
    sides = decided_cells(page.out).rows.groupby("slide")["kept_apart"].mean()
    assert set(sides) == {0, 1}


def test_predicted_crops_are_reviewed_alike(tmp_path):
    save_cells(tmp_path / "in", [f"{name}.png" for name in "abc"])
    out = cervai.predict(RELEASED[-1], tmp_path / "in", out=tmp_path / "out", quiet=True)
    page = Page(out.path)
    [cell, other, _] = page.cells("in")
    assert cell["score"] == pytest.approx(out.predictions["p_abnormal"].max())
    box = {"right": 999, "bottom": 999}
    [outlined] = page.get(f"pictures/{cell['picture']}/cells", **box)["cells"]
    assert outlined["shapes"] and "Nucleus" in outlined["measurements"]
    page.decide([cell], "LSIL")
    page.decide([other], "unsure")
    page.write()
    rows = read_table(page.out / "labels.csv").rows
    assert "x" not in rows and rows["image"].tolist() == [str(tmp_path / "in" / cell["image"])]
    assert np.isfinite(decided_cells(page.out).embeddings).all()

    for shown in page.out.glob("[!.]*"):
        remove(shown)
    with pytest.raises(InputError, match="decisions"):
        cervai.predict(RELEASED[-1], tmp_path / "in", out=page.out, quiet=True)


def test_the_command_says_why_it_cannot_start(page, tmp_path, refused):
    refused(command("review", tmp_path / "in"), "nothing to review")
    with socket.create_server(("127.0.0.1", 0)) as taken:
        refused(command("review", page.out, "--port", taken.getsockname()[1]), "another --port")
