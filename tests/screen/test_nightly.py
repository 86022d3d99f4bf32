"""The same command on a folder that grows, from one process or several."""

import multiprocessing
import os
import shutil
import signal
import sys

import pytest

import cervai
from cervai.commands.screening import arrivals, images, tables
from cervai.commands.screening.work import Work
from cervai.errors import InputError
from cervai.inference.verdict import NEGATIVE
from tests import helpers
from tests.helpers import save
from tests.screen.fakes import dot_model, dots, find_dots
from tests.slides import write_slide

TABLES = ("slides.csv", "images.csv", "cells.csv")


def contents(results):
    return [(results.path / name).read_text() for name in TABLES]


def test_only_new_and_changed_images_are_screened(screen, tmp_path, seen, capsys):
    for name in ("b/1.png", "b/2.png", "c/1.png"):
        save(tmp_path / "in" / name, dots())
    first = contents(screen())
    assert contents(screen()) == first
    assert "Nothing new" in capsys.readouterr().out and len(seen) == 3
    save(tmp_path / "in/a/1.png", dots())
    save(tmp_path / "in/b/2.png", dots(5, 2))
    save(tmp_path / "in/c/2.png", dots(9))
    grown = screen()
    assert len(seen) == 6
    assert contents(grown) == contents(screen(out=tmp_path / "whole"))


def test_a_large_table_is_appended_to_and_old_slides_are_not_read(screen, tmp_path, monkeypatch):
    monkeypatch.setattr(tables, "SORTED_UP_TO", 0)
    save(tmp_path / "in/b/1.png", dots())
    before = (screen().path / "cells.csv").stat().st_ino
    shutil.rmtree(tmp_path / "out/.screening/images")
    save(tmp_path / "in/a/1.png", dots(3))
    assert list(screen().table("cells")["image"]) == ["b/1.png"] * 12 + ["a/1.png"] * 3
    assert (tmp_path / "out/cells.csv").stat().st_ino == before


def test_a_slide_whose_files_are_archived_keeps_its_result(screen, tmp_path):
    save(tmp_path / "in/a/1.png", dots(5, 2))
    screen()
    shutil.rmtree(tmp_path / "in/a")
    row = screen().table("slides").iloc[0]
    assert (row["prediction"], row["notes"]) == ("HSIL", "its files are gone")
    (tmp_path / "out" / row["page"]).unlink()
    assert screen().table("slides").empty


def test_a_slide_does_not_turn_negative_when_its_abnormal_field_is_moved_away(screen, tmp_path):
    save(tmp_path / "in/a/1.png", dots(5, 2))
    save(tmp_path / "in/a/2.png", dots())
    screen()
    (tmp_path / "in/a/1.png").unlink()
    for _ in range(2):
        row = (results := screen()).table("slides").iloc[0]
        assert (row["status"], list(results.errors["image"])) == ("review", ["a/1.png"])
    (tmp_path / "out" / row["page"]).unlink()
    assert list(screen().table("slides")["status"]) == [NEGATIVE]


def test_regrouped_fields_are_listed_once(screen, tmp_path, seen):
    for name in ("x-a.png", "x-b.png"):
        save(tmp_path / "in" / name, dots())
    assert list(screen().table("slides")["fields"]) == [1, 1]
    assert list(screen(slide_pattern="^(.)-").table("slides")["slide"]) == ["x"]
    assert len(screen().table("cells")) == 24 and len(seen) == 2


def test_what_people_changed_is_never_overwritten(screen, tmp_path):
    out = tmp_path / "out"
    for name in ("a.png", "b.png"):
        save(tmp_path / "in" / name, dots())
    screen()
    edited = ("a.png.geojson", "slides.csv", "cells.csv")
    for name in edited:
        (out / name).write_text("corrected")
    for name in ("a.png", "b.png"):
        save(tmp_path / "in" / name, dots(1, 1))
    results = screen()
    for name in ("a.png.geojson", "slides-edited-1.csv", "cells-edited-1.csv"):
        assert (out / name).read_text() == "corrected"
    assert (out / "a.png.screened2.geojson").read_text() == (out / "b.png.geojson").read_text()
    assert "a.png.screened2.geojson" in results.table("images")["notes"][0]
    assert len(results.table("cells")) == 4


def test_a_slide_that_is_being_copied_waits(screen, tmp_path, seen, monkeypatch):
    folder = tmp_path / "in"
    whole = save(folder / "a/1.png", dots()).read_bytes()
    screen()
    save(folder / "b/1.png", dots())
    (folder / "c.svs.part").write_text("?")
    (folder / "a/2.png").write_bytes(whole[:50])

    def copy_on(seconds):
        (folder / "a/2.png").write_bytes(whole[:99])
        monkeypatch.setattr(arrivals.time, "time", lambda: float("inf"))

    monkeypatch.setattr(arrivals.time, "sleep", copy_on)
    results = screen(settle=60)
    monkeypatch.undo()
    assert results.errors.empty
    assert list(results.table("slides")["status"]) == ["review", NEGATIVE]  # a is out of date.
    assert "c.svs.part" in (results.path / "report.html").read_text()
    (folder / "a/2.png").write_bytes(whole)
    assert list(screen().table("slides")["status"]) == [NEGATIVE, NEGATIVE]
    assert len(seen) == 3


@pytest.mark.skipif(sys.platform != "linux", reason="only Linux tells")
def test_a_stalled_copy_waits_too(screen, tmp_path):
    save(tmp_path / "in/a.png", dots())
    with (tmp_path / "in/b.png").open("wb"):
        assert screen().errors.empty
    assert list(screen().errors["image"]) == ["b.png"]


def test_a_file_that_changes_while_it_is_screened_gets_no_result(screen, tmp_path, monkeypatch):
    def find(model, scan, *_):
        save(tmp_path / "in/a.png", dots(3, 3))
        return find_dots(model, scan)

    save(tmp_path / "in/a.png", dots())
    monkeypatch.setattr(images, "screen_scan", find)
    results = screen()
    assert results.table("slides").empty and results.errors.empty


def test_a_scheduler_can_tell_the_outcomes_apart(model, tmp_path, monkeypatch, refused):
    def find(model, scan, *_):
        return find_dots(model, scan) if scan.size[0] == 240 else 1 / 0

    def status(*more):
        return helpers.cervai("screen", "m", folder, "--out", out, "--settle", 0, *more)

    monkeypatch.setattr("cervai.commands.screen.opened", lambda *_: model)
    monkeypatch.setattr(images, "screen_scan", find)
    folder, out = tmp_path / "in/", tmp_path / "out"
    save(folder / "ward/a.png", dots()[:, :99])
    refused(status(), "ZeroDivisionError")
    for name in ("b.tif", "c.tif"):
        (folder / "ward" / name).write_text("?")
    save(folder / "d.png", dots())
    assert status() == status() == 3
    (folder / "ward/a.png").unlink()
    for name in ("b.tif", "c.tif"):
        write_slide(folder / "ward" / name, dots(), microns=0.5)
    assert status() == status() == 0
    assert not (out / "errors.csv").exists()
    assert set(helpers.table(out / "slides.csv")["slide"]) == {"d.png", "ward/b.tif", "ward/c.tif"}
    refused(status("--microns", 0.4), "no --microns")


def test_results_of_another_model_or_folder_are_not_mixed_in(screen, model, tmp_path):
    for name in ("in/a.png", "other/a.png"):
        save(tmp_path / name, dots())
    out = screen().path
    with dot_model(tmp_path / "new") as new, pytest.raises(InputError, match="another model"):
        cervai.screen(new, tmp_path / "in", out=out)
    with pytest.raises(InputError, match="another folder"):
        cervai.screen(model, tmp_path / "other", out=out)


@pytest.mark.skipif(sys.platform != "linux", reason="the stand-in model needs fork")
def test_two_processes_one_of_them_killed_give_the_worklist_of_one(screen, tmp_path, monkeypatch):
    for number in range(6):
        save(tmp_path / f"in/s{number // 2}/{number}.png", dots(12 + number, number % 3))
    expected = contents(screen(out=tmp_path / "alone"))
    context, log = multiprocessing.get_context("fork"), tmp_path / "log"
    stuck, others_done, done = context.Event(), context.Event(), context.Value("i", 0)

    def find(model, scan, *_):
        if multiprocessing.current_process().name == "victim" and done.value == 1:
            stuck.set()
            signal.pause()
        cells = find_dots(model, scan)
        with log.open("a") as file:
            print(len(cells), file=file)
        done.value += 1
        if done.value == 5:
            others_done.set()
        return cells

    monkeypatch.setattr(images, "screen_scan", find)
    victim, survivor = (
        context.Process(target=screen, name=n, daemon=True) for n in ("victim", "b")
    )
    victim.start()
    assert stuck.wait(60)
    survivor.start()
    assert others_done.wait(60)
    os.kill(victim.pid, signal.SIGKILL)
    survivor.join(60)
    assert survivor.exitcode == 0
    assert [(tmp_path / "out" / name).read_text() for name in TABLES] == expected
    assert sorted(map(int, log.read_text().split())) == [12, 14, 15, 16, 17, 19]


def test_a_slide_that_kills_its_process_goes_last_the_next_time(screen, tmp_path, monkeypatch):
    def find(model, scan, *_):
        return find_dots(model, scan) if scan.size[0] == 240 else sys.exit()

    save(tmp_path / "in/a.png", dots()[:, :99])
    save(tmp_path / "in/b.png", dots())
    monkeypatch.setattr(images, "screen_scan", find)
    for _ in range(2):
        with pytest.raises(SystemExit):
            screen()
    assert list(helpers.table(tmp_path / "out/slides.csv")["slide"]) == ["b.png"]


@pytest.mark.parametrize("field", ["S26-0412/{}", "S26-0412_{}"])
def test_a_field_that_is_unfinished_or_no_known_image_holds_back_its_slide(screen, tmp_path, field):
    save(tmp_path / "in" / field.format("1.png"), dots())
    save(tmp_path / "in/other.png", dots())
    (part := tmp_path / "in" / field.format("2.png.part")).write_bytes(bytes(99))
    assert screen().table("slides")["slide"].tolist() == ["other.png"]
    unknown = part.rename(tmp_path / "in" / field.format("2.cr3"))
    results = screen()
    assert results.table("slides")["status"].tolist() == ["review", NEGATIVE]
    assert results.table("errors")["image"].tolist() == [field.format("2.cr3")]
    unknown.unlink()
    assert set(screen().table("slides")["status"]) == {NEGATIVE}


def test_a_process_that_listed_fewer_fields_leaves_the_fuller_grade(screen, tmp_path, monkeypatch):
    def overtaken(work, publish):
        monkeypatch.undo()
        save(tmp_path / "in/a/3.png", dots(5, 2))
        screen()
        work.run(publish)

    for name in ("a/1.png", "a/2.png"):
        save(tmp_path / "in" / name, dots())
    monkeypatch.setattr(Work, "run", overtaken)
    row = screen().table("slides").iloc[0]
    assert (row["fields"], row["prediction"]) == (3, "HSIL")
    (tmp_path / "in/a/3.png").unlink()
    assert screen().table("slides")["fields"].tolist() == [2]
