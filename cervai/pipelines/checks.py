"""Faults in the networks' settings that would otherwise show only after hours of training."""

from collections.abc import Callable, Collection, Sequence
from functools import partial
from typing import Any

import torch

from cervai.config.settings import ClassifierSettings, Settings
from cervai.data.loading.datamodules import require_enough
from cervai.errors import InputError
from cervai.models.segmenter import Segmenter
from cervai.pipelines.generation import feature_network
from cervai.pipelines.run_data import RunData
from cervai.training import own_callbacks, process_group
from cervai.training.build_tasks import classification_task, finding_task, segmentation_task


def try_networks(
    settings: Settings,
    members: Sequence[ClassifierSettings],
    sections: Collection[str],
    data: RunData,
) -> set[str]:
    """Build each once, so that a wrong name or a failed download stops the run now.

    Returns the modules that opening the user's own networks will import.
    """
    process_group.current().require_shareable(settings)
    for name in sections:
        section = getattr(settings, name)
        own_callbacks.made([*settings.callbacks, *section.callbacks])
        require_enough(
            section.batch_size, 2, process_group.current().size, f"A batch of the {name}"
        )
    table, needs = data.cohort.table, set[str]()
    builders: list[Callable[[], Any]] = [
        partial(classification_task, member, table.classes, backbones, table.abnormal or ())
        for member, backbones in zip(members, settings.classifier.members, strict=True)
    ]
    if "finder" in sections:
        builders.append(partial(finding_task, settings.finder))
    if "segmenter" in sections:
        regions = len((data.lent_table or table).legend or ())
        builders.append(partial(segmentation_task, settings.segmenter, regions))
    for build in builders:
        needs.update(getattr(network := build().network, "needs", ()))
        if isinstance(network, Segmenter):
            _try_segmenter(network, settings.segmenter.size)
    if "gan" in sections:
        feature_network(settings.gan)
    return needs


def _try_segmenter(network: Segmenter, size: int) -> None:
    try:
        with torch.no_grad():
            network.eval()(torch.zeros(1, 3, size, size))
    except (RuntimeError, ValueError, AssertionError) as error:
        raise InputError(
            f"The segmenter does not work with these settings ({error}). "
            "Change segmenter.size, segmenter.encoder or segmenter.architecture."
        ) from error
