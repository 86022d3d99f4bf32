"""From settings to tasks."""

from typing import Any

from cervai.config.settings import ClassifierSettings, FinderSettings, SegmenterSettings
from cervai.tasks.classification import ClassificationTask
from cervai.tasks.finding import FindingTask
from cervai.tasks.segmentation import SegmentationTask


def segmentation_task(settings: SegmenterSettings, regions: int) -> SegmentationTask:
    network = ("architecture", "encoder", "depth", "width", "pretrained")
    options = settings.picked(*network, "loss", "learning_rate", "weight_decay", "schedule")
    return SegmentationTask(regions, **options)


def classification_task(
    settings: ClassifierSettings, classes: list[str], backbones: list[str]
) -> ClassificationTask:
    network = ("size", "depth", "tuned_blocks", "frozen", "pretrained", "neck", "timm_options")
    rates = ("learning_rate", "layer_decay", "weight_decay", "schedule")
    options = settings.picked(*network, *rates, "loss", "label_smoothing", "mixup")
    head: Any = "concat" if settings.ensemble == "concat" else settings.head
    return ClassificationTask(classes, backbones=backbones, head=head, **options)


def finding_task(settings: FinderSettings) -> FindingTask:
    network = ("encoder", "width", "pretrained")
    return FindingTask(**settings.picked(*network, "learning_rate", "weight_decay", "schedule"))
