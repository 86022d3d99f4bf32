"""A methods paragraph, made from the settings and records of the run itself."""

from collections import defaultdict
from collections.abc import Mapping
from typing import Any

from cervai.evaluation.intervals import RESAMPLES
from cervai.imaging.morphometry import OF_THE_CROP, OF_THE_MASK
from cervai.models.cervixnet import transform_of

Values = Mapping[str, Any]

VIEWS = {
    "image": "the untouched image",
    "overlay": "the image with its predicted mask blended over it",
    "roi": "the image multiplied by its predicted whole-cell mask",
}
AUGMENTATIONS = {
    "none": "no augmentation",
    "turns": "flips and quarter turns",
    "colour": "flips, quarter turns and colour jitter",
    "full": "flips, rotation, zoom and colour jitter",
    "stain": "flips, rotation, zoom, colour jitter, and changes of stain and focus",
}
LOSSES = {"dice_bce": "Dice plus cross-entropy", "jaccard": "Jaccard"}


def methods_paragraph(metrics: Values, recipe: Values, view: str) -> str:
    stages: dict[str, list[Values]] = defaultdict(list)
    for record in metrics["stages"]:
        stages[record["stage"]].append(record)
    sentences = [
        f"We ran the {metrics['variant']} pipeline of cervai {metrics['cervai']} on "
        f"{metrics['dataset'].replace(': ', ' (', 1)}).",
        _split(metrics, recipe),
    ]
    if metrics["also"]:
        sentences.append(f"The classifier also learned from {'; '.join(metrics['also'])}.")
    if "screening" in metrics:
        sentences.append(_finder(recipe["finder"], stages["find"], metrics["weak"]))
    if metrics["masks_from"]:
        sentences.append(f"Masks were learned from, and scored on, {metrics['masks_from']}.")
    if metrics["saved_segmenter"]:
        sentences.append(
            f"Masks came from a saved model, of a run on {metrics['saved_segmenter']}."
        )
    if metrics["saved_segmenter_unchecked"]:
        sentences.append("Whether that model had learned from the test images was not checked.")
    if stages["generate"]:
        fed = "segmenter" if any(r["generated"] for r in stages["segment"]) else "classifier"
        sentences.append(_gan(recipe["gan"], stages["generate"], fed))
    if stages["segment"]:
        sentences.append(_segmenter(recipe["segmenter"], stages["segment"]))
    blocks = metrics["models"][0]["transformer_blocks"]
    sentences.append(_classifier(recipe["classifier"], stages["classify"], view, blocks))
    if metrics["models"][0]["measurements"]:
        sentences.append(_blend(metrics["models"]))
    if lesions := metrics["models"][0]["lesions"]:
        source = "the segmenter" if lesions == "learned" else "dilation minus erosion"
        sentences.append(f"On images called abnormal, {source} marked the lesion pixels.")
    fitted = "The temperature"
    if metrics["abnormal"]:
        sentences.append(f"These classes counted as abnormal: {', '.join(metrics['abnormal'])}.")
        fitted += f", a threshold for a sensitivity of {recipe['sensitivity']:g},"
    hardware = " and ".join(sorted({record["hardware"] for record in metrics["stages"]}))
    return " ".join(
        [
            *sentences,
            f"{fitted} and the epoch (by least loss) were chosen on validation rows. Test rows "
            f"were scored by the saved model. The 95% intervals come from {RESAMPLES:,} "
            f"resamples of whole groups. Training hardware: {hardware}.",
        ]
    )


def _span(values: list[Any]) -> str:
    low, high = min(values), max(values)
    return f"{low:,}" if low == high else f"{low:,} to {high:,}"


def _epochs(records: list[Values]) -> str:
    count = _span([len(record["history"]) for record in records])
    return f"{count} epoch{'s' * (count != '1')}"


def _split(metrics: Values, recipe: Values) -> str:
    grouped = metrics["grouping"] != "not grouped"
    unit = "group" if grouped else "image"
    if metrics["given_split"]:
        how = "The given split was kept" + ", after checking that no group crosses it" * grouped
        if carved := metrics["carved_roles"]:
            how += f", with {' and '.join(carved)} rows taken by {unit} from its training rows"
    else:
        val, test = (round(100 * recipe[f"{role}_share"]) for role in ("val", "test"))
        shares = f"about {100 - val - test}/{val}/{test}"
        parts = f"into {metrics['folds']} folds" if metrics["folds"] > 1 else shares
        how = f"The data were split by {unit}, stratified by class, {parts} (seed {recipe['seed']})"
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
        f"for {_epochs(records)} in all, with differentiable augmentation{extra} and averaged "
        f"weights, and added {_span([record['drawn'] for record in records])} images to the "
        f"{fed}'s training set only."
    )


def _training(settings: Values, records: list[Values]) -> str:
    augmentation = "none" if settings.get("frozen") else settings["augmentation"]
    turns = f", and its answers were averaged over {settings['turns']} quarter turns"
    return (
        f"was trained at {settings['size']} px for {_epochs(records)} (AdamW, batch "
        f"{settings['batch_size']}, {settings['schedule']} schedule, {AUGMENTATIONS[augmentation]})"
        f"{turns * (settings['turns'] > 1)}"
    )


def _start(settings: Values) -> str:
    return "pretrained" if settings["pretrained"] else "from random weights"


def _finder(settings: Values, records: list[Values], weak: bool) -> str:
    matched = f"Found and marked cells were matched one to one within {settings['radius']:g} px."
    if not records:
        labels = "Patches took their whole image's label (weak labels)." if weak else matched
        return f"Cells were cut out by three thresholds on saturation, and a watershed. {labels}"
    return (
        f"The cell finder (a feature pyramid on {settings['encoder']}, {_start(settings)}) learned "
        f"from tiles of fields at {settings['zoom']:g} times their size for {_epochs(records)}, "
        f"and its threshold was chosen by F1 on validation fields. {matched}"
    )


def _segmenter(settings: Values, records: list[Values]) -> str:
    name = settings["architecture"]
    if name in ("improved_unet", "standard_unet"):
        network = f"{name}, width {settings['width']}"
    else:
        network = f"{name} on {settings['encoder']}, {_start(settings)}"
    loss = LOSSES[settings["loss"]]
    return f"The segmenter ({network}; {loss} loss) {_training(settings, records)}."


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


def _classifier(settings: Values, records: list[Values], view: str, blocks: int) -> str:
    network = ", ".join(settings["backbones"])
    if settings["ensemble"] == "concat":
        network = f"a dense head on the concatenated feature maps of {network}"
    elif len(settings["backbones"]) > 1:
        network = (
            f"{'the mean' if settings['ensemble'] == 'mean' else 'a majority vote'} of {network}"
        )
    if blocks and blocks == settings["depth"]:
        network += f", the transformer cut to its first {blocks} blocks"
    if settings["neck"] != "none":
        network += f", followed by {settings['neck'].upper().replace('_', ' and ')}"
    extras = {
        "an MLP head": settings["head"] == "mlp",
        "focal loss": settings["loss"] == "focal",
        f"mixup of up to {settings['mixup']:g}": settings["mixup"],
        "balanced sampling": settings["balanced"],
        f"layer decay {settings['layer_decay']:g}": blocks and settings["layer_decay"] < 1,
    }
    network += "".join(f", {text}" for text, used in extras.items() if used)
    if all(map(transform_of, settings["backbones"])):
        return (
            f"The classifier ({network}; from random weights) saw denoised colour, "
            f"{transform_of(settings['backbones'][0])}, LBP, LTP, GLCM and contourlet maps of "
            f"{VIEWS[view]}. It {_training(settings, records)}."
        )
    state = "frozen" if settings["frozen"] else "all weights trained"
    tuned = settings["tuned_blocks"]
    if tuned and tuned < blocks and settings["pretrained"] and not settings["frozen"]:
        state = f"with only the last {tuned} blocks of the transformer trained"
    return (
        f"The classifier ({network}; {_start(settings)}, {state}) saw {VIEWS[view]}. "
        f"It {_training(settings, records)}."
    )
