"""From settings to tasks. A saved network to `start` from takes the place of a new one."""

import copy
from collections.abc import Sequence
from typing import Any

from torch import Tensor, nn

from cervai.components import Component
from cervai.config.settings import (
    ClassifierSettings,
    FinderSettings,
    GANSettings,
    SegmenterSettings,
    SlidesSettings,
    Supervised,
    Training,
)
from cervai.errors import InputError, require_one_of
from cervai.models.attention import AttentionMIL
from cervai.models.gan import Discriminator, Generator, NoiseEncoder
from cervai.tasks import ClassificationTask, FindingTask, GANTask, SegmentationTask, SlideTask
from cervai.tasks.outlining import OutliningTask
from cervai.training.build_networks import classifier_network, finder_network, segmenter_network


def _optimising(settings: Training) -> dict[str, Any]:
    names = ["weight_decay", "schedule"] if isinstance(settings, Supervised) else []
    optimizer = settings.optimizer and settings.optimizer.factory()
    return settings.picked("learning_rate", *names) | {"optimizer": optimizer}


def _loss(loss: Component | str | None) -> Any:
    """A copy, since a loss may have weights, and each fold must start from the same."""
    return copy.deepcopy(loss.instance()) if isinstance(loss, Component) else loss


def monitored(task: Any, settings: Training) -> tuple[str, bool]:
    """The logged score that chooses the epoch, and whether a higher one is better."""
    name = getattr(settings, "monitor", task.averaged).removeprefix("val/")
    require_one_of("monitor", name, scorers := task.scorers())
    if name != task.averaged and scorers[name].higher_is_better is None:
        raise InputError(f"The metric {name} must set higher_is_better, to be monitored.")
    return f"val/{name}", bool(scorers[name].higher_is_better)


def classification_task(
    settings: ClassifierSettings,
    classes: list[str],
    backbones: list[str],
    abnormal: Sequence[str] = (),
    start: nn.Module | None = None,
) -> ClassificationTask:
    loss = _loss(settings.loss)
    if isinstance(loss, str):
        loss = ClassificationTask.named_losses[loss](settings.label_smoothing)
    network = copy.deepcopy(start) or classifier_network(settings, len(classes), backbones)
    options = _optimising(settings) | settings.picked("layer_decay", "mixup")
    abnormal = [name for name in abnormal or () if name in classes]
    task = ClassificationTask(network, loss, classes=classes, abnormal=abnormal, **options)
    monitored(task, settings)
    return task


def segmentation_task(
    settings: SegmenterSettings,
    regions: int,
    prompted: bool = False,
    start: nn.Module | None = None,
) -> SegmentationTask:
    network = copy.deepcopy(start) or segmenter_network(settings, regions)
    kind = OutliningTask if prompted else SegmentationTask
    task = kind(network, _loss(settings.loss), regions=regions, **_optimising(settings))
    monitored(task, settings)
    return task


def finding_task(settings: FinderSettings, start: nn.Module | None = None) -> FindingTask:
    network = copy.deepcopy(start) or finder_network(settings)
    task = FindingTask(network, _loss(settings.loss), **_optimising(settings))
    task.abnormal_weight = settings.abnormal_weight
    monitored(task, settings)
    return task


def slide_task(settings: SlidesSettings, classes: int, start: dict[str, Tensor]) -> SlideTask:
    """`start` holds the weights that `attention_start` gives."""
    members, features = start["direct.weight"].shape
    network = AttentionMIL(features, classes, members, settings.width)
    network.load_state_dict(start, strict=False)
    return SlideTask(network, **_optimising(settings), weight_decay=settings.weight_decay)


def gan_task(settings: GANSettings, classes: Sequence[str], regions: int) -> GANTask:
    count, size = len(classes), settings.size
    return GANTask(
        Generator(count, size, settings.width, regions, settings.residual),
        Discriminator(count, size, settings.discriminator_width, regions),
        NoiseEncoder(size, regions) if settings.reconstruction else None,
        regions=regions,
        conditional=count > 1,
        reconstruction=settings.reconstruction,
        **_optimising(settings),
    )
