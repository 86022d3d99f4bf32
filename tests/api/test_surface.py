import inspect
import re
from pathlib import Path

import pytest

import cervai
from cervai import pipelines
from cervai.cli.main import build_parser, main
from cervai.config.recipes import KEYS
from cervai.pipelines.base import Pipeline
from tests.helpers import in_new_process, pipeline, table


def test_importing_cervai_and_asking_for_help_need_no_torch():
    code = "import sys, cervai.cli.main as m; m.build_parser('pipeline'); print(*sys.modules)"
    imported = in_new_process(code).stdout.split()
    assert "cervai.cli.help" in imported and "torch" not in imported


def test_help_lists_every_setting(capsys):
    with pytest.raises(SystemExit):
        main(["pipeline", "--help"])
    assert set(re.findall(r"^  --([\w.]+)", capsys.readouterr().out, re.M)) >= set(KEYS)
    assert all(field.description for field in KEYS.values())


def test_help_gives_the_defaults_that_a_pipeline_changes(capsys):
    with pytest.raises(SystemExit):
        main(["pipeline", "--help"])
    said = " ".join(capsys.readouterr().out.split())
    assert "validation set. (0.95; screening: 0.98)" in said
    assert "split and the training. (0)" in said


@pytest.mark.parametrize(
    "name", ["pipeline", "predict", "screen", "cut", "evaluate", "export", "compare", "audit"]
)
def test_every_flag_is_an_argument_in_python(name):
    command = build_parser()._subparsers._group_actions[0].choices[name]
    function = getattr(cervai, "train" if name == "pipeline" else name)
    flags = {action.dest for action in command._actions} - {"help"}
    assert flags <= set(inspect.signature(function).parameters)


class Counting(Pipeline):
    def score(self, model, table, examples):
        return super().score(model, table, examples) | {"names.csv": table.rows[["image"]]}


def test_a_new_kind_is_a_class_and_a_line(demo, tmp_path, monkeypatch):
    monkeypatch.setattr(pipelines.base, "Counting", Counting, raising=False)
    monkeypatch.setitem(pipelines.KINDS, "counting", "base.Counting")
    assert pipeline("counting", demo, tmp_path / "run") == 0
    scored = cervai.evaluate(tmp_path / "run", demo, out=tmp_path / "scores")
    assert set(scored.table("names")["image"]) == set(table(tmp_path / "run/names.csv")["image"])


def test_outside_pipelines_nothing_asks_a_runs_kind():
    package = Path(cervai.__file__).parent
    asking = re.compile(r"""(variant|pipeline)['"\]]* (==|!=|in|not in) [\[({'"A-Z]""")
    sources = (path for path in package.rglob("*.py") if path.parent.name != "pipelines")
    assert [path.name for path in sources if asking.search(path.read_text())] == []
