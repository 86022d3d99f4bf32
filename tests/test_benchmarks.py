"""The benchmark's processes run the checkout and the precision that its table names."""

import pytest

from benchmarks.__main__ import main
from benchmarks.commands import Call, suits_plain_script
from benchmarks.processes import Checkout
from cervai.data.demo import write_demo_fields
from cervai.files import write_json


@pytest.fixture
def folder(tmp_path):
    files = {
        "cervai/__init__.py": "__version__ = '0.0.1'",
        "torch/__init__.py": "from torch import cpu",
        "torch/cpu/__init__.py": "def _is_avx512_bf16_supported(): return True",
    }
    for name, code in files.items():
        (tmp_path / name).parent.mkdir(parents=True, exist_ok=True)
        (tmp_path / name).write_text(code)
    return tmp_path


def test_another_checkout_runs_its_own_code(folder):
    assert Checkout(folder, float32=False).version == "0.0.1"


@pytest.mark.parametrize(("float32", "seen"), [(False, "False True"), (True, "False False")])
def test_float32_hides_bfloat16_without_importing_torch(folder, float32, seen):
    code = (
        "import sys; early = 'torch' in sys.modules; import torch; "
        "print(early, torch.cpu._is_avx512_bf16_supported())"
    )
    assert Checkout(folder, float32).output_of(code) == seen


def test_a_command_that_fails_is_not_timed(folder):
    with pytest.raises(ChildProcessError, match="no such cell"):
        Checkout(folder, float32=False).run("-c", "raise SystemExit('no such ' + 'cell')")


@pytest.mark.parametrize(
    "unlike", [{}, {"close_up": 40}, {"classifiers": [{}, {}]}, {"segmenter": None}]
)
def test_the_plain_script_is_timed_only_where_it_runs_every_network(tmp_path, unlike):
    usual = {"segmenter": {"size": 64}, "classifiers": [{}]}
    write_json(tmp_path / "model/model.json", usual | unlike)
    assert suits_plain_script(tmp_path) == (not unlike)


@pytest.mark.parametrize(
    ("words", "message"),
    [
        ("--rounds 0", "--rounds must be 1 or more"),
        ("--count 0", "--count 40 or more"),
        ("--model .", "not a finished run"),
        ("--against .", "not a checkout"),
        ("--set classifier.epochs 1", "write KEY=VALUE"),
        ("--set clasifier.epochs=1", "Did you mean classifier.epochs"),
        ("--set classifier.epochs=many", "classifier.epochs"),
    ],
)
def test_a_wrong_option_is_refused_before_any_work(tmp_path, monkeypatch, capsys, words, message):
    monkeypatch.chdir(tmp_path)
    monkeypatch.setattr("sys.argv", ["benchmarks", *words.split()])
    with pytest.raises(SystemExit):
        main()
    assert message in capsys.readouterr().err
    assert not list(tmp_path.iterdir())


def test_data_without_masks_is_refused_before_the_main_job_trains(tmp_path, monkeypatch, capsys):
    write_demo_fields(tmp_path / "fields", fields=3)
    monkeypatch.chdir(tmp_path)
    monkeypatch.setattr("sys.argv", ["benchmarks", "--data", "fields", "--only", "predict"])
    with pytest.raises(SystemExit):
        main()
    assert "has no masks" in capsys.readouterr().err
    assert not (tmp_path / "runs").exists()


def test_the_shell_gets_options_with_hyphens_and_settings_as_they_are():
    assert Call("screen", ["m", "s"], {"model_microns": 0.25}).words()[-1] == "--model-microns=0.25"
    call = Call("pipeline", ["roi", "cells"], {"classifier.step_budget": "9"})
    assert call.words()[-1] == "--classifier.step_budget=9"
