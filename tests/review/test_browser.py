"""The whole loop in Chromium, as a cytologist would go through it."""

import numpy as np
from playwright.sync_api import expect

import cervai
from benchmarks.browser import serving
from cervai.data.demo import draw_field
from tests.helpers import pipeline, save, table

CLASSES = ["NILM", "LSIL", "HSIL"]
HOSTILE = "<img src=x onerror=alert(1)>"
PATIENCE = 120_000  # Milliseconds. Only a failing test waits so long.
expect.set_options(timeout=PATIENCE)


def press(page, *keys):
    for key in keys:
        page.keyboard.press(key)


def draw_slides(folder):
    """Each field's nuclei, with their classes."""
    truth = {}
    for number in range(12):
        name = f"slide{number // 2 + 1}{HOSTILE * (number < 2)}/{number}.png"
        pixels, truth[name] = draw_field(CLASSES, np.random.default_rng(500 + number))
        save(folder / name, pixels)
    return truth


def review_a_slide(page):
    page.get_by_role("link", name=HOSTILE).click()
    captions = page.locator(".cell span")
    expect(page.locator(".leaflet-tile-loaded").first).to_be_visible()
    expect(page.locator(".scale")).to_contain_text("px")
    press(page, "x", "u", "Shift+ArrowRight")
    page.locator(".cell img").evaluate_all("(all) => Promise.all(all.map((e) => e.decode()))")
    press(page, "2")
    expect(captions).to_contain_text(["Not a cell", "Unsure", "✓ LSIL", "✓ LSIL"])
    press(page, "z", "Enter")
    expect(page.locator("#saving")).to_have_text("✓ Saved")
    expect(page.locator(".cell.labelled")).to_have_count(1)

    press(page, "n")
    page.locator(".map").click()
    press(page, "ArrowRight", "n")  # Leaving it without a class adds nothing.
    page.locator(".map").click(position={"x": 330, "y": 200})
    expect(page.locator(".hint")).to_contain_text("Now give it a class")
    press(page, "1", "s", "3")
    expect(page.locator("dialog[open] button.primary")).to_be_enabled()
    expect(page.locator("dialog[open]")).to_contain_text("4 cells decided")
    page.get_by_label("Note").fill("Seen twice")
    press(page, "Enter")
    expect(page.locator(".title .signed")).to_contain_text("HSIL")


def answer_the_queue(page, truth):
    def is_queue(response):
        return "api/queue" in response.url

    def key_for(cell):
        label = min(
            truth[cell["image"]], key=lambda n: np.hypot(n[0] - cell["x"], n[1] - cell["y"])
        )
        return str(CLASSES.index(label[2]) + 1)

    with page.expect_response(is_queue) as asked:
        page.get_by_role("link", name="Teach").click()
    while cells := asked.value.json()["cells"]:
        expect(page.locator(".cell img").first).to_have_attribute(
            "src", f"pictures/{cells[0]['id']}"
        )
        expect(page.get_by_label("Image", exact=True)).to_be_hidden()
        with page.expect_response(is_queue) as asked:
            press(page, *map(key_for, cells))
    expect(page.get_by_text("No cell is left")).to_be_visible()


def test_from_the_worklist_to_an_adapted_model(browser, screening_run, tmp_path):
    truth = draw_slides(tmp_path / "in")
    out = cervai.screen(screening_run, tmp_path / "in", out=tmp_path / "out", settle=0).path
    browser.set_default_timeout(PATIENCE)
    page, second = browser.new_page(), browser.new_page()

    with serving(out) as (address, server):
        second.goto(address)
        page.goto(address)
        expect(page.get_by_role("heading", name="Worklist")).to_be_visible()  # The name is set.
        page.get_by_label("Reviewer").fill("Ann")
        review_a_slide(page)
        expect(second.get_by_role("button", name="Signed off 1")).to_be_visible()
        second.close()
        page.reload()  # Or a recount that is still due could meet the kill, and clear the screen.
        expect(page.locator(".cell.labelled")).to_have_count(1)
        server.kill()
        server.wait()
        page.locator(".cell").last.click()
        press(page, "3")
        expect(page.get_by_text("Not saved: 1 cell as HSIL")).to_be_visible()
        expect(page.locator(".cell.labelled")).to_have_count(1)

    with serving(out) as (address, _):
        page.goto(address)
        page.get_by_role("button", name="Signed off 1").click()
        expect(page.locator("tbody tr")).to_contain_text([f"slide1{HOSTILE}"])
        expect(page.locator("tbody .signed")).to_have_text("✓ HSIL, by Ann")
        answer_the_queue(page, truth)
        page.get_by_role("link", name="Adapt", exact=True).click()
        page.get_by_role("button", name="Adapt the model").click()
        expect(page.locator("progress")).to_be_visible()
        expect(page.locator(".result, .note")).to_be_visible(timeout=5 * PATIENCE)
        shown = page.locator("main").inner_text()

    run = cervai.Run(tmp_path / "out-adapted/1")
    assert run.metrics["adaptation"]["verdict"] in shown and run.model.classes == CLASSES
    found, labels = table(out / "cells.csv"), table(out / "labels.csv")
    assert len(labels) == len(found) - 2 + 1  # Two were put aside, and one was added.
    assert pipeline("screening", out / "labels.csv", tmp_path / "trained") == 0
