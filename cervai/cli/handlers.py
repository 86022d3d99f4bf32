"""One function for each command. Each imports only what it uses, as torch takes seconds."""

from argparse import Namespace
from collections.abc import Collection, Sequence
from pathlib import Path
from typing import TYPE_CHECKING, Any

import cervai
from cervai.console import say
from cervai.errors import InputError, listing

if TYPE_CHECKING:
    from cervai.data.options import DataOptions


def pipeline(given: Namespace) -> None:
    from cervai.config.recipes import given_keys, load_settings
    from cervai.pipelines.variants import choose_variants

    first = choose_variants(given.name)[0]
    if given.demo and "data" in given.settings:
        raise InputError("Give either --data or --demo, not both.")
    settings = load_settings(
        given.config, given.settings | ({"data.demo": True} if given.demo else {}), first.name
    )
    from cervai.commands.train import run_pipeline
    from cervai.training.process_group import lead_or_help

    keys = given_keys(given.settings)
    lead_or_help(given.devices, lambda: run_pipeline(given.name, settings, given.out, keys))


def _data_options(given: Namespace, only: Collection[str] | None = None) -> "DataOptions":
    """Those that were given, which the command must be able to honour."""
    from cervai.config.recipes import given_keys, load_settings
    from cervai.data.options import DataOptions

    names = [key.removeprefix("data.") for key in given_keys(given.settings)]
    usable = DataOptions.model_fields if only is None else only
    if idle := [name for name in names if name not in usable]:
        raise InputError(f"--data.{idle[0]} would have no effect here. Leave it out.")
    data = load_settings(overrides=given.settings).data
    return DataOptions(**data.model_dump(include=set(names)))


def predict(given: Namespace) -> None:
    from cervai import hardware
    from cervai.commands.predict import predict_to_folder
    from cervai.data.readers.common import COLUMN_SETTINGS
    from cervai.reporting.wording import SYNTHETIC_MODEL

    hardware.keep_freed_memory()
    options = _data_options(given, only=set(COLUMN_SETTINGS) - {"label_column"})
    model = cervai.load(given.model).trained_at(given.model_microns)
    if model.info.synthetic:
        say(SYNTHETIC_MODEL)
    table, left_out = predict_to_folder(
        model, given.input, given.out, given.microns, options, given.explain
    )
    for name, count in table["prediction"].value_counts().items():
        say(f"{count:>8,}  {name}")
    _report_marks((table["review"] != "").sum(), len(table))
    for reason, count in table["review"][table["review"] != ""].value_counts().items():
        say(f"{count:>8,}  {reason}")
    say(f"{len(table):,} predictions are in {given.out / 'predictions.csv'}")
    _report_failures(left_out, given.out)


def _report_marks(marked: int, total: int) -> None:
    from cervai.reporting.wording import review_line

    say(review_line(marked, total))


def _report_failures(left_out: Sequence[Any], out: Path) -> None:
    if left_out:
        raise InputError(f"These are left out, and are in {out / 'errors.csv'}:{listing(left_out)}")


def screen(given: Namespace) -> None:
    from cervai.commands.screen import screen_to_folder

    images, left_out = screen_to_folder(
        given.model, given.input, given.out, given.microns, given.model_microns, given.tile
    )
    for status, count in images["status"].value_counts().items():
        say(f"{count:>8,}  {status}")
    say(f"{images['cells'].sum():,} cells in {len(images):,} images: {given.out / 'report.html'}")
    _report_marks(images["review"].sum(), images["cells"].sum())
    _report_failures(left_out, given.out)


def cut(given: Namespace) -> None:
    from cervai.data.cutting import cut_slides

    done = cut_slides(given.path, _data_options(given), given.out)
    summary = f"{len(done.rows):,} cells in {done.rows['image'].nunique():,} fields"
    say("\n  ".join([f"{summary} are in {given.out}", *done.notes]))
    if done.microns:
        say(f"Train on them with --data.microns {done.microns:.4g}")
    _report_failures(done.left_out, given.out)


def evaluate(given: Namespace) -> None:
    from cervai.commands.evaluate import evaluate_model

    evaluate_model(
        given.model,
        given.path,
        _data_options(given),
        given.out,
        run=given.run,
        model_microns=given.model_microns,
        patients=given.patients,
    )


def export(given: Namespace) -> None:
    from cervai.commands.export import export_model

    options = _data_options(given, only=None if given.int8 else ())
    export_model(given.model, given.out, given.int8, options)


def compare(given: Namespace) -> None:
    from cervai.commands.compare import compare_runs
    from cervai.config.recipes import load_settings
    from cervai.reporting.tracking import require_login

    tracking = load_settings(overrides=given.settings).wandb
    if tracking.mode == "online":
        require_login()
    compare_runs(given.runs, given.out, tracking)


def audit(given: Namespace) -> None:
    from cervai.commands.audit import audit_to_folder

    audit_to_folder(given.path, _data_options(given), given.out)


def download(given: Namespace) -> None:
    from cervai.data import download

    download.download(given.name, given.out)


def dashboard(given: Namespace) -> None:
    from cervai.reporting.dashboard import publish_dashboard

    say(publish_dashboard(given.entity, given.project))
