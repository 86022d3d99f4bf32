"""What each run is, in a line, and where its own report lies."""

import os
from pathlib import Path
from urllib.parse import quote

from cervai.commands.comparison.runs import Result
from cervai.pipelines.variants import VARIANTS
from cervai.reporting.comparison_page import ShownRun

VIEWS = {
    "image": "Grades the untouched image",
    "overlay": "Grades the image with its predicted mask blended over it",
    "roi": "Grades the predicted cell, with its background darkened",
}
GENERATED = {
    None: ".",
    "segmenter": "; a GAN's images and masks help to train the segmenter.",
    "classifier": "; a GAN's images help to train the classifier.",
}
KINDS = {
    "screening": "Finds the cells in a field, and grades each.",
    "outlines": "Finds and outlines cells, and grades none.",
    "slides": "Grades a whole slide from its tiles.",
    "cervigram": "Grades a photograph of the cervix.",
}


def _description(run: Result) -> str:
    name = run.metrics["variant"]
    variant = VARIANTS.get(name)
    line = VIEWS[variant.view] + GENERATED[variant.gan_feeds] if variant else KINDS.get(name, "")
    return line + " Adapted to a laboratory's labels." * ("adaptation" in run.metrics)


def _link(report: Path, out: Path) -> str | None:
    """Relative, so that it survives when the runs and their comparison are moved together."""
    if not report.is_file():
        return None
    if report.drive != out.resolve().drive:
        return report.as_uri()
    return quote(os.fsencode(Path(os.path.relpath(report, out.resolve())).as_posix()))


def shown(run: Result, out: Path) -> ShownRun:
    link = _link(run.folder.path / "report.html", out)
    return ShownRun(run.name, _description(run), link, run.metrics)
