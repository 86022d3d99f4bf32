"""One network, the majority vote and the feature ensemble."""

from reproduce.table import Claim, Row, Table

ONE, VOTE, FEATURES = "ResNet-50", "Majority vote", "Feature ensemble"

TABLE = Table(
    "Ensembles on Herlev",
    [
        Row(ONE, "herlev", "one_network"),
        Row(VOTE, "herlev", "vote", after=ONE),
        Row(FEATURES, "herlev", "feature_ensemble", after=VOTE),
    ],
    ["accuracy", "macro_f1", "binary_accuracy", "auroc"],
    [
        Claim(
            "features",
            "The feature ensemble classifies better than one network, and than the vote.",
            [(FEATURES, ONE), (FEATURES, VOTE)],
            ["accuracy"],
        ),
        Claim(
            "vote",
            "The vote classifies better than one network (our test).",
            [(VOTE, ONE)],
            ["accuracy"],
        ),
    ],
    "Seven classes, from the untouched images. As in the paper, InceptionV3 joins the feature "
    "ensemble but not the vote. Frozen single networks and voters have a linear head on pooled "
    "features, which is weaker than fine-tuning them. The feature ensemble has the "
    "paper's dense head on whole maps.",
)
