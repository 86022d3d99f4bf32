"""Segmenting first, on SIPaKMeD, with a segmenter that learned from Herlev's masks."""

from functools import partial

from reproduce.table import Claim, Row, Table

_row = partial(Row, dataset="sipakmed", size="sipakmed")
_borrowing = partial(_row, masks_from="herlev")
FADED, BLANK = ({"classifier.background": name} for name in ("faded", "blank"))
SEGMENTING = [
    _borrowing("roi, blanked", pipeline="roi", settings=BLANK),
    _borrowing("roi", pipeline="roi", settings=FADED, after="roi, blanked"),
    _borrowing("res_dcgan_roi", pipeline="res_dcgan_roi", settings=FADED),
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
    "Five classes. The segmenter and its GAN learn from Herlev's masks. The paper blanks the "
    "background, and the other rows fade it. Where the masks' measurements are blended in, they "
    "count towards segmenting.",
)
