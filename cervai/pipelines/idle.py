"""A setting that is given takes effect, or is refused.

Only flags are held to this. A recipe serves every pipeline, so it may hold more than one needs.
"""

from collections.abc import Collection, Sequence

from cervai.components import Component
from cervai.config.settings import Settings
from cervai.errors import InputError, listing
from cervai.models.segmenter import PAPER_UNETS, SIZED_DECODERS
from cervai.pipelines.run_data import RunData
from cervai.training.build_networks import idle_keys
from cervai.training.graphs import why_no_graphs

# A key or a section, and why it would change nothing. None says that it has an effect.
Idle = dict[str, str | None]
SECTIONS = ("gan", "segmenter", "finder", "classifier", "slides")


def refuse_idle(given: Collection[str], pipelines: Sequence[Idle]) -> None:
    """Of pipelines that run together, one is enough to give a key its effect."""
    faults = []
    for key in sorted(given):
        section, own = key.partition(".")[0], ".".join(key.split(".")[:2])
        reasons = [idle.get(own, idle.get(section)) for idle in pipelines]
        if all(reasons):
            faults.append(f"--{key}: {reasons[0]}")
    if faults:
        raise InputError(f"These settings would have no effect. Leave them out:{listing(faults)}")


def idle_settings(settings: Settings, data: RunData, sections: Collection[str]) -> Idle:
    """For any pipeline that trains these sections."""
    idle: Idle = {name: f"this run trains no {name}" for name in SECTIONS if name not in sections}
    idle |= dict.fromkeys(("lesions", "data.masks", "data.mask_values"), "this pipeline has none")
    idle |= dict.fromkeys(("segmenter.data", "segmenter.model"), "this pipeline borrows no masks")
    idle["classifier.background"] = "this pipeline shows no region of interest"
    if settings.classifier.measurements:
        idle["classifier.measurements"] = "this pipeline has no masks to measure"
    if settings.classifier.close_up:
        idle["classifier.close_up"] = "this pipeline outlines no nuclei in cropped cells"
    if settings.classifier.crop_size:
        idle["classifier.crop_size"] = "these images' size says nothing about their cell"
    if settings.cuda_graphs:
        sections_used = [getattr(settings, name) for name in sections]
        idle["cuda_graphs"] = why_no_graphs([settings, *sections_used], bool(settings.logger))
    return idle | _of_the_data(settings, data) | _of_the_networks(settings)


def _of_the_data(settings: Settings, data: RunData) -> Idle:
    idle: Idle = {}
    split = data.cohort.split
    for role in ("test", "val"):
        if split.given and role not in split.carved:
            idle[f"{role}_share"] = f"the given split has its own {role} rows"
    if not settings.split:
        idle["new_rows"] = "no --split is given"
    if settings.folds > 1:
        idle["test_share"] = "each fold tests its own share"
    if not split.table.abnormal:
        idle["sensitivity"] = "no class is abnormal"
    if not any(table.crop for table in data.tables):
        idle["data.crop"] = "the dataset marks no points to cut squares around"
    return idle


def _of_the_networks(settings: Settings) -> Idle:
    reasons: dict[str, list[str]] = {}
    segmenter, classifier = settings.segmenter, settings.classifier
    if segmenter.architecture.lower() in PAPER_UNETS:
        keys = ["segmenter.encoder", "segmenter.depth"]
        reasons["the paper's U-Nets have their own"] = keys
        keys += ["segmenter.pretrained"] * segmenter.pretrained
    elif segmenter.architecture.lower() not in SIZED_DECODERS:
        reasons[f"{segmenter.architecture} has its own"] = ["segmenter.width", "segmenter.depth"]
    if classifier.frozen:
        keys = ["classifier.tuned_blocks", "classifier.layer_decay"]
        reasons["a frozen network's features are computed once"] = keys
        keys += ["classifier.augmentation"] * (classifier.augmentation != "none")
    if classifier.ensemble == "concat":
        reasons["the concat ensemble has its own head"] = ["classifier.head"]
    if isinstance(classifier.loss, Component):
        reasons["your own loss takes the place of cervai's"] = ["classifier.label_smoothing"]
    for name in SECTIONS:
        own = getattr(optimizer := getattr(settings, name).optimizer, "init_args", {})
        for key, argument in (("learning_rate", "lr"), ("weight_decay", "weight_decay")):
            if argument in own | getattr(optimizer and optimizer.given, "keywords", {}):
                reasons.setdefault("your optimiser has its own", []).append(f"{name}.{key}")
    pairs = [*((keys, reason) for reason, keys in reasons.items()), *idle_keys(settings)]
    return {key: reason for keys, reason in pairs for key in keys}
