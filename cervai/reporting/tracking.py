"""Weights & Biases. Offline unless asked, and without images or file names unless asked again."""

import os
from collections import Counter
from collections.abc import Iterator, Mapping, Sequence
from contextlib import ExitStack, contextmanager
from pathlib import Path
from typing import TYPE_CHECKING, Any, Self

import pandas as pd

from cervai.config.settings import WandbSettings
from cervai.errors import InputError
from cervai.evaluation.validation import validation_scores
from cervai.reporting.sweep import in_sweep, trial_folder, trial_id
from cervai.reporting.wording import all_scores

if TYPE_CHECKING:  # Otherwise imported where it is used, as it takes a second.
    import wandb

__all__ = ["Job", "Tracker", "in_sweep", "require_login", "require_ready", "trial_folder"]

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


def _mode(settings: WandbSettings) -> Any:
    """Whoever starts an agent has asked to go online."""
    if in_sweep() and settings.mode != "disabled":
        return os.environ.get("WANDB_MODE") or "online"
    return settings.mode


def require_ready(settings: WandbSettings, runs: int = 1) -> None:
    """Stop before any work if these many pipeline runs could not be tracked."""
    if in_sweep() and runs > 1:
        raise InputError("A sweep's trial has one score. Name one pipeline in the sweep's command.")
    if _mode(settings) == "online":
        require_login()


def _start_service(folder: Path) -> None:
    """W&B's background process logs to the user's cache, unless its environment names another."""
    from wandb.sdk import wandb_setup

    session = wandb_setup.singleton()
    _ = session.settings  # Read now, or W&B would warn that the environment has changed.
    with ExitStack() as restore:
        if "WANDB_CACHE_DIR" not in os.environ:
            os.environ["WANDB_CACHE_DIR"] = str(folder.absolute())  # It adds wandb/logs.
            restore.callback(os.environ.pop, "WANDB_CACHE_DIR")
        session.ensure_service()


class Job:
    """What one stage logs to, or nothing when tracking is disabled. Keys get the `prefix`."""

    def __init__(self, run: "wandb.Run | None", images: bool, prefix: str = "") -> None:
        self.run, self.images, self.prefix, self._logged = run, images, prefix, 0
        if run:
            for curves in ("train/*", "val/*"):
                run.define_metric(prefix + curves, step_metric=f"{prefix}epoch")

    def follow(self, history: Sequence[Mapping[str, float]]) -> None:
        """Log the epochs that are new, which for a resumed or reused stage is all of them."""
        for epoch in history[self._logged :] if self.run else ():
            self.log(epoch)
        self._logged = len(history)

    def log(self, values: Mapping[str, Any]) -> None:
        if self.run:
            self.run.log({self.prefix + name: value for name, value in values.items()})

    def summarise(self, values: Mapping[str, Any]) -> None:
        if known := {name: value for name, value in values.items() if value is not None}:
            self.log(known)

    def table(self, name: str, table: pd.DataFrame) -> None:
        if self.run:
            import wandb

            wandb.Table.MAX_ROWS = max(wandb.Table.MAX_ROWS, len(table))  # It drops the rest.
            media = wandb.Table(dataframe=table)
            # Unbound, it would also become an artifact, which waits in the user's home folder
            # under an absolute path, and is lost when the run is copied.
            media.bind_to_run(self.run, self.prefix + name, "summary")
            self.log({name: media})

    def picture(self, name: str, path: Path) -> None:
        if self.run and self.images:
            import wandb

            self.log({name: wandb.Image(str(path))})


class Tracker:
    """Gives each job a W&B run or, in a sweep, all of them the trial's one run.

    `scores` ends that run. Use `with`, so that a failure before then ends it too.
    """

    def __init__(
        self, settings: WandbSettings, folder: Path, group: str, config: Mapping[str, Any]
    ) -> None:
        self.settings, self.folder, self.group, self.config = settings, folder, group, config
        self._trial: wandb.Run | None = None
        self._closing = ExitStack()
        self._jobs: Counter[str] = Counter()

    def __enter__(self) -> Self:
        return self

    def __exit__(self, *failure: Any) -> None:
        self._closing.__exit__(*failure)

    @contextmanager
    def _run(self, kind: str, config: Mapping[str, Any], **identity: Any) -> Iterator["wandb.Run"]:
        import wandb

        _start_service(self.folder)
        run = wandb.init(
            mode=_mode(self.settings),
            dir=self.folder.absolute(),  # The background process may have another working folder.
            group=self.group,
            job_type=kind,
            config=dict(config),
            reinit="create_new",
            settings=wandb.Settings(**PRIVATE, symlink=False),
            **identity,
        )
        logs, status = Path(run.settings.log_dir), 1
        try:
            yield run
            status = 0
        finally:
            run.finish(status)
            # A link by absolute path, at which a later copy of the folder would fail.
            (logs / "debug-core.log").unlink(missing_ok=True)

    def _trial_run(self) -> "wandb.Run":
        """The agent's environment gives its id, project and entity."""
        import wandb

        if self._trial is None and wandb.run and wandb.run.id == trial_id():
            self._trial = wandb.run  # The user's function opened it, to read its parameters.
            self._trial.config.setdefaults(dict(self.config))
        elif self._trial is None:
            self._trial = self._closing.enter_context(self._run("trial", self.config))
        return self._trial

    @contextmanager
    def job(self, kind: str, fold: int | None = None, seed: int | None = None) -> Iterator[Job]:
        place = {"fold": fold} if seed is None else {"fold": fold, "seed": seed}
        if _mode(self.settings) == "disabled":
            yield Job(None, False)
        elif in_sweep():
            self._jobs[kind] += 1
            stage = kind if self._jobs[kind] == 1 else f"{kind}-{self._jobs[kind]}"
            job = Job(self._trial_run(), self.settings.images, f"{stage}/")
            job.summarise(place)
            yield job
        else:
            from wandb.sdk.lib.runid import generate_id

            name = f"{self.group} {kind}" + ("" if fold is None else f" fold {fold} seed {seed}")
            where = self.settings.model_dump(include={"project", "entity"})
            # With an id of its own, since a WANDB_RUN_ID would give every job the same.
            config = {**self.config, **place}
            with self._run(kind, config, id=generate_id(), name=name, **where) as run:
                yield Job(run, self.settings.images)

    def scores(self, metrics: Mapping[str, Any], predictions: pd.DataFrame, run: Path) -> None:
        """A sweep's trial gets no test score, so that nobody tunes on it."""
        if _mode(self.settings) == "disabled":
            return
        validation = {f"validation/{name}": v for name, v in validation_scores(metrics).items()}
        if in_sweep():
            self._trial_run().log(validation)
            self._closing.close()
            return
        with self.job("score") as job:
            test = {
                f"test/{name}{suffix}": estimate[part]
                for name, estimate in all_scores(metrics).items()
                for part, suffix in (("value", ""), ("low", "_low"), ("high", "_high"))
            }
            job.summarise(validation | test)
            if self.settings.images:
                import wandb

                job.table("test/predictions", predictions)
                page = (run / "report.html").read_text(encoding="utf-8")
                job.log({"test/report": wandb.Html(page, inject=False, data_is_not_path=True)})
