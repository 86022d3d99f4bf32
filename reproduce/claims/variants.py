"""The six pipelines against `baseline`, and against themselves without a GAN."""

from reproduce.table import Claim, Row, Table

# Each variant, and the one whose segmenter it shares.
AFTER = {
    "baseline": None,
    "normal": None,
    "roi": "normal",
    "res_dcgan_nor": None,
    "res_dcgan_roi": "res_dcgan_nor",
    "nor_res_dcgan": "normal",
    "roi_res_dcgan": "normal",
}

TABLE = Table(
    "The seven variants on Herlev",
    [Row(name, "herlev", "variants", name, after=after) for name, after in AFTER.items()],
    ["accuracy", "macro_f1", "binary_accuracy", "auroc", "dice_cell", "dice_nucleus"],
    [
        Claim(
            "segmentation",
            "Segmenting first improves classification, on Herlev.",
            [(name, "baseline") for name in AFTER if name != "baseline"],
            ["accuracy"],
        ),
        Claim(
            "generated",
            "Generated images improve classification.",
            [
                ("res_dcgan_nor", "normal"),
                ("res_dcgan_roi", "roi"),
                ("nor_res_dcgan", "normal"),
                ("roi_res_dcgan", "roi"),
            ],
            ["accuracy"],
        ),
        Claim(
            "masks",
            "Generated images improve the variants' segmenter.",
            [("res_dcgan_roi", "roi")],
            ["dice_cell", "dice_nucleus"],
        ),
    ],
    "Seven classes, pooled over grouped folds. Where the masks' measurements are blended in, a "
    "gain over baseline may come from those, and not from what the classifier sees. Generated "
    "images also add a quarter to the training steps.",
)
