from functools import partial

import pytest

import cervai
from tests.screen.fakes import dot_model, find_dots


@pytest.fixture
def seen():
    """The sizes of the scans that the model was shown."""
    return []


@pytest.fixture
def model(tmp_path, seen, monkeypatch):
    def find(model, scan, *_):
        seen.append(scan.size)
        return find_dots(model, scan)

    with dot_model(tmp_path / "model", find) as made:
        yield made
        monkeypatch.undo()  # Done later, it would put this fake finder back for good.


@pytest.fixture
def screen(model, tmp_path):
    """Screens the folder `in` into `out`."""
    return partial(cervai.screen, model, tmp_path / "in", out=tmp_path / "out", settle=0)
