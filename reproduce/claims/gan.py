"""RES_DCGAN against DCGAN."""

from functools import partial

from reproduce.table import Claim, Row, Table

_row = partial(Row, dataset="herlev", size="gan", work="generator.judge")

TABLE = Table(
    "The two GANs on Herlev",
    [
        _row("DCGAN", settings={"gan.residual": False}),
        _row("RES_DCGAN", settings={"gan.residual": True}),
        _row("Real training cells", settings={"repeats": 1}, arguments={"real": True}),
    ],
    ["fid", "kid"],
    [
        Claim(
            "residual",
            "RES_DCGAN's images are closer to real ones than DCGAN's.",
            [("RES_DCGAN", "DCGAN")],
            ["fid", "kid"],
        )
    ],
    "Both are purely adversarial, as in the paper, and draw no masks. As many images as there are "
    "training cells, in the same mix of classes, are set against the test cells; lower is closer, "
    "and real cells are the floor. Intervals cover the test groups, by the jackknife. They cover "
    "training only with several seeds, and GANs vary so much that one seed shows little. The "
    "features are not Inception's, so other papers' FIDs do not compare.",
)
