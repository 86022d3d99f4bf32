"""Templates to HTML: one file each, with no script and nothing fetched."""

from pathlib import Path
from typing import Any

from jinja2 import Environment, FileSystemLoader, StrictUndefined

from cervai.files import write_text
from cervai.reporting import wording

# theme.css lies among the review page's files, from where that page's server hands it out.
_PACKAGE = Path(__file__).parents[1]
_TEMPLATES = Environment(
    loader=FileSystemLoader([_PACKAGE / "reporting/templates", _PACKAGE / "review/static"]),
    autoescape=True,
    undefined=StrictUndefined,
    trim_blocks=True,
    lstrip_blocks=True,
)
_TEMPLATES.globals["wording"] = wording
_TEMPLATES.filters |= {"interval": wording.with_interval, "number": wording.number}
_TEMPLATES.filters["thousands"] = "{:,}".format


def rendered(template: str, **values: Any) -> str:
    return _TEMPLATES.get_template(template).render(**values)


def write_page(template: str, folder: Path, **values: Any) -> None:
    write_text(folder / "report.html", rendered(template, **values))
