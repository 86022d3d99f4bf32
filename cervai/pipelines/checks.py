"""Faults in the networks' settings that would otherwise show only after hours of training."""

from collections.abc import Callable, Collection, Sequence
from functools import partial
from typing import Any

import numpy as np
import torch
from torch import nn

from cervai.components import Component, users_code
from cervai.config.settings import ClassifierSettings, Settings
from cervai.data.loading.base import require_enough
from cervai.errors import InputError
from cervai.models.registry import preprocessing_of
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
    sections = set(sections) - set(data.start.sections if data.start else ())  # These are built.
    pairs = zip(members, settings.classifier.members, strict=True)
    builders: list[tuple[Callable[[], Any], Any]] = [
        (partial(classification_task, member, table.classes, names, table.abnormal or ()), member)
        for member, names in (pairs if "classifier" in sections else ())
    ]
    if "finder" in sections:
        builders.append((partial(finding_task, settings.finder), settings.finder))
    if "segmenter" in sections:
        builders.append(
            (partial(segmentation_task, settings.segmenter, data.regions), settings.segmenter)
        )
    for build, section in builders:
        needs.update(getattr((task := build()).network, "needs", ()))
        if section is settings.segmenter or isinstance(section.loss, Component):
            _try_batch(task.eval(), section)
    if "gan" in sections:
        feature_network(settings.gan)
    return needs


@torch.no_grad()
def _try_batch(task: Any, section: Any) -> None:
    size, name = section.size, getattr(section.loss, "class_path", section.loss)
    prepare = preprocessing_of({"backbones": [], **task.network.spec, "size": size})
    picture = prepare(np.random.default_rng(0).integers(0, 256, (size, size, 3), np.uint8))
    batch = {
        "image": torch.from_numpy(np.stack([picture] * 2)),
        "label": torch.arange(2),
        "mask": torch.ones(2, size, size, dtype=torch.uint8),
    }
    with users_code("The network does not work with its section's size, encoder or architecture"):
        logits = task.logits(batch)
    targets = task.targets(batch, logits)
    if isinstance(task.loss, nn.NLLLoss) and logits.logsumexp(1).abs().max() > 1e-3:
        raise InputError(f"{name} takes log-probabilities, not logits. Use CrossEntropyLoss.")
    if isinstance(task.loss, nn.CrossEntropyLoss) and logits.ndim == 4:
        raise InputError(f"These maps overlap, so {name} does not fit. Use BCEWithLogitsLoss.")
    given = f"logits of shape {tuple(logits.shape)} and targets of shape {tuple(targets.shape)}"
    with users_code(f"The loss {name} fails on {given}"):
        task.loss_of(logits, targets)
