"""A model of photographs, whose masks are the lesions of those that it calls abnormal."""

from dataclasses import dataclass, replace

import numpy as np

from cervai.inference.masking import Masker
from cervai.inference.model import Model, Prediction
from cervai.models.registry import preprocessing_of


@dataclass(frozen=True, repr=False)
class LesionModel(Model):
    """Without a `lesion_masker`, morphology marks the lesions."""

    lesion_masker: Masker | None = None

    @property
    def segmenter(self) -> Masker | None:
        return self.lesion_masker

    def predict_batch(self, images: list[np.ndarray]) -> list[Prediction]:
        abnormal = self.calibration.abnormal
        return [
            replace(each, mask=self.lesion_map(image, abnormal[each.decision]))
            for image, each in zip(images, super().predict_batch(images), strict=True)
        ]

    def lesion_map(self, image: np.ndarray, called_abnormal: bool) -> np.ndarray:
        if not called_abnormal:
            return np.zeros(image.shape[:2], np.uint8)
        if self.lesion_masker:
            return self.lesion_masker([image])[0].clip(max=1)
        return preprocessing_of(self.classifiers[0].spec).lesion_map(image)
