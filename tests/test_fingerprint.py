import sys

import pytest

from cervai.components import Component
from cervai.fingerprint import fingerprint
from tests.helpers import in_new_process

HEAD = "import argparse, collections, enum, functools, types, numpy, pandas, torch\n"
EDITS = [
    "def X(): return @",
    "def X(a=@): return a",
    "G = @\ndef X(): return G",
    "def h(): return @\nclass X:\n def f(self): return h()",
    "class B:\n k = @\nclass X(B): pass",
    "c = types.SimpleNamespace(g=@)\ndef X(): return c.g",
    "c = argparse.Namespace(g=@)\ndef X(): return c.g",
    "w = pandas.Series([@, 3.0])\ndef X(): return w",
    "w = pandas.DataFrame({'a': ['@']})\ndef X(): return w",
    "w = numpy.array(['@', None])\ndef X(): return w",
    "w = collections.deque([@])\ndef X(): return w",
    "@torch.no_grad()\ndef h(): return @\ndef X(): return h()",
    "class X:\n @functools.cached_property\n def h(self): return @",
    "X = [[1, 12], [11, 2]][@ - 1]",
    "X = [torch.nn.ReLU, torch.nn.GELU, [torch.nn.ReLU, torch.nn.GELU][@ - 1]]",
    "X = torch.nn.CrossEntropyLoss(torch.tensor([@.0, 1]))",
    "import albumentations as A\nclass T(A.ImageOnlyTransform): pass\nX = T()\nX.k = @",
]


def made(source, value):
    names = {"__name__": "__main__"}
    code = HEAD + source.replace("@torch", "§torch").replace("@func", "§func").replace("@", value)
    exec(code.replace("§", "@"), names)
    return fingerprint(names["X"])


@pytest.mark.parametrize("source", EDITS)
def test_an_edit_changes_the_hash_and_nothing_else_does(source):
    assert made(source, "1") == made(source, "1") != made(source, "2")


def test_another_process_gives_the_same_hashes():
    code = "from tests.test_fingerprint import *; print(*(made(each, '1') for each in EDITS))"
    assert in_new_process(code).stdout.split() == [made(each, "1") for each in EDITS]


def test_a_late_import_and_a_named_file_are_followed(tmp_path, monkeypatch):
    monkeypatch.syspath_prepend(tmp_path)
    found = set()
    for helper, weights in (("1", "a"), ("22", "a"), ("22", "bb")):
        (tmp_path / "late_helper.py").write_text(f"K = {helper}")
        (tmp_path / "start.pt").write_text(weights)
        sys.modules.pop("late_helper", None)

        def network(start):
            from late_helper import K

            return K

        arguments = {"start": str(tmp_path / "start.pt")}
        part = Component(class_path="mine.network", given=network, init_args=arguments)
        found.add(part.code_and_files)
    assert len(found) == 3
