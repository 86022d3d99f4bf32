"""`cervai demo`: drawn data of each kind that the guides need."""

from pathlib import Path

from cervai.console import quietly, say
from cervai.data.demo import write_demo, write_demo_fields
from cervai.data.slides.demo import write_demo_slides
from cervai.outputs import staged

CONTENTS = {
    "cells": "single cells, with classes and masks",
    "fields": "fields, with their nuclei marked and classed",
    "scans": "slides to screen, as folders of fields",
    "diagnosed": "other slides, with a sheet of their diagnoses",
}


def demo(out: Path, quiet: bool = False) -> None:
    """No two folders of fields share a picture or a slide's name, so one can test another."""
    with staged(out) as work:
        write_demo(work / "cells", groups=30, cells=2)
        write_demo_fields(work / "fields")
        write_demo_slides(work / "scans", slides=12, seed=1, first=100)
        (work / "scans/manifest.csv").unlink()
        write_demo_slides(work / "diagnosed", slides=24, seed=2, first=200)
    with quietly(quiet):
        lines = (f"{out / name}: {what}" for name, what in CONTENTS.items())
        say("\n  ".join(["Drawn data, on which scores prove nothing:", *lines]))
