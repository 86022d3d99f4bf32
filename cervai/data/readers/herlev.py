"""Herlev: `<class>/<id>.BMP`, with its mask `<id>-d.bmp` beside it."""

import re
from pathlib import PurePosixPath

import pandas as pd

from cervai.data.labels import plain
from cervai.data.readers.common import Source, compare_counts, mostly
from cervai.data.table import SampleTable

COUNTS = {
    "normal_superficiel": 74,
    "normal_intermediate": 70,
    "normal_columnar": 98,
    "light_dysplastic": 182,
    "moderate_dysplastic": 146,
    "severe_dysplastic": 197,
    "carcinoma_in_situ": 150,
}
GRADES = dict(zip(COUNTS, (0, 0, 0, 1, 2, 3, 4), strict=True))
_NAME = re.compile(r"(\d{6,})-\d{6,}-\d{3}")


def group_of(path: PurePosixPath) -> str | None:
    return name[1] if (name := _NAME.search(path.stem)) else None


def read(source: Source) -> SampleTable | None:
    found = dict(source.in_class_folders({plain(name): name for name in COUNTS}))
    if not mostly(list(filter(group_of, found)), found):
        return None
    rows = pd.DataFrame(
        {"image": str(path), "label": label, "group": group_of(path) or str(path)}
        for path, label in found.items()
    )
    abnormal = tuple(name for name, grade in GRADES.items() if grade)
    table = SampleTable(
        "Herlev",
        source.root,
        rows,
        abnormal,
        GRADES,
        unit="cells",
        grouping="the first number in the file name",
    )
    source.take(table.name, source.with_suffix(".xls"))  # The authors' measurements.
    return compare_counts(table, COUNTS)
