"""Cells cut from fields by thresholds, then ResNet-50."""

from functools import partial

from reproduce.table import Claim, Row, Table

LEAKY, BY_SLIDE = "LBC, patches at random (leaky)", "LBC, by slide"
CRIC = "CRIC, by field"
BINARY = {"data.labels": "binary"}
_lbc = partial(Row, dataset="mendeley", size="lbc", settings=BINARY, work="patches.train")

TABLE = Table(
    "Single cells from whole fields",
    [
        _lbc(LEAKY, arguments={"leaky": True}),
        _lbc(BY_SLIDE, arguments={"leaky": False}),
        Row(CRIC, "cric", "cric", "screening", BINARY),
    ],
    ["accuracy", "sensitivity", "specificity", "auroc"],
    [
        Claim(
            "split",
            "The paper's split flatters it: it scores higher than unseen slides do (our test).",
            [(LEAKY, BY_SLIDE)],
            ["accuracy", "auroc"],
        ),
        Claim(
            "preparation",
            "Liquid-based cells are classified better than those of conventional smears.",
            [(BY_SLIDE, CRIC)],
            ["auroc"],
            paired=False,
        ),
    ],
    "Normal against abnormal. The leaky row splits patches at random, as the paper does, so its "
    "test slides and fields are also trained on. Both LBC rows test the same patches, with "
    "intervals over slides. An LBC patch has its field's label, which a slide's tint can give "
    "away; a CRIC patch has that of its own cell.",
)
