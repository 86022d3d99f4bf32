"""From settings to a study: reading, checking and splitting every dataset that a run uses."""

import hashlib
from collections.abc import Sequence
from contextlib import suppress
from dataclasses import replace
from itertools import combinations
from pathlib import Path

from cervai.config.settings import Settings
from cervai.console import say
from cervai.data.audit import audit, findings
from cervai.data.labels import as_binary, require_abnormal, with_verdict
from cervai.data.left_out import ERRORS
from cervai.data.options import DataOptions
from cervai.data.readers import read_table, with_mask_values
from cervai.data.readers.common import COLUMN_SETTINGS
from cervai.data.splits import Shares, Split, make_split, read_split, thin_classes
from cervai.data.survey import survey
from cervai.data.table import SampleTable
from cervai.errors import InputError, listing
from cervai.inference.folder import find_model, load_model
from cervai.inference.optics import Optics
from cervai.pipelines.finders import is_learned
from cervai.pipelines.run_data import Cohort, RunData
from cervai.pipelines.seen import find_seen
from cervai.pipelines.variants import Variant

GROUP_SETTINGS = ("group_column", "group_pattern", "group_ignore")


def prepare(settings: Settings, variants: Sequence[Variant], path: Path) -> RunData:
    # Borrowed masks are the ones that data.mask_values describes.
    own = {"mask_values": None} if settings.segmenter.data else {}
    table, subject = read_table(path, settings.data.model_copy(update=own)), variants[0].subject
    if subject == "cervigrams":
        table = with_verdict(table)
    if settings.data.also:
        table = as_binary(table)
    if set(require_abnormal(table)) == set(table.classes):
        note = "No class is normal, so there are no normal/abnormal scores."
        table = replace(table, abnormal=()).with_note(note)
    if len(table.classes) < 2:
        raise InputError(
            f"{path} has only the class {table.classes[0]}, and a classifier needs two. "
            "Give the folder that holds all the class folders."
        )
    segments = any(variant.segments for variant in variants)
    borrowed = settings.segmenter.data or settings.segmenter.model
    if segments:
        _check_mask_settings(settings, variants, table)
    _check_subject(settings, subject, table)
    lesions = subject == "cervigrams" and bool(table.abnormal)
    found = survey(table, lesions or (segments and not borrowed), lesions, settings.data.microns)
    found.require_usable(masks=True)
    report = audit(found)
    say("\n  ".join([found.table.describe(), *findings(report)]))
    study = RunData(Cohort(found, _split(found.table, settings)), report)
    others = (_other(Path(each), settings, found.table.microns) for each in settings.data.also)
    study = replace(study, others=tuple(others))
    for fold in study.cohort.split.folds:
        rows = study.learning(fold)
        if (
            lesions
            and settings.lesions == "learned"
            and not (rows.train.has_masks and rows.val.has_masks)
        ):
            raise InputError(
                f"Fold {fold} lacks training or validation images with a mask to learn lesions "
                "from. Add masks, or set --lesions morphology."
            )
    if segments and settings.segmenter.data:
        study = replace(study, lender=_lender(settings.segmenter.data, settings))
        for fold in study.cohort.split.folds:
            study.mask_source(fold)
    if segments and settings.segmenter.model:
        study = _with_saved_segmenter(study, settings.segmenter.model)
    return study


def _check_subject(settings: Settings, subject: str, table: SampleTable) -> None:
    if subject != "cells" and settings.data.also:
        raise InputError("data.also is for cropped or marked cells. Leave it out in this pipeline.")
    if subject == "cervigrams" and table.crop:
        raise InputError(f"{table.root} marks cells in fields. Use `screening` or `baseline`.")
    if subject != "fields":
        return
    is_learned(settings.finder, table)
    if not table.abnormal:
        raise InputError("Screening needs normal and abnormal classes. Give --data.abnormal A,B.")
    if table.unit == "cells" and not (table.crop or table.synthetic):
        raise InputError(f"{table.root} holds cropped cells, not fields. Use `baseline` or `roi`.")


def _other(path: Path, settings: Settings, microns: float | None) -> Cohort:
    """A further dataset to learn from. It is never tested, so its test rows train too."""
    try:
        found = survey(as_binary(_second_table(path, settings)), False)
        found.require_usable(masks=False)
        if microns and found.table.microns:
            scale = Optics(trained=microns).scale(found.table.microns)
            found = replace(found, table=replace(found.table, scale=scale))
        split = make_split(found.table, seed=settings.seed)
    except InputError as error:
        raise InputError(f"data.also {path}: {error}") from error
    say("\n  ".join([f"Also learning from {found.table.describe()}", *_caveats(found.table)]))
    return Cohort(found, replace(split, roles=split.roles.replace("test", "train")))


def _split(table: SampleTable, settings: Settings) -> Split:
    shares = Shares(settings.test_share, settings.val_share)
    if settings.split is None:
        return make_split(table, settings.folds, settings.seed, shares)
    split = read_split(table, settings.split, settings.seed, shares)
    if settings.folds not in (1, len(split.folds)):
        raise InputError(f"{settings.split} has {len(split.folds)} folds. Leave out --folds.")
    for note in split.table.notes[len(table.notes) :]:
        say(f"  {note}")
    return split


def _check_mask_settings(
    settings: Settings, variants: Sequence[Variant], table: SampleTable
) -> None:
    data, model = settings.segmenter.data, settings.segmenter.model
    if data and model:
        raise InputError("Give either --segmenter.data or --segmenter.model, not both.")
    if not (data or model or table.has_masks):
        raise InputError(
            f"{table.root} has no masks to train on. Borrow them with "
            "--segmenter.data DATASET, use a trained one with --segmenter.model MODEL, "
            "or run `baseline`."
        )
    if model and (feeding := [v.name for v in variants if v.gan_feeds == "segmenter"]):
        raise InputError(
            f"{feeding[0]} trains its segmenter on generated cells, so it cannot use a saved one. "
            "Give --segmenter.data DATASET, or run `normal` or `roi`."
        )


def _caveats(table: SampleTable) -> list[str]:
    lost = [f"{len(table.left_out):,} inputs are left out, and are in {ERRORS}."]
    return [*table.notes, *lost * bool(table.left_out)]


def _second_table(path: Path, settings: Settings) -> SampleTable:
    """Read with those of the run's ways of naming columns and groups that fit it."""
    options = DataOptions(**settings.data.model_dump(include={"crop", "given_split"}))
    naming = settings.data.model_dump(
        include={*COLUMN_SETTINGS, *GROUP_SETTINGS}, exclude_defaults=True
    )
    for count in range(len(naming), 0, -1):
        for fitting in combinations(naming.items(), count):
            with suppress(InputError):
                return read_table(path, options.model_copy(update=dict(fitting)))
    return read_table(path, options)


def _lender(path: Path, settings: Settings) -> Cohort:
    table = _second_table(path, settings)
    if not table.has_masks:
        raise InputError(f"{path} has no masks. Give --segmenter.data a dataset that has them.")
    if settings.data.mask_values:
        table = with_mask_values(table, settings.data.mask_values)
    found = survey(table)
    found.require_usable(masks=True)
    say("\n  ".join([f"Masks from {found.table.describe()}", *_caveats(found.table)]))
    table = found.table
    if thin_classes(table.rows):  # Only its masks are wanted, so rare classes are no obstacle.
        table = table.with_rows(table.rows.assign(label="cell"))
    try:
        return Cohort(found, make_split(table, seed=settings.seed))
    except InputError as error:
        raise InputError(f"The masks' dataset {path}: {error}") from error


def _with_saved_segmenter(study: RunData, path: Path) -> RunData:
    model = load_model(path)
    if model.masker is None or not model.outlines_cells:
        raise InputError(f"The model in {path} has no segmenter. Give one from a `roi` run.")
    if model.exported:
        raise InputError(f"The model in {path} is exported. Give the one that it was made from.")
    cohort = study.cohort
    tested = (cohort.split.roles == "test").any(axis=1)
    seen = find_seen(path, model.info.identity)
    if seen is None:
        say(f"  {path} is not in its run's folder, so cervai cannot check what it learned from.")
    elif (leaked := cohort.shares_with(seen.certain_for(cohort.survey)) & tested).any():
        raise InputError(
            f"The model in {path} learned from the groups of these test images. Use the split.csv "
            "of its run with --split, or train a new segmenter:"
            f"{listing(cohort.table.rows['image'][leaked])}"
        )
    with (find_model(path) / "segmenter.safetensors").open("rb") as weights:
        digest = hashlib.file_digest(weights, "sha256").hexdigest()
    key = f"{digest} {model.masker.size} {model.masker.turns}"
    return replace(study, saved=model, saved_key=key, saved_seen=seen)
