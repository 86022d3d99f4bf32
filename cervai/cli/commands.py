"""One function for each command. Each imports only what it uses, as torch takes seconds."""

from argparse import Namespace
from pathlib import Path
from typing import Any

import cervai
from cervai.console import say
from cervai.errors import InputError, listing


def pipeline(given: Namespace) -> None:
    from cervai.pipeline.recipes import load_settings
    from cervai.pipeline.variants import choose_variants

    first = choose_variants(given.name)[0]
    if given.demo and "data" in given.settings:
        raise InputError("Give either --data or --demo, not both.")
    settings = load_settings(
        given.config, given.settings | ({"data.demo": True} if given.demo else {}), first.name
    )
    from cervai.pipeline.run import run_pipeline
    from cervai.pipeline.team import lead_or_help

    lead_or_help(given.devices, lambda: run_pipeline(given.name, settings, given.out))


def predict(given: Namespace) -> None:
    from cervai import hardware
    from cervai.inference.predict import predict_to_folder
    from cervai.reporting.wording import SYNTHETIC_MODEL

    hardware.keep_freed_memory()
    model = cervai.load(given.model)
    if model.info.synthetic:
        say(SYNTHETIC_MODEL)
    table, errors = predict_to_folder(model, given.input, given.out, given.explain)
    for name, count in table["prediction"].value_counts().items():
        say(f"{count:>8,}  {name}")
    if "review" in table and (doubted := (table["review"] != "").sum()):
        say(f"{doubted:,} of them are marked for review.")
    say(f"{len(table):,} predictions are in {given.out / 'predictions.csv'}")
    _report_failures(errors, given.out)


def _report_failures(errors: Any, out: Path) -> None:
    if len(errors):
        lines = listing(errors["image"] + ": " + errors["error"])
        raise InputError(f"These got no prediction, and are in {out / 'errors.csv'}:{lines}")


def screen(given: Namespace) -> None:
    from cervai.pipeline.screen import screen_to_folder

    images, errors = screen_to_folder(
        given.model, given.input, given.out, given.microns, given.model_microns, given.tile
    )
    for status, count in images["status"].value_counts().items():
        say(f"{count:>8,}  {status}")
    say(f"{images['cells'].sum():,} cells in {len(images):,} images: {given.out / 'report.html'}")
    _report_failures(errors, given.out)


def cut(given: Namespace) -> None:
    from cervai.data.cutting import cut_slides
    from cervai.pipeline.recipes import load_settings

    done = cut_slides(given.path, load_settings(overrides=given.settings).data, given.out)
    summary = f"{len(done.rows):,} cells in {done.rows['image'].nunique():,} fields"
    say("\n  ".join([f"{summary} are in {given.out}", *done.notes]))
    if done.microns:
        say(f"Train on them with --data.microns {done.microns:.4g}")
    if done.left_out:
        lines = listing(done.left_out)
        raise InputError(f"These are left out, and are in {given.out / 'errors.csv'}:{lines}")


def evaluate(given: Namespace) -> None:
    from cervai.pipeline.evaluate import evaluate_model
    from cervai.pipeline.recipes import load_settings

    options = load_settings(overrides=given.settings).data
    evaluate_model(cervai.load(given.model), given.path, options, given.out)


def export(given: Namespace) -> None:
    from cervai.pipeline.export import export_model
    from cervai.pipeline.recipes import load_settings

    export_model(given.model, given.out, given.int8, load_settings(overrides=given.settings).data)


def compare(given: Namespace) -> None:
    from cervai.pipeline.compare import compare_runs
    from cervai.pipeline.recipes import load_settings
    from cervai.reporting.tracking import require_login

    tracking = load_settings(overrides=given.settings).wandb
    if tracking.mode == "online":
        require_login()
    compare_runs(given.runs, given.out, tracking)


def audit(given: Namespace) -> None:
    from cervai.pipeline.audit import audit_to_folder
    from cervai.pipeline.recipes import load_settings

    audit_to_folder(given.path, load_settings(overrides=given.settings).data, given.out)


def download(given: Namespace) -> None:
    from cervai.data import download

    download.download(given.name, given.out)


def dashboard(given: Namespace) -> None:
    from cervai.reporting.dashboard import publish_dashboard

    say(publish_dashboard(given.entity, given.project))
