"""The LightningModules. Each takes its network, loss, metrics and optimiser as objects."""

from cervai.tasks.classification import ClassificationTask
from cervai.tasks.finding import FindingTask
from cervai.tasks.gan import GANTask
from cervai.tasks.segmentation import SegmentationTask
from cervai.tasks.slides import SlideTask

__all__ = ["ClassificationTask", "FindingTask", "GANTask", "SegmentationTask", "SlideTask"]
