"""Segmenting first, on SIPaKMeD, with a segmenter that learned from Herlev's masks."""

from functools import partial

from reproduce.table import Claim, Row, Table

_row = partial(Row, dataset="sipakmed", size="sipakmed")
SEGMENTING = [
    _row("roi", pipeline="roi", masks_from="herlev"),
    _row("res_dcgan_roi", pipeline="res_dcgan_roi", masks_from="herlev"),
]

TABLE = Table(
    "Borrowed masks on SIPaKMeD",
    [_row("baseline"), *SEGMENTING],
    ["accuracy", "macro_f1", "binary_accuracy", "auroc"],
    [
        Claim(
            "segmentation",
            "Segmenting first improves classification, on SIPaKMeD.",
            [(row.name, "baseline") for row in SEGMENTING],
            ["accuracy"],
        )
    ],
    "Five classes. The segmenter and its GAN learn from Herlev's masks.",
)
