"""`cervai fit`, `validate` and `test`: one task, through LightningCLI."""

import warnings
from pathlib import Path
from typing import Any

from lightning import Trainer
from lightning.pytorch.cli import LightningArgumentParser, LightningCLI

from cervai import hardware
from cervai.config.recipes import EXPERIMENTS, find_recipe
from cervai.data.loading.datamodules import AnyDataModule
from cervai.errors import InputError
from cervai.tasks import classification, gan, segmentation
from cervai.tasks.base import Task
from cervai.training.process_group import SharedBatchNorm

# Importing the tasks is what lets a config name them without their module.
TASKS = (classification.ClassificationTask, gan.GANTask, segmentation.SegmentationTask)


class TaskCLI(LightningCLI):
    @staticmethod
    def subcommands() -> dict[str, set[str]]:
        return {k: v for k, v in LightningCLI.subcommands().items() if k != "predict"}

    def add_arguments_to_parser(self, parser: LightningArgumentParser) -> None:
        for name in ("classes", "regions", "size"):
            parser.link_arguments(f"data.{name}", f"model.init_args.{name}", apply_on="instantiate")

    def instantiate_trainer(self, **options: Any) -> Trainer:
        given = self.config_init[self.subcommand].trainer
        if given.sync_batchnorm:
            options |= {
                "sync_batchnorm": False,
                "plugins": [*(given.plugins or ()), SharedBatchNorm()],
            }
        return super().instantiate_trainer(**options)

    def _parse_ckpt_path(self) -> None:
        """Lightning would let a checkpoint's values beat the flags. The tasks refuse a mismatch."""

    def before_instantiate_classes(self) -> None:
        if self.subcommand != "fit" and not self.config[self.subcommand].get("ckpt_path"):
            raise InputError(
                f"`cervai {self.subcommand}` needs trained weights. Add --ckpt_path FILE."
            )


def _with_shipped_configs(arguments: list[str]) -> list[str]:
    def found(name: str) -> str:
        return name if Path(name).is_file() else str(find_recipe(name, EXPERIMENTS / "tasks"))

    return [
        found(word) if before in ("--config", "-c") else word
        for before, word in zip(["", *arguments], arguments, strict=False)
    ]


def run_task(arguments: list[str]) -> None:
    hardware.keep_freed_memory()
    warnings.filterwarnings("ignore", "LightningCLI's args parameter")
    try:
        TaskCLI(
            Task,
            AnyDataModule,
            subclass_mode_model=True,
            subclass_mode_data=True,
            seed_everything_default=0,
            trainer_defaults={
                "accelerator": hardware.device().type,
                "devices": 1,
                "precision": hardware.training_precision(),
                "default_root_dir": "runs",
            },
            auto_configure_optimizers=False,
            parser_kwargs={"prog": "cervai"},
            args=_with_shipped_configs(arguments),
        )
    except ValueError as error:
        # jsonargparse wraps whatever is raised while it builds the data and the model.
        cause: BaseException | None = error
        while cause and not isinstance(cause, InputError):
            cause = cause.__cause__ or cause.__context__
        raise cause or InputError(str(error)) from None
