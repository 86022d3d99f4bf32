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
    """Further datasets to train on. PATH@0.25 gives a dataset's microns per pixel."""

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
    """The validation score that picks the best epoch: loss, auroc, macro_f1, dice_cell, etc."""
    patience: PositiveInt | None
    """Early stopping: stop after this many epochs without a better score."""
    augmentation: Literal["none", "turns", "colour", "full", "stain"]
    """In order, these add flips and 90-degree turns, colour jitter, warps, and stain changes."""
    transform: Component | None = None
    """Your albumentations transform, which runs before the augmentation."""
    schedule: Literal["cosine", "one_cycle", "constant"]
    """The learning-rate schedule."""
    weight_decay: NonNegativeFloat
    """The optimiser's weight decay."""
    pretrained: bool
    """Start from published weights."""
    turns: int = Field(ge=1, le=4)
    """Test-time augmentation: average over this many rotations (for the finder, flips)."""


class SegmenterSettings(Supervised):
    network: Component | None = None
    """Your network's class, in place of an architecture."""
    architecture: str
    """improved_unet, standard_unet, or a segmentation-models-pytorch name."""
    encoder: str
    """For segmentation-models-pytorch: one of its encoders, or tu- and a timm name."""
    depth: int = Field(ge=3, le=5)
    """The number of encoder stages in unet, unetplusplus and manet."""
    width: PositiveInt
    """Channels at full resolution."""
    size: NetworkSide
    """The side, in pixels, that images are resized to."""
    loss: Literal["dice_bce", "jaccard"] | Component
    """A loss's name, or your own class."""
    learning_rate: PositiveFloat
    """The peak learning rate."""
    data: Path | None = None
    """Another dataset, with masks, to train the segmenter on."""
    model: Path | None = None
    """A saved model whose segmenter is used unchanged."""


class FinderSettings(Supervised):
    method: Literal["learned", "thresholds"] | None
    """How cells are found. By default learned, if cells are marked as points."""
    model: Path | None = None
    """A saved model whose cell finder is used unchanged."""
    marks: Literal["auto", "complete", "sparse"] = "auto"
    """Whether most nuclei of a field are marked, or only a few. auto checks the fields."""
    network: Component | None = None
    """Your network's class, in place of the feature pyramid."""
    encoder: str
    """A timm convolutional network."""
    width: PositiveInt
    """Channels of the feature pyramid."""
    zoom: float = Field(ge=0.1, le=2)
    """The factor by which fields are resized for the finder."""
    size: NetworkSide
    """The side, in pixels, of its training tiles."""
    loss: Component | None = None
    """Your own class, in place of binary cross-entropy."""
    learning_rate: PositiveFloat
    """The peak learning rate."""
    radius: PositiveFloat
    """A found cell matches a marked one within this many pixels."""
    abnormal_weight: float = Field(default=1, ge=1, le=100)
    """An abnormal cell's weight in the finder's loss, against 1 for a normal one."""
    estimates_scale: bool = False
    """Learn to estimate the magnification of images that state none."""
    faint: float = Field(default=1, gt=0, le=1)
    """Keep detections down to this fraction of the threshold, if they look abnormal."""
    patches: PositiveInt
    """Where labels belong to whole images, the most cells to take from each."""


class GANSettings(Training):
    size: NetworkSide
    """The side, in pixels, of generated images."""
    width: PositiveInt
    """Channels of the generator's last block."""
    discriminator_width: int = Field(ge=2)
    """Twice the channels of the discriminator's first convolution."""
    residual: bool
    """true is RES_DCGAN, and false the plain DCGAN."""
    per_class: bool
    """One GAN for each class, instead of one class-conditional GAN."""
    reconstruction: NonNegativeFloat
    """The weight of the reconstruction loss. 0 is purely adversarial."""
    learning_rate: PositiveFloat
    """The generator's learning rate. The discriminator gets half."""
    amount: float = Field(gt=0, le=100)
    """How many images to generate, as a multiple of the training set's size."""
    truncation: float = Field(gt=0, le=1)
    """Scales the latent noise when generating. Lower is cleaner and less varied."""
    feature_network: str
    """The timm network whose features are used for FID and KID."""
    pretrained: bool
    """Use published weights for feature_network."""


class ClassifierSettings(Supervised):
    network: Component | None = None
    """Your network's class, in place of backbones and a head."""
    backbones: Names = Field(min_length=1)
    """timm names, hf-hub:OWNER/NAME, local-dir:FOLDER, transformers:NAME, or cervixnet."""
    weights: Path | None = None
    """A local file of the backbone's pretrained weights."""
    ensemble: Literal["vote", "mean", "concat"]
    """How to combine backbones: majority vote, mean probability, or concatenated features."""
    head: Literal["linear", "mlp"]
    """The head on the backbone's pooled features."""
    neck: Literal["none", "csp", "sppf", "csp_sppf"]
    """CASPNet's blocks, between the backbone and the head."""
    timm_options: dict[str, str] | None
    """Further arguments for timm.create_model."""
    frozen: bool
    """Train only the head, on features that are computed once."""
    depth: NonNegativeInt | None
    """Keep only this many of a vision transformer's first blocks."""
    tuned_blocks: PositiveInt | None
    """Train only this many of a vision transformer's last blocks."""
    size: Side | None
    """The side, in pixels, that images are resized to. null is the backbone's own."""
    pooling: Literal["own", "mean"]
    """The backbone's own pooling, such as its class token, or the mean of its last feature map."""
    learning_rate: PositiveFloat | None
    """The peak learning rate. null chooses one for the kind of backbone."""
    label_smoothing: float = Field(ge=0, lt=1)
    """Label smoothing, for cross_entropy and focal."""
    loss: Literal["cross_entropy", "focal"] | Component
    """A loss's name, or your own class."""
    balanced: bool
    """Sample each class, of each dataset, equally often."""
    mixup: float = Field(ge=0, le=0.5)
    """The largest weight that mixup gives the second sample. 0 turns it off."""
    layer_decay: float = Field(gt=0, le=1)
    """Each block of a vision transformer gets this fraction of the next one's learning rate."""
    turn_from: float = Field(default=0, ge=0, le=0.5)
    """Use test-time augmentation only on images whose p_abnormal is at least this."""
    background: Literal["blank", "faded"] = "blank"
    """What the roi variants show around the cell: black, or a background that fades to black."""
    close_up: bool = False
    """Also train each network on a square of a fixed size around the nucleus, and average."""
    measurements: bool
    """Combine the network with measurements of the predicted cell and nucleus."""
    crop_size: bool
    """Combine the network with the area and elongation of the cell's image."""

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
    """Attention networks in the ensemble. Each is validated on its own inner fold."""
    width: PositiveInt
    """Hidden units of each attention network."""
    dilution: NonNegativeFloat
    """In training, add up to this many tiles from normal slides for each of a slide's own."""
    learning_rate: PositiveFloat
    """The peak learning rate."""
    weight_decay: NonNegativeFloat
    """The optimiser's weight decay."""
    model: Path | None = None
    """A saved screening model, whose cells also inform the slide's grade."""
    cells: bool = True
    """Also train on the dataset's marked cells, if it has any."""
    clinical: Names | None = None
    """The sheet's columns that also inform the grade, or none. By default age and HPV results."""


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
    """The pipeline's name, as recorded in config.yaml. The command's NAME overrides it."""
    data: DataSettings = DataSettings()
    split: Path | None = None
    """A split.csv to use instead of making one."""
    new_rows: Literal["omit", "learn"] | None = None
    """What to do with samples that split does not list. By default omit, or learn with init."""
    init: Path | None = None
    """A saved model to continue training from."""
    folds: int = Field(default=1, ge=1, le=100)
    """Cross-validate over this many grouped folds."""
    test_share: float = Field(default=0.2, ge=0.02, le=0.5)
    """The test set's share of the samples, rounded to 1/2, 1/3, 1/4 and so on."""
    val_share: float = Field(default=0.16, ge=0.02, le=0.4)
    """The validation set's approximate share of all samples."""
    repeats: int = Field(default=1, ge=1, le=100)
    """Train this many times, with consecutive seeds."""
    seed: int = Field(default=0, ge=0, lt=2**31)
    """The random seed of the split and the training."""
    sensitivity: float = Field(default=0.95, gt=0, le=1)
    """The sensitivity that the flagging threshold must reach on the validation set."""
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
    """Loggers beside W&B: csv, tensorboard, or a Lightning logger's class."""
    cuda_graphs: bool = False
    """On one GPU, replay each step as a CUDA graph, and compile long stages."""
    store: Path | None = None
    """The cache of stage results, which runs can share. By default RUN/stages."""
    wandb: WandbSettings = WandbSettings()

    def recipe(self, exclude: Collection[str] = ()) -> dict[str, Any]:
        """The settings that shape a result, without a path or a name from the user's data."""
        paths = ("data", "model", "weights")
        sections = {name: v.recipe(paths) for name, v in self if isinstance(v, Section)}
        aside = {"data", "split", "store", "wandb", "logger", "cuda_graphs", *exclude}
        aside |= {"new_rows", "init"}
        return super().recipe(aside) | sections
