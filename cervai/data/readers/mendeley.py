"""Mendeley LBC: whole fields in class folders, named after their slide, as in `HSIL_1 (3).jpg`."""

import re

import pandas as pd

from cervai.data.labels import plain
from cervai.data.readers.common import Source, compare_counts, mostly
from cervai.data.table import SampleTable

COUNTS = {"NILM": 612, "LSIL": 113, "HSIL": 163, "SCC": 74}
FOLDERS = {
    "Negative for Intraepithelial malignancy": "NILM",
    "Low squamous intra-epithelial lesion": "LSIL",
    "High squamous intra-epithelial lesion": "HSIL",
    "Squamous cell carcinoma": "SCC",
    "NL": "NILM",
    **{name: name for name in COUNTS},
}
# Some mirrors turn the brackets into dashes.
_SLIDE = re.compile(r"((?:nl|lsil|hsil|scc)_\d+)_? ?(?:\(\d+\)|-\d+-)", re.IGNORECASE)


def read(source: Source) -> SampleTable | None:
    found = dict(source.in_class_folders({plain(name): label for name, label in FOLDERS.items()}))
    slides = {path: name[1].upper() for path in found if (name := _SLIDE.match(path.name))}
    if not mostly(slides, found):
        return None
    rows = pd.DataFrame(
        {"image": str(path), "label": label, "group": slides.get(path, path.stem.upper())}
        for path, label in found.items()
    )
    table = SampleTable("Mendeley LBC", source.root, rows, unit="fields", grouping="slide")
    source.take(table.name, (path for path in source.files if path.name.lower() == "results.csv"))
    return compare_counts(table, COUNTS)
