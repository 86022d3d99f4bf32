"""Cells and a model that need no training."""

import numpy as np
import pandas as pd

from cervai.inference.model import ModelInfo

INFO = ModelInfo(
    variant="screening",
    trained_on="dots",
    synthetic=False,
    classes=["NILM", "LSIL", "HSIL"],
    abnormal=["LSIL", "HSIL"],
    grades={"NILM": 0, "LSIL": 2, "HSIL": 4},
    crop=24,
    microns=0.5,
    identity="0123456789abcdef",
)


def cells_of(p_abnormal, kind="HSIL"):
    p = np.array(p_abnormal, float)
    shares = {"p:NILM": 1 - p, "p:LSIL": 0.0, "p:HSIL": 0.0, f"p:{kind}": p}
    called = np.where(p >= 0.5, kind, "NILM")
    marks = {"flagged": p >= 0.3, "review": ""}
    return pd.DataFrame({"prediction": called, "p_abnormal": p, **shares, **marks})
