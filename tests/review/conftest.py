import os
import uuid

import pytest

from benchmarks.browser import browsing, chromium
from cervai.review.adapting import Adapting
from cervai.review.app import make_app
from cervai.review.desk import Desk
from cervai.review.scribe import Scribe
from tests.helpers import save
from tests.screen.conftest import model, screen, seen  # noqa: F401
from tests.screen.fakes import dots


class Page:
    """What a tab asks of one server."""

    def __init__(self, out):
        self.out = out
        self.client = make_app(Desk(out), Scribe(out), Adapting(out), "token").test_client()

    def get(self, path, **query):
        answer = self.client.get(f"/token/api/{path}", query_string=query)
        assert answer.status_code == 200, answer.text
        return answer.json

    def post(self, path, expect=200, **body):
        """The action's name, or the words of its refusal."""
        body = {"action": uuid.uuid4().hex, "who": "Ann"} | body
        answer = self.client.post(f"/token/api/{path}", json=body)
        assert answer.status_code == expect, answer.text
        return body["action"] if expect == 200 else answer.text

    def slide(self, name):
        [listed] = (each for each in self.get("worklist")["slides"] if each["name"] == name)
        return self.get(f"slides/{listed['id']}")

    def cells(self, name, tab=""):
        return self.get(f"slides/{self.slide(name)['id']}/cells", tab=tab, count=500)["cells"]

    def decide(self, cells, answer, **more):
        """`answer` may be a class."""
        said = {"answer": "labelled", "label": answer} if answer.isupper() else {"answer": answer}
        return self.post("decide", cells=[cell["id"] for cell in cells], **said, **more)

    def sign(self, name, grade, **more):
        slide = self.slide(name)
        return self.post("sign", slide=slide["id"], version=slide["version"], grade=grade, **more)

    def shown(self, name):
        decisions = (cell["decision"] for cell in self.cells(name))
        return [each and (each["label"] or each["answer"]) for each in decisions]

    def write(self):
        with Scribe(self.out) as scribe:
            pass
        assert not scribe.fault


@pytest.fixture
def page(screen, tmp_path):  # noqa: F811
    """Over `slide1`, with 2 abnormal cells of 14, and `slide2`, with 12 normal ones."""
    save(tmp_path / "in/slide1/a.png", dots(high=2))
    save(tmp_path / "in/slide2/a.png", dots())
    return Page(screen(quiet=True).path)


@pytest.fixture
def browser():
    """Its pages fail the test if a script breaks, or asks anything of another server."""
    if not chromium():
        assert not os.environ.get("CI"), "CI must have Chromium"
        pytest.skip("Chromium is not installed")
    faults, asked = [], []
    with browsing() as context:
        context.on("weberror", lambda each: faults.append(each.error))
        context.on("console", lambda each: "Policy" in each.text and faults.append(each.text))
        context.on("request", lambda each: asked.append(each.url))
        yield context
    assert not faults
    assert all(url.startswith("http://127.0.0.1:") for url in asked)
