"""A slide's own page."""

import re
from pathlib import Path
from typing import Any

from cervai.files import write_text
from cervai.inference.model import Model
from cervai.inference.screened import SlideRecord
from cervai.reporting.palette import HEAT, class_colours
from cervai.reporting.rendering import rendered
from cervai.reporting.slide_pictures import Pictures
from cervai.store import key_of

_MARK = "<!-- verdict -->"  # On both sides of the part that `restate_slide_page` replaces.


def page_name(slide: str) -> str:
    """Within `out`. It is safe as a file's name and in a link, whatever the slide's is."""
    readable = re.sub(r"[^A-Za-z0-9]+", "-", slide)[-60:].strip("-")
    return f"pages/{readable or 'slide'}-{key_of(slide)[:12]}.html"


def shared_values(model: Model) -> dict[str, Any]:
    """What the worklist and the slides' pages say of the model."""
    info, grader = model.info, model.slide_grader
    colours = class_colours(info.classes, info.abnormal)
    return {
        "info": info,
        "synthetic": info.synthetic,
        "grades": bool(model.classifiers or grader),
        "by_tiles": grader is not None,
        "colours": colours if model.classifiers and model.finder else {},
        "grade_colours": class_colours(grader.classes, grader.abnormal) if grader else colours,
    }


def write_slide_page(out: Path, model: Model, slide: SlideRecord, pictures: Pictures) -> None:
    values = shared_values(model) | {"slide": slide, "pictures": pictures, "heat": HEAT}
    write_text(out / page_name(slide.name), rendered("slide.html", **values))


def restate_slide_page(out: Path, model: Model, slide: SlideRecord) -> None:
    """With another verdict over the same pictures."""
    if (path := out / page_name(slide.name)).exists():
        parts = path.read_text(encoding="utf-8").split(_MARK)
        parts[1:2] = [rendered("verdict.html", slide=slide, **shared_values(model))]
        write_text(path, _MARK.join(parts))
