import os
from unittest import mock

import pytest

os.environ["HF_HUB_OFFLINE"] = "1"
os.environ["OMP_NUM_THREADS"] = "1"  # The suite runs a process on each core.

import numpy as np

from cervai.data.demo import GLASS, draw_field, write_demo, write_demo_fields
from cervai.reporting import saving
from tests.helpers import LONGER, pipeline

SAVE = saving._save


@pytest.fixture(autouse=True)
def svg_only(request, monkeypatch):
    """PDF and PNG take longer than a tiny run trains, so only the tests of them pay for them."""

    def save(folder, name, synthetic, draw, formats):
        SAVE(folder, name, synthetic, draw, {"svg"}.intersection(formats))

    if request.path.parent.name not in ("reporting", "project"):
        monkeypatch.setattr(saving, "_save", save)


@pytest.fixture(scope="session")
def shared(tmp_path_factory):
    """A store whose entries are built once, however many test processes ask for them."""
    from cervai.store import Store

    base = tmp_path_factory.getbasetemp()

    class WithAllFigures(Store):
        def obtain(self, *arguments):
            with mock.patch.object(saving, "_save", SAVE):
                return super().obtain(*arguments)

    return WithAllFigures((base.parent if "PYTEST_XDIST_WORKER" in os.environ else base) / "shared")


@pytest.fixture(scope="session")
def demo(shared):
    """60 synthetic cells in 30 groups. Read-only: copy it to change it."""
    return shared.obtain("demo", None, lambda folder: write_demo(folder, groups=30, cells=2))


@pytest.fixture(scope="session")
def all_runs(shared, demo):
    """All seven variants and their comparison. Read-only."""

    def build(folder):
        assert pipeline("all", demo, folder) == 0

    return shared.obtain("all", None, build)


@pytest.fixture(scope="session")
def demo_fields(shared):
    return shared.obtain("fields", None, write_demo_fields)


@pytest.fixture(scope="session")
def screening_run(shared, demo_fields):
    def build(folder):
        assert pipeline("screening", demo_fields, folder, *LONGER, "--data.microns", 0.5) == 0

    return shared.obtain("screening", None, build)


@pytest.fixture(scope="session")
def smear():
    """Four fields stitched on glass, and their nuclei."""
    pixels, places = np.full((1400, 1400, 3), GLASS, np.uint8), []
    for seed, (left, top) in enumerate([(30, 50), (414, 50), (30, 434), (414, 434)]):
        field, cells = draw_field(["NILM", "HSIL"], np.random.default_rng(100 + seed))
        pixels[top : top + 384, left : left + 384] = field
        places += [(left + x, top + y) for x, y, _ in cells]
    return pixels, np.array(places)


@pytest.fixture
def refused(capsys):
    """Checks that a command stopped on bad input, with these words in its message."""

    def check(status, *words):
        message = capsys.readouterr().err
        assert status == 2
        assert "Traceback" not in message
        for word in words:
            assert str(word) in message

    return check
