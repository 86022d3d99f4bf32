"""The HTML reports: one file each, with no script and nothing fetched."""

from collections.abc import Mapping
from functools import partial
from pathlib import Path
from typing import Any

import numpy as np
import pandas as pd
from jinja2 import Environment, PackageLoader, StrictUndefined

from cervai.data.audit import findings
from cervai.data.splits import ROLES
from cervai.data.table import SampleTable
from cervai.evaluation.classification import Scores
from cervai.files import write_text
from cervai.imaging.reading import read_image
from cervai.inference.model import ModelInfo
from cervai.reporting import figures, wording
from cervai.reporting.examples import Example, Examples, data_url, thumbnail
from cervai.reporting.overlays import class_colours

MOST_SHOWN = 60
MOST_LISTED = 1000
COPIES_SHOWN = 8

_TEMPLATES = Environment(
    loader=PackageLoader("cervai.reporting"),
    autoescape=True,
    undefined=StrictUndefined,
    trim_blocks=True,
    lstrip_blocks=True,
)
_TEMPLATES.globals["wording"] = wording
_TEMPLATES.filters |= {"interval": wording.with_interval, "number": wording.number}


def _write(template: str, folder: Path, **values: Any) -> None:
    write_text(folder / "report.html", _TEMPLATES.get_template(template).render(**values))


def write_scores_page(
    folder: Path,
    metrics: Mapping[str, Any],
    predictions: pd.DataFrame,
    examples: Examples,
    split: pd.DataFrame | None,
    audit: dict[str, Any],
) -> None:
    """The report of a run or, without a split and stages, of an evaluation."""
    scores = Scores(predictions, metrics["classes"], metrics["abnormal"])
    stages = metrics.get("stages", [])
    drawings = {
        "confusion": partial(figures.confusion, metrics["classes"], np.array(metrics["confusion"])),
        "roc": partial(figures.roc, scores, metrics["classification"]),
        "reliability": partial(figures.reliability, scores),
    }
    if stages:
        drawings["learning"] = partial(figures.learning_curves, stages)
    gans = [stage for stage in stages if stage["stage"] == "generate"]
    _write(
        "scores.html",
        folder,
        metrics=metrics,
        synthetic=metrics["synthetic"],
        figures={
            name: figures.save_figure(folder, name, metrics["synthetic"], draw)
            for name, draw in drawings.items()
        },
        findings=findings(audit),
        audit=audit,
        split=None if split is None else _split_counts(split),
        examples=examples,
        gans=gans,
        samples=gans and data_url("image/png", (folder / gans[0]["samples"]).read_bytes()),
    )


def _split_counts(split: pd.DataFrame) -> pd.DataFrame:
    counts = split.groupby(["fold", "role"])["group"].agg(["size", "nunique"])
    text = counts["size"].astype(str) + " in " + counts["nunique"].astype(str) + " groups"
    return text.unstack()[list(ROLES)].reset_index()


def write_comparison_page(
    folder: Path,
    runs: Mapping[str, Mapping[str, Any]],
    scores: pd.DataFrame,
    differences: pd.DataFrame,
    verdicts: list[str],
    note: str,
) -> None:
    first = next(iter(runs.values()))
    _write(
        "comparison.html",
        folder,
        metrics=first,
        synthetic=first["synthetic"],
        figure=figures.save_figure(
            folder, "scores", first["synthetic"], partial(figures.intervals, runs)
        ),
        scores=scores,
        differences=differences,
        verdicts=verdicts,
        note=note,
    )


def write_screening_page(
    folder: Path,
    info: ModelInfo,
    images: pd.DataFrame,
    errors: pd.DataFrame,
    overlays: list[Example],
    gallery: list[Example],
) -> None:
    """Inadequate images come first, since they need a new sample."""
    ranked = images.sort_values("score", ascending=False, na_position="first")
    ranked = ranked.groupby(ranked["score"].isna()).head(MOST_LISTED)
    _write(
        "screening.html",
        folder,
        info=info,
        synthetic=info.synthetic,
        images=ranked.assign(score=ranked["score"].map(wording.number)),
        hidden=len(images) - len(ranked),
        errors=errors.head(MOST_LISTED),
        colours=class_colours(info.classes, info.abnormal),
        overlays=overlays,
        gallery=gallery,
    )


def write_audit_page(folder: Path, audit: dict[str, Any], table: SampleTable) -> None:
    def picture(image: str) -> list[str]:
        return [thumbnail(read_image(table.root / image))]

    def caption(each: dict[str, Any]) -> str:
        facts = each["labels"] | {"group": each["group"]}
        return ", ".join(f"{name} {value}" for name, value in facts.items())

    def gallery(images: list[dict[str, Any]]) -> list[Example]:
        return [Example(e["image"], caption(e), picture(e["image"])) for e in images[:COPIES_SHOWN]]

    sets = audit["duplicates"]
    readable = set(table.rows["image"])
    firsts = table.with_rows(table.rows.drop_duplicates("label").head(MOST_SHOWN))
    _write(
        "audit.html",
        folder,
        audit=audit,
        synthetic=audit["synthetic"],
        findings=findings(audit),
        most=MOST_SHOWN,
        group_sizes=pd.Series(audit["groups"]).sort_values(ascending=False, kind="stable"),
        specimens=[
            Example(row["image"], row["label"], [thumbnail(image)])
            for row, image in zip(firsts.rows.to_dict("records"), firsts.images(), strict=True)
        ],
        conflicts=[
            gallery(conflict["images"]) for conflict in audit["label_conflicts"][:MOST_SHOWN]
        ],
        copies=[(each["identical"], gallery(each["images"])) for each in sets[:MOST_SHOWN]],
        masks=[
            Example(p["image"], p["message"], picture(p["image"]) if p["image"] in readable else [])
            for p in audit["mask_problems"][:MOST_SHOWN]
        ],
    )
