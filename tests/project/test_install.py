"""`make install`, with stand-ins for Python and pip, so that nothing is downloaded."""

import os
import shutil
import subprocess
from pathlib import Path

import pytest

ROOT = Path(__file__).parents[2]
TOOLS = "bash cat chmod cp find grep make mkdir rm sed tr"
CERVAI = "install --quiet --editable .[dev]"
PYTHON = """#!/bin/sh
case "$1 $2" in
  "--version ") echo "Python {version}.1" ;;
  "-c "*) exit {lacks_ensurepip} ;;
  "-m venv")
    mkdir -p .venv/bin .venv/lib && : >.venv/pyvenv.cfg && cp "$0" .venv/bin/python
    .venv/bin/python -m ensurepip ;;
  "-m ensurepip")
    [ {lacks_ensurepip} = 0 ] || exit 1
    sed "s|MADE_IN|$PWD|" "$HOME/pip" >.venv/bin/pip && chmod +x .venv/bin/pip ;;
esac
"""
PIP = """#!/bin/sh
if [ "$1" = --version ]; then echo "pip 25.0 from MADE_IN/.venv/lib/site-packages/pip"; exit; fi
echo "$*" >>"$HOME/calls"
[ ! -e "$HOME/offline" ] && cp "$0" .venv/bin/cervai
"""


class Machine:
    """A clone, and a PATH that has only the interpreters that a test gives it."""

    def __init__(self, folder):
        self.bin, self.home, self.clone = folder / "bin", folder, folder / "my clone"
        self.bin.mkdir()
        for tool in TOOLS.split():
            (self.bin / tool).symlink_to(shutil.which(tool))
        (folder / "pip").write_text(PIP)
        (self.clone / "tools").mkdir(parents=True)
        for name in ("Makefile", "pyproject.toml", "tools/install.sh"):
            shutil.copy2(ROOT / name, self.clone / name)

    @property
    def venv(self):
        return self.clone / ".venv"

    def add_python(self, name, version, ensurepip=True):
        path = self.bin / name
        path.write_text(PYTHON.format(version=version, lacks_ensurepip=int(not ensurepip)))
        path.chmod(0o755)

    def run(self, *command):
        variables = {"PATH": str(self.bin), "HOME": str(self.home)}
        return subprocess.run(
            command, cwd=self.clone, env=variables, capture_output=True, text=True, check=False
        )

    def install(self, *arguments):
        """What pip was asked to do."""
        calls = self.home / "calls"
        calls.write_text("")
        done = self.run("make", "install", *arguments)
        assert done.returncode == 0, done.stderr
        return calls.read_text().splitlines()

    def refusal(self, *arguments):
        done = self.run("make", "install", *arguments)
        assert done.returncode
        return done.stderr

    def version(self):
        return self.run(".venv/bin/python", "--version").stdout.strip()


@pytest.fixture
def machine(tmp_path):
    machine = Machine(tmp_path)
    machine.add_python("python3", "3.12")
    return machine


def test_it_installs_once_and_again_when_the_requirements_change(machine):
    assert machine.install() == [CERVAI]
    assert machine.install() == []
    (machine.venv / "lib/torch").touch()
    os.utime(machine.venv / "installed", (0, 0))
    assert machine.install() == [CERVAI]
    assert (machine.venv / "lib/torch").exists()


def test_an_old_python_is_refused_before_anything_is_made(machine):
    machine.add_python("python3", "3.9")
    assert "needs Python 3.11 or newer, but python3 is 3.9" in machine.refusal()
    assert not machine.venv.exists()


def test_it_finds_the_oldest_python_that_will_do(machine):
    machine.add_python("python3", "3.9")
    machine.add_python("python3.11", "3.11", ensurepip=False)
    machine.add_python("python3.12", "3.12")
    machine.add_python("python3.14", "3.14")
    machine.install()
    assert machine.version() == "Python 3.12.1"


def test_a_named_python_is_never_swapped_for_another(machine):
    machine.add_python("old", "3.10")
    machine.add_python("my python", "3.13")
    assert "old is 3.10" in machine.refusal("PYTHON=old")
    assert "absent does not run" in machine.refusal("PYTHON=absent")
    machine.install("PYTHON=~/bin/my python")
    assert machine.version() == "Python 3.13.1"
    assert "keeps its Python 3.13" in machine.run("make", "install", "PYTHON=python3").stdout


def test_a_python_without_ensurepip_gets_the_name_of_its_package(machine):
    machine.add_python("python3", "3.12", ensurepip=False)
    assert "apt install python3.12-venv" in machine.refusal()
    assert not machine.venv.exists()


@pytest.mark.parametrize("fault", ["too old", "half made", "python gone", "moved", "copied"])
def test_a_wrong_environment_is_made_again_around_the_users_files(machine, fault):
    if fault in ("too old", "half made"):
        machine.add_python("other", *(("3.9", True) if fault == "too old" else ("3.11", False)))
        machine.run("other", "-m", "venv", ".venv")
    else:
        machine.install()
    if fault == "python gone":
        (machine.venv / "bin/python").unlink()
        (machine.venv / "bin/python").symlink_to(machine.bin / "uninstalled")
    if fault in ("moved", "copied"):
        carry = shutil.move if fault == "moved" else shutil.copytree
        machine.clone = Path(carry(machine.clone, machine.home / "elsewhere"))
    (machine.venv / "lib/stale").touch()
    (machine.venv / "lib/own_tool-1.2.dist-info").mkdir()
    (machine.venv / "notes.txt").touch()

    assert machine.install() == [CERVAI]
    assert machine.version() == "Python 3.12.1"
    assert not (machine.venv / "lib/stale").exists()
    assert (machine.venv / "notes.txt").exists()
    assert (machine.venv / "earlier-packages.txt").read_text() == "own_tool==1.2\n"


def test_a_wrong_environment_stays_if_nothing_can_replace_it(machine):
    machine.add_python("python3", "3.9")
    machine.run("python3", "-m", "venv", ".venv")
    machine.refusal()
    assert machine.version() == "Python 3.9.1"


def test_an_environment_that_only_lacks_pip_keeps_its_packages(machine):
    machine.run("python3", "-m", "venv", ".venv")
    (machine.venv / "bin/pip").unlink()
    (machine.venv / "lib/torch").touch()
    assert machine.install() == [CERVAI]
    assert (machine.venv / "lib/torch").exists()


def test_a_folder_that_is_no_environment_is_left_alone(machine):
    (machine.venv / "lib").mkdir(parents=True)
    (mine := machine.venv / "lib/thesis.tex").touch()
    assert "not a virtual environment" in machine.refusal()
    assert sorted(machine.venv.rglob("*")) == [mine.parent, mine]
    mine.unlink()  # Empty folders are all that `venv` has made in its first moments.
    assert machine.install() == [CERVAI]


def test_a_linked_environment_is_used_but_never_cleared(machine):
    machine.install()
    shared = machine.venv.rename(machine.home / "shared")
    machine.venv.symlink_to(shared)
    (shared / "installed").unlink()
    assert machine.install() == [CERVAI]
    (shared / "bin/python").unlink()
    assert ".venv is a link" in machine.refusal()
    assert (shared / "bin/pip").exists()


def test_a_failed_installation_is_tried_again(machine):
    machine.install()
    (offline := machine.home / "offline").touch()
    assert "Check TORCH_INDEX" in machine.refusal("TORCH_INDEX=cpy")
    offline.unlink()
    assert machine.install() == [CERVAI]


def test_the_chosen_torch_comes_first_and_is_remembered(machine):
    torch, cervai = machine.install("TORCH_INDEX=cpu")
    assert "--index-url https://download.pytorch.org/whl/cpu " in torch
    assert [word.partition(">=")[0] for word in torch.split()[-2:]] == ["torch", "torchvision"]
    assert cervai == CERVAI
    assert machine.install() == machine.install("TORCH_INDEX=cpu") == []

    os.utime(machine.venv / "installed", (0, 0))
    assert machine.install() == [torch.replace(" --force-reinstall", ""), CERVAI]
    other, _ = machine.install("TORCH_INDEX=file:///mirror")
    assert "--index-url file:///mirror --force-reinstall" in other
