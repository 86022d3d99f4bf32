"""The README of a model folder."""

from collections.abc import Collection, Mapping
from pathlib import Path
from typing import Any

from cervai.files import write_text
from cervai.reporting.score_tables import gain_table, scores_table
from cervai.reporting.tables import markdown_table, markdown_text
from cervai.reporting.wording import (
    DISCLAIMER,
    NOT_GRADED,
    cautions,
    methods_on,
    tested_on,
    without_layouts,
)

ANY_IMAGE = (
    " Any image gets one of the classes, even if it shows no cell, so read the `review` column, "
    "which says why an answer is in doubt."
)
TRUST = (
    "`trust` lets the model import code of its own, which must be installed or lie in the "
    "working folder. Read that code first. An exported copy needs none.\n\n"
)


def _descent(adaptation: Mapping[str, Any]) -> str:
    original = adaptation["original"]
    how = "fine-tuned" if adaptation["method"] == "finetune" else "refitted"
    text = (
        f"It is the {original['variant']} model {original['identity']}, {how} on "
        f"{adaptation['learned']:,} labelled cells. That model learned from "
        f"{without_layouts(original['trained_on'])}. "
        f"{' '.join([adaptation['verdict'], *adaptation['notes']])}"
    )
    gains = gain_table(adaptation)
    return f"## Descent\n\n{markdown_text(text)}\n\n{markdown_table(gains)}\n"


def _example(metrics: Mapping[str, Any], trust: Collection[str]) -> str:
    """A model that was scored on whole fields or slides is used on those."""
    modules = sorted({path.replace(":", ".").partition(".")[0] for path in trust})
    trusting = f", trust={modules}" if modules else ""
    lines = ["import cervai", "", f'model = cervai.load("path/to/this/folder"{trusting})']
    if metrics.keys() & {"screening", "slides"}:
        lines.append('results = cervai.screen(model, "path/to/images", out="path/to/output")')
        table = "slides" if metrics["classes"] else "cells"
        lines.append(f'print(results.table("{table}"))')
    else:
        lines.append('print(model.predict("path/to/images"))')
    return "```python\n" + "\n".join(lines) + "\n```\n\n" + TRUST * bool(modules)


def write_model_card(
    folder: Path, metrics: Mapping[str, Any], entry: Mapping[str, Any], trust: Collection[str]
) -> None:
    """`trust` has the modules that the model may import. The dataset's own name stays out."""
    write_text(folder / "README.md", _card(metrics, entry, _example(metrics, trust)))


def _card(metrics: Mapping[str, Any], entry: Mapping[str, Any], example: str) -> str:
    pooled = (
        f" They are pooled over the run's {len(metrics['models'])} models, of which this is "
        f"fold {entry['fold']}, seed {entry['seed']}."
    )
    flagging = (
        ""
        if entry["threshold"] is None
        else f" `flagged` means that `p_abnormal` is at least {entry['threshold']:.4f}, which "
        f"reached a sensitivity of {entry['sensitivity']:g} on validation rows."
    )
    answers = ANY_IMAGE
    adaptation = metrics.get("adaptation")  # Its labels may have had fewer classes than it has.
    names = (adaptation or metrics)["classes"]
    classes = f"The classes are: {markdown_text(', '.join(names))}.{flagging}"
    if not metrics["classes"]:
        classes, answers = NOT_GRADED, ""
    return f"""# cervai model: {metrics["variant"]}

{DISCLAIMER} Do not use this model to make decisions about a patient.
{markdown_text(" ".join(cautions(metrics)))}

## Use

{example}{classes}

{_descent(adaptation) if adaptation else ""}## Scores

On {tested_on(metrics)}.{pooled * (len(metrics["models"]) > 1)}

{markdown_table(scores_table(metrics))}
## Method

{markdown_text(methods_on(metrics, "a private dataset"))}

## Limits

The scores hold for images like the training data. Another microscope, magnification, stain or
way of cropping can lower them greatly: measure that with `cervai evaluate`.{answers}
This folder holds no image, no file name, and no record of which images it learned from.
"""
