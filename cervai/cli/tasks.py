"""`cervai fit`, `validate` and `test`: any LightningModule, through LightningCLI."""

import inspect
import sys
import warnings
from functools import partial
from pathlib import Path
from typing import Any

import torch
from lightning import LightningModule, Trainer
from lightning.pytorch.cli import LightningArgumentParser, LightningCLI

from cervai import cpu, hardware
from cervai.cli.task_arguments import Arguments, derives, dotted, in_full, pairs
from cervai.commands.fit import save_fitted, why_no_model
from cervai.components import Component, import_object, users_code
from cervai.console import say
from cervai.data.loading.datamodules import AnyDataModule
from cervai.errors import InputError
from cervai.models.own import COUNTS
from cervai.tasks import FindingTask, SegmentationTask
from cervai.tasks.base import OBJECTS, SupervisedTask, Task
from cervai.training.process_group import SharedBatchNorm

# They say where training starts, or how it is scored, and not what the weights mean.
FREE_KEYS = ("pretrained", "weights", "abnormal", "metrics")


def _default(owner: Any, name: str, otherwise: Any = None) -> Any:
    parameter = inspect.signature(owner).parameters.get(name)
    return otherwise if not parameter or parameter.default is parameter.empty else parameter.default


def _is_flat(checkpoint: dict[str, Any]) -> bool:
    """Whether 0.3.0 made it."""
    return "drop_path" in checkpoint.get("hyper_parameters", ())


def _load_if_alike(model: LightningModule, checkpoint: dict[str, Any]) -> None:
    saved: dict[str, Any] = {"network.pooling": "mean"} if _is_flat(checkpoint) else {}
    for key, value in dotted(dict(checkpoint.get("hyper_parameters", {}))):
        saved |= in_full(type(model), key, value)
    given = dict(dotted(dict(model.hparams)))
    for key, value in given.items():
        part, _, name = key.rpartition(".")
        if key.startswith("_") or {name, key.partition(".")[0]} & {*FREE_KEYS}:
            continue
        described = not part or (part in given and name not in ("regions", "size"))
        if key not in saved and saved and described:  # It was at its default.
            default = _default(import_object(given[part]) if part else type(model), name, value)
            saved |= dotted(default, key) if part or name not in OBJECTS else {}
        if saved.get(key, value) != value:
            raise InputError(
                f"The checkpoint was made with {key} {saved[key]}, but the settings give {value}. "
                "Use the config.yaml that was saved with it."
            )
    type(model).on_load_checkpoint(model, checkpoint)


class TaskCLI(LightningCLI):
    def __init__(self, given: Arguments, **options: Any) -> None:
        self.given, self.is_task = given, derives(given.task, Task)
        self.has_cells = derives(given.data, AnyDataModule)
        super().__init__(
            LightningModule,
            AnyDataModule if given.data is AnyDataModule else None,
            subclass_mode_model=True,
            subclass_mode_data=True,
            auto_configure_optimizers=not self.is_task,
            args=given.words,
            **options,
        )

    @staticmethod
    def subcommands() -> dict[str, set[str]]:
        return {k: v for k, v in LightningCLI.subcommands().items() if k != "predict"}

    def add_arguments_to_parser(self, parser: LightningArgumentParser) -> None:
        """What the data knows, neither a task nor its networks need to be told."""
        # jsonargparse cannot link values into a task whose network comes from a function.
        by_function = any(map(inspect.isfunction, self.given.networks.values()))
        if by_function or not (self.is_task and self.has_cells):
            return

        def link(owner: Any, prefix: str, sources: dict[str, tuple[str, Any]]) -> None:
            for name in sorted(sources.keys() & inspect.signature(owner).parameters.keys()):
                source, compute = sources[name]
                target = f"model.init_args.{prefix}{name}"
                parser.link_arguments(f"data.{source}", target, compute, "instantiate")

        task = self.given.task
        link(task, "", {name: (name, None) for name in ("classes", "abnormal", "regions")})
        of_ours = {
            "classes": ("classes", len),
            "regions": ("regions", None),
            "size": ("size", None),
        }
        outputs: tuple[str, Any] = ("classes", (lambda _: 1) if derives(task, FindingTask) else len)
        if derives(task, SegmentationTask):
            outputs = ("regions", None)
        for part, network in self.given.networks.items():
            if network is not None:
                ours = network.__module__.startswith("cervai.")
                count = [name for name in COUNTS if name in inspect.signature(network).parameters]
                theirs = dict.fromkeys(count[:1], outputs)
                link(network, f"{part}.init_args.", of_ours if ours else theirs)

    def _dump_config(self) -> None:
        """Lightning writes linked values into init_args, which is absent if they are its all."""
        super()._dump_config()
        for part in self.given.networks if self.is_task else ():
            (self.config_dump["model"]["init_args"].get(part) or {}).setdefault("init_args", {})

    def _parse_ckpt_path(self) -> None:
        """Lightning would let a checkpoint's values beat the flags. A mismatch is refused."""

    def before_instantiate_classes(self) -> None:
        config = self.config[self.subcommand]
        if self.subcommand != "fit" and not config.get("ckpt_path"):
            raise InputError(
                f"`cervai {self.subcommand}` needs trained weights. Add --ckpt_path FILE."
            )
        if self.is_task and (optimizer := config.model.init_args.get("optimizer")):
            # Every argument has a value by now, so one that is at its default counts as not given.
            own, task = optimizer.init_args, config.model.init_args
            for key, name in (("learning_rate", "lr"), ("weight_decay", "weight_decay")):
                unset = name in own and own[name] == _default(
                    import_object(optimizer.class_path), name
                )
                if unset and task.get(key) != _default(self.given.task, key):
                    own[name] = task[key]

    def instantiate_trainer(self, **options: Any) -> Trainer:
        given = self.config_init[self.subcommand].trainer
        if given.sync_batchnorm:
            options |= {
                "sync_batchnorm": False,
                "plugins": [*(given.plugins or ()), SharedBatchNorm()],
            }
        return super().instantiate_trainer(**options)

    def after_instantiate_classes(self) -> None:
        model = self.model
        if self.is_task:  # Here, unlike in Python, its parts have plain descriptions.
            written = self.config_dump["model"].get("init_args", {})
            parts = {name: written[name] for name in OBJECTS if name in written}
            model._set_hparams(parts)
            model._hparams_initial.update(parts)
            if isinstance(parts.get("optimizer"), dict):  # A partial shows the task its rate.
                described = {key: parts["optimizer"][key] for key in ("class_path", "init_args")}
                model.make_optimizer = Component(**described).factory()
        model.on_load_checkpoint = partial(_load_if_alike, model)

    def after_fit(self) -> None:
        trainer, folder = self.trainer, self.trainer.log_dir  # Every process must ask for it.
        makes_model = (
            isinstance(self.model, SupervisedTask) and not self.config.fit.trainer.fast_dev_run
        )
        if not (makes_model and trainer.is_global_zero and folder):
            return
        if not self.has_cells:
            say("No model folder is made: that needs one of cervai's DataModules.")
            return
        if why := why_no_model(self.model, self.datamodule):
            say(f"No model folder is made: {why}")
            return
        if (best := Path(getattr(trainer.checkpoint_callback, "best_model_path", ""))).is_file():
            self.model.load_state_dict(torch.load(best, "cpu", weights_only=True)["state_dict"])
        save_fitted(self.model, self.datamodule, out=Path(folder))


def _arguments(words: list[str]) -> Arguments:
    given, checkpoint = Arguments(), dict(pairs(words)).get("--ckpt_path")
    if checkpoint and Path(checkpoint).is_file():
        with users_code(f"The checkpoint {checkpoint} cannot be read"):
            trusted = dict(pairs(words)).get("--weights_only", "") in ("false", "False")
            loaded = {} if trusted else torch.load(checkpoint, "cpu", weights_only=True, mmap=True)
        given.averages_maps = _is_flat(loaded)
    for flag, value in pairs(words):
        given.words.append(flag) if value is None else given.add(flag, value)
    return given


def run_task(words: list[str]) -> None:
    cpu.keep_freed_memory()
    warnings.filterwarnings("ignore", "LightningCLI's args parameter")
    sys.path.append(str(Path.cwd()))
    try:
        TaskCLI(
            _arguments(words),
            seed_everything_default=0,
            trainer_defaults={
                "accelerator": hardware.accelerator(),
                "devices": 1,
                "precision": hardware.training_precision(),
                "default_root_dir": "runs",
            },
            parser_kwargs={"prog": "cervai"},
        )
    except ValueError as error:
        # jsonargparse wraps whatever is raised while it builds the data and the model.
        cause: BaseException | None = error
        while cause and not isinstance(cause, InputError):
            cause = cause.__cause__ or cause.__context__
        raise cause or InputError(str(error)) from None
