"""All that is settled before training: the data, its split, and where masks come from."""

import hashlib
from collections.abc import Sequence
from contextlib import suppress
from dataclasses import dataclass, replace
from pathlib import Path
from typing import Any

import numpy as np
import pandas as pd
import torch

from cervai.console import say
from cervai.data.audit import audit, findings
from cervai.data.cache import content_key
from cervai.data.datamodules import require_enough
from cervai.data.labels import require_abnormal
from cervai.data.options import DataOptions
from cervai.data.readers import read_table
from cervai.data.splits import Split, make_split, read_split, thin_classes
from cervai.data.survey import Survey, survey
from cervai.data.table import SampleTable
from cervai.errors import InputError, listing
from cervai.imaging import signatures
from cervai.inference.folder import SEGMENTER, find_model, load_model
from cervai.inference.model import Model
from cervai.pipeline import team
from cervai.pipeline.generation import feature_network
from cervai.pipeline.settings import Settings
from cervai.pipeline.stages import Learning, classification_task, segmentation_task
from cervai.pipeline.variants import Variant
from cervai.store import key_of


@dataclass(frozen=True)
class Cohort:
    """A surveyed dataset and its split."""

    survey: Survey
    split: Split

    @property
    def table(self) -> SampleTable:
        return self.split.table

    def learning(self, fold: int) -> Learning:
        train, val = (self.split.part(fold, role) for role in ("train", "val"))
        return Learning(train, val, self.table.classes)

    def signatures(self, *tables: SampleTable) -> np.ndarray:
        """One for each file, however many cells it holds."""
        files = pd.concat(table.rows for table in tables).drop_duplicates("digest")
        return self.survey.signatures[files.index]

    def shares_with(self, other: "Cohort", table: SampleTable) -> pd.Series:
        """Which of our rows are in a group that also shows in `table`, by name or by picture."""
        rows = self.table.rows
        copied = signatures.any_match(self.survey.signatures[rows.index], other.signatures(table))
        named = rows["given_group"].str.casefold().isin(table.rows["given_group"].str.casefold())
        return rows["group"].isin(rows["group"][copied | named])


@dataclass(frozen=True)
class Study:
    """`lender` is a second dataset that supplies masks; `saved` holds a ready segmenter."""

    cohort: Cohort
    audit: dict[str, Any]
    lender: Cohort | None = None
    saved: Model | None = None
    saved_key: str | None = None

    def mask_source(self, fold: int) -> tuple[Cohort, int]:
        """The cohort, and its fold, that this fold's segmenter learns from."""
        if self.lender is None:
            return self.cohort, fold
        roles = self.lender.split.roles[0].copy()
        for role, barred in (("test", ["train", "val"]), ("val", ["train"])):
            shared = self.lender.shares_with(self.cohort, self.cohort.split.part(fold, role))
            roles[shared & roles.isin(barred)] = ""
        if not {"train", "val"} <= set(roles):
            raise InputError(
                f"Nearly all of {self.lender.table.root} belongs to groups that this run holds "
                "out, so too little is left to train the segmenter. Give it other cells."
            )
        return replace(self.lender, split=replace(self.lender.split, roles=roles.to_frame())), 0

    def key(self, variant: Variant) -> str:
        """Changes with anything in the data that could change this variant's result."""
        table = self.cohort.table
        own_masks = variant.segments and self.lender is None and self.saved is None
        parts: list[Any] = [content_key(table, own_masks), table.abnormal, table.grades]
        parts.append(self.cohort.split.as_rows().to_numpy().tolist())
        if variant.segments:
            parts += [self.lender and content_key(self.lender.table, masks=True), self.saved_key]
        return key_of(parts)


def prepare(settings: Settings, variants: Sequence[Variant], path: Path) -> Study:
    table = read_table(path, settings.data)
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
    found = survey(table, masks=segments and not borrowed)
    found.require_usable(masks=True)
    report = audit(found)
    say("\n  ".join([found.table.describe(), *findings(report)]))
    study = Study(Cohort(found, _split(found.table, settings)), report)
    if segments and settings.segmenter.data:
        study = replace(study, lender=_lender(settings.segmenter.data, settings))
        for fold in study.cohort.split.folds:
            study.mask_source(fold)
    if segments and settings.segmenter.model:
        study = _with_saved_segmenter(study, settings.segmenter.model)
    return study


def _split(table: SampleTable, settings: Settings) -> Split:
    if settings.split is None:
        return make_split(table, settings.folds, settings.seed)
    split = read_split(table, settings.split, settings.seed)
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


def _lender(path: Path, settings: Settings) -> Cohort:
    options = DataOptions(
        **settings.data.model_dump(include={"mask_values", "crop", "given_split"})
    )
    table = read_table(path, options)
    if not table.has_masks:
        raise InputError(f"{path} has no masks. Give --segmenter.data a dataset that has them.")
    # Grouped the same way, the same names mean the same patients. Other sets keep their groups.
    for name in ("group_column", "group_pattern"):
        if value := getattr(settings.data, name):
            with suppress(InputError):
                table = read_table(path, options.model_copy(update={name: value}))
    found = survey(table)
    found.require_usable(masks=True)
    say(f"Masks from {found.table.describe()}")
    table = found.table
    if thin_classes(table.rows):  # Only its masks are wanted, so rare classes are no obstacle.
        table = table.with_rows(table.rows.assign(label="cell"))
    try:
        return Cohort(found, make_split(table, seed=settings.seed))
    except InputError as error:
        raise InputError(f"The masks' dataset {path}: {error}") from error


def _with_saved_segmenter(study: Study, path: Path) -> Study:
    model = load_model(path)
    if model.masker is None:
        raise InputError(f"The model in {path} has no segmenter. Give one from a `roi` run.")
    if model.exported:
        raise InputError(f"The model in {path} is exported. Give the one that it was made from.")
    cohort = study.cohort
    tested = cohort.table.rows[(cohort.split.roles == "test").any(axis=1)]
    seen = model.has_seen(cohort.survey.signatures)
    # By the dataset's own groups, and by those that an edited split has merged further.
    surveyed, merged = cohort.survey.table.rows["group"], cohort.table.rows["group"]
    touched = surveyed.isin(surveyed[seen])[merged.index]
    leaked = tested["group"].isin(merged[touched])
    if leaked.any():
        raise InputError(
            f"The model in {path} learned from the groups of these test images. Use the split.csv "
            f"of its run with --split, or train a new segmenter:{listing(tested['image'][leaked])}"
        )
    with (find_model(path) / SEGMENTER).open("rb") as weights:
        digest = hashlib.file_digest(weights, "sha256").hexdigest()
    return replace(
        study, saved=model, saved_key=f"{digest} {model.masker.size} {model.masker.turns}"
    )


def check_networks(settings: Settings, variants: Sequence[Variant], study: Study) -> None:
    """Build each network once, so that a wrong name or a failed download stops the run now."""
    sections = {
        "classifier": True,
        "segmenter": any(variant.segments for variant in variants) and study.saved is None,
        "gan": any(variant.gan_feeds for variant in variants),
    }
    for name in filter(sections.get, sections):
        batch_size = getattr(settings, name).batch_size
        require_enough(batch_size, 2, team.current().size, f"A batch of the {name}")
    for backbone in settings.classifier.backbones:
        single = settings.classifier.model_copy(update={"ensemble": "vote"})
        classification_task(single, study.cohort.table.classes, [backbone])
    if sections["gan"]:
        feature_network(settings.gan)
    if sections["segmenter"]:
        size = settings.segmenter.size
        try:
            with torch.no_grad():
                segmentation_task(settings.segmenter, 1).network.eval()(
                    torch.zeros(1, 3, size, size)
                )
        except (RuntimeError, ValueError, AssertionError) as error:
            if isinstance(error, InputError):
                raise
            raise InputError(
                f"The segmenter does not work with these settings ({error}). "
                "Change segmenter.size, segmenter.encoder or segmenter.architecture."
            ) from error
