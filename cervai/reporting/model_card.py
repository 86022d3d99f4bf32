"""The README of a model folder."""

from collections.abc import Mapping
from typing import Any

import pandas as pd

from cervai.reporting.tables import markdown_table, markdown_text
from cervai.reporting.wording import DISCLAIMER, NOT_GRADED, SYNTHETIC, score_lines, warnings

ANY_IMAGE = (
    " Any image gets one of the classes, even if it shows no cell, so read the `review` column."
)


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
    classes = f"The classes are: {markdown_text(', '.join(metrics['classes']))}.{flagging}"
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

## Scores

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
