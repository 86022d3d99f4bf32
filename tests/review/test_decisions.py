"""What a person decides is kept, and reaches the files that others read."""

import errno
import json
import os
import shutil
from concurrent.futures import ThreadPoolExecutor
from unittest.mock import patch

import numpy as np
import pytest

from cervai.commands.review import relocate
from cervai.data.annotations.qupath import read_marks
from cervai.data.options import DataOptions
from cervai.data.readers import read_table
from cervai.data.sparse_marks import taken_as_sparse
from cervai.data.survey import survey
from cervai.errors import InputError
from cervai.inference.catalogue import Catalogue
from cervai.inference.decisions import decided_cells
from tests.helpers import save, table
from tests.review.conftest import Page
from tests.screen.fakes import dots, find_dots
from tests.slides import write_slide


def added(cell, x, y):
    return [{"id": f"{cell['picture']}/{x}/{y}"}]


def log_of(page):
    return page.out / ".screening/decisions.jsonl"


def marks_in(path):
    return sorted(shape.label for shape in read_marks(path).shapes)


def test_only_classes_that_a_person_gave_become_labels(page):
    cells = page.cells("slide1")
    for cell, answer in zip(cells, ["confirmed", "LSIL", "not a cell", "unsure"], strict=False):
        page.decide([cell], answer)
    page.decide(added(cells[0], 200, 210), "NILM", adding=True)
    page.sign("slide1", "HSIL")
    page.write()

    expected = [(20, 20, "HSIL"), (60, 20, "LSIL"), (200, 210, "NILM")]
    read = survey(read_table(page.out / "labels.csv")).table.rows
    stored = decided_cells(page.out)
    for rows in (read, stored.rows):
        assert list(rows[["x", "y", "label"]].itertuples(index=False)) == expected
    assert np.array_equal(stored.embeddings, [[20, 20], [60, 20], [np.nan] * 2], equal_nan=True)
    labels = table(page.out / "labels.csv")
    assert set(labels["decided_by"]) == {"Ann"} and set(labels["model"]) == {"0123456789abcdef"}
    geojson = page.out / "slide1/a.png.geojson"
    assert marks_in(geojson) == ["HSIL", "LSIL", "NILM"]
    assert len(read_marks(geojson).unconfirmed) == 11


def test_undoing_everything_restores_the_geojson(page):
    geojson, cells = page.out / "slide1/a.png.geojson", page.cells("slide1")
    original = geojson.read_bytes()
    actions = [page.decide(cells, "not a cell"), page.decide(cells[:1], "LSIL")]
    page.write()
    assert len(json.loads(geojson.read_text())["features"]) == 1
    page.post("undo", undoes=actions[1])
    assert page.shown("slide1") == ["not a cell"] * 14
    page.post("undo", undoes=actions[0])
    page.write()
    assert geojson.read_bytes() == original and table(page.out / "labels.csv").empty


def test_an_unsure_cell_stays_open(page):
    first, second, *_ = page.cells("slide1")
    page.decide([first], "unsure")
    page.decide([second], "not a cell")
    assert page.slide("slide1")["unchecked"] == 1


def test_two_servers_lose_nothing_and_overrule_nobody(page):
    other = Page(page.out)
    cells = page.cells("slide1")
    assert other.cells("slide1") == cells

    def give(tab, own):
        return [tab.decide([cell], "LSIL") for cell in own]

    with ThreadPoolExecutor() as pool:
        mine, _ = pool.map(give, (page, other), (cells[:6], cells[6:12]))
    other.decide(cells[:1], "NILM", who="Bo")
    other.decide(cells[1:2], "unsure")
    page.post("undo", undoes=mine[0])
    page.decide(cells, "confirmed")
    assert Page(page.out).shown("slide1") == ["NILM", "unsure", *["LSIL"] * 10, "NILM", "NILM"]


def test_a_line_that_a_kill_cut_short_is_dropped(page):
    cells = page.cells("slide1")
    page.decide(cells[:1], "LSIL")
    log_of(page).write_bytes(log_of(page).read_bytes() + b'{"format": 1, "act')
    again = Page(page.out)
    again.decide(again.cells("slide1")[1:2], "NILM")
    assert Page(page.out).shown("slide1")[:3] == ["LSIL", "NILM", None]


def test_a_decision_that_the_disk_refused_does_not_count(page):
    full = OSError(errno.ENOSPC, os.strerror(errno.ENOSPC))
    with patch("os.fsync", side_effect=full):
        assert full.strerror in page.decide(page.cells("slide1"), "LSIL", expect=500)
    assert not any(page.shown("slide1"))


@pytest.mark.parametrize(("line", "words"), [("oops", "Line 1"), ('{"format": 99}', "Upgrade")])
def test_a_log_that_cannot_be_understood_stops_the_review(page, line, words):
    log_of(page).write_text(line + "\n")
    with pytest.raises(InputError, match=words):
        Page(page.out)


def test_a_log_of_format_1_opens(page):
    """Users have these. Never change the lines."""
    stamp = Catalogue.open(page.out).pictures(["slide1/a.png"])["slide1/a.png"].stamp
    head = '{"format": 1, "who": "Ann", "when": "2026-01-02T03:04:05+01:00", "model": "m", '
    cell = (
        f'"images": {{"slide1/a.png": {{"stamp": {stamp}, "content": "c"}}}}, "cells": [{{"image": '
        '"slide1/a.png", "x": 20, "y": 20, "answer": "labelled", "label": "%s", '
        '"prediction": "HSIL", "added": false, "kept_apart": true}]}'
    )
    signed = '"sign_off": {"slide": "slide1", "version": "v", "grade": "LSIL", "note": ""}}'
    lines = [cell % "LSIL", cell % "NILM", '"undoes": "1"}', signed]
    log_of(page).write_text("".join(f'{head}"action": "{n}", {x}\n' for n, x in enumerate(lines)))
    assert decided_cells(page.out).rows[["label", "kept_apart"]].values.tolist() == [["LSIL", True]]
    assert page.slide("slide1")["signed"]["grade"] == "LSIL"


def test_screening_again_keeps_decisions_and_sign_offs(page, screen, tmp_path):
    page.decide(page.cells("slide1")[:1], "LSIL")
    page.sign("slide1", "LSIL", who="=<b>Ann</b>")
    page.write()
    os.utime(tmp_path / "in/slide1/a.png", (1, 1))  # As after a copy, so it is screened anew.
    save(tmp_path / "in/slide3/a.png", dots())
    slides = screen(quiet=True).table("slides").set_index("slide")

    assert page.shown("slide1")[0] == "LSIL" and page.get("worklist")["open"] == 2
    assert slides.loc["slide1", ["signed_grade", "signed_by"]].tolist() == ["LSIL", "'=<b>Ann</b>"]
    assert "LSIL by =&lt;b&gt;Ann" in (page.out / "report.html").read_text()
    assert [marks_in(path) for path in page.out.glob("slide1/*.geojson")] == [["LSIL"]]
    assert not list(page.out.glob("*edited*"))


def test_decisions_do_not_pass_to_another_scan_of_that_name(page, screen, tmp_path):
    cells = page.cells("slide2")
    page.decide(cells, "confirmed")
    page.sign("slide2", "NILM")
    page.write()
    save(tmp_path / "in/slide2/a.png", dots(normal=9, high=3))
    assert "has changed" in page.decide(cells, "NILM", expect=409)
    slides = screen(quiet=True).table("slides")

    assert "screened again" in page.decide(cells, "NILM", expect=409)
    slide = page.slide("slide2")
    assert (slide["decided"], slide["outdated"], slide["signed"]["holds"]) == (0, 12, False)
    assert slides["signed_grade"].isna().all() and page.get("worklist")["signed"] == 0
    assert table(page.out / "labels.csv").empty
    assert marks_in(page.out / "slide2/a.png.geojson") == []


def test_another_scan_of_the_same_length_is_told_apart(screen, tmp_path):
    """Uncompressed files from one camera all have one length."""
    save(path := tmp_path / "in/slide1/a.bmp", dots(normal=11, high=1))
    page = Page(screen(quiet=True).path)
    page.decide((cells := page.cells("slide1"))[:1], "NILM")
    page.sign("slide1", "NILM")
    save(path, dots(normal=2, high=10))
    assert "has changed" in page.decide(cells, "NILM", expect=409)
    assert page.client.get(f"/token/pictures/{cells[0]['id']}").status_code == 409
    screen(quiet=True)
    assert not any(page.shown("slide1")) and not page.slide("slide1")["signed"]["holds"]


def test_decisions_outlast_a_copy_that_is_then_archived(page, screen, tmp_path):
    page.decide(page.cells("slide1")[:1], "LSIL")
    os.utime(tmp_path / "in/slide1/a.png", (2, 2))
    screen(quiet=True)
    shutil.move(tmp_path / "in/slide1", tmp_path / "archive")
    assert decided_cells(page.out).rows["label"].tolist() == ["LSIL"]


def test_a_negative_lapses_when_a_cell_is_later_found_abnormal(page):
    cells = page.cells("slide2")
    page.sign("slide1", "LSIL")
    page.decide(page.cells("slide1")[:1], "HSIL")
    page.sign("slide2", "NILM")
    page.decide(cells[:1], "NILM")
    assert page.get("worklist")["open"] == 0

    found = page.decide(cells[1:2], "HSIL", who="Bo")
    page.write()
    assert page.get("worklist")["open"] == 1 and not page.slide("slide2")["signed"]["holds"]
    assert table(page.out / "slides.csv")["signed_grade"].fillna("").tolist() == ["LSIL", ""]
    assert "Signed off as NILM" not in (page.out / "report.html").read_text()

    assert "decided as abnormal since Ann" in page.slide("slide2")["lapsed"]

    page.post("undo", undoes=found)
    assert page.get("worklist")["open"] == 0
    page.decide(cells[1:2], "HSIL")
    page.sign("slide2", "NILM")  # In spite of it.
    assert page.get("worklist")["open"] == 0


def test_decisions_stay_in_view_when_cells_are_found_in_other_places(page, screen, tmp_path):
    def shifted(*given):
        cells = find_dots(*given)
        cells.rows["x"] += 20
        return cells

    page.decide(page.cells("slide2"), "confirmed")
    os.utime(tmp_path / "in/slide2/a.png", (1, 1))
    with patch("cervai.commands.screening.images.screen_scan", shifted):
        screen(quiet=True)
    picture = page.cells("slide2")[0]["picture"]
    shown = page.get(f"pictures/{picture}/cells", right=240, bottom=240)["cells"]
    assert sorted(bool(cell["decision"]) for cell in shown) == [False] * 12 + [True] * 12
    assert table(page.out / "labels.csv")["sparse"].tolist() == [True] * 12


def test_a_geojson_that_was_corrected_elsewhere_is_left_alone(page):
    (own := page.out / "slide1/a.png.geojson").write_text("[]")
    page.decide(page.cells("slide1")[:1], "LSIL")
    page.write()
    assert own.read_text() == "[]"
    assert marks_in(page.out / "slide1/a.png.screened2.geojson") == ["LSIL"]


def test_cells_of_a_slide_file_are_cut_out_at_the_models_scale(screen, tmp_path):
    (tmp_path / "in").mkdir()
    write_slide(tmp_path / "in/big.tif", np.tile(dots(high=1), (4, 4, 1)), microns=0.25)
    page = Page(screen(quiet=True).path)
    cells = page.cells("big.tif")
    page.decide([cells[15], cells[-1]], "confirmed")
    page.write()
    read = survey(read_table(page.out / "labels.csv")).table
    assert read.microns == pytest.approx(0.5, 0.01) and read.rows["group"].nunique() == 1
    centres = [image[len(image) // 2, len(image) // 2].tolist() for image in read.images()]
    found = dict(zip(read.rows["label"], centres, strict=True))
    assert found == {"HSIL": [200, 0, 0], "NILM": [0, 0, 200]}


def test_a_finder_never_takes_undecided_cells_for_background(page, screen, tmp_path):
    save(tmp_path / "in/slide3/a.png", dots(normal=5))
    screen(quiet=True)
    page.decide(page.cells("slide1")[:-1], "confirmed")
    page.write()
    read = read_table(page.out / "labels.csv")
    assert read.marked and taken_as_sparse("auto", read, 1)
    for name in ("slide2", "slide3"):
        page.decide(page.cells(name), "confirmed")
    page.write()
    read = read_table(page.out / "labels.csv")
    assert len(read.fully_marked().rows) == 17 and not taken_as_sparse("auto", read, 1)


def test_the_folder_serves_as_marks_without_its_labels_being_left_out(page, tmp_path):
    for name in ("slide1", "slide2"):
        page.decide(page.cells(name), "confirmed")
    page.write()
    read = read_table(tmp_path / "in", DataOptions(marks=page.out))
    assert len(read.rows) == 26 and not read.left_out


def test_moved_images_are_named_and_can_be_found_again(page, tmp_path):
    shutil.move(tmp_path / "in", tmp_path / "moved")
    assert "--images" in page.decide(page.cells("slide1")[:1], "LSIL", expect=409)
    with pytest.raises(InputError, match="does not hold"):
        relocate(Catalogue.open(page.out), tmp_path, None)
    relocate(Catalogue.open(page.out), tmp_path / "moved", None)
    again = Page(page.out)
    again.decide(again.cells("slide1")[:1], "LSIL")
    assert decided_cells(page.out).rows["path"].tolist() == [str(tmp_path / "moved/slide1/a.png")]


def test_a_sign_off_follows_its_images_into_another_slide(page, screen):
    page.sign("slide1", "HSIL")
    page.sign("slide2", "NILM")
    slides = screen(slide_pattern="(slide)", quiet=True).table("slides")
    note = page.slide("slide")["lapsed"]
    assert "slide1, which Ann signed off as HSIL" in note and "slide2" in note
    assert slides["signed_note"].tolist() == [note] and page.get("worklist")["open"] == 1
    assert note in (page.out / "report.html").read_text()
    page.sign("slide", "HSIL")
    assert not page.slide("slide")["lapsed"] and page.get("worklist")["open"] == 0
