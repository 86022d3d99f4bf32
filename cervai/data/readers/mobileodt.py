"""Intel & MobileODT: photographs in `train/Type_1` to `Type_3`. The types are anatomy."""

import re

import pandas as pd

from cervai.data.labels import plain
from cervai.data.readers.common import Source, compare_counts
from cervai.data.table import SampleTable

COUNTS = {"Type_1": 250, "Type_2": 781, "Type_3": 450}
_SHEETS = re.compile(r"removed_files|fixed_labels|solution_stg|sample_submission")


def read(source: Source) -> SampleTable | None:
    found = dict(source.in_class_folders({plain(name): name for name in COUNTS}))
    main = [path for path in found if "additional" not in str(path.parent).lower()]
    if not main or not all(path.stem.isdecimal() for path in main):
        return None
    rows = pd.DataFrame({"image": str(p), "label": found[p], "group": str(p)} for p in main)
    table = SampleTable("Intel & MobileODT", source.root, rows, abnormal=(), unit="photographs")
    table = table.with_note("The types describe the transformation zone's anatomy, not disease.")
    if additional := len(found) - len(main):
        table = table.with_note(
            f"{additional:,} additional photographs are left out, because they repeat patients."
        )
    tests = [
        path
        for path in source.images
        if path not in found and any(part.lower().startswith("test") for part in path.parent.parts)
    ]
    if tests:
        table = table.with_note(f"{len(tests):,} test photographs are in no class, and left out.")
    sheets = [path for path in source.with_suffix(".csv") if _SHEETS.match(path.name)]
    source.take(table.name, [*found, *tests, *sheets])
    return compare_counts(table, COUNTS)
