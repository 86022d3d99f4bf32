"""The fonts of figures."""

import atexit
import shutil
import tempfile
from functools import cache
from pathlib import Path

from fontTools.ttLib import TTFont
from matplotlib import font_manager

FONT = "DejaVu Sans"  # It comes with matplotlib.
# For the scripts that it lacks: those of Windows, macOS and Linux.
OTHER_FONTS = (
    *("Microsoft YaHei", "Malgun Gothic", "Nirmala UI", "Leelawadee UI", "Arial Unicode MS"),
    *("WenQuanYi Zen Hei", "Droid Sans Fallback", "Noto Sans CJK JP"),
)


@cache
def fallbacks() -> list[str]:
    installed = set(font_manager.get_font_names())
    return [name for name in OTHER_FONTS if name in installed]


@cache
def quick_to_embed() -> str:
    """The name of a copy of the font without its layout tables, which lasts for this process.

    A PDF gets the same letters from it. Going through those tables took a third of a report's time.
    """
    folder = tempfile.mkdtemp(prefix="cervai-")
    atexit.register(shutil.rmtree, folder, ignore_errors=True)
    path, name = str(Path(folder, "plain.ttf")), f"{FONT} without layout"
    with TTFont(font_manager.findfont(FONT)) as font:
        for table in ("GSUB", "GPOS", "GDEF", "MATH"):
            del font[table]
        font.save(path)
    font_manager.fontManager.ttflist.append(
        font_manager.FontEntry(path, name=name, size="scalable")
    )
    return name
