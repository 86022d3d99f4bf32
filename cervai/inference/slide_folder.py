"""A slide grader's part of the model folder. Its encoder is kept like any other network."""

from pathlib import Path
from typing import Any

import numpy as np
import safetensors.numpy

from cervai.inference.abstention import FeatureGaussian
from cervai.inference.slide_model import SlideGrader, SlideInfo
from cervai.inference.tile_encoder import TileEncoder

GRADER = "slide-grader.safetensors"
_FAMILIAR = "familiar."


def save_grader(grader: SlideGrader, folder: Path) -> dict[str, Any]:
    """Returns its entry in the model's description."""
    arrays = {name: each.cpu().numpy() for name, each in grader.network.state_dict().items()}
    arrays |= {_FAMILIAR + name: each for name, each in vars(grader.familiar).items()}
    stored = {name: np.ascontiguousarray(each, np.float32) for name, each in arrays.items()}
    (folder / GRADER).write_bytes(safetensors.numpy.save(stored))
    return {
        "encoder": grader.encoder.network.spec,
        "side": grader.encoder.side,
        "network": grader.network.spec,
        **grader.info.model_dump(mode="json"),
    }


def load_grader(saved: dict[str, Any], folder: Path, encoder: Any) -> SlideGrader:
    from cervai.inference.weights import load_attention  # In PyTorch even in an export.

    arrays = safetensors.numpy.load_file(folder / GRADER)
    familiar = {
        name.removeprefix(_FAMILIAR): each
        for name, each in arrays.items()
        if name.startswith(_FAMILIAR)
    }
    return SlideGrader(
        TileEncoder(encoder, saved["side"]),
        load_attention(saved["network"], arrays),
        FeatureGaussian(**familiar),
        SlideInfo.model_validate(saved),
    )
