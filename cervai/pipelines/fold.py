"""One fold's model: the variant's stages in order, then all that validation rows decide."""

from cervai.inference.calibration import Calibration
from cervai.inference.finding import Finder, ThresholdFinder
from cervai.inference.model import Model, ModelInfo
from cervai.pipelines.calibrating import calibrated
from cervai.pipelines.finders import is_learned, patches, train_finder
from cervai.pipelines.run_data import RunData
from cervai.pipelines.seen import Seen
from cervai.pipelines.stages import Segmentation, Stages, TrainVal
from cervai.pipelines.variants import Variant


def train_model(variant: Variant, data: RunData, stages: Stages) -> tuple[Model, Seen]:
    settings, table = stages.settings, data.cohort.table
    rows = data.learning(stages.fold)
    seen = [data.seen(stages.fold)]
    segmentation = masker = None
    validation: dict[str, float] = {}
    if variant.segments and data.saved and data.saved.masker:
        segmentation = Segmentation(data.saved.masker, str(data.saved_key), stages.store)
        seen += [data.saved_seen] if data.saved_seen else []
    elif variant.segments:
        source, fold = data.mask_source(stages.fold)
        masked = source.learning(fold)
        drawn = [stages.generate(masked)] if variant.gan_feeds == "segmenter" else []
        segmentation = stages.segment(masked, drawn)
        seen.append(source.seen(masked.train, masked.val))

    lesions = settings.lesions if variant.subject == "cervigrams" and table.abnormal else None
    if lesions == "learned":
        masker = stages.segment(
            TrainVal(rows.train.masked(), rows.val.masked(), rows.classes), []
        ).masker
    finder: Finder | None = None
    if variant.subject == "fields" and is_learned(settings.finder, table):
        finder, validation = train_finder(rows, stages)
    elif variant.subject == "fields":
        finder = ThresholdFinder()
        train, val = (
            patches(part, settings.finder, stages.store, settings.data.crop)
            for part in (rows.train, rows.val)
        )
        rows = TrainVal(train, val, rows.classes)

    renderer = segmentation.renderer(variant.view) if segmentation else None
    drawn = [stages.generate(rows, renderer)] if variant.gan_feeds == "classifier" else []
    classifiers = stages.classify(rows, renderer, drawn)
    info = ModelInfo(
        variant=variant.name,
        trained_on=data.describe(),
        synthetic=table.synthetic,
        classes=table.classes,
        abnormal=list(table.abnormal or ()),
        grades=dict(table.grades),
        view=variant.view,
        crop=rows.train.crop if all(other.train.crop for other in rows.others) else None,
        turns=settings.classifier.turns,
        averaged=settings.classifier.ensemble == "mean",
        microns=table.microns,
        radius=settings.finder.radius if finder else None,
        patches=settings.finder.patches if finder else None,
        lesions=lesions,
        validation=validation,
        weak=bool(finder) and "x" not in table.rows,
    )
    masker = segmentation.masker if segmentation else masker
    model = Model(info, classifiers, Calibration(info.is_abnormal), masker, finder)
    return calibrated(model, rows, segmentation, settings), Seen.joined(seen)
