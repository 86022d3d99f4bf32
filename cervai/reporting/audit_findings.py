"""An audit's answer: what was found, the worst first, and what to do about it."""

from dataclasses import dataclass
from typing import Any

from cervai.data.audit import findings_by_key
from cervai.data.groups import NOT_GROUPED
from cervai.data.slides.reader import NO_PATIENTS, ONE_IMAGE_EACH
from cervai.reporting.weaknesses import GLASS_AUROC
from cervai.reporting.wording import with_interval

STOPS, CHECK, NOTE = LEVELS = ("Stops training", "Check", "Note")
# The same for size and colour: the share of the commonest class's mistakes that they put right.
TELLING_GAIN = 1 / 3
# In the order of their harm: each finding's level and remedy.
KINDS = {
    "faults": (STOPS, ""),
    "split_crossings": (STOPS, "Move each to one side, or give --data.given_split ignore."),
    "too_few_groups": (STOPS, "Add samples, or merge or drop those classes with --data.labels."),
    "abnormal": (STOPS, "Name them with --data.abnormal A,B, or give --data.abnormal none."),
    "mask_problems": (STOPS, "If these masks mark lesions, audit with --pipeline cervigram."),
    "stain": (
        CHECK,
        "A model may learn that, not the disease. Test it on another laboratory's data.",
    ),
    "shortcut": (CHECK, "Judge a model against that figure, and on another laboratory's data."),
    "label_conflicts": (
        CHECK,
        "They are trained on as labelled. Correct the label, or remove one.",
    ),
    "left_out": (CHECK, ""),
    "duplicates": (NOTE, ""),
    "mask_values": (NOTE, ""),
}


@dataclass(frozen=True)
class Finding:
    """`key` is its entry in `audit.json`."""

    level: str
    text: str
    remedy: str = ""
    key: str = "notes"

    def __str__(self) -> str:
        return f"{self.level}: {self.text} {self.remedy}".strip()


def _is_harmless(key: str, audit: dict[str, Any]) -> bool:
    if key == "stain":
        auroc = audit["stain"]["auroc"]
        return auroc["value"] < GLASS_AUROC or (auroc["low"] or 0) <= 0.5
    if key == "shortcut":
        reached, chance = (audit[key][name] for name in ("accuracy", "commonest_class_share"))
        return reached - chance < TELLING_GAIN * (1 - chance)
    return False


def ranked_findings(audit: dict[str, Any], given_split: bool) -> list[Finding]:
    texts = findings_by_key(audit)
    if stain := audit["stain"]:
        colour = f"{stain['colour'].capitalize()} colour"
        texts["stain"] = (
            f"{colour} alone, by {stain['by']}, tells abnormal from normal with an AUROC of "
            f"{with_interval(stain['auroc'])}."
        )
    if audit["abnormal"] is None:
        texts["abnormal"] = "cervai cannot tell which classes are abnormal."
    leaks = (NOT_GROUPED, NO_PATIENTS, ONE_IMAGE_EACH)
    found = [Finding(CHECK, note) for note in audit["notes"] if note in leaks]
    for key in (key for key in KINDS if key in texts):
        level, remedy = (NOTE, "") if _is_harmless(key, audit) else KINDS[key]
        if key == "too_few_groups" and given_split:  # Only a new split needs three.
            level = CHECK
        if key == "mask_problems" and "nucleus" in audit["mask_values"]:
            remedy = ""
        found.append(Finding(level, texts[key], remedy, key))
    found += [Finding(NOTE, note) for note in audit["notes"] if note not in leaks]
    return sorted(found, key=lambda finding: LEVELS.index(finding.level))


def headline(findings: list[Finding]) -> str:
    stops, checks = (sum(each.level == level for each in findings) for level in (STOPS, CHECK))
    if stops:
        return f"Mend {stops} kind{'s' * (stops > 1)} of fault before training."
    if checks:
        return f"Nothing stops training, but check {checks} thing{'s' * (checks > 1)} first."
    return "Nothing was found that stops training or needs checking."
