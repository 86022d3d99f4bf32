"""Faults in the settings that would otherwise show only after hours of training."""

from collections.abc import Sequence

import torch

from cervai.config.settings import Settings
from cervai.data.loading.datamodules import require_enough
from cervai.errors import InputError
from cervai.models.cervixnet import transform_of
from cervai.pipelines.finders import is_learned
from cervai.pipelines.generation import feature_network
from cervai.pipelines.run_data import RunData
from cervai.pipelines.variants import Variant
from cervai.training import process_group as team
from cervai.training.build_tasks import classification_task, finding_task, segmentation_task


def check_networks(settings: Settings, variants: Sequence[Variant], data: RunData) -> None:
    """Build each network once, so that a wrong name or a failed download stops the run now."""
    sections = {
        "classifier": True,
        "segmenter": (any(variant.segments for variant in variants) and data.saved is None)
        or (variants[0].subject == "cervigrams" and settings.lesions == "learned"),
        "finder": variants[0].subject == "fields"
        and is_learned(settings.finder, data.cohort.table),
        "gan": any(variant.gan_feeds for variant in variants),
    }
    for name in filter(sections.get, sections):
        batch_size = getattr(settings, name).batch_size
        require_enough(batch_size, 2, team.current().size, f"A batch of the {name}")
    if any(map(transform_of, settings.classifier.backbones)):
        _check_cervixnet(settings, variants)
    if sections["finder"]:
        finding_task(settings.finder)
    for backbone in settings.classifier.backbones:
        single = settings.classifier.model_copy(update={"ensemble": "vote"})
        classification_task(single, data.cohort.table.classes, [backbone])
    if sections["gan"]:
        feature_network(settings.gan)
    if sections["segmenter"]:
        size = settings.segmenter.size
        try:
            with torch.no_grad():
                segmentation_task(settings.segmenter, 1).network.eval()(
                    torch.zeros(1, 3, size, size)
                )
        except (RuntimeError, ValueError, AssertionError) as error:
            if isinstance(error, InputError):
                raise
            raise InputError(
                f"The segmenter does not work with these settings ({error}). "
                "Change segmenter.size, segmenter.encoder or segmenter.architecture."
            ) from error


def _check_cervixnet(settings: Settings, variants: Sequence[Variant]) -> None:
    classifier = settings.classifier
    if classifier.augmentation not in ("none", "turns"):
        raise InputError(
            "cervixnet's feature maps have no colour. Set --classifier.augmentation turns."
        )
    if classifier.frozen or classifier.ensemble == "concat":
        raise InputError("cervixnet has no pretrained weights, so it cannot be frozen or joined.")
    if any(variant.gan_feeds == "classifier" for variant in variants):
        raise InputError("The GAN does not draw cervixnet's feature maps. Choose another pipeline.")
