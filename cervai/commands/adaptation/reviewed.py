"""A reviewed folder as a dataset: the cells that a person gave a class, where they were found."""

from collections.abc import Collection, Iterator
from dataclasses import dataclass, replace
from itertools import groupby
from pathlib import Path
from typing import Any

import numpy as np
import pandas as pd

from cervai.commands.trial import Trial, matched, pipeline_of, trial_of
from cervai.data.audit import audit
from cervai.data.grouping.clues import OWN_LABEL
from cervai.data.groups import with_groups
from cervai.data.labels import apply_scheme
from cervai.data.options import DataOptions
from cervai.data.readers.common import COLUMN_SETTINGS, refuse_settings
from cervai.data.slides.survey import survey_slides
from cervai.data.slides.table import SlideTable
from cervai.data.survey import Survey, merge_copies
from cervai.data.table import EXTRA, SampleTable
from cervai.errors import InputError
from cervai.imaging import signatures
from cervai.imaging.geometry import rescaled
from cervai.imaging.slides import Scan, open_scan
from cervai.imaging.views import BEYOND_FIELD
from cervai.inference.catalogue import Catalogue
from cervai.inference.cell_table import CellTable
from cervai.inference.decisions import decided_cells
from cervai.inference.model import Model
from cervai.inference.screening import crop_of
from cervai.pipelines.base import Pipeline
from cervai.pipelines.seen import Patients, find_seen

USUAL_CELLS, USUAL_ENTRIES, USUAL_IMAGES = 600, 60, 2  # The images are of each entry.
SETTLED = ("marks", "masks", "mask_values", "microns", "crop", "given_split", *COLUMN_SETTINGS)


@dataclass(frozen=True)
class FoundCells(SampleTable):
    """Each row has its file's `path` and `scene`, and the `factor` to the model's pixels.

    Where the model's stored answers still hold, a row has them as `embedding` and `opinion`.
    """

    def images(self) -> Iterator[np.ndarray]:
        records = self.rows.to_dict("records")
        for (path, scene), rows in groupby(records, lambda row: (row["path"], row["scene"])):
            try:
                with open_scan(Path(path), scene) as scan:
                    shown = scan.levelled() if self.levelled and self.crop else scan
                    yield from (self._pixels(shown, row) for row in rows)
            except InputError as error:
                raise InputError(f"{path}: {error}") from error

    def _pixels(self, scan: Scan, row: dict[Any, Any]) -> np.ndarray:
        factor = row["factor"]
        if not self.crop:
            return rescaled(scan.read(0, 0, *scan.size), factor)
        x, y = (int((row[axis] + 0.5) * factor) for axis in "xy")
        return crop_of(scan, factor, x, y, self.crop)

    def real_part(self, index: Any, picture: np.ndarray, fill: int = BEYOND_FIELD) -> np.ndarray:
        scaled = replace(self, scale=self.rows["factor"][index])
        return SampleTable.real_part(scaled, index, picture, fill)


@dataclass(frozen=True)
class Reviewed:
    catalogue: Catalogue
    model: Model

    def trial(
        self, options: DataOptions, store: Path, run: Path | None, patients: Patients
    ) -> Trial:
        out, model = self.catalogue.results.out, self.model
        refuse_settings(options, SETTLED, f"does nothing, as {out} is a reviewed folder")
        if model.finder and not (model.finder.grades_squares or self.catalogue.scheme.whole):
            raise InputError(
                f"This model grades the segments that its thresholds cut out, and {out} labels "
                "points. Adapt it to a dataset of marked fields, or use a learned finder."
            )
        table: SampleTable = self._table(decided_cells(out))
        rows = table.rows.assign(group=table.rows["image"], **{OWN_LABEL: table.rows["label"]})
        if rows["entry"].nunique() < len(rows):
            rows[f"{EXTRA}slide"] = rows["entry"]
        table = with_groups(apply_scheme(self._classed(table.with_rows(rows)), options), options)
        table, classes = matched(model, table, options)
        found = _surveyed(table.with_rows(table.rows.sort_values(table.identity)))
        found.require_usable(masks=False)
        # Fields are only partly decided, so the finder cannot be scored on them.
        own = pipeline_of(model, store, "auto")
        pipeline = Pipeline(own.name, own.settings, own.store)
        record = find_seen(model.folder, model.info.identity, run)
        table = replace(found.table, scheme=tuple(classes))
        model = model.for_squares() if table.crop else model
        return trial_of(pipeline, model, table, found, audit(found), record, patients)

    def usual_cells(self, tested: Collection[str], seed: int) -> SampleTable | None:
        """Drawn from all that was found outside the `tested` images' slides.

        People label the suspicious cells, so by those alone every plain cell would look unfamiliar.
        """
        whole, random = self.catalogue.scheme.whole, np.random.default_rng(seed)
        entries = [e for e in self.catalogue.entries if whole or set(e.images).isdisjoint(tested)]
        entries = [entries[place] for place in random.permutation(len(entries))[:USUAL_ENTRIES]]
        parts = []
        for found in self.catalogue.found(entries, embeddings=True):
            shown = pd.Series([name for name, each in found.pictures.items() if each.path.exists()])
            shown = shown[~shown.isin(tested)].sample(frac=1, random_state=seed)
            most = None if whole else max(USUAL_IMAGES, USUAL_ENTRIES // len(entries))
            places = np.flatnonzero(found.cells.rows["image"].isin(shown[:most]))
            places = np.sort(random.permutation(places)[: -(-USUAL_CELLS // len(entries))])
            cells = found.cells.take(places)
            pictures = [found.pictures[name] for name in cells.rows["image"]]
            files = {key: [getattr(p, key) for p in pictures] for key in ("path", "scene", "scale")}
            parts += [replace(cells, rows=cells.rows.assign(**files))] if len(cells) else []
        return self._table(CellTable.joined(parts)) if parts else None

    def _table(self, cells: CellTable) -> FoundCells:
        origin, scheme = self.catalogue.results.origin, self.catalogue.scheme
        info = self.model.info
        known = origin.model_microns and info.microns
        change = origin.model_microns / info.microns if known else 1  # type: ignore[operator]
        places = ["image"] if scheme.whole else ["image", "x", "y"]
        rows = cells.rows.filter([*places, "label", "kept_apart", "path", "scene"])
        rows = rows.assign(entry=cells.rows["slide"], factor=cells.rows["scale"] * change)
        if origin.identity == info.identity and change == 1:
            opinions = cells.rows.reindex(columns=[f"p:{name}" for name in info.classes])
            rows = rows.assign(
                embedding=list(cells.embeddings), opinion=list(opinions.to_numpy(float))
            )
        return FoundCells(
            "Reviewed cells",
            Path(origin.images),
            rows,
            crop=None if scheme.whole else info.crop or scheme.crop or DataOptions().crop,
            unit="cells",
            levelled=info.levelled,
        )

    def _classed(self, table: SampleTable) -> SampleTable:
        """As the model that filled the folder knew them."""
        scheme = self.catalogue.scheme
        if set(table.classes) <= set(scheme.classes):
            return replace(table, abnormal=tuple(scheme.abnormal))
        return table


def _surveyed(table: SampleTable) -> Survey:
    """As any dataset's survey, but a whole slide is only looked into."""
    files = table.rows.drop_duplicates("path")[["path", "label", "group"]]
    files = files.rename(columns={"path": "image"}).assign(slide=files["path"])
    looked = survey_slides(SlideTable(table.name, table.root, files))
    described = looked.table.rows.rename(columns={"image": "path"})
    described = described[["path", "width", "height", "digest", "red", "green", "blue"]]
    rows = table.rows.merge(described.reset_index(names="file"), on="path")
    whole = looked.signatures[rows.pop("file")]
    table = table.with_rows(rows).leaving_out(looked.table.left_out)
    unchanged = replace(
        table, rows=rows.assign(factor=1), crop=table.crop and signatures.CENTRE, levelled=False
    )
    centres = np.stack([signatures.centre_signature(image) for image in unchanged.images()])
    return Survey(merge_copies(table, whole), whole, looked.problems, centres)
