"""Before any training: reading, checking and splitting the data, and trying the networks."""

from collections.abc import Collection, Sequence

from cervai.console import say
from cervai.data.loading.datamodules import AnyDataModule
from cervai.data.splits import Shares, unmet_shares
from cervai.pipelines.base import Pipeline
from cervai.pipelines.further_data import further_dataset, further_table
from cervai.pipelines.idle import idle_settings, refuse_idle
from cervai.pipelines.rounds import split_for_round, started
from cervai.pipelines.run_data import Cohort, RunData
from cervai.training.starting import Start


def prepare(
    pipelines: Sequence[Pipeline],
    source: AnyDataModule,
    given: Collection[str] = (),
    start: Start | None = None,
) -> RunData:
    """The data that these pipelines share. `given` are the keys that must take effect."""
    first, settings = pipelines[0], pipelines[0].settings
    table = first.read(source)
    tables = [
        further_table(path, settings, first.read_further) for path, _ in settings.data.further
    ]
    table, *tables = first.in_common([table, *tables]) if tables else [table]
    for pipeline in pipelines:
        table = pipeline.check_table(table)
    masks = any(pipeline.reads_masks(table) for pipeline in pipelines)
    found, report = first.examine(source, table, masks)
    cohort = Cohort(found, split_for_round(first, found, start))
    for line in unmet_shares(cohort.split, Shares(settings.test_share, settings.val_share)):
        say(f"  {line}")
    further = [
        further_dataset(each, microns, cohort, first.further_split)
        for each, (_, microns) in zip(tables, settings.data.further, strict=True)
    ]
    others = {f: [each.apart_from(cohort, f) for each in further] for f in cohort.split.folds}
    data = RunData(cohort, report, others)
    for pipeline in pipelines:
        data = pipeline.check(data)
    if start:
        data = started(data, start, {name for each in pipelines for name in each.sections(data)})
    idle = [
        idle_settings(settings, data, each.sections(data)) | each.idle(data) for each in pipelines
    ]
    refuse_idle({*given, *["cuda_graphs"] * settings.cuda_graphs}, idle)
    return data
