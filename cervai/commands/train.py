"""`cervai pipeline` and `cervai.train`: from a dataset to scored, saved models."""

from collections.abc import Collection, Mapping, Sequence
from dataclasses import replace
from functools import partial
from pathlib import Path
from typing import Any

from cervai.commands.compare import compare_runs
from cervai.commands.results import PathLike, Run, Runs, trusted
from cervai.config.recipes import asked_keys, given_keys, load_settings
from cervai.config.settings import Settings
from cervai.console import quietly, say
from cervai.data.loading.datamodules import AnyDataModule
from cervai.errors import InputError
from cervai.files import require_outside
from cervai.outputs import exclusive
from cervai.pipelines import choose, kind_of
from cervai.pipelines.base import Pipeline
from cervai.pipelines.checks import try_networks
from cervai.pipelines.preparation import prepare
from cervai.pipelines.rounds import open_start
from cervai.pipelines.run_folder import RunFolder
from cervai.pipelines.runner import Runner
from cervai.pipelines.variants import VARIANTS
from cervai.reporting import tracking
from cervai.reporting.summary import print_summary
from cervai.reporting.sweep import trial_settings
from cervai.store import Store
from cervai.training.build_networks import suited
from cervai.training.process_group import lead_or_help


def train(
    name: str,
    data: PathLike | AnyDataModule | None = None,
    *,
    out: PathLike,
    config: PathLike = "quick",
    settings: Mapping[str, Any] | None = None,
    callbacks: Sequence[Any] = (),
    logger: Any = None,
    demo: bool = False,
    devices: int | None = None,
    trust: str | Collection[str] = (),
    quiet: bool = False,
) -> Run | Runs:
    """Train, score and save a pipeline. Called again, it resumes, or returns the finished run.

    Args:
        name: A pipeline, such as `res_dcgan_roi`. `all`, or several with commas, give `Runs`.
        data: A dataset's folder or manifest, or one of cervai's DataModules.
        out: The run's folder.
        config: A shipped recipe, or a YAML file.
        settings: Keys as on the command line, such as `{"classifier.epochs": 3}`. Your own
            network, loss, optimiser or transform may be given as an object.
        callbacks: Lightning callbacks, for every stage.
        logger: `csv`, `tensorboard` or a Lightning logger, or a list of those, beside W&B.
        demo: Train on synthetic cells.
        devices: The number of GPUs, or of CPU processes.
        trust: Modules that a saved segmenter may import.
        quiet: Print nothing.
    """
    names, module = choose(name), data if isinstance(data, AnyDataModule) else None
    direct = {"data.path": data, "callbacks": callbacks, "logger": logger, "data.demo": demo}
    direct |= _settings_of(module) if module else {}
    overrides = _joined(
        trial_settings(settings or {}), {key: value for key, value in direct.items() if value}
    )
    chosen = load_settings(str(config), overrides, names[0])
    out, modules = Path(out).expanduser(), set(trusted(trust))
    store, out = Store(chosen.store or out / "stages"), tracking.trial_folder(out)
    pipelines = [
        kind_of(each)(each, chosen.model_copy(update={"pipeline": each}), store, modules)
        for each in names
    ]
    keys = given_keys(overrides), asked_keys(str(config), overrides)
    with quietly(quiet):
        lead_or_help(devices, partial(_run, pipelines, module, out, *keys))
    if len(names) == 1:
        return Run(out, modules)
    return Runs({each: Run(out / each, modules) for each in names})


def _settings_of(module: AnyDataModule) -> dict[str, Any]:
    if unused := module.loading_choices():
        raise InputError(
            f"Each stage has its own {unused[0]}. Give it as a setting, such as "
            f"classifier.{unused[0]}, and not to the DataModule."
        )
    options = module.options.model_dump(exclude_defaults=True)
    own = {"data.path": module.locate(), "split": module.split_file, "seed": module.seed}
    return own | {f"data.{key}": value for key, value in options.items()}


def _joined(settings: Mapping[str, Any], direct: dict[str, Any]) -> dict[str, Any]:
    given = given_keys(settings)
    if twice := set(given) & set(direct):
        raise InputError(f"{min(twice)} is given twice. Keep one.")
    if {"data.path", "data.demo"} <= {*set(given) - {"data.demo"}, *direct}:
        raise InputError("Give either --data or --demo, not both.")
    return {**settings, **direct}


def _require_free(settings: Settings, out: Path, store: Path, several: bool) -> None:
    if (settings.data.path is None) != settings.data.demo:
        raise InputError("Give either a dataset with --data PATH, or --demo for synthetic cells.")
    read = (settings.data.path, settings.data.masks, settings.data.marks, settings.segmenter.data)
    for data in (*filter(None, read), *(path for path, _ in settings.data.further)):
        for written in (out, store):
            require_outside(written, data)
    if several and RunFolder(out).state():
        raise InputError(f"{out} holds a single run. Give --out a new folder.")
    if not (several and any(RunFolder(out / name).state() for name in VARIANTS)):
        RunFolder(out).require_free()


def _source(pipeline: Pipeline, module: AnyDataModule | None, out: Path) -> AnyDataModule:
    settings = pipeline.settings
    # Where masks are borrowed, those are the ones that data.mask_values describes.
    options = settings.data.model_copy(
        update={"mask_values": None} if settings.segmenter.data else {}
    )
    if module:
        return module.with_options(options)
    path = settings.data.path or out / "demo-cells"
    if settings.data.demo and not (path / "manifest.csv").exists():  # It is written last.
        pipeline.write_demo(path)
    return AnyDataModule(path, options=options)


def _run(
    pipelines: list[Pipeline],
    module: AnyDataModule | None,
    out: Path,
    given: Collection[str],
    asked: Collection[str],
) -> None:
    """One pipeline fills `out`. Several get a folder each, share their stages, and are compared."""
    start = None
    if init := pipelines[0].settings.init:
        start = open_start(init, pipelines[0].trust, given, out)
        pipelines = [replace(p, settings=start.describing(p.settings, asked)) for p in pipelines]
    first, several = pipelines[0], len(pipelines) > 1
    settings = first.settings
    _require_free(settings, out, first.store.root, several)
    tracking.require_ready(settings.wandb, len(pipelines))
    # Bad data must leave no folder behind, but the demo is drawn into it.
    prepared = partial(prepare, pipelines, given=given, start=start)
    data = None if settings.data.demo else prepared(_source(first, module, out))
    with exclusive(out):
        data = data or prepared(_source(first, module, out))
        members = (start and start.members(settings.classifier, asked)) or [
            suited(settings.classifier, each, asked) for each in settings.classifier.members
        ]
        runners = [
            Runner(each, data, members, RunFolder(out / each.name if several else out))
            for each in pipelines
        ]
        done = [r.run.holds_finished(r.pipeline.settings, r.data_key) for r in runners]
        sections = dict.fromkeys(name for each in pipelines for name in each.sections(data))
        if not all(done) or any(getattr(getattr(settings, s), "network", None) for s in sections):
            first.trust.update(try_networks(settings, members, sections, data))
        for runner, finished in zip(runners, done, strict=True):
            if finished:
                say(f"\n{runner.pipeline.name} is already finished in {runner.run.path}.")
                runner.revisit()
            else:
                runner.train()
            if not tracking.in_sweep():  # Nobody is to tune on test scores.
                print_summary(runner.run.metrics(), runner.run.path)
        if several:
            compare_runs([each.run.path for each in runners], out / "comparison", settings.wandb)
