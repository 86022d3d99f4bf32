"""Every setting of a pipeline. The defaults of the training sections are in `quick.yaml`."""

from pathlib import Path
from typing import Annotated, Any, Literal

from pydantic import Field, NonNegativeFloat, NonNegativeInt, PositiveFloat, PositiveInt

from cervai.data.options import DataOptions
from cervai.options import Names, Options

Side = Annotated[int, Field(ge=16, le=2048)]
NetworkSide = Annotated[int, Field(ge=64, le=2048, multiple_of=32)]
Turns = Annotated[int, Field(ge=1, le=4)]


class DataSettings(DataOptions):
    path: Path | None = None
    demo: bool = False
    also: Names = ()


class Training(Options):
    epochs: PositiveInt
    step_budget: PositiveInt | None
    epoch_steps: PositiveInt | None = None
    batch_size: int = Field(ge=2)

    def picked(self, *names: str) -> dict[str, Any]:
        return self.model_dump(mode="json", include=set(names))


class Supervised(Training):
    patience: PositiveInt | None
    augmentation: Literal["none", "turns", "colour", "full", "stain"]
    schedule: Literal["cosine", "one_cycle", "constant"]
    weight_decay: NonNegativeFloat
    pretrained: bool
    turns: Turns


class SegmenterSettings(Supervised):
    architecture: str
    encoder: str
    depth: int = Field(ge=3, le=5)
    width: PositiveInt
    size: NetworkSide
    loss: Literal["dice_bce", "jaccard"]
    learning_rate: PositiveFloat
    data: Path | None = None
    model: Path | None = None


class FinderSettings(Supervised):
    method: Literal["learned", "thresholds"] | None
    encoder: str
    width: PositiveInt
    zoom: float = Field(ge=0.1, le=2)
    size: NetworkSide
    learning_rate: PositiveFloat
    radius: PositiveFloat
    patches: PositiveInt


class GANSettings(Training):
    size: NetworkSide
    width: PositiveInt
    discriminator_width: int = Field(ge=2)
    residual: bool
    per_class: bool
    reconstruction: NonNegativeFloat
    learning_rate: PositiveFloat
    amount: float = Field(gt=0, le=100)
    truncation: float = Field(gt=0, le=1)
    feature_network: str
    pretrained: bool


class ClassifierSettings(Supervised):
    backbones: Names = Field(min_length=1)
    ensemble: Literal["vote", "mean", "concat"]
    head: Literal["linear", "mlp"]
    neck: Literal["none", "csp", "sppf", "csp_sppf"]
    timm_options: dict[str, str] | None
    frozen: bool
    depth: NonNegativeInt | None
    tuned_blocks: PositiveInt | None
    size: Side
    learning_rate: PositiveFloat | None
    label_smoothing: float = Field(ge=0, lt=1)
    loss: Literal["cross_entropy", "focal"]
    balanced: bool
    mixup: float = Field(ge=0, le=0.5)
    layer_decay: float = Field(gt=0, le=1)
    drop_path: float = Field(ge=0, lt=1)
    measurements: bool
    crop_size: bool

    @property
    def members(self) -> list[list[str]]:
        """The backbones of each network that is trained."""
        names = list(self.backbones)
        return [names] if self.ensemble == "concat" else [[name] for name in names]


class WandbSettings(Options):
    mode: Literal["offline", "online", "disabled"] = "offline"
    project: str = Field(default="cervai", pattern=r"^[^/\\#?%:]+$", max_length=128)
    entity: str | None = None
    images: bool = False


class Settings(Options):
    pipeline: str | None = None
    data: DataSettings = DataSettings()
    split: Path | None = None
    folds: int = Field(default=1, ge=1, le=100)
    test_share: float = Field(default=0.2, ge=0.02, le=0.5)
    val_share: float = Field(default=0.16, ge=0.02, le=0.4)
    repeats: int = Field(default=1, ge=1, le=100)
    seed: int = Field(default=0, ge=0, lt=2**31)
    sensitivity: float = Field(default=0.95, gt=0, le=1)
    lesions: Literal["morphology", "learned"] = "morphology"
    gan: GANSettings
    finder: FinderSettings
    segmenter: SegmenterSettings
    classifier: ClassifierSettings
    store: Path | None = None
    wandb: WandbSettings = WandbSettings()

    def recipe(self) -> dict[str, Any]:
        """The settings that shape a result, without a path or a name from the user's data."""
        private: Any = {
            **dict.fromkeys(("data", "split", "store", "wandb"), True),
            "segmenter": {"data", "model"},
        }
        return self.model_dump(mode="json", exclude=private)
