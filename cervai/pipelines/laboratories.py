"""Screening that learns from several laboratories: one set of classes, and one magnification."""

from dataclasses import replace

from cervai.console import say
from cervai.data.labels import apply_scheme, meaning
from cervai.data.options import DataOptions
from cervai.data.splits import Split, make_split, thin_classes
from cervai.data.table import SampleTable
from cervai.errors import InputError
from cervai.inference.samples import require_one_cell
from cervai.pipelines.further_data import all_binary
from cervai.pipelines.magnification import stated_scale


def with_common_classes(tables: list[SampleTable], options: DataOptions) -> list[SampleTable]:
    """The first's classes if they name all the others' too, and else normal and abnormal."""
    main, *further = tables
    further = [_relabelled(table, options) for table in further]
    ours = {meaning(name): name for name in main.classes}
    foreign = [name for table in further for name in table.classes if meaning(name) not in ours]
    renamed = [_in_classes_of(table, main, ours) for table in further]
    if not foreign:
        return [main, *renamed]
    if options.labels != "binary":
        say(
            f"The run's own dataset has no class {foreign[0]}, so all classes become normal and "
            "abnormal. To keep them, rename or remove that class in the further dataset."
        )
    pairs = zip(further, renamed, strict=True)
    return all_binary([main, *(new if new.abnormal else old for old, new in pairs)])


def _relabelled(table: SampleTable, options: DataOptions) -> SampleTable:
    """By those entries of `data.labels` that name one of its classes."""
    if not isinstance(options.labels, dict):
        return table
    targets = {meaning(old): new for old, new in options.labels.items()}
    own = {name: targets[meaning(name)] for name in table.classes if meaning(name) in targets}
    return apply_scheme(table, DataOptions(labels=own)) if own else table


def _in_classes_of(
    table: SampleTable, main: SampleTable, ours: dict[int | str, str]
) -> SampleTable:
    """With no abnormal classes if one of its own is not there."""
    labels = table.rows["label"].map(lambda name: ours.get(meaning(name)))
    abnormal = main.abnormal if labels.notna().all() else None
    return replace(
        table, rows=table.rows.assign(label=labels), abnormal=abnormal, grades=main.grades
    )


def further_split(table: SampleTable, main: SampleTable, seed: int) -> Split:
    """Of a surveyed further dataset, as squares like the run's own."""
    if scale := stated_scale(table, main.microns):
        say(f"  It is brought to {scale:.3g} times its size.")
    else:
        say(
            "  Its magnification is unknown, and is taken for the run's own. If it differs, give "
            "--data.microns M, and this dataset as PATH@MICRONS."
        )
    table = replace(table, scale=scale or 1)
    table = table if table.crop else _as_squares(table, main)
    # It is not tested, so a rare class is no obstacle.
    unclassed = table.with_rows(table.rows.assign(label="cell"))
    return replace(
        make_split(unclassed if thin_classes(table.rows) else table, seed=seed), table=table
    )


def _as_squares(table: SampleTable, main: SampleTable) -> SampleTable:
    """Cropped cells, each marked in its middle. Resizing them would change the nuclei's size."""
    rows = table.rows
    try:
        require_one_cell(rows["width"].median(), rows["height"].median(), main.crop, table.scale)
    except InputError as error:
        raise InputError(
            "its images are too large for single cells, and no cell in them is marked. Give "
            "marked fields or cropped cells or, if it is magnified more, PATH@MICRONS."
        ) from error
    rows = rows.assign(x=rows["width"] // 2, y=rows["height"] // 2, extracted=True)
    return replace(table, rows=rows, crop=main.crop)
