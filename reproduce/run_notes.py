"""What each run was: its data, sizes, hardware and minutes, and how good its GANs were."""

from collections.abc import Mapping
from typing import Any

import pandas as pd

from cervai.config.settings import Settings
from cervai.files import read_json
from cervai.reporting.methods import epochs_of
from reproduce.plan import FINISHED, Job

GANS = (
    "The GANs of these runs against real validation cells: the mean over folds and seeds, and the "
    "range. The floor is the FID of real training cells. A GAN after segmentation draws what the "
    "classifier sees, so its figures compare only with its own floor."
)


def _network(stage: str, settings: Settings) -> str:
    gan, segmenter, classifier = settings.gan, settings.segmenter, settings.classifier
    if stage == "generate":
        loss = f"reconstruction {gan.reconstruction:g}"
        return f"GAN of width {gan.width} at {gan.size} px, {loss}"
    if stage == "segment":
        return f"{segmenter.architecture} of width {segmenter.width} at {segmenter.size} px"
    names = ", ".join(classifier.backbones)
    if classifier.depth is not None:
        names += f" cut to {classifier.depth} blocks"
    return f"{'frozen ' * classifier.frozen}{names} at {classifier.size or 'its own'} px"


def _sizes(stages: list[dict[str, Any]], settings: Settings) -> str:
    """Of the first fold, and of its first network of each kind."""
    first: dict[str, Any] = {}
    for record in stages:
        first.setdefault(record["stage"], record)
    parts = [
        f"{_network(stage, settings)}, {epochs_of([record])} on {record['images']} images"
        for stage, record in first.items()
    ]
    if {"segment", "classify"} <= first.keys() and settings.classifier.measurements:
        parts.append("blended with the masks' measurements")
    parts += ["with a close-up"] * any(record["title"].startswith("Close-up") for record in stages)
    parts += [f"{settings.folds} folds"] * (settings.folds > 1)
    parts += [f"{settings.repeats} seeds"] * (settings.repeats > 1)
    return "; ".join(parts)


def runs_table(jobs: Mapping[str, Job]) -> pd.DataFrame:
    rows = []
    for name, job in jobs.items():
        metrics, record = (read_json(job.folder / file) for file in ("metrics.json", FINISHED))
        epochs = [epoch for stage in metrics["stages"] for epoch in stage["history"]]
        # That of the training, which may have been done elsewhere and kept in the store.
        trained_on = dict.fromkeys(stage["hardware"] for stage in metrics["stages"])
        rows.append(
            {
                "Run": name,
                "Data": metrics["dataset"],
                "Sizes": _sizes(metrics["stages"], job.settings),
                "Hardware": "; ".join(trained_on or [record["hardware"]]),
                "Minutes": f"{record['minutes']:.1f}",
                "CPU minutes": f"{record['cpu_minutes']:.1f}",
                "Epochs' minutes": f"{sum(epoch['seconds'] for epoch in epochs) / 60:.1f}",
                "Folder": job.folder.name,
            }
        )
    return pd.DataFrame(rows)


def _mean_and_range(values: pd.Series, form: str) -> str:
    spread = f" ({values.min():{form}} to {values.max():{form}})" * (len(values) > 1)
    return f"{values.mean():{form}}{spread}"


def gans_table(jobs: Mapping[str, Job]) -> pd.DataFrame | None:
    """Of the GANs that feed another network."""
    rows = []
    for name, job in jobs.items():
        stages = read_json(job.folder / "metrics.json")["stages"]
        quality = pd.DataFrame(each["quality"] for each in stages if each["stage"] == "generate")
        if 0 < len(quality) < len(stages):
            rows.append(
                {
                    "Run": name,
                    "FID": _mean_and_range(quality["fid"], ".1f"),
                    "KID": _mean_and_range(quality["kid"], ".3f"),
                    "Floor": _mean_and_range(quality["fid_of_real"], ".1f"),
                    "Features": quality["feature_network"][0],
                }
            )
    return pd.DataFrame(rows) if rows else None
