"""CASPNet's four-way ablation."""

from typing import Any

from reproduce.table import Claim, Row, Table

WHOLE = "ViT + CSP + SPPF"
ABLATIONS: dict[str, dict[str, Any]] = {
    "ViT": {"classifier.neck": "none"},
    "ViT + CSP": {"classifier.neck": "csp"},
    "CSP + SPPF": {"classifier.depth": 0},
    WHOLE: {},
}

TABLE = Table(
    "CASPNet's ablation on SIPaKMeD",
    [Row(name, "sipakmed", "caspnet", settings=settings) for name, settings in ABLATIONS.items()],
    ["accuracy", "macro_f1", "binary_accuracy", "auroc"],
    [
        Claim(
            "ablation",
            "The whole CASPNet classifies better than each of its ablations.",
            [(WHOLE, name) for name in ABLATIONS if name != WHOLE],
            ["accuracy"],
        )
    ],
    "Five classes. All rows have the same trunk and head; CSP + SPPF keeps only the trunk's patch "
    "embedding. Where the trunk is pretrained, that row also loses nearly all of the pretraining.",
)
