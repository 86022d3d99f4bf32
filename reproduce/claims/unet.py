"""The improved against the standard U-Net, with and without generated images."""

from itertools import product

from reproduce.table import Claim, Row, Table

NETWORKS = {"Standard": "standard_unet", "Improved": "improved_unet"}
MASKS = {"all masks": 1, "a tenth": 10}
DICE = ("dice_cell", "dice_nucleus")
GAN = (False, True)


def _name(network: str, gan: bool, masks: str) -> str:
    return f"{network}{' + GAN' * gan}, {masks}"


def _gains(masks: str) -> list[tuple[str, str]]:
    return [(_name(network, True, masks), _name(network, False, masks)) for network in NETWORKS]


TABLE = Table(
    "The two U-Nets on Herlev",
    [
        Row(
            _name(network, gan, masks),
            "herlev",
            "unet",
            "res_dcgan_roi" if gan else "roi",
            {"segmenter.architecture": NETWORKS[network]},
            work="segmenter.train",
            arguments={"parts": MASKS[masks]},
            after=_name("Standard", gan, masks) if gan and network == "Improved" else None,
        )
        for masks, gan, network in product(MASKS, GAN, NETWORKS)
    ],
    DICE,
    [
        Claim(
            "improved",
            "The improved U-Net segments better than the standard one.",
            [
                (_name("Improved", gan, masks), _name("Standard", gan, masks))
                for masks, gan in product(MASKS, GAN)
            ],
            DICE,
        ),
        Claim("generated", "Generated images improve the segmenter.", _gains("all masks"), DICE),
        Claim(
            "scarce",
            "Generated images improve a segmenter that has only a tenth of the masks (our test).",
            _gains("a tenth"),
            DICE,
        ),
    ],
    "All rows have the same width, loss, augmentation, validation cells and test cells. A tenth "
    "is of the training groups, for the GAN too, and is repeated to fill an epoch.",
)
