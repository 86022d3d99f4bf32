"""The W&B dashboard, defined in code."""

from typing import Any

import wandb
from wandb_workspaces import workspaces
from wandb_workspaces.reports import v2 as panels

from cervai.errors import InputError
from cervai.reporting.tracking import require_login
from cervai.reporting.wording import HEADLINE, METRICS

CURVES = {
    "Segmenter and classifier": ("train/loss", "val/loss", "val/accuracy", "val/dice_cell"),
    "GAN training": ("train/generator_loss", "train/discriminator_loss"),
}
VALIDATION = ("validation/loss", "validation/accuracy", "validation/binary_accuracy")
GAN_SCORES = ("gan/fid", "gan/kid", "gan/nearness")


def build_dashboard(entity: str, project: str) -> workspaces.Workspace:
    sections: dict[str, list[Any]] = {
        "Validation scores": [panels.BarPlot(title=m, metrics=[m]) for m in VALIDATION],
        "Test scores": [panels.BarPlot(title=METRICS[m], metrics=[f"test/{m}"]) for m in HEADLINE],
        "Comparison": [
            panels.WeavePanelSummaryTable(table_name=f"comparison/{name}")
            for name in ("scores", "differences", "ranking")
        ],
        **{
            name: [panels.LinePlot(title=metric, x="epoch", y=[metric]) for metric in metrics]
            for name, metrics in CURVES.items()
        },
        "Generated images": [panels.BarPlot(title=m, metrics=[m]) for m in GAN_SCORES],
    }
    return workspaces.Workspace(
        name="cervai",
        entity=entity,
        project=project,
        sections=[
            workspaces.Section(name=name, panels=members, is_open=True)
            for name, members in sections.items()
        ],
        runset_settings=workspaces.RunsetSettings(
            groupby=[workspaces.Metric("Group"), workspaces.Metric("JobType")]
        ),
    )


def publish_dashboard(entity: str, project: str) -> str:
    require_login()
    try:
        return str(build_dashboard(entity, project).save().url)
    except wandb.Error as error:
        raise InputError(f"W&B refused the dashboard ({error}). Sync a run there first.") from error
