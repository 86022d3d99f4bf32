"""The arguments of `cervai fit`, before LightningCLI reads them.

A task's short keys, such as `backbones`, are moved to the part that takes them. Configs and
checkpoints of 0.3.0 have only those.
"""

import json
from collections.abc import Iterator
from dataclasses import dataclass, field
from pathlib import Path
from typing import Any

import yaml

from cervai import data, tasks
from cervai.components import import_object
from cervai.config.recipes import EXPERIMENTS, find_recipe
from cervai.errors import InputError
from cervai.tasks.base import Task

# What a task has until other parts are named.
USUAL_PARTS: dict[Any, dict[str, Any]] = {
    tasks.ClassificationTask: {
        "network": "cervai.models.classifier.Classifier",
        "loss": "cervai.tasks.losses.CrossEntropy",
    },
    tasks.SegmentationTask: {
        "network": "cervai.models.segmenter.Segmenter",
        "loss": "cervai.tasks.losses.DiceBCE",
    },
    tasks.FindingTask: {"network": "cervai.models.finder.FinderNetwork"},
    tasks.GANTask: {
        "generator": "cervai.models.gan.Generator",
        "generator.width": 8,
        "discriminator": "cervai.models.gan.Discriminator",
        "discriminator.width": 32,
        "encoder": "cervai.models.gan.NoiseEncoder",
    },
}
NETWORKS = ("network", "generator", "discriminator", "encoder")
OF_THE_NETWORK = (
    *("architecture", "backbones", "depth", "encoder", "frozen", "head", "neck", "pooling"),
    *("pretrained", "size", "timm_options", "tuned_blocks", "weights", "width"),
)
SHORT_KEYS = {key: f"network.{key}" for key in OF_THE_NETWORK} | {
    "label_smoothing": "loss.label_smoothing",
    "drop_path": "network.timm_options.drop_path_rate",
}
SHORT_GAN_KEYS = {key: f"generator.{key}" for key in ("width", "residual", "size")} | {
    "discriminator_width": "discriminator.width"
}


def in_full(task: Any, key: str, value: Any) -> dict[str, Any]:
    """One of the model's dotted keys, with its value, as the task takes it."""
    if task not in USUAL_PARTS:
        return {key: value}
    if key == "drop_path":
        return {} if str(value) in ("0", "0.0") else {SHORT_KEYS[key]: str(value)}
    if key == "loss" and isinstance(value, str) and value in getattr(task, "named_losses", ()):
        return {key: f"cervai.tasks.losses.{task.named_losses[value].__name__}"}
    short = SHORT_GAN_KEYS if task is tasks.GANTask else SHORT_KEYS
    first = key.partition(".")[0].removesuffix("+")
    return {short.get(first, first) + key.removeprefix(first): value}


def dotted(value: Any, key: str = "") -> Iterator[tuple[str, Any]]:
    """Nested values by their dotted keys. A part's own key holds its class_path."""
    if not isinstance(value, dict):
        yield key, list(value) if isinstance(value, tuple) else value
        return
    for name, member in sorted(value.items(), key=lambda pair: pair[0] != "class_path"):
        is_frame = name in ("class_path", "init_args")
        yield from dotted(member, key if is_frame else f"{key}.{name}".removeprefix("."))


def _read(text: str, folder: Path = Path()) -> Any:
    """A YAML file, or YAML itself."""
    is_file = text.endswith((".yaml", ".yml", ".json")) and (folder / text).is_file()
    try:
        return yaml.safe_load((folder / text).read_bytes() if is_file else text)
    except yaml.YAMLError as error:
        raise InputError(f"{text} is not valid YAML: {error}") from error


def _named(class_path: str, package: Any) -> Any:
    """None for a short name that only LightningCLI can place."""
    return import_object(class_path) if "." in class_path else getattr(package, class_path, None)


def derives(kind: Any, base: type) -> bool:
    return isinstance(kind, type) and issubclass(kind, base)


def _network(written: Any) -> Any:
    name = dict(dotted(written)).get("")
    usual = (str(path) for parts in USUAL_PARTS.values() for path in parts.values())
    return name and _named(next((path for path in usual if path.endswith(f".{name}")), name), None)


@dataclass
class Arguments:
    """`words` are for LightningCLI. The rest is what they name, once all have been added."""

    averages_maps: bool = False  # As every classifier of 0.3.0 did.
    words: list[str] = field(default_factory=list)
    task: Any = None
    data: Any = None
    networks: dict[str, Any] = field(default_factory=dict)

    def add(self, flag: str, value: str) -> None:
        section, _, key = flag.removeprefix("--").replace(".init_args.", ".").partition(".")
        if flag in ("--config", "-c"):
            self._add_config(value if "{" in value else find_recipe(value, EXPERIMENTS / "tasks"))
        elif section == "model" and key and key != "class_path":
            self._add_to_model(key, value)
        else:
            if section in ("model", "data") and key != "help":
                self._notice(section, _read(value) if key in ("", "class_path") else {})
            self.words.append(f"{flag}={value}")

    def _add_to_model(self, key: str, value: Any) -> None:
        for full, given in in_full(self.task, key, value).items():
            if full in NETWORKS and derives(self.task, Task):
                self.networks[full] = _network(_read(str(given)))
            text = given if isinstance(given, str) else json.dumps(given)
            if text == "null" and full.count(".") == 1:  # jsonargparse would make it "None".
                full, name = full.split(".")
                text = json.dumps({"init_args": {name: None}})
            self.words.append(f"--model.{full}={text}")

    def _notice(self, section: str, value: Any) -> None:
        given = dict(dotted(value))
        if section == "data":
            self.data = (
                _named(given[""], data) if given.get("") else self.data or data.AnyDataModule
            )
            return
        if given.get("") and (task := _named(given[""], tasks)) is not self.task:
            self.task, self.networks = task, {}
            self.words.append(f"--model={given['']}")
            for key, part in USUAL_PARTS.get(task, {}).items():
                self._add_to_model(key, part)
            if self.averages_maps and task is tasks.ClassificationTask:
                self._add_to_model("pooling", "mean")
        for name in given.keys() & {*NETWORKS} if derives(self.task, Task) else ():
            if in_full(self.task, name, None) == {name: None}:  # A segmenter's encoder is a name.
                self.networks[name] = _network(given[name])

    def _add_config(self, source: Path | str) -> None:
        config = _read(source) if isinstance(source, str) else _read(source.read_text("utf-8"))
        if not isinstance(config, dict):
            raise InputError(f"{source} is not a config. Write sections such as model: and data:.")
        before = json.dumps(config, default=str)
        config = json.loads(before.replace("cervai.data.datamodules.", "cervai.data."))
        model = config.get("model") if isinstance(config.get("model"), dict) else {}
        options = model.get("init_args", model) or {}
        self.averages_maps |= "drop_path" in options  # Stored by 0.3.0.
        for section in ("model", "data"):
            if value := config.get(section):
                folder = Path(source).parent
                self._notice(section, _read(value, folder) if isinstance(value, str) else value)
        short = [k for k, v in options.items() if in_full(self.task, k, v) != {k: v}]
        moved = {key: options.pop(key) for key in sorted(short, key=lambda k: k == "drop_path")}
        # A file is read with its own folder as the base of the files that it names.
        after = json.dumps(config)
        self.words.append(f"--config={source if after == before else after}")
        for key, value in moved.items():
            self._add_to_model(key, value)


def pairs(words: list[str]) -> Iterator[tuple[str, str | None]]:
    """Each flag with its value. A command, or a flag such as --help, has none."""
    rest = list(words)
    while rest:
        flag, equals, value = rest.pop(0).partition("=")
        if not equals and flag.startswith("-") and rest and not rest[0].startswith("--"):
            equals, value = "=", rest.pop(0)
        yield flag, value if equals else None
