"""The sample table, its readers, the audit, the split, and the DataModules."""

from typing import Any

__all__ = [
    "AnyDataModule",
    "CRICDataModule",
    "DemoDataModule",
    "HerlevDataModule",
    "MendeleyLBCDataModule",
    "MobileODTDataModule",
    "SIPaKMeDDataModule",
    "TileDataModule",
]


def __getattr__(name: str) -> Any:
    """Late, so that reading data and predicting need no Lightning."""
    if name not in __all__:
        raise AttributeError(f"module {__name__!r} has no attribute {name!r}")
    from cervai.data.loading import datamodules

    return getattr(datamodules, name)
