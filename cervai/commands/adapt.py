"""`cervai adapt`: a saved model, fitted to another laboratory's labels."""

import tempfile
from collections.abc import Callable, Collection, Mapping
from pathlib import Path
from typing import Any, Literal, get_args

from cervai.commands.adaptation import learning
from cervai.commands.adaptation.record import Record
from cervai.commands.adaptation.reviewed import Reviewed
from cervai.commands.adaptation.roles import Roles, counted, roles_of
from cervai.commands.results import PathLike, Run, opened, trusted
from cervai.commands.trial import open_trial
from cervai.config.recipes import data_options, given_keys, load_settings
from cervai.config.settings import Settings
from cervai.console import quietly, say
from cervai.errors import InputError, require_one_of
from cervai.files import require_outside
from cervai.inference.catalogue import Catalogue
from cervai.inference.folder import networks
from cervai.inference.model import Model
from cervai.inference.screened import Screened
from cervai.outputs import staged
from cervai.pipelines.rounds import refuse_settled
from cervai.pipelines.seen import Patients, find_seen
from cervai.pipelines.stages import AROUND_CLASSIFIER
from cervai.reporting.summary import print_adaptation
from cervai.training.starting import Start

Method = Literal["refit", "finetune"]
Progress = Callable[[str, float], None]


def adapt(
    model: PathLike | Model,
    labels: PathLike,
    *,
    out: PathLike,
    method: Method = "refit",
    split: PathLike | None = None,
    sensitivity: float | None = None,
    seed: int = 0,
    settings: Mapping[str, Any] | None = None,
    run: PathLike | None = None,
    patients: Patients = None,
    model_microns: float | None = None,
    trust: str | Collection[str] = (),
    progress: Progress | None = None,
    quiet: bool = False,
) -> Run:
    """Fit a model to a laboratory's labels, and measure the gain on groups that are kept apart.

    `metrics["adaptation"]` has the `verdict`, and the scores `before` and `after` with their
    `difference`. The original is not changed.

    Args:
        model: A run or its model, as a folder or an object.
        labels: A labelled dataset, or a folder that was reviewed.
        out: A new folder for the adapted run.
        method: `refit` on the networks' features, or `finetune`, which has fewer safeguards.
        split: An earlier run's `split.csv`, whose test rows are to measure this one too.
        sensitivity: What the threshold must reach. By default the model's own.
        seed: Decides which groups measure the gain.
        settings: How to read the labels (`data.*`), and to fine-tune (`classifier.*`).
        run: The run that trained a model which was copied or exported.
        patients: Whether ids shared with its training data name the `same` people or `other`s.
        model_microns: The microns per pixel of its training images.
        trust: Modules that the model may import.
        progress: Is given each step's name, and the share of the whole that is done.
        quiet: Print nothing.
    """
    require_one_of("The method", method, get_args(Method))
    report = progress or (lambda _step, _share: None)
    report("Reading the labels", 0)
    labels, out = Path(labels).expanduser(), Path(out).expanduser()
    run, split = (Path(each).expanduser() if each else None for each in (run, split))
    tuning = {key: v for key, v in (settings or {}).items() if key.startswith("classifier")}
    options = data_options({key: v for key, v in (settings or {}).items() if key not in tuning})
    original = _adaptable(opened(model, trust).trained_at(model_microns), out)
    sensitivity = sensitivity or original.calibration.scaling.sensitivity
    own = {"seed": seed, "split": split, "sensitivity": sensitivity, "data.path": labels}
    chosen = _settings(original, tuning, own, method)
    is_results = Screened(labels).origin_path.is_file()
    reviewed = Reviewed(Catalogue.open(labels), original) if is_results else None
    images = Path(reviewed.catalogue.results.origin.images) if reviewed else labels
    require_outside(out, images)

    with quietly(quiet), tempfile.TemporaryDirectory() as store:
        if reviewed:
            trial = reviewed.trial(options, Path(store), run, patients)
        else:
            trial = open_trial(original, labels, options, Path(store), run, patients)
        if trial.by_slide:
            raise InputError(
                f"{labels} labels whole slides or fields, and no cells. Mark cells with `cervai "
                "review`, or train `cervai pipeline slides --slides.model MODEL`."
            )
        roles = roles_of(trial, split, seed)
        tunes = method == "finetune"
        if tunes and (why := learning.why_no_tuning(trial, roles.split)):
            raise InputError(f"The model cannot be fine-tuned: {why}. Leave out --method.")
        with staged(out) as work:
            step = "Fine-tuning" if tunes else "Learning from the labels"
            say(f"{step}: {counted(roles.split.part(0, 'train'))} cells")
            report(step, 0.1)
            stages: list[dict[str, Any]] = []
            if tunes:
                roles = Roles(learning.with_validation(trial, roles.split, seed), roles.chosen)
                adapted, stages = learning.fine_tune(trial, roles.split, chosen, given_keys(tuning))
            else:
                tested = set(roles.split.part(0, "test").rows["image"])
                usual = reviewed.usual_cells(tested, seed) if reviewed else None
                adapted = learning.refit(
                    trial,
                    roles.split,
                    usual,
                    chosen.sensitivity,
                    lambda share: report(step, 0.1 + 0.5 * share),
                )
            report("Measuring the gain", 0.7)
            modules = [*trusted(trust), *_needs(original)]
            inherited = find_seen(original.folder, original.info.identity, run)
            Record(trial, roles, chosen, inherited, modules).write(work, adapted, stages)
        print_adaptation((adapted_run := Run(out, modules)).metrics, out)
    report("Done", 1)
    return adapted_run


def _adaptable(model: Model, out: Path) -> Model:
    if model.slide_grader:
        raise InputError(
            "A slides model learns from diagnoses, not from cells. Train it again with `cervai "
            "pipeline slides --init MODEL`, or adapt the screening model that grades its cells."
        )
    if not model.classifiers:
        raise InputError(
            "This model grades no cells, so there is nothing to adapt. To go on training its "
            "networks, give it to its pipeline with --init."
        )
    if out.resolve().is_relative_to(model.folder.resolve()):
        raise InputError(f"{out} is inside the model's folder. Give --out a new folder.")
    return model


def _settings(
    model: Model, tuning: dict[str, Any], own: dict[str, Any], method: Method
) -> Settings:
    if tuning and method != "finetune":
        raise InputError(f"--{min(tuning)} has an effect only with --method finetune.")
    refuse_settled(["classifier"], given := given_keys(tuning), "the model")
    if kept := [key for key in given if key.removeprefix("classifier.") in AROUND_CLASSIFIER]:
        raise InputError(
            f"An adapted model keeps the original's {kept[0]}. Leave it out, or train with "
            f"`cervai pipeline {model.info.variant} --init MODEL`."
        )
    known = {key: value for key, value in own.items() if value is not None}
    known |= {"pipeline": model.info.variant, "init": model.folder, "wandb.mode": "disabled"}
    settings = load_settings(overrides=tuning | known, pipeline=model.info.variant)
    return Start(model).describing(settings)


def _needs(model: Model) -> list[str]:
    """The modules that its own networks were allowed to import when it was opened."""
    return [name for net, _ in networks(model).values() for name in getattr(net, "needs", ())]
