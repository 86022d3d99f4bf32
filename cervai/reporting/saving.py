"""Any figure as SVG, PDF and PNG, with text that can be edited."""

import warnings
from collections.abc import Callable, Sequence
from functools import cache
from pathlib import Path
from typing import Any

import matplotlib
from matplotlib import font_manager
from matplotlib.figure import Figure

from cervai.console import say
from cervai.files import replacing
from cervai.reporting.examples import data_url
from cervai.reporting.palette import ORANGE

STYLE: Any = {
    "text.parse_math": False,  # A class may have a dollar sign in its name.
    "svg.fonttype": "none",
    "svg.hashsalt": "cervai",
    "pdf.fonttype": 42,  # TrueType. Many journals refuse the default, Type 3.
    "font.size": 10,
    "axes.spines.top": False,
    "axes.spines.right": False,
}
DPI = 300
# Without a date, the same figure is the same file. PNG is quicker than it is small.
FORMATS: dict[str, dict[str, Any]] = {
    "png": {"pil_kwargs": {"compress_level": 2}},
    "svg": {"metadata": {"Date": None}},
    "pdf": {"metadata": {"CreationDate": None}},
}
# For the scripts that matplotlib's own font lacks: those of Windows, macOS and Linux.
OTHER_FONTS = (
    *("Microsoft YaHei", "Malgun Gothic", "Nirmala UI", "Leelawadee UI", "Arial Unicode MS"),
    *("WenQuanYi Zen Hei", "Droid Sans Fallback", "Noto Sans CJK JP"),
)


@cache
def _fonts() -> list[str]:
    installed = set(font_manager.get_font_names())
    return ["DejaVu Sans", *(name for name in OTHER_FONTS if name in installed), "sans-serif"]


def save_figure(
    folder: Path,
    name: str,
    synthetic: bool,
    draw: Callable[[Figure], None],
    formats: Sequence[str] = tuple(FORMATS),
) -> str:
    """Write `figures/<name>.svg`, `.pdf` and `.png`, and return the SVG as a data URL."""
    style = STYLE | {"font.family": _fonts()}
    with matplotlib.rc_context(style), warnings.catch_warnings(record=True) as caught:
        warnings.filterwarnings("always", "Glyph .* missing")
        figure = Figure((4.2, 4), layout="constrained")
        draw(figure)
        if synthetic:
            figure.suptitle("Synthetic demo cells", color=ORANGE)
        for suffix in formats:
            with replacing(folder / "figures" / f"{name}.{suffix}") as scratch:
                figure.savefig(scratch, dpi=DPI, **FORMATS[suffix])
            figure.set_layout_engine("none")  # Laying out costs as much as drawing.
    if any("Glyph" in str(warning.message) for warning in caught):
        say(
            f"No font here has every letter in figures/{name}.pdf and .png, so some show as "
            "boxes. The SVG file has them all."
        )
    return data_url("image/svg+xml", (folder / "figures" / f"{name}.svg").read_bytes())
