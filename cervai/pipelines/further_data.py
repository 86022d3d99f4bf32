"""Datasets, segmenters and finders that a run borrows."""

from collections.abc import Callable, Collection, Iterator
from contextlib import contextmanager, suppress
from dataclasses import replace
from itertools import combinations
from pathlib import Path

from cervai.config.settings import Settings
from cervai.console import say
from cervai.data.labels import as_binary
from cervai.data.left_out import ERRORS
from cervai.data.options import DataOptions
from cervai.data.readers import read_table, with_mask_values
from cervai.data.readers.common import COLUMN_SETTINGS
from cervai.data.splits import Split, make_split, thin_classes
from cervai.data.survey import survey
from cervai.data.table import SampleTable
from cervai.errors import InputError, listing
from cervai.fingerprint import sha256_of
from cervai.inference.finding import LearnedFinder
from cervai.inference.folder import find_model, load_model
from cervai.inference.model import Model
from cervai.pipelines.magnification import estimated_scale, measured_scale, stated_scale
from cervai.pipelines.run_data import (
    Cohort,
    SavedFinder,
    SavedOutliner,
    SavedScreener,
    SavedSegmenter,
)
from cervai.pipelines.seen import Seen, find_seen

GROUP_SETTINGS = ("group_column", "group_pattern", "group_ignore")


Read = Callable[[Path, DataOptions], SampleTable]


@contextmanager
def _blamed(what: str) -> Iterator[None]:
    try:
        yield
    except InputError as error:
        raise InputError(f"{what}: {error}") from error


def further_table(path: Path, settings: Settings, read: Read) -> SampleTable:
    with _blamed(f"data.also {path}"):
        return _second_table(path, settings, read)


def all_binary(tables: list[SampleTable]) -> list[SampleTable]:
    """The run's own dataset and the further ones, as normal and abnormal."""
    for table in tables[1:]:
        if not table.abnormal:
            raise InputError(
                f"data.also {table.root}: the names of its classes do not tell which are abnormal: "
                f"{', '.join(table.classes)}. Name them as in Bethesda, or normal and abnormal."
            )
    return list(map(as_binary, tables))


def further_dataset(
    table: SampleTable,
    microns: float | None,
    main: Cohort,
    split_of: Callable[[SampleTable, Cohort], Split],
) -> Cohort:
    """A further dataset to learn from. It is never tested, so its test rows train too."""
    with _blamed(f"data.also {table.root}"):
        if microns is not None and not (microns and main.table.microns):
            raise InputError(
                "its microns must be over 0, and need the run's own. Add --data.microns."
            )
        found = survey(table, False, microns=microns)
        found.require_usable(masks=False)
        say("\n  ".join([f"Also learning from {found.table.describe()}", *_caveats(found.table)]))
        split = split_of(found.table, main)
    return Cohort(found, replace(split, roles=split.roles.replace("test", "train")))


def _caveats(table: SampleTable) -> list[str]:
    lost = [f"{len(table.left_out):,} inputs are left out, and are in {ERRORS}."]
    return [*table.notes, *lost * bool(table.left_out)]


def _second_table(path: Path, settings: Settings, read: Read = read_table) -> SampleTable:
    """Read with those of the run's ways of naming columns and groups that fit it."""
    options = DataOptions(**settings.data.model_dump(include={"crop", "given_split"}))
    naming = settings.data.model_dump(
        include={*COLUMN_SETTINGS, *GROUP_SETTINGS}, exclude_defaults=True
    )
    for count in range(len(naming), 0, -1):
        for fitting in combinations(naming.items(), count):
            with suppress(InputError):
                table = read(path, options.model_copy(update=dict(fitting)))
                return _without(table, naming.keys() - dict(fitting))
    return _without(read(path, options), naming)


def _without(table: SampleTable, unfit: Collection[str]) -> SampleTable:
    names = ", ".join(f"data.{name}" for name in sorted(unfit))
    return table.with_note(f"It is read without {names}, which do not fit it.") if unfit else table


def lender(path: Path, settings: Settings) -> Cohort:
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


def saved_segmenter(path: Path, cohort: Cohort, trust: Collection[str]) -> SavedSegmenter:
    model = load_model(path, trust)
    if model.masker is None:
        raise InputError(
            f"The model in {path} has no segmenter for crops. Give one from a `roi` run."
        )
    digest, seen = _borrowed(path, model, "segmenter", cohort)
    key = f"{digest} {model.masker.size} {model.masker.turns}"
    return SavedSegmenter(model.masker, key, model.info.trained_on, seen)


def saved_finder(path: Path, cohort: Cohort, trust: Collection[str]) -> SavedFinder:
    model = load_model(path, trust)
    if not isinstance(finder := model.finder, LearnedFinder):
        raise InputError(
            f"The model in {path} has no learned finder. Give one from a `screening` run on "
            "marked cells, or from `cervai fit`."
        )
    digest, seen = _borrowed(path, model, "finder", cohort)
    finder = replace(finder, zoom=finder.zoom * _finder_scale(path, model, _untested(cohort)))
    key = f"{digest} {finder.zoom} {finder.turns} {finder.threshold}"
    return SavedFinder(finder, key, model.info.trained_on, seen)


def saved_outliner(path: Path, cohort: Cohort, trust: Collection[str]) -> SavedOutliner:
    model = load_model(path, trust)
    if not (outliner := model.outliner):
        raise InputError(
            f"The model in {path} cannot outline the cells of a field. Give one from an "
            "`outlines` run."
        )
    digest, seen = _borrowed(path, model, "segmenter", cohort)
    with _blamed(f"{cohort.table.root}, for the segmenter in {path}"):
        scale = stated_scale(cohort.table, model.info.microns)
        if not scale:
            scale = measured_scale(outliner, _untested(cohort))
    say(f"  For the saved segmenter, these fields are brought to {scale:.3g} times their size.")
    outliner = outliner.at(scale)
    key = f"{digest} {outliner.window} {outliner.masker.size} {outliner.masker.turns}"
    return SavedOutliner(outliner, key, model.info.trained_on, seen)


def saved_screener(path: Path, cohort: Cohort, trust: Collection[str]) -> SavedScreener:
    model = load_model(path, trust)
    if not (model.finder and model.classifiers and model.info.abnormal):
        raise InputError(
            f"The model in {path} does not find and grade cells. Give one from a `screening` run."
        )
    seen, table = _borrowed(path, model, "classifier-0", cohort)[1], _untested(cohort)
    if table.microns:  # Its files may differ, and the others follow from these.
        table = table.with_rows(table.rows[table.rows["microns"] == table.microns])
    return SavedScreener(model, seen, _finder_scale(path, model, table))


def _untested(cohort: Cohort) -> SampleTable:
    """Without the first fold's test rows. A borrowed network has one scale for all folds."""
    roles = cohort.split.roles[cohort.split.folds[0]]
    return cohort.table.with_rows(cohort.table.rows[roles != "test"])


def _finder_scale(path: Path, model: Model, table: SampleTable) -> float:
    """What brings these fields to the magnification that the model learned at."""
    with _blamed(f"{table.root}, for the finder in {path}"):
        scale = stated_scale(table, model.info.microns) or estimated_scale(table, model)
    if not scale:
        say("  The saved finder's magnification is taken for these fields': not both are known.")
        return model.info.prescale
    say(f"  For the saved finder, these fields are brought to {scale:.3g} times their size.")
    return scale


def _borrowed(path: Path, model: Model, part: str, cohort: Cohort) -> tuple[str, Seen | None]:
    """The digest of that part's weights, and what it learned from, which must not be tested."""
    require_unexported(path, model)
    seen = untested_by(path, model, cohort, f"train a new {part}")
    return sha256_of(find_model(path) / f"{part}.safetensors"), seen


def require_unexported(path: Path, model: Model) -> None:
    if model.exported:
        raise InputError(f"The model in {path} is exported. Give the one that it was made from.")


def untested_by(path: Path, model: Model, cohort: Cohort, remedy: str) -> Seen | None:
    """What a saved model learned from, if the cohort tests none of that."""
    tested = (cohort.split.roles == "test").any(axis=1)
    seen = find_seen(path, model.info.identity)
    if seen is None:
        say(f"  {path} is not in its run's folder, so cervai cannot check what it learned from.")
    elif (leaked := cohort.shares_with(seen.certain_for(cohort.survey)) & tested).any():
        raise InputError(
            f"The model in {path} learned from the groups of these test images. Use the split.csv "
            f"of its run with --split, or {remedy}:"
            f"{listing(cohort.table.rows['image'][leaked].drop_duplicates())}"
        )
    return seen
