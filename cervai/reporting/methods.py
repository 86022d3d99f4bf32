"""A methods paragraph, made from the settings and records of the run itself."""

from collections import defaultdict
from collections.abc import Mapping, Sequence
from typing import Any

from cervai.components import Component
from cervai.config.settings import (
    ClassifierSettings,
    FinderSettings,
    SegmenterSettings,
    Settings,
    Supervised,
)
from cervai.data.splits import Split
from cervai.evaluation.intervals import RESAMPLES
from cervai.imaging.morphometry import OF_THE_CROP, OF_THE_MASK
from cervai.models.segmenter import PAPER_UNETS

Values = Mapping[str, Any]

VIEWS = {
    "image": "the untouched image",
    "overlay": "the image with its predicted mask blended over it",
    "faded_roi": "the image, fading to black outside its predicted whole-cell mask",
    "roi": "the image multiplied by its predicted whole-cell mask",
}
AUGMENTATIONS = {
    "none": "no augmentation",
    "turns": "flips and quarter turns",
    "colour": "flips, quarter turns and colour jitter",
    "full": "flips, rotation, zoom and colour jitter",
    "stain": "flips, rotation, zoom, colour jitter, and changes of stain and focus",
}
LOSSES = {
    "dice_bce": "Dice plus cross-entropy",
    "jaccard": "Jaccard",
    "cross_entropy": "cross-entropy",
    "focal": "focal",
}


def methods_paragraph(
    metrics: Values,
    settings: Settings,
    members: Sequence[ClassifierSettings],
    split: Split,
    own: list[str],
) -> str:
    """`own` are the sentences that only this kind of pipeline has."""
    stages: dict[str, list[Values]] = defaultdict(list)
    for record in metrics["stages"]:
        stages[record["stage"]].append(record)
    sentences = [
        f"We ran the {metrics['variant']} pipeline of cervai {metrics['cervai']} on "
        f"{metrics['dataset'].replace(': ', ' (', 1)}).",
        _split(metrics, split, settings.seed),
    ]
    if metrics["also"]:
        learner = "networks" if stages["find"] or not stages["classify"] else "classifier"
        sentences.append(f"The {learner} also learned from {'; '.join(metrics['also'])}.")
    sentences += own
    if stages["generate"]:
        fed = "segmenter" if any(r["generated"] for r in stages["segment"]) else "classifier"
        sentences.append(_gan(settings.gan.recipe(), stages["generate"], fed))
    if stages["segment"]:
        sentences.append(_segmenter(settings.segmenter, stages["segment"]))
    if stages["classify"]:
        sentences.append(_classifier(members, stages["classify"], metrics["models"][0]))
    if metrics["models"][0].get("close_up"):
        sentences.append(_close_up(metrics["models"]))
    if metrics["models"][0]["measurements"]:
        sentences.append(_blend(metrics["models"]))
    if callbacks := [each.class_path for each in settings.callbacks]:
        sentences.append(f"Every stage ran with the callbacks {', '.join(callbacks)}.")
    fitted = "The temperature" if metrics["classes"] else "The finder's threshold"
    if metrics["abnormal"]:
        sentences.append(f"These classes counted as abnormal: {', '.join(metrics['abnormal'])}.")
        fitted += f", a threshold for a sensitivity of {settings.sensitivity:g},"
    hardware = " and ".join(sorted({record["hardware"] for record in metrics["stages"]}))
    return " ".join(
        [
            *sentences,
            f"{fitted} and each network's epoch were chosen on validation rows. Test rows "
            f"were scored by the saved model. The 95% intervals come from {RESAMPLES:,} "
            f"resamples of whole groups. Training hardware: {hardware}.",
        ]
    )


def _span(values: list[Any]) -> str:
    low, high = min(values), max(values)
    return f"{low:,}" if low == high else f"{low:,} to {high:,}"


def epochs_of(records: list[Values]) -> str:
    count = _span([len(record["history"]) for record in records])
    return f"{count} epoch{'s' * (count != '1')}"


def _split(metrics: Values, split: Split, seed: int) -> str:
    grouped = metrics["grouping"] != "not grouped"
    unit = "group" if grouped else "image"
    if metrics["given_split"]:
        how = "The given split was kept" + ", after checking that no group crosses it" * grouped
        if carved := metrics["carved_roles"]:
            how += f", with {' and '.join(carved)} rows taken by {unit} from its training rows"
    else:
        val, test = (round(100 * split.share(role)) for role in ("val", "test"))
        shares = (
            f"into {100 - val - test}% training, {val}% validation and {test}% test {split.unit}"
        )
        parts = f"into {metrics['folds']} folds" if metrics["folds"] > 1 else shares
        stratified = ", stratified by class," * bool(metrics["classes"])
        how = f"The data were split by {unit}{stratified} {parts} (seed {seed})"
    refits = ", and every stage was refitted in each fold" if metrics["folds"] > 1 else ""
    seeds = f" Training was repeated with {metrics['repeats']} seeds." * (metrics["repeats"] > 1)
    groups = grouping_sentence(metrics["grouping"])
    return f"{groups} {how}{refits}; near-identical images stayed together.{seeds}"


def grouping_sentence(grouping: str) -> str:
    if grouping == "not grouped":
        return "The samples were not grouped, as their patients and slides were unknown."
    return f"The samples were grouped by {grouping}."


def _gan(settings: Values, records: list[Values], fed: str) -> str:
    name = "RES_DCGAN" if settings["residual"] else "DCGAN"
    kind = f"One {name} per class" if settings["per_class"] else f"A class-conditional {name}"
    extra = ", a reconstruction loss" if settings["reconstruction"] else ""
    return (
        f"{kind} ({settings['size']} px, width {settings['width']}) was trained on training rows "
        f"for {epochs_of(records)} in all, with differentiable augmentation{extra} and averaged "
        f"weights, and added {_span([record['drawn'] for record in records])} images to the "
        f"{fed}'s training set only."
    )


def _training(settings: Supervised, size: str, records: list[Values]) -> str:
    frozen = getattr(settings, "frozen", False)
    details = [
        settings.optimizer.class_path if settings.optimizer else "AdamW",
        f"batch {settings.batch_size}",
        f"{settings.schedule} schedule",
        AUGMENTATIONS["none" if frozen else settings.augmentation],
        *(f"with {part.class_path}" for part in (settings.transform, *settings.callbacks) if part),
        f"its epoch chosen by {settings.monitor}",
    ]
    turns = f", and its answers were averaged over {settings.turns} quarter turns"
    if least := getattr(settings, "turn_from", 0):
        turns += f" where the first gave a p_abnormal of {least:g} or more"
    return (
        f"was trained at {size} px for {epochs_of(records)} ({', '.join(details)})"
        f"{turns * (settings.turns > 1)}"
    )


def network_of(settings: FinderSettings | SegmenterSettings, built_in: str) -> str:
    if settings.network:
        return f"the custom network {settings.network.class_path}"
    return f"{built_in}, {_start(settings)}"


def _start(settings: Supervised) -> str:
    return "pretrained" if settings.pretrained else "from random weights"


def _loss(loss: str | Component) -> str:
    return f"{LOSSES[loss]} loss" if isinstance(loss, str) else f"the loss {loss.class_path}"


def _segmenter(settings: SegmenterSettings, records: list[Values]) -> str:
    network = network_of(settings, f"{settings.architecture} on {settings.encoder}")
    if settings.architecture.lower() in PAPER_UNETS and not settings.network:
        network = f"{settings.architecture}, width {settings.width}"
    training = _training(settings, str(settings.size), records)
    return f"The segmenter ({network}; {_loss(settings.loss)}) {training}."


def _close_up(models: list[Values]) -> str:
    return (
        "A second classifier was trained alike, on real images only, in squares of "
        f"{_span([model['close_up'] for model in models])} original pixels around the predicted "
        "nucleus, and the probabilities of the two were averaged."
    )


def _blend(models: list[Values]) -> str:
    kinds = {
        "measurements of the predicted cell and nucleus": OF_THE_MASK,
        "the crop's size and shape": OF_THE_CROP,
    }
    used = (text for text, names in kinds.items() if names[0] in models[0]["measurements"])
    return (
        f"Its answer was blended with a logistic regression on {' and on '.join(used)}, whose "
        f"weight ({_span([model['share'] for model in models])}) was chosen on validation rows."
    )


def _classifier(members: Sequence[ClassifierSettings], records: list[Values], model: Values) -> str:
    settings, blocks = members[0], model["transformer_blocks"]
    network = ", ".join(model["networks"])
    if len(members) > 1:
        network = f"{'the mean' if settings.ensemble == 'mean' else 'a majority vote'} of {network}"
    depth, tuned, decay = (
        next((getattr(each, name) for each in members if getattr(each, name) != plain), None)
        for name, plain in (("depth", None), ("tuned_blocks", None), ("layer_decay", 1))
    )
    extras = {
        f"the transformer cut to its first {blocks} blocks": blocks and blocks == depth,
        f"followed by {settings.neck.upper().replace('_', ' and ')}": settings.neck != "none",
        "an MLP head": settings.head == "mlp",
        _loss(settings.loss): True,
        f"mixup of up to {settings.mixup:g}": settings.mixup,
        "balanced sampling": settings.balanced,
        f"layer decay {decay}": decay,
        _start(settings): not settings.network,
        "frozen": settings.frozen,
        f"with only the last {tuned} blocks of the transformer trained": (
            tuned and tuned < blocks and settings.pretrained and not settings.frozen
        ),
    }
    network += "".join(f", {text}" for text, used in extras.items() if used)
    training = _training(settings, _span([each.size for each in members]), records)
    return f"The classifier ({network}) saw {model['inputs']}. It {training}."
