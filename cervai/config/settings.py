"""Every setting of a pipeline. The defaults of the training sections are in `quick.yaml`."""

import re
from collections.abc import Collection
from pathlib import Path
from typing import Annotated, Any, Literal

from pydantic import (
    Field,
    NonNegativeFloat,
    NonNegativeInt,
    PositiveFloat,
    PositiveInt,
)

from cervai.components import Component
from cervai.config.sections import Callbacks, Loggers, Section, Training
from cervai.data.options import DataOptions
from cervai.options import Names, Options

Side = Annotated[int, Field(ge=16, le=2048)]
NetworkSide = Annotated[int, Field(ge=64, le=2048, multiple_of=32)]


class DataSettings(DataOptions):
    path: Path | None = None
    """A dataset's folder, or a manifest. --data is short for it."""
    demo: bool = False
    """Use synthetic cells. --demo is short for it."""
    also: Names = ()
    """Further datasets to learn from. PATH@0.25 gives one's microns per pixel."""

    @property
    def further(self) -> list[tuple[Path, float | None]]:
        """Each of `also`, with the microns that are given for it."""
        stated = (re.fullmatch(r"(.+)@(\d*\.?\d+)", name) for name in self.also)
        return [
            (Path(m[1]), float(m[2])) if m and not Path(name).exists() else (Path(name), None)
            for name, m in zip(self.also, stated, strict=True)
        ]


class Supervised(Training):
    monitor: str = "loss"
    """The validation score that chooses the epoch, such as loss, auroc, macro_f1 or dice_cell."""
    patience: PositiveInt | None
    """Stop after this many epochs without a better score."""
    augmentation: Literal["none", "turns", "colour", "full", "stain"]
    """Each level adds to the one before."""
    transform: Component | None = None
    """Your albumentations transform, which runs before the augmentation."""
    schedule: Literal["cosine", "one_cycle", "constant"]
    """Of the learning rate."""
    weight_decay: NonNegativeFloat
    """Of the optimiser."""
    pretrained: bool
    """Start from published weights."""
    turns: int = Field(ge=1, le=4)
    """Test-time augmentation: quarter turns, or the finder's flips, to average over."""


class SegmenterSettings(Supervised):
    network: Component | None = None
    """Your network's class, in place of an architecture."""
    architecture: str
    """improved_unet, standard_unet, or a segmentation-models-pytorch name."""
    encoder: str
    """For the latter: one of its encoders, or tu- and a timm name."""
    depth: int = Field(ge=3, le=5)
    """The encoder stages that unet, unetplusplus and manet use."""
    width: PositiveInt
    """Channels at full resolution."""
    size: NetworkSide
    """The side that images are resized to."""
    loss: Literal["dice_bce", "jaccard"] | Component
    """A name, or your own class."""
    learning_rate: PositiveFloat
    """At its peak."""
    data: Path | None = None
    """Another dataset to learn masks from."""
    model: Path | None = None
    """A saved model whose segmenter is used as it is."""


class FinderSettings(Supervised):
    method: Literal["learned", "thresholds"] | None
    """By default learned where cells are marked as points."""
    model: Path | None = None
    """A saved model whose finder is used as it is."""
    marks: Literal["auto", "complete", "sparse"] = "auto"
    """Whether most nuclei of a field are marked, or only a few. auto looks."""
    network: Component | None = None
    """Your network's class, in place of the feature pyramid."""
    encoder: str
    """A timm convolutional network."""
    width: PositiveInt
    """Channels of the feature pyramid."""
    zoom: float = Field(ge=0.1, le=2)
    """The size at which it sees fields."""
    size: NetworkSide
    """The side of its training tiles."""
    loss: Component | None = None
    """Your own class, in place of binary cross-entropy."""
    learning_rate: PositiveFloat
    """At its peak."""
    radius: PositiveFloat
    """A found cell matches a mark within this many pixels."""
    abnormal_weight: float = Field(default=1, ge=1, le=100)
    """How many times an abnormal cell counts in its loss."""
    estimates_scale: bool = False
    """Learn to estimate the magnification of images that state none."""
    faint: float = Field(default=1, gt=0, le=1)
    """The share of its threshold that a cell needs if it is surely abnormal."""
    patches: PositiveInt
    """With weak labels, the most segments to take from an image."""


class GANSettings(Training):
    size: NetworkSide
    """The side of generated images."""
    width: PositiveInt
    """Channels of the generator's last block."""
    discriminator_width: int = Field(ge=2)
    """Twice the channels of the discriminator's first convolution."""
    residual: bool
    """RES_DCGAN, or else the plain DCGAN."""
    per_class: bool
    """One GAN for each class, instead of one class-conditional GAN."""
    reconstruction: NonNegativeFloat
    """The weight of the reconstruction loss. 0 is purely adversarial."""
    learning_rate: PositiveFloat
    """The generator's. The discriminator gets half."""
    amount: float = Field(gt=0, le=100)
    """Generated images, as a share of the training rows."""
    truncation: float = Field(gt=0, le=1)
    """Scales the noise when drawing. Lower is cleaner and less varied."""
    feature_network: str
    """The timm network behind FID and KID."""
    pretrained: bool
    """Whether that network has published weights."""


class ClassifierSettings(Supervised):
    network: Component | None = None
    """Your network's class, in place of backbones and a head."""
    backbones: Names = Field(min_length=1)
    """timm names, hf-hub:OWNER/NAME, local-dir:FOLDER, transformers:NAME, or cervixnet."""
    weights: Path | None = None
    """A local file of the backbone's pretrained weights."""
    ensemble: Literal["vote", "mean", "concat"]
    """How several backbones join."""
    head: Literal["linear", "mlp"]
    """On the pooled features."""
    neck: Literal["none", "csp", "sppf", "csp_sppf"]
    """CASPNet's blocks, between the backbone and the head."""
    timm_options: dict[str, str] | None
    """Further arguments for timm.create_model."""
    frozen: bool
    """Train only the head, on features that are computed once."""
    depth: NonNegativeInt | None
    """Keep only a vision transformer's first blocks."""
    tuned_blocks: PositiveInt | None
    """Train only a vision transformer's last blocks."""
    size: Side | None
    """The side that images are resized to. null is the network's own."""
    pooling: Literal["own", "mean"]
    """The network's own, such as its class token, or the mean of its last feature map."""
    learning_rate: PositiveFloat | None
    """null chooses by the kind of backbone."""
    label_smoothing: float = Field(ge=0, lt=1)
    """Of cross_entropy and focal."""
    loss: Literal["cross_entropy", "focal"] | Component
    """A name, or your own class."""
    balanced: bool
    """Draw each class, of each dataset, equally often."""
    mixup: float = Field(ge=0, le=0.5)
    """The largest share of another sample in a training sample."""
    layer_decay: float = Field(gt=0, le=1)
    """Each block of a vision transformer learns at this share of the next one's rate."""
    turn_from: float = Field(default=0, ge=0, le=0.5)
    """Only images whose first look gives this p_abnormal get the further turns."""
    background: Literal["blank", "faded"] = "blank"
    """What the roi variants show around the cell: black, or a rim that fades to black."""
    measurements: bool
    """Blend in measurements of the predicted cell and nucleus."""
    crop_size: bool
    """Blend in the crop's area and elongation."""

    @property
    def members(self) -> list[list[str]]:
        """The backbones of each network that is trained. A user's own network has none."""
        names = list(self.backbones)
        if self.network:
            return [[]]
        return [names] if self.ensemble == "concat" else [[name] for name in names]


class SlidesSettings(Training):
    tile: int | None = Field(ge=16, le=8192)
    """A tile's side in pixels. null is 128 microns or, where those are unknown, 256 pixels."""
    members: int = Field(ge=2, le=20)
    """Attention networks in the ensemble, and so inner folds."""
    width: PositiveInt
    """Hidden units of each one's attention."""
    dilution: NonNegativeFloat
    """The most normal tiles that join a training bag, for each of its own."""
    learning_rate: PositiveFloat
    """At its peak."""
    weight_decay: NonNegativeFloat
    """Of the optimiser."""
    model: Path | None = None
    """A saved screening model, whose cells join the grade."""
    cells: bool = True
    """Learn from the dataset's marked cells too, if it has any."""
    clinical: Names | None = None
    """The sheet's columns that join the grade, or none. By default age and HPV results."""


class WandbSettings(Options):
    mode: Literal["offline", "online", "disabled"] = "offline"
    """online uploads as it trains."""
    project: str = Field(default="cervai", pattern=r"^[^/\\#?%:]+$", max_length=128)
    """The W&B project."""
    entity: str | None = None
    """The W&B user or team."""
    images: bool = False
    """Also log pictures and tables, which hold images and file names."""


class Settings(Section):
    pipeline: str | None = None
    """As recorded in a run's config.yaml. The command's NAME wins."""
    data: DataSettings = DataSettings()
    split: Path | None = None
    """A split.csv to use instead of making one."""
    new_rows: Literal["omit", "learn"] | None = None
    """What becomes of samples that the split does not list. null learns them only with init."""
    init: Path | None = None
    """A saved model whose networks training starts from."""
    folds: int = Field(default=1, ge=1, le=100)
    """Cross-validate over this many grouped folds."""
    test_share: float = Field(default=0.2, ge=0.02, le=0.5)
    """The share of rows to test on."""
    val_share: float = Field(default=0.16, ge=0.02, le=0.4)
    """The share of rows to validate on."""
    repeats: int = Field(default=1, ge=1, le=100)
    """Train this many times, with consecutive seeds."""
    seed: int = Field(default=0, ge=0, lt=2**31)
    """Decides the split and the training."""
    sensitivity: float = Field(default=0.95, gt=0, le=1)
    """What the fitted threshold must reach on validation rows."""
    lesions: Literal["morphology", "learned"] = "morphology"
    """How the cervigram pipeline maps lesions."""
    gan: GANSettings
    finder: FinderSettings
    segmenter: SegmenterSettings
    classifier: ClassifierSettings
    slides: SlidesSettings
    callbacks: Callbacks = ()
    """Lightning callbacks for every stage."""
    logger: Loggers = ()
    """Beside W&B: csv, tensorboard, or a Lightning logger's class."""
    cuda_graphs: bool = False
    """On one GPU, replay each step as a CUDA graph, and compile long stages."""
    store: Path | None = None
    """Where stage results are kept. By default RUN/stages."""
    wandb: WandbSettings = WandbSettings()

    def recipe(self, exclude: Collection[str] = ()) -> dict[str, Any]:
        """The settings that shape a result, without a path or a name from the user's data."""
        paths = ("data", "model", "weights")
        sections = {name: v.recipe(paths) for name, v in self if isinstance(v, Section)}
        aside = {"data", "split", "store", "wandb", "logger", "cuda_graphs", *exclude}
        aside |= {"new_rows", "init"}
        return super().recipe(aside) | sections
