"""What is known of a saved network without building it, and so without torch."""

from collections.abc import Mapping
from typing import Any, Literal

Kind = Literal["classifier", "segmenter", "finder"]
STRIDE = 2  # A finder's input pixels to a place of its map.


def is_pickled(spec: Mapping[str, Any]) -> bool:
    return "pickled" in spec.get("network", ())
