"""`cervai pipeline`: from a dataset to scored, saved models."""

import math
import shutil
from collections.abc import Collection
from itertools import product
from pathlib import Path
from typing import Any

from cervai import __version__
from cervai.commands.compare import compare_runs
from cervai.config.settings import Settings
from cervai.console import say
from cervai.data.demo import write_demo, write_demo_fields
from cervai.data.left_out import write_errors
from cervai.errors import InputError
from cervai.files import require_outside, write_json, write_text
from cervai.inference.finding import LearnedFinder
from cervai.inference.folder import load_model, save_model, verify_model
from cervai.inference.model import Model
from cervai.outputs import exclusive
from cervai.pipelines.cervigram_results import CervigramResults
from cervai.pipelines.checks import check_networks
from cervai.pipelines.fold import train_model
from cervai.pipelines.preparation import prepare
from cervai.pipelines.results import Results
from cervai.pipelines.run_data import RunData
from cervai.pipelines.run_folder import RunFolder
from cervai.pipelines.screening_results import ScreeningResults
from cervai.pipelines.stages import Stages
from cervai.pipelines.unused import idle_settings, refuse_idle
from cervai.pipelines.variants import VARIANTS, Variant, choose_variants
from cervai.reporting.methods import methods_paragraph
from cervai.reporting.model_card import model_card
from cervai.reporting.pages import write_scores_page
from cervai.reporting.summary import print_summary
from cervai.reporting.tracking import Tracker, WandbSettings, require_login
from cervai.store import Store

RESULTS = {"cells": Results, "fields": ScreeningResults, "cervigrams": CervigramResults}


def run_pipeline(
    names: str, settings: Settings, out: Path, given: Collection[str] = ()
) -> list[RunFolder]:
    """One variant fills `out`. Several get a folder each, share their stages, and are compared.

    `given` are the keys that must take effect.
    """
    variants = choose_variants(names)
    store = Store(settings.store or out / "stages")
    if (settings.data.path is None) != settings.data.demo:
        raise InputError("Give either a dataset with --data PATH, or --demo for synthetic cells.")
    read = (settings.data.path, settings.data.masks, settings.data.marks, settings.segmenter.data)
    for data in (*filter(None, read), *map(Path, settings.data.also)):
        for written in (out, store.root):
            require_outside(written, data)
    several = len(variants) > 1
    if several and RunFolder(out).state():
        raise InputError(f"{out} holds a single run. Give --out a new folder.")
    if not (several and any(RunFolder(out / name).state() for name in VARIANTS)):
        RunFolder(out).require_free()
    if settings.wandb.mode == "online":
        require_login()
    study = prepare(settings, variants, settings.data.path) if settings.data.path else None
    with exclusive(out):
        study = study or prepare(settings, variants, _demo_cells(out, variants[0]))
        refuse_idle(given, idle_settings(settings, variants, study))
        runs = {v: RunFolder(out / v.name if several else out) for v in variants}
        own = {v: settings.model_copy(update={"pipeline": v.name}) for v in variants}
        todo = [v for v in variants if not runs[v].holds_finished(own[v], study.key(v))]
        if todo:
            check_networks(settings, todo, study)
        for variant, run in runs.items():
            if variant in todo:
                _run_variant(variant, own[variant], study, store, run)
            else:
                say(f"\n{variant.name} is already finished in {run.path}.")
                _restore_models(variant, own[variant], study, store, run)
            print_summary(run.metrics(), run.path)
        if several:
            compare_runs([run.path for run in runs.values()], out / "comparison", settings.wandb)
    return list(runs.values())


def _demo_cells(out: Path, variant: Variant) -> Path:
    folder = out / "demo-cells"
    if not (folder / "manifest.csv").exists():  # It is written last.
        (write_demo_fields if variant.subject == "fields" else write_demo)(folder)
    return folder


def _run_variant(
    variant: Variant, settings: Settings, study: RunData, store: Store, run: RunFolder
) -> None:
    split = study.cohort.split
    run.begin(settings, study.key(variant), split.as_rows())
    config = settings.recipe() | {"variant": variant.name, "dataset": split.table.name}
    tracker = Tracker(settings.wandb, run.path, variant.name, config)
    results, records = RESULTS[variant.subject](study), []
    models: list[dict[str, Any]] = []
    for repeat, fold in product(range(settings.repeats), split.folds):
        seed = settings.seed + repeat
        say(f"\n{variant.name}, fold {fold}, seed {seed}")
        stages = Stages(settings, store, tracker, fold, seed)
        place = f"folds/seed{seed}-fold{fold}" if models else "model"
        trained, seen = train_model(variant, study, stages)
        seen.save(run.path, save_model(trained, run.path / place))
        # What is scored is what is shipped: the saved folder, on the raw files.
        model = load_model(run.path / place)
        found = (f"{name} {value:.3f}" for name, value in model.info.validation.items())
        say(f"On validation rows: {', '.join(found)}")
        results.add(model, stages, repeat if settings.repeats > 1 else None)
        records += stages.records
        models.append({"folder": place, "fold": fold, "seed": seed, **_fitted(model)})

    results.write(run)
    write_errors(run.path, study.left_out)
    for record in (record for record in records if record["stage"] == "generate"):
        name = f"gan/seed{record['seed']}-fold{record['fold']}"
        write_json(run.path / f"{name}.json", record["quality"])
        shutil.copyfile(store.root / record["key"] / "samples.png", run.path / f"{name}.png")
        record["samples"] = f"{name}.png"
    metrics = _metrics(variant, settings, study, results.scores(run), records, models)
    metrics["methods"] = methods_paragraph(metrics, settings.recipe(), variant.view)
    write_json(run.path / "metrics.json", metrics)
    scored = run.table("predictions.csv")
    write_scores_page(run.path, metrics, scored, results.examples, split.as_rows(), study.audit)
    for entry in models:
        write_text(run.path / entry["folder"] / "README.md", model_card(metrics, entry))
    tracker.scores(metrics, scored, run.path)
    run.finish()


def _restore_models(
    variant: Variant, settings: Settings, study: RunData, store: Store, run: RunFolder
) -> None:
    """Make a finished run's lost model folders again, if that gives the models that it scored."""
    metrics = run.metrics()
    for entry in metrics["models"]:
        try:
            verify_model(folder := run.path / entry["folder"])
            continue
        except InputError:
            say(f"{folder} is missing or damaged, so it is made again.")
        quiet = Tracker(WandbSettings(mode="disabled"), run.path, variant.name, {})
        stages = Stages(settings, store, quiet, entry["fold"], entry["seed"])
        model, seen = train_model(variant, study, stages)
        if not math.isclose(
            model.calibration.scaling.temperature, entry["temperature"], rel_tol=1e-3
        ):
            raise InputError(
                f"{folder} cannot be restored: its stages were lost too, and training gave another "
                f"model than the one that was scored. To score that one, add --store {store.root} "
                "and give another --out."
            )
        seen.save(run.path, save_model(model, folder))
        write_text(folder / "README.md", model_card(metrics, entry))


def _fitted(model: Model) -> dict[str, Any]:
    scaling = model.calibration.scaling
    return {
        "transformer_blocks": max(member.blocks for member in model.classifiers),
        "share": scaling.head and scaling.head.share,
        "measurements": scaling.head.columns if scaling.head else [],
        **scaling.model_dump(exclude={"head"}),
        **model.info.model_dump(include={"validation", "lesions"}),
        "finder_threshold": model.finder.threshold
        if isinstance(model.finder, LearnedFinder)
        else None,
    }


def _metrics(
    variant: Variant,
    settings: Settings,
    study: RunData,
    scores: dict[str, Any],
    records: list[dict[str, Any]],
    models: list[dict[str, Any]],
) -> dict[str, Any]:
    table = study.cohort.table
    lent = study.lender.table if study.lender and variant.segments else None
    return {
        "cervai": __version__,
        "variant": variant.name,
        "dataset": table.describe(),
        "synthetic": table.synthetic,
        "also": [other.table.describe() for other in study.others],
        "masks_from": lent and lent.describe(),
        "saved_segmenter": study.saved.info.trained_on
        if study.saved and variant.segments
        else None,
        "saved_segmenter_unchecked": bool(
            study.saved and variant.segments and not study.saved_seen
        ),
        "grouping": table.grouping or "not grouped",
        "left_out": len(study.left_out),
        "given_split": study.cohort.split.given,
        "carved_roles": study.cohort.split.carved,
        "folds": len(study.cohort.split.folds),
        "repeats": settings.repeats,
        **scores,
        "models": models,
        "stages": records,
    }
