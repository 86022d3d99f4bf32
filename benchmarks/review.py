"""Time the review page with 150,000 made-up cells on the slide from `benchmarks.big_slide`.

    python -m benchmarks.big_slide FIELDS_FOLDER big.tif > places.csv
    python -m benchmarks.review big.tif places.csv OUT

OUT is filled once, as `screen` would fill it. The server's memory is read from Linux's /proc.
"""

import argparse
import re
import time
from pathlib import Path

import numpy as np
import pandas as pd
from playwright.sync_api import Page

from benchmarks.big_slide import SIDE
from benchmarks.browser import browsing, serving
from cervai.commands.screening.geojson import write_cells
from cervai.fingerprint import sha256_of
from cervai.inference.catalogue import SCREEN, Catalogue, Entry, Scheme, catalogue_path
from cervai.inference.cell_table import CellTable
from cervai.inference.screened import ImageRecord, Origin, Screened, now, write_record
from cervai.reporting.palette import class_colours

CLASSES = ["NILM", "LSIL", "HSIL"]
FEATURES, CORNERS, CROP, MICRONS = 384, 24, 96, 0.25
PAUSE = 400  # Milliseconds between keys, which is faster than anyone judges cells.
PICTURES_SHOW = """() => document.querySelector(".cell") && document.querySelector(".leaflet-tile")
    && [...document.images].every((each) => each.complete)"""
# From each key's own time stamp to the frame after its caption changed, and after it is saved.
WATCH_KEYS = """() => {
    window.shown = []; window.saved = [];
    const afterFrame = (times, start) =>
        requestAnimationFrame(() => setTimeout(() => times.push(performance.now() - start)));
    addEventListener("keydown", ({ timeStamp }) => {
        const cell = document.querySelector("[aria-selected=true]");
        const saving = document.querySelector("#saving");
        for (const [element, times, sign] of [[cell, shown, "…"], [saving, saved, "✓"]]) {
            const observer = new MutationObserver(() => {
                if (!element.textContent.includes(sign)) return;
                observer.disconnect();
                afterFrame(times, timeStamp);
            });
            observer.observe(element, { childList: true, subtree: true });
        }
    }, true);
}"""


def made_up_cells(places: pd.DataFrame, count: int) -> CellTable:
    """All lie on the slide's fields, so that their pictures cost what real ones do."""
    random = np.random.default_rng(0)
    fields = places.iloc[random.integers(len(places), size=2 * count)]
    points = fields[["left", "top"]].to_numpy() + random.integers(fields[["width", "height"]])
    points = random.permutation(np.unique(points, axis=0))[:count]
    shares = random.dirichlet([3, 0.3, 0.2], count)
    circle = np.exp(2j * np.pi * np.arange(CORNERS) / CORNERS).view(float).reshape(-1, 2)
    rows = pd.DataFrame(points, columns=["x", "y"]).assign(
        prediction=np.array(CLASSES)[shares.argmax(axis=1)],
        p_abnormal=1 - shares[:, 0],
        **{f"p:{name}": shares[:, index] for index, name in enumerate(CLASSES)},
        review="",
        nucleus_area_um2=random.uniform(30, 150, count),
        outline=list(points[:, None] + 20 * circle),
        nucleus=list(points[:, None] + 8 * circle),
    )
    return CellTable(rows, random.standard_normal((count, FEATURES), np.float32))


def fill(results: Screened, slide: Path, cells: CellTable) -> None:
    name, colours, status = slide.name, class_colours(CLASSES, CLASSES[1:]), slide.stat()
    cells.save(results.table_path(name, "cells"))
    write_cells(geojson := results.out / f"{name}.geojson", slide, cells.rows, CROP, colours)
    write_record(results.origin_path, Origin(str(slide.parent), "", "", "made up", None, MICRONS))
    record = ImageRecord(
        name=name,
        file=name,
        scene=0,
        stamp=[status.st_size, status.st_mtime_ns],
        content="made up",
        is_slide=True,
        size=[SIDE, SIDE],
        scale=1,
        microns=MICRONS,
        notes=[],
        blur=[],
        summary={"cells": len(cells)},
        geojson=geojson.name,
        geojson_sha256=sha256_of(geojson),
        identity="made up",
        cervai="",
        date=now(),
    )
    write_record(results.image_path(name), record)
    entry = Entry(name, "", [name], {"fields": 1, "cells": len(cells), "status": "abnormal"})
    scheme = Scheme(SCREEN, CLASSES, CLASSES[1:], CLASSES, colours, CROP)
    Catalogue(results, scheme, [entry]).save()


def time_keys(page: Page, count: int) -> None:
    page.evaluate(WATCH_KEYS)
    for number in range(count):
        page.wait_for_selector("[aria-selected=true]:not(.labelled):not(.pending)")
        page.keyboard.press(str(number % len(CLASSES) + 1))
        page.wait_for_timeout(PAUSE)
    for name in ("shown", "saved"):
        times = page.evaluate(name)
        median, most, worst = np.percentile(times, [50, 95, 100])
        print(
            f"{len(times)} keys {name}: median {median:.0f}, 95% {most:.0f}, worst {worst:.0f} ms"
        )


def measure(out: Path, keys: int) -> None:
    start = time.perf_counter()

    def lap(what: str) -> None:
        print(f"{what}: {time.perf_counter() - start:.2f} s")

    with serving(out) as (address, server):
        lap("The server has started")
        with browsing() as browser:
            page = browser.new_page()
            start = time.perf_counter()
            page.goto(address)
            page.wait_for_selector(".worklist")
            lap("The worklist shows")
            start = time.perf_counter()
            page.locator(".worklist a").dispatch_event("click")
            page.wait_for_function(PICTURES_SHOW)
            lap("The slide shows, with all its pictures")
            time_keys(page, keys)
            start = time.perf_counter()
            page.goto(f"{address}#/teach")
            page.wait_for_selector(".tally")
            page.wait_for_function(PICTURES_SHOW)
            lap("The teaching queue shows")
        peak = re.findall(r"VmHWM:\s*(\d+)", Path(f"/proc/{server.pid}/status").read_text())
        print(f"The server's peak memory: {int(peak[0]) / 1024:.0f} MB")


def main() -> None:
    parser = argparse.ArgumentParser(description=__doc__)
    parser.add_argument("slide", type=Path)
    parser.add_argument("places", type=Path, help="what benchmarks.big_slide printed")
    parser.add_argument("out", type=Path)
    parser.add_argument("--cells", type=int, default=150_000)
    parser.add_argument("--keys", type=int, default=60)
    options = parser.parse_args()
    results = Screened(options.out)
    if not catalogue_path(results).exists():
        cells = made_up_cells(pd.read_csv(options.places), options.cells)
        fill(results, options.slide.resolve(), cells)
    elif results.origin.identity != "made up":
        parser.error(f"{options.out} holds real results. Give a new folder.")
    (results.store / "decisions.jsonl").unlink(missing_ok=True)
    measure(options.out, options.keys)


if __name__ == "__main__":
    main()
