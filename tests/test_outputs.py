import errno
import itertools
import os
import shutil
from pathlib import Path

import pandas as pd
import pytest

from cervai.errors import InputError
from cervai.files import read_result_csv, replacing, write_csv, write_text
from cervai.outputs import exclusive, staged


def produce(out, names=("a.csv", "b.csv", "figures/c.svg"), text="new", **options):
    with staged(out, **options) as work:
        for name in names:
            write_text(work / name, text)


def contents(out):
    files = (path for path in out.rglob("*") if path.is_file() and path.name != ".lock")
    return {path.relative_to(out).as_posix(): path.read_text() for path in files}


@pytest.mark.parametrize("replace", [False, True])
def test_a_command_killed_at_any_step_can_be_given_again(tmp_path, monkeypatch, replace):
    """A copy of the folder, made before a step, is what a kill at that step would leave."""
    out, numbers = tmp_path / "out", itertools.count()
    if replace:
        produce(out, text="old")

    def watched(step):
        def copy_first(*arguments, **options):
            shutil.copytree(out, tmp_path / f"killed{next(numbers)}")
            return step(*arguments, **options)

        return copy_first

    with monkeypatch.context() as patch:
        for name in ("rename", "replace", "unlink"):
            patch.setattr(Path, name, watched(getattr(Path, name)))
        produce(out, replace=replace)
    whole = contents(out)
    assert whole == dict.fromkeys(("a.csv", "b.csv", "figures/c.svg"), "new")
    unfinished = [each for each in tmp_path.glob("killed*") if contents(each) != whole]
    assert len(unfinished) > 10
    for killed in unfinished:
        if not replace:  # Another command's results are not mixed with what was half moved.
            other = shutil.copytree(killed, tmp_path / f"other-{killed.name}")
            produce(other, ["z.csv"])
            assert contents(other) == {"z.csv": "new"}
        produce(killed, replace=replace)
        assert contents(killed) == whole


def test_a_failure_keeps_earlier_results_and_the_users_own(tmp_path):
    produce(tmp_path, ["a.csv"], "old")
    (tmp_path / "notes.txt").write_text("mine")
    with pytest.raises(KeyboardInterrupt), staged(tmp_path, replace=True) as work:
        write_text(work / "a.csv", "new")
        raise KeyboardInterrupt
    assert contents(tmp_path) == {"a.csv": "old", "notes.txt": "mine"}
    produce(tmp_path, ["a.csv"], replace=True)
    assert contents(tmp_path) == {"a.csv": "new", "notes.txt": "mine"}


def test_two_at_once(tmp_path):
    with staged(tmp_path) as work:
        write_text(work / "a.csv", "first")
        with pytest.raises(InputError, match="Another run"):
            produce(tmp_path)
    assert contents(tmp_path) == {"a.csv": "first"}


def test_a_strangers_folder_is_left_as_it_is(tmp_path):
    for name in (".finished", "a.csv"):
        (tmp_path / name).write_text("mine")
    with pytest.raises(InputError, match="already holds files"):
        produce(tmp_path)
    with pytest.raises(InputError, match="is a file"):
        produce(tmp_path / "a.csv")
    assert sorted(path.name for path in tmp_path.iterdir()) == [".finished", "a.csv"]


def test_a_fresh_disk_counts_as_empty(tmp_path):
    (tmp_path / "lost+found").mkdir()
    produce(tmp_path, ["a.csv"])
    assert contents(tmp_path) == {"a.csv": "new"}


@pytest.mark.parametrize("name", ["n" * 251 + ".csv", "n." + "x" * 253])
def test_the_longest_name_can_be_written(tmp_path, name):
    write_text(tmp_path / name, "whole")
    assert contents(tmp_path) == {name: "whole"}


def test_scratch_files_meet_neither_each_other_nor_a_users_file(tmp_path):
    (tmp_path / ".a.csv").write_text("mine")
    with replacing(tmp_path / "a.csv") as scratch:
        scratch.write_text("last")
        write_text(tmp_path / "a.csv", "first")
    assert contents(tmp_path) == {".a.csv": "mine", "a.csv": "last"}
    scratch.write_text("left by a kill")
    with exclusive(tmp_path):
        assert not scratch.exists()


def test_a_full_disk_names_the_file_and_keeps_the_old_one(tmp_path):
    write_text(tmp_path / "a.csv", "old")
    with pytest.raises(OSError, match=r"a\.csv"), replacing(tmp_path / "a.csv") as scratch:
        scratch.write_text("ha")
        raise OSError(errno.ENOSPC, os.strerror(errno.ENOSPC))
    assert contents(tmp_path) == {"a.csv": "old"}


@pytest.mark.parametrize(
    "damage",
    [
        lambda whole: b"",
        lambda whole: whole[:-3],
        lambda whole: whole[:20] + bytes(8) + whole[28:],
        lambda whole: whole[:20] + b"\xff\xfe" + whole[22:],
        lambda whole: whole + b"1,2,3,4\n",
    ],
)
def test_a_damaged_table_is_named(tmp_path, damage):
    path, rows = tmp_path / "predictions.csv", pd.DataFrame({"image": ["007"] * 9, "p": 0.125})
    write_csv(path, rows)
    assert read_result_csv(path).equals(rows)
    path.write_bytes(damage(path.read_bytes()))
    with pytest.raises(InputError, match=r"predictions\.csv is damaged"):
        read_result_csv(path)
