"""The scores to tune on: those of a run's validation rows."""

from collections.abc import Mapping
from typing import Any

import pandas as pd


def validation_scores(metrics: Mapping[str, Any]) -> dict[str, float]:
    """The mean over a run's folds and repeats. Runs of format 1 have none."""
    scores = pd.DataFrame([model.get("validation", {}) for model in metrics["models"]], dtype=float)
    return {str(name): float(mean) for name, mean in scores.mean().dropna().items()}


def lower_is_better(score: str) -> bool:
    return score.endswith(("loss", "error"))
