"""The README of a model folder."""

from collections.abc import Mapping
from typing import Any

import pandas as pd

from cervai.reporting.tables import markdown_table, markdown_text
from cervai.reporting.wording import (
    DISCLAIMER,
    NOT_GRADED,
    SYNTHETIC,
    gain_lines,
    score_lines,
    warnings,
)

ANY_IMAGE = (
    " Any image gets one of the classes, even if it shows no cell, so read the `review` column."
)


def _descent(adaptation: Mapping[str, Any]) -> str:
    original = adaptation["original"]
    how = "fine-tuned" if adaptation["method"] == "finetune" else "refitted"
    text = (
        f"It is the {original['variant']} model {original['identity']}, {how} on "
        f"{adaptation['learned']:,} labelled cells. That model learned from "
        f"{original['trained_on']}. {' '.join([adaptation['verdict'], *adaptation['notes']])}"
    )
    gains = pd.DataFrame(
        gain_lines(adaptation), columns=["Metric", "Before", "After", "Difference"]
    )
    return f"## Descent\n\n{markdown_text(text)}\n\n{markdown_table(gains)}\n"


def model_card(metrics: Mapping[str, Any], entry: Mapping[str, Any]) -> str:
    scores = pd.DataFrame(score_lines(metrics), columns=["Metric", "Value (95% interval)"])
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
    use, answers = 'cervai.load("path/to/this/folder").predict("path/to/images")', ANY_IMAGE
    adaptation = metrics.get("adaptation")  # Its labels may have had fewer classes than it has.
    names = (adaptation or metrics)["classes"]
    classes = f"The classes are: {markdown_text(', '.join(names))}.{flagging}"
    if "slides" in metrics or not metrics["classes"]:
        use = 'cervai.screen("path/to/this/folder", "path/to/fields", out="results")'
    if not metrics["classes"]:
        classes, answers = NOT_GRADED, ""
    return f"""# cervai model: {metrics["variant"]}

{DISCLAIMER} Do not use this model to make decisions about a patient.
{" ".join([SYNTHETIC] * metrics["synthetic"] + warnings(metrics))}

## Use

```python
import cervai

{use}
```

{classes}

{_descent(adaptation) if adaptation else ""}## Scores

On {metrics["test_samples"]:,} test samples in {metrics["test_groups"]:,} groups.\
{pooled * (len(metrics["models"]) > 1)}

{markdown_table(scores)}
## Method

{markdown_text(metrics["methods"])}

## Limits

The scores hold for images like the training data. Another microscope, magnification, stain or
way of cropping can lower them greatly: measure that with `cervai evaluate`.{answers}
This folder holds no image, no file name, and no record of which images it learned from.
"""
