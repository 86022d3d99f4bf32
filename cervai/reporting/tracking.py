"""Weights & Biases. Offline unless asked, and without images or file names unless asked again."""

from collections.abc import Iterator, Mapping, Sequence
from contextlib import contextmanager
from dataclasses import dataclass
from pathlib import Path
from typing import TYPE_CHECKING, Any

import pandas as pd

from cervai.config.settings import WandbSettings
from cervai.errors import InputError
from cervai.reporting.wording import all_scores

if TYPE_CHECKING:  # Otherwise imported where it is used, as it takes a second.
    import wandb

# Left on, W&B records the command line, console output, paths and host, and asks the network
# which cloud it runs in.
PRIVATE: dict[str, Any] = {
    "console": "off",
    "silent": True,
    "host": "cervai",
    "save_code": False,
    "disable_code": True,
    "disable_git": True,
    "sagemaker_disable": True,
    "x_disable_meta": True,
    "x_disable_stats": True,
    "x_disable_machine_info": True,
    "x_save_requirements": False,
}


def require_login() -> None:
    import wandb

    try:
        logged_in = wandb.login(prompt=False)
    except wandb.Error as error:
        raise InputError(f"W&B cannot be reached with your key ({error}).") from error
    if not logged_in:
        raise InputError("W&B has no API key. Run `wandb login`, or set WANDB_API_KEY.")


class Job:
    """One W&B run, or nothing when tracking is disabled."""

    def __init__(self, run: "wandb.Run | None", images: bool) -> None:
        self.run, self.images, self._logged = run, images, 0

    def follow(self, history: Sequence[Mapping[str, float]]) -> None:
        """Log the epochs that are new, which for a resumed or reused stage is all of them."""
        for epoch in history[self._logged :] if self.run else ():
            self.log(epoch)
        self._logged = len(history)

    def log(self, values: Mapping[str, Any]) -> None:
        if self.run:
            self.run.log(dict(values))

    def summarise(self, values: Mapping[str, Any]) -> None:
        if known := {name: value for name, value in values.items() if value is not None}:
            self.log(known)

    def table(self, name: str, table: pd.DataFrame) -> None:
        if self.run:
            import wandb

            self.log({name: wandb.Table(dataframe=table)})

    def picture(self, name: str, path: Path) -> None:
        if self.run and self.images:
            import wandb

            self.log({name: wandb.Image(str(path))})


@dataclass(frozen=True)
class Tracker:
    settings: WandbSettings
    folder: Path
    group: str
    config: Mapping[str, Any]

    @contextmanager
    def job(self, kind: str, fold: int | None = None, seed: int | None = None) -> Iterator[Job]:
        if self.settings.mode == "disabled":
            yield Job(None, False)
            return
        import wandb

        place = {"fold": fold} if seed is None else {"fold": fold, "seed": seed}
        run = wandb.init(
            mode=self.settings.mode,
            project=self.settings.project,
            entity=self.settings.entity,
            dir=self.folder,
            group=self.group,
            job_type=kind,
            name=f"{self.group} {kind}" + ("" if fold is None else f" fold {fold} seed {seed}"),
            config={**self.config, **place},
            reinit="create_new",
            settings=wandb.Settings(**PRIVATE),
        )
        status = 1
        try:
            run.define_metric("train/*", step_metric="epoch")
            run.define_metric("val/*", step_metric="epoch")
            yield Job(run, self.settings.images)
            status = 0
        finally:
            run.finish(status)

    def scores(self, metrics: Mapping[str, Any], predictions: pd.DataFrame, run: Path) -> None:
        with self.job("score") as job:
            job.summarise(
                {
                    f"test/{name}{suffix}": estimate[part]
                    for name, estimate in all_scores(metrics).items()
                    for part, suffix in (("value", ""), ("low", "_low"), ("high", "_high"))
                }
            )
            if job.run and self.settings.images:
                import wandb

                job.table("test/predictions", predictions)
                page = (run / "report.html").read_text(encoding="utf-8")
                job.log({"test/report": wandb.Html(page, inject=False, data_is_not_path=True)})
