import errno
import os
import shutil
import threading
from functools import partial
from http.server import SimpleHTTPRequestHandler, ThreadingHTTPServer

import pooch
import py7zr
import pytest

from cervai.data.download import Listing, download
from cervai.data.readers import read_table
from cervai.errors import InputError
from cervai.outputs import exclusive
from tests.helpers import cervai, save_cells


@pytest.fixture
def catalogue(tmp_path, monkeypatch):
    """Two archives on a local server."""
    site = save_cells(tmp_path / "site", ["im_Parabasal/001_01.bmp", "im_Metaplastic/001_01.bmp"])
    shutil.make_archive(str(site / "one"), "zip", site, "im_Parabasal")
    with py7zr.SevenZipFile(site / "two.7z", "w") as archive:
        archive.writeall(site / "im_Metaplastic", "im_Metaplastic")
    monkeypatch.setenv("no_proxy", "127.0.0.1")
    with ThreadingHTTPServer(
        ("127.0.0.1", 0), partial(SimpleHTTPRequestHandler, directory=site)
    ) as server:
        threading.Thread(target=server.serve_forever, daemon=True).start()
        archives = (f"http://127.0.0.1:{server.server_port}/{n}" for n in ("one.zip", "two.7z"))
        yield {"cells": Listing("A paper, 2018", "Research use", tuple(archives))}
        server.shutdown()


def test_archives_are_unpacked_with_terms_and_citation(catalogue, tmp_path, capsys):
    download("cells", tmp_path / "out", catalogue)
    printed = capsys.readouterr().out
    assert all(words in printed for words in ("Research use", "A paper, 2018", "SIPaKMeD: 2 cells"))
    with pytest.raises(InputError, match="already holds"):
        download("cells", tmp_path / "out", catalogue)


@pytest.mark.parametrize("cause", ["404", "damaged"])
def test_a_failed_download_can_be_tried_again(catalogue, tmp_path, cause):
    archive = tmp_path / "site/two.7z"
    whole = archive.read_bytes()
    archive.unlink() if cause == "404" else archive.write_bytes(b"<html>Moved</html>")
    with pytest.raises(InputError, match=cause):
        download("cells", tmp_path / "out", catalogue)
    archive.write_bytes(whole)
    (tmp_path / "site/one.zip").unlink()  # It arrived whole, so it is not asked for again.
    download("cells", tmp_path / "out", catalogue)
    assert len(read_table(tmp_path / "out").rows) == 2


@pytest.mark.parametrize(
    "step", [(pooch.HTTPDownloader, "__call__"), (py7zr.SevenZipFile, "extractall")]
)
def test_a_full_disk_is_named_and_costs_no_archive(catalogue, tmp_path, monkeypatch, step):
    def fail(*_, **__):
        raise OSError(errno.ENOSPC, os.strerror(errno.ENOSPC))

    out = tmp_path / "out"
    with monkeypatch.context() as patch:
        patch.setattr(*step, fail)
        with pytest.raises(InputError, match="is full"):
            download("cells", out, catalogue)
    assert not list(out.rglob("*.bmp"))
    if step[1] == "extractall":
        shutil.rmtree(tmp_path / "site")
    download("cells", out, catalogue)
    assert len(read_table(out).rows) == 2
    assert not (out / ".archives").exists()


def test_a_download_killed_while_it_tidies_up_is_completed(catalogue, tmp_path):
    out = tmp_path / "out"
    download("cells", out, catalogue)
    (out / ".archives").mkdir()
    for name in ("one.zip", "two.7z"):
        (tmp_path / "site" / name).rename(out / ".archives" / name)
    download("cells", out, catalogue)
    assert len(read_table(out).rows) == 2
    assert not (out / ".archives").exists()


def test_two_downloads_do_not_share_a_folder(catalogue, tmp_path):
    with exclusive(tmp_path / "out"), pytest.raises(InputError, match="Another run"):
        download("cells", tmp_path / "out", catalogue)


def test_sets_without_a_direct_address_say_where_they_are(capsys, refused):
    assert cervai("download", "cric") == 0
    assert "figshare" in capsys.readouterr().out
    refused(cervai("download", "nothing"), "herlev")
