"""A setting that is given takes effect, or is refused.

Only flags are held to this. A recipe serves every pipeline, so it may hold more than one needs.
"""

from collections.abc import Collection, Iterator, Sequence

from cervai.config.settings import FinderSettings, Settings
from cervai.errors import InputError, listing
from cervai.models.segmenter import PAPER_UNETS, SIZED_DECODERS
from cervai.pipelines.calibrating import crops_follow_cells
from cervai.pipelines.finders import is_learned
from cervai.pipelines.run_data import RunData
from cervai.pipelines.variants import Variant

# The starts of some keys, and why they would change nothing.
Idle = Iterator[tuple[tuple[str, ...], str]]


def refuse_idle(given: Collection[str], idle: Idle) -> None:
    faults = {key: reason for starts, reason in idle for key in given if key.startswith(starts)}
    if faults:
        lines = (f"--{key}: {reason}" for key, reason in faults.items())
        raise InputError(f"These settings would have no effect. Leave them out:{listing(lines)}")


def idle_settings(settings: Settings, variants: Sequence[Variant], study: RunData) -> Idle:
    yield from _of_the_split(settings, study)
    yield from _of_the_segmenter(settings, variants, study)
    yield from _of_the_finder(settings, variants[0], study)
    yield from _of_the_classifier(settings, variants, study)
    table = study.cohort.table
    if not any(variant.gan_feeds for variant in variants):
        yield ("gan.",), "this pipeline has no GAN"
    if not (variants[0].subject == "cervigrams" and table.abnormal):
        yield ("lesions",), "only cervigrams with an abnormal class have lesions"
    if not table.abnormal:
        yield ("sensitivity",), "no class is abnormal"
    if not any(
        cohort.table.crop for cohort in (study.cohort, study.lender, *study.others) if cohort
    ):
        yield ("data.crop",), "the dataset marks no points to cut squares around"


def _of_the_split(settings: Settings, study: RunData) -> Idle:
    split = study.cohort.split
    for role in ("test", "val"):
        if split.given and role not in split.carved:
            yield (f"{role}_share",), f"the given split has its own {role} rows"
    if settings.folds > 1:
        yield ("test_share",), "each fold tests its own share"


def _of_the_segmenter(settings: Settings, variants: Sequence[Variant], study: RunData) -> Idle:
    own = settings.segmenter
    segments = any(variant.segments for variant in variants)
    if not segments and not (variants[0].subject == "cervigrams" and settings.lesions == "learned"):
        yield ("segmenter.",), "this pipeline has no segmenter"
    elif not segments:
        yield ("segmenter.data", "segmenter.model"), "lesions are learned from the dataset's masks"
    elif study.saved:
        trained = (f"segmenter.{name}" for name in type(own).model_fields if name != "model")
        yield tuple(trained), "the saved segmenter is used as it is"
    if own.architecture.lower() in PAPER_UNETS:
        names = ("segmenter.encoder", "segmenter.depth")
        yield (
            names + ("segmenter.pretrained",) * own.pretrained,
            "the paper's U-Nets have their own",
        )
    elif own.architecture.lower() not in SIZED_DECODERS:
        yield ("segmenter.width", "segmenter.depth"), f"{own.architecture} has its own"
    if not (segments or variants[0].subject == "cervigrams") or own.data or own.model:
        yield ("data.masks",), "the dataset's masks are not used"


def _of_the_finder(settings: Settings, variant: Variant, study: RunData) -> Idle:
    table = study.cohort.table
    if variant.subject != "fields":
        yield ("finder.",), "this pipeline has no cell finder"
        return
    if not is_learned(settings.finder, table):
        learning = set(FinderSettings.model_fields) - {"method", "radius", "patches"}
        yield tuple(f"finder.{name}" for name in learning), "the thresholds learn nothing"
    if "x" in table.rows:
        yield ("finder.patches",), "only weak labels take a sample of patches"
    else:
        yield ("finder.radius",), "there are no marks to match"


def _of_the_classifier(settings: Settings, variants: Sequence[Variant], study: RunData) -> Idle:
    own = settings.classifier
    if own.measurements and not any(variant.segments for variant in variants):
        yield ("classifier.measurements",), "this pipeline has no masks to measure"
    rows = study.learning(study.cohort.split.folds[0])
    if own.crop_size and not crops_follow_cells(variants[0].name, rows):
        yield ("classifier.crop_size",), "these images' size says nothing about their cell"
    if own.frozen:
        trunk = ("classifier.tuned_blocks", "classifier.layer_decay")
        moved = ("classifier.augmentation",) * (own.augmentation != "none")
        yield trunk + moved, "a frozen network's features are computed once"
    if own.ensemble == "concat":
        yield ("classifier.head",), "the concat ensemble has its own head"
