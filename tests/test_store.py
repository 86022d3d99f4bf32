import errno
import os
import zipfile
import zlib

import numpy as np
import pytest
import safetensors.numpy

from cervai import integrity
from cervai.files import write_json
from cervai.store import Store


class Builder:
    def __init__(self):
        self.calls = 0

    def __call__(self, work):
        self.calls += 1
        weights = {"w": np.linspace(-1, 1, 2000, dtype=np.float32)}
        (work / "network.safetensors").write_bytes(safetensors.numpy.save(weights))
        write_json(work / "stage.json", {"history": list(range(300))})
        np.save(work / "pixels.npy", np.arange(2000))
        np.save(work / "labels.npy", np.arange(2000))
        (work / "last.ckpt").write_bytes(b"resume")


def overwrite(path):
    with path.open("r+b") as file:
        file.seek(1024)
        file.write(np.random.default_rng(0).bytes(512))


DAMAGE = {
    "deleted": lambda path: path.unlink(),
    "emptied": lambda path: path.write_bytes(b""),
    "cut": lambda path: os.truncate(path, path.stat().st_size - 8),
    "altered": overwrite,
}


def entry(root, kind, build, recorded=True):
    folder = Store(root).obtain(kind, 1, build)
    (folder / "last.ckpt").unlink()
    if not recorded:
        (root / f".{folder.name}.json").unlink()
    return folder


@pytest.mark.parametrize("recorded", [True, False])
@pytest.mark.parametrize("damage", DAMAGE)
@pytest.mark.parametrize(
    ("kind", "name"),
    [("classify", "network.safetensors"), ("segment", "stage.json"), ("cells", "pixels.npy")],
)
def test_a_damaged_entry_is_rebuilt(tmp_path, capsys, kind, name, damage, recorded):
    build = Builder()
    folder = entry(tmp_path, kind, build, recorded)
    whole = (folder / name).read_bytes()
    if (name, damage) == ("pixels.npy", "altered"):  # Only a checksum shows this, so one is made.
        Store(tmp_path).obtain(kind, 1, build)
    DAMAGE[damage](folder / name)
    assert (Store(tmp_path).obtain(kind, 1, build) / name).read_bytes() == whole
    assert f"is damaged ({name}" in capsys.readouterr().out
    Store(tmp_path).obtain(kind, 1, build)
    assert build.calls == 2


@pytest.mark.parametrize("recorded", [True, False])
def test_a_sound_entry_is_kept(tmp_path, capsys, recorded):
    build = Builder()
    folder = entry(tmp_path / "here", "classify", build, recorded)
    (folder / "notes.txt").write_text("mine")
    Store((tmp_path / "here").rename(tmp_path / "there")).obtain("classify", 1, build)
    assert build.calls == 1
    assert not capsys.readouterr().out


def test_an_unchanged_file_is_read_once(tmp_path, monkeypatch):
    monkeypatch.setattr(integrity, "_SETTLED_SECONDS", -1)
    build = Builder()
    entry(tmp_path, "cells", build)
    monkeypatch.delattr(zlib, "crc32")
    Store(tmp_path).obtain("cells", 1, build)
    assert build.calls == 1


@pytest.mark.parametrize("writes", range(6))
def test_a_full_disk_leaves_nothing_that_looks_finished(tmp_path, monkeypatch, writes):
    room = iter(range(writes))

    def fsync(_):
        if next(room, None) is None:
            raise OSError(errno.ENOSPC, os.strerror(errno.ENOSPC))

    with monkeypatch.context() as patch:
        patch.setattr(os, "fsync", fsync)
        with pytest.raises(OSError, match=os.strerror(errno.ENOSPC)):
            Store(tmp_path).obtain("cells", 1, Builder())
    assert [path.suffix for path in tmp_path.glob("cells-*")] == [".partial"]
    assert np.load(Store(tmp_path).obtain("cells", 1, Builder()) / "pixels.npy")[-1] == 1999


@pytest.mark.parametrize("damage", [None, "cut", "altered"])
def test_only_a_sound_checkpoint_is_resumed_from(tmp_path, damage):
    def interrupted(work):
        with zipfile.ZipFile(work / "last.ckpt", "w") as archive:
            archive.writestr("data", bytes(4000))
        raise KeyboardInterrupt

    with pytest.raises(KeyboardInterrupt):
        Store(tmp_path).obtain("classify", 1, interrupted)
    if damage:
        DAMAGE[damage](next(tmp_path.glob("*.partial/last.ckpt")))
    folder = Store(tmp_path).obtain("classify", 1, lambda work: None)
    assert (folder / "last.ckpt").exists() == (damage is None)
