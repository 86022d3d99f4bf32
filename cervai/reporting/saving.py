"""Any figure as SVG, PDF and PNG, with text that can be edited."""

import warnings
from collections.abc import Callable, Sequence
from pathlib import Path
from typing import Any

import matplotlib.style
from matplotlib.figure import Figure

from cervai.console import say
from cervai.files import replacing
from cervai.reporting import fonts
from cervai.reporting.galleries import data_url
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
    "png": {"pil_kwargs": {"compress_level": 1}},
    "svg": {"metadata": {"Date": None}},
    "pdf": {"metadata": {"CreationDate": None}},
}


def save_figure(folder: Path, name: str, synthetic: bool, draw: Callable[[Figure], None]) -> str:
    """Write `figures/<name>.svg`, `.pdf` and `.png`, and return the SVG as a data URL."""
    _save(folder, name, synthetic, draw, ("svg", "png", "pdf"))
    return data_url("image/svg+xml", (folder / "figures" / f"{name}.svg").read_bytes())


def save_panel(folder: Path, name: str, synthetic: bool, draw: Callable[[Figure], None]) -> None:
    """A figure of photographs, to which SVG would add nothing."""
    _save(folder, name, synthetic, draw, ("png", "pdf"))


def _save(
    folder: Path, name: str, synthetic: bool, draw: Callable[[Figure], None], formats: Sequence[str]
) -> None:
    style = STYLE | {
        "font.family": ["sans-serif", *fonts.fallbacks()],
        "font.sans-serif": [fonts.FONT, "Verdana"],  # An SVG's viewer may lack the first.
        "pdf.compression": 6 if "svg" in formats else 0,  # Photographs barely shrink.
    }
    # From the defaults, since the user's own style may hand all text to LaTeX, or make it white.
    with (
        matplotlib.style.context(["default", style]),
        warnings.catch_warnings(record=True) as caught,
    ):
        warnings.filterwarnings("always", "Glyph .* missing")
        figure = Figure((4.2, 4), dpi=DPI, layout="constrained")
        draw(figure)
        if synthetic:
            figure.suptitle("Synthetic demo cells", color=ORANGE)
        for suffix in formats:
            if suffix == "pdf":
                matplotlib.rcParams["font.sans-serif"] = [fonts.quick_to_embed(), fonts.FONT]
            with replacing(folder / "figures" / f"{name}.{suffix}") as scratch:
                figure.savefig(scratch, dpi=figure.dpi, **FORMATS[suffix])
            figure.set_layout_engine(None)  # Laying out costs as much as drawing.
    if any("Glyph" in str(warning.message) for warning in caught):
        say(
            f"No font here has every letter in figures/{name}.pdf and .png, so some show as "
            "boxes. The report has them all."
        )
