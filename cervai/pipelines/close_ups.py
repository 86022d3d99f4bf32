"""Training the classifiers that see the nucleus at a fixed scale."""

from dataclasses import replace

import numpy as np

from cervai.data.loading.cache import Renderer
from cervai.data.table import SampleTable
from cervai.errors import InputError
from cervai.imaging.views import around_nucleus, main_nucleus
from cervai.inference.ensemble import CloseUp
from cervai.pipelines.magnification import stated_scale
from cervai.pipelines.stages import Segmentation, Stages, TrainVal
from cervai.training.starting import Start

NUCLEI_ACROSS = 2


def train_close_up(stages: Stages, rows: TrainVal, segmentation: Segmentation) -> CloseUp:
    if stages.start and (saved := stages.start.model.close_up):
        start = Start(replace(stages.start.model, classifiers=saved.classifiers))
        scale = stated_scale(rows.train, start.model.info.microns)
        # Adapting has already brought the images to the model's magnification, and --init has not.
        side = round(saved.side * rows.train.scale / scale) if scale else saved.side
        stages = replace(stages, start=start)
    else:
        side = side_of(segmentation, rows.train)
    renderer = Renderer(
        [segmentation.key, "close-up", side],
        lambda table: (
            around_nucleus(image, mask, side)
            for image, mask in segmentation.images_and_masks(table)
        ),
    )
    return CloseUp(stages.classify(rows, renderer, title="Close-up"), side)


def side_of(segmentation: Segmentation, table: SampleTable) -> int:
    areas = np.array([len(main_nucleus(mask)) for _, mask in segmentation.images_and_masks(table)])
    if not areas.any():
        raise InputError(
            "The segmenter finds no nucleus in any training image, so there is no close-up. "
            "Train it for longer, or give --classifier.close_up false."
        )
    diameter = 2 * np.sqrt(np.median(areas[areas > 0]) / np.pi)
    return round(NUCLEI_ACROSS * diameter)
