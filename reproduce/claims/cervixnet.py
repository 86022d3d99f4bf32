"""CervixNet's three transforms, a pretrained network beside them, and a control."""

from reproduce.table import Claim, Row, Table

CHANCE = 0.5
NETWORKS = {
    "Gabor": {"classifier.backbones": "cervixnet"},
    "wavelet": {"classifier.backbones": "cervixnet.wavelet"},
    "contourlet": {"classifier.backbones": "cervixnet.contourlet"},
}
PRETRAINED = "AnnoCerv, pretrained DINOv2"


def _against_chance(dataset: str) -> list[tuple[str, float]]:
    return [(f"{dataset}, {name}", CHANCE) for name in NETWORKS]


def _gabor_first(dataset: str) -> list[tuple[str, str]]:
    return [(f"{dataset}, Gabor", f"{dataset}, {name}") for name in NETWORKS if name != "Gabor"]


TABLE = Table(
    "CervixNet on AnnoCerv, and on Herlev as a control",
    [
        *(
            Row(f"AnnoCerv, {name}", "annocerv", "cervixnet", "cervigram", network)
            for name, network in NETWORKS.items()
        ),
        Row(PRETRAINED, "annocerv", "cervigram_pretrained", "cervigram"),
        *(
            Row(
                f"Herlev, {name}", "herlev", "control", settings=network | {"data.labels": "binary"}
            )
            for name, network in NETWORKS.items()
        ),
    ],
    ["auroc", "balanced_accuracy", "sensitivity", "specificity"],
    [
        Claim(
            "detection",
            "CervixNet tells abnormal cervigrams from healthy ones, better than chance.",
            _against_chance("AnnoCerv"),
            ["auroc"],
        ),
        Claim(
            "gabor",
            "The Gabor transform serves CervixNet better than wavelets or contourlets.",
            _gabor_first("AnnoCerv") + _gabor_first("Herlev"),
            ["auroc"],
        ),
        Claim(
            "pretrained",
            "A pretrained network beats chance on AnnoCerv (our control).",
            [(PRETRAINED, CHANCE)],
            ["auroc"],
        ),
        Claim(
            "control",
            "Our CervixNet beats chance on images that hold a signal (our control).",
            _against_chance("Herlev"),
            ["auroc"],
        ),
    ],
    "Balanced accuracy is the paper's DI. AnnoCerv's label is a colposcopist's score, and its "
    "rows are pooled over folds by case. Herlev's is normal or abnormal.",
)
