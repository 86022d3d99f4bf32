"""A model card's example runs as it is written."""

import re
import shutil
import sys

import pytest

from tests.api.test_own_parts import mine  # noqa: F401
from tests.helpers import cervai, pipeline
from tests.pipelines.test_adapt import laboratory  # noqa: F401
from tests.pipelines.test_cervigram import photographs  # noqa: F401
from tests.pipelines.test_export import exported  # noqa: F401
from tests.pipelines.test_outlines import outlined  # noqa: F401
from tests.pipelines.test_slide_pipeline import run, slides  # noqa: F401


@pytest.fixture
def example(tmp_path, monkeypatch, capsys):
    """Runs that of a model folder on one image of a dataset, and gives its code and its output."""

    def follow(folder, data):
        monkeypatch.chdir(tmp_path)
        shutil.copytree(folder, "path/to/this/folder")
        (images := tmp_path / "path/to/images").mkdir()
        pictures = (p for p in data.rglob("*") if p.suffix in (".png", ".jpg"))
        shutil.copy(max(p for p in pictures if "mask" not in str(p.relative_to(data))), images)
        code = re.search("```python\n(.*?)```", (folder / "README.md").read_text(), re.S)[1]
        capsys.readouterr()
        exec(code, {})
        printed = capsys.readouterr().out
        assert "Empty DataFrame" not in printed
        return code, printed

    return follow


def test_cells(example, all_runs, demo):
    assert "image" in example(all_runs / "roi/model", demo)[1]


def test_exported(example, exported, demo):  # noqa: F811
    assert "image" in example(exported, demo)[1]


def test_screening(example, screening_run, demo_fields):
    assert "cells in 1 image" in example(screening_run / "model", demo_fields)[1]


def test_outlines(example, outlined):  # noqa: F811
    assert "cells in 1 image" in example(outlined / "run/model", outlined / "new/images")[1]


def test_slides(example, run, slides):  # noqa: F811
    assert "1 image of 1 slide" in example(run.path / "model", slides)[1]


def test_cervigram(example, photographs, tmp_path):  # noqa: F811
    assert pipeline("cervigram", photographs, tmp_path / "run") == 0
    assert "image" in example(tmp_path / "run/model", photographs)[1]


def test_an_own_network_that_was_adapted(example, mine, demo, laboratory, tmp_path):  # noqa: F811
    mine()
    assert pipeline("baseline", demo, "run", "--classifier.network", "mine.Net") == 0
    labels = shutil.copy(laboratory, laboratory.with_name("Ward Seven.csv"))
    assert cervai("adapt", "run", labels, "--out", "adapted", "--trust", "mine") == 0
    for name in ("run", "adapted"):
        del sys.modules["mine"]
        assert "trust=['mine']" in example(tmp_path / name / "model", demo)[0]
        shutil.rmtree(tmp_path / "path")

    page = (tmp_path / "adapted/report.html").read_text()
    assert "adapted to Ward Seven" in page
    assert "Manifest" not in page
    for path in (tmp_path / "adapted/model").iterdir():
        assert b"Ward Seven" not in path.read_bytes()
