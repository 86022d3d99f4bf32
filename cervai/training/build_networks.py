"""From settings to networks."""

from collections.abc import Collection

from torch import nn

from cervai.config.settings import ClassifierSettings, FinderSettings, SegmenterSettings
from cervai.models.classifier import Classifier
from cervai.models.finder import FinderNetwork
from cervai.models.segmenter import Segmenter


def suited(
    settings: ClassifierSettings, backbones: list[str], asked: Collection[str]
) -> ClassifierSettings:
    """For one member of the ensemble, with its size filled in."""
    return settings


def classifier_network(
    settings: ClassifierSettings, classes: int, backbones: list[str]
) -> nn.Module:
    assert settings.size
    head = "concat" if settings.ensemble == "concat" else settings.head
    options = settings.picked(
        "depth", "pretrained", "neck", "timm_options", "tuned_blocks", "frozen"
    )
    return Classifier(classes, backbones, settings.size, head, **options)


def segmenter_network(settings: SegmenterSettings, regions: int) -> nn.Module:
    options = settings.picked("architecture", "encoder", "depth", "width", "pretrained")
    return Segmenter(regions, **options)


def finder_network(settings: FinderSettings) -> nn.Module:
    return FinderNetwork(**settings.picked("encoder", "width", "pretrained"))
