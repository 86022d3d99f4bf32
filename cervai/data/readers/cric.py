"""CRIC Cervix: whole fields, and `classifications.csv`, which marks each nucleus."""

from pathlib import PurePosixPath

import pandas as pd

from cervai.data.labels import bethesda_rank
from cervai.data.left_out import LeftOut
from cervai.data.readers.common import Source, compare_counts
from cervai.data.sheets import NoHeaderError, read_sheet, whole_numbers
from cervai.data.table import SampleTable
from cervai.errors import InputError

COUNTS = {"NILM": 6779, "ASC-US": 606, "LSIL": 1360, "ASC-H": 925, "HSIL": 1703, "SCC": 161}
SHEET = "classifications.csv"
COLUMNS = ("image_filename", "bethesda_system", "nucleus_x", "nucleus_y")


def read(source: Source) -> SampleTable | None:
    sheets = [path for path in source.files if path.name.lower() == SHEET]
    if not sheets:
        return None
    path = source.root / sheets[0]
    try:
        sheet = read_sheet(path, COLUMNS)
    except NoHeaderError:  # Someone else's table of this name.
        return None
    fields = {file.stem.lower(): str(file) for file in source.images}
    stems = sheet["image_filename"].map(lambda name: PurePosixPath(name).stem.lower())
    wanted = set(stems)
    for file in source.images:
        if (stem := file.stem.lower()) in wanted and fields[stem] != str(file):
            raise InputError(f"Both {file} and {fields[stem]} could be a CRIC field. Keep one.")
    short_names = {bethesda_rank(name): name for name in COUNTS}
    rows = pd.DataFrame(
        {
            "image": stems.map(fields),
            "label": [short_names.get(bethesda_rank(n), n) for n in sheet["bethesda_system"]],
            "group": stems,
            "x": whole_numbers(path, sheet["nucleus_x"]),
            "y": whole_numbers(path, sheet["nucleus_y"]),
        }
    ).dropna()
    if rows.empty:
        raise InputError(f"None of the fields that {path} names is there. Add CRIC's images.")
    table = compare_counts(
        SampleTable("CRIC", source.root, rows, unit="cells", grouping="field"), COUNTS
    )
    # The official download has the same table as JSON too.
    source.take(table.name, [sheets[0], sheets[0].with_suffix(".json")])
    absent = sheet["image_filename"].drop(rows.index).value_counts(sort=False)
    table = table.leaving_out(
        LeftOut(str(name), f"{SHEET} marks {count:,} cells in it, but it is not there. Add it.")
        for name, count in absent.items()
    )
    rows = rows.drop_duplicates()
    if repeats := len(table.rows) - len(rows):
        table = table.with_note(f"{repeats} repeated marks are counted once.")
    disputed = rows.duplicated(table.identity, keep=False)
    table = table.leaving_out(
        LeftOut(image, f"{SHEET} gives the cell at ({x}, {y}) two classes. Keep one.")
        for image, x, y in rows[disputed][table.identity].drop_duplicates().to_numpy()
    )
    return table.with_rows(rows[~disputed])
