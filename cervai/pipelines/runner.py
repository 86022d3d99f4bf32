"""One pipeline in its run folder: every fold and repeat, then the scores and the report."""

import math
import shutil
from collections import defaultdict
from collections.abc import Sequence
from dataclasses import dataclass
from itertools import product
from typing import Any

import pandas as pd

from cervai import __version__
from cervai.config.settings import ClassifierSettings, WandbSettings
from cervai.console import say
from cervai.data.left_out import write_errors
from cervai.data.loading.cache import content_key
from cervai.errors import InputError
from cervai.files import write_csv, write_json
from cervai.inference.folder import load_model, save_model, verify_model
from cervai.inference.model import Model
from cervai.models.registry import phrase_of, preprocessing_of, public_name
from cervai.outputs import remove
from cervai.pipelines import rounds
from cervai.pipelines.base import Pipeline, Tables
from cervai.pipelines.run_data import RunData
from cervai.pipelines.run_folder import RunFolder
from cervai.pipelines.seen import Seen
from cervai.pipelines.stages import Stages
from cervai.reporting.answer import data_facts
from cervai.reporting.examples import Examples
from cervai.reporting.methods import VIEWS, methods_paragraph
from cervai.reporting.model_card import write_model_card
from cervai.reporting.pages import write_scores_page
from cervai.reporting.tracking import Tracker, in_sweep
from cervai.store import key_of
from cervai.training.build_networks import weights_digest


@dataclass(frozen=True)
class Runner:
    """`members` are the classifier's settings, as each of its networks can honour them."""

    pipeline: Pipeline
    data: RunData
    members: Sequence[ClassifierSettings]
    run: RunFolder

    @property
    def data_key(self) -> str:
        others = map(content_key, self.data.other_tables)
        weights = weights_digest(self.pipeline.settings.classifier)
        weights += [self.data.start.key] if self.data.start else []
        return key_of([*self.pipeline.data_key(self.data), *others, *weights])

    def train(self) -> None:
        self.run.begin(self.pipeline.settings, self.data_key, self.data.cohort.split.as_rows())
        with self._tracker() as tracker:
            examples = Examples.of(self.data.cohort.table)
            tables, records, models = self._folds(tracker, examples)
            metrics = self._metrics(tables, records, models)
            self._write(tables, metrics, examples)
            tracker.scores(metrics, tables.get("predictions.csv", pd.DataFrame()), self.run.path)
        self.run.finish()

    def revisit(self) -> None:
        """For a run that is finished."""
        self._restore_models()
        if in_sweep():  # The agent waits for this trial's score all the same.
            with self._tracker() as tracker:
                tracker.scores(self.run.metrics(), pd.DataFrame(), self.run.path)

    def _tracker(self) -> Tracker:
        settings, name = self.pipeline.settings, self.pipeline.name
        config: Any = settings.recipe() | {"variant": name, "dataset": self.data.cohort.table.name}
        config["classifier"]["backbones"] = list(map(public_name, settings.classifier.backbones))
        return Tracker(settings.wandb, self.run.path, name, config)

    def _stages(
        self, tracker: Tracker, fold: int, seed: int, earlier: Sequence[str] = ()
    ) -> Stages:
        settings, store = self.pipeline.settings, self.pipeline.store
        return Stages(settings, self.members, store, tracker, fold, seed, earlier, self.data.start)

    def _fit(self, stages: Stages) -> tuple[Model, Seen]:
        model, seen = self.pipeline.fit(self.data, stages)
        return model, seen.after(self.data.start_seen) if self.data.start else seen

    def _folds(self, tracker: Tracker, examples: Examples) -> tuple[Tables, list[Any], list[Any]]:
        """The pooled tables, each stage's record, and each model's."""
        pipeline, settings = self.pipeline, self.pipeline.settings
        parts: dict[str, list[pd.DataFrame]] = defaultdict(list)
        records: list[dict[str, Any]] = []
        models: list[dict[str, Any]] = []
        for repeat, fold in product(range(settings.repeats), self.data.cohort.split.folds):
            seed = settings.seed + repeat
            say(f"\n{pipeline.name}, fold {fold}, seed {seed}")
            place = f"folds/seed{seed}-fold{fold}" if models else "model"
            trained, seen = self._fit(stages := self._stages(tracker, fold, seed))
            seen.save(self.run.path, save_model(trained, self.run.path / place))
            # What is scored is what is shipped: the saved folder, on the raw files.
            model = load_model(self.run.path / place, pipeline.trust)
            found = (f"{name} {value:.3f}" for name, value in model.info.validation.items())
            head = model.calibration.scaling.head
            blend = (
                f", blended with measurements at weight {head.share:g}"
                if head and head.share
                else ""
            )
            say(f"On validation rows{blend}: {', '.join(found)}")
            for name, rows in pipeline.score_fold(model, self.data, fold, examples).items():
                parts[name].append(rows.assign(repeat=repeat) if settings.repeats > 1 else rows)
            records += stages.records
            models.append({"folder": place, "fold": fold, "seed": seed, **fitted_values(model)})
        return {name: _pooled(each) for name, each in parts.items()}, records, models

    def _metrics(self, tables: Tables, records: list[Any], models: list[Any]) -> dict[str, Any]:
        pipeline, split = self.pipeline, self.data.cohort.split
        metrics = {
            "cervai": __version__,
            "variant": pipeline.name,
            "dataset": split.table.describe(),
            **data_facts(split.table, self.data.audit, tables, split.as_rows()),
            "synthetic": split.table.synthetic,
            "also": [table.describe() for table in self.data.other_tables],
            **pipeline.facts(self.data),
            "grouping": split.table.grouping or "not grouped",
            "left_out": len(self.data.left_out),
            "given_split": split.given,
            "carved_roles": split.carved,
            "folds": len(split.folds),
            "repeats": pipeline.settings.repeats,
            **pipeline.summarise(tables, split.table),
            "models": models,
            "stages": records,
        }
        own = rounds.sentences(self.data) + pipeline.methods(metrics)
        return metrics | {
            "methods": methods_paragraph(metrics, pipeline.settings, self.members, split, own)
        }

    def _write(self, tables: Tables, metrics: dict[str, Any], examples: Examples) -> None:
        out = self.run.path
        for name, rows in tables.items():
            write_csv(out / name, rows)
        write_errors(out, self.data.left_out)
        for record in (record for record in metrics["stages"] if record["stage"] == "generate"):
            name = f"gan/seed{record['seed']}-fold{record['fold']}"
            write_json(out / f"{name}.json", record["quality"])
            samples = self.pipeline.store.root / record["key"] / "samples.png"
            shutil.copyfile(samples, out / f"{name}.png")
            record["samples"] = f"{name}.png"
        write_json(out / "metrics.json", metrics)
        split = self.data.cohort.split.as_rows()
        write_scores_page(out, metrics, tables, examples, split, self.data.audit)
        for entry in metrics["models"]:
            write_model_card(out / entry["folder"], metrics, entry, self.pipeline.trust)

    def _restore_models(self) -> None:
        """Make lost model folders again, if that gives the models that were scored."""
        metrics = self.run.metrics()
        for entry in metrics["models"]:
            folder, place = self.run.path / entry["folder"], (entry["fold"], entry["seed"])
            try:
                verify_model(folder)
                continue
            except InputError:
                say(f"{folder} is missing or damaged, so it is made again.")
            keys = [
                each["key"] for each in metrics["stages"] if (each["fold"], each["seed"]) == place
            ]
            quiet = Tracker(WandbSettings(mode="disabled"), self.run.path, self.pipeline.name, {})
            model, seen = self._fit(self._stages(quiet, *place, keys))
            if not _is_the_scored(model, entry):
                raise InputError(
                    f"{folder} cannot be restored: its stages were lost too, and training gave "
                    "another model than the one that was scored. To score that one, add --store "
                    f"{self.pipeline.store.root} and give another --out."
                )
            remove(folder)
            seen.save(self.run.path, save_model(model, folder))
            write_model_card(folder, metrics, entry, self.pipeline.trust)


def _is_the_scored(model: Model, entry: dict[str, Any]) -> bool:
    """Other weights give another loss. Another machine changes only its last digits."""
    now, then = (each | each.get("validation", {}) for each in (fitted_values(model), entry))
    known = (name for name in ("loss", "temperature", "finder_threshold") if then.get(name))
    return all(math.isclose(now[name], then[name], rel_tol=2e-3) for name in known)


def _pooled(parts: list[pd.DataFrame]) -> pd.DataFrame:
    rows = pd.concat(parts, ignore_index=True)
    order = ("repeat", "slide", "image" if "image" in rows else "case", "x", "y")
    return rows.sort_values([name for name in order if name in rows], kind="stable")


def fitted_values(model: Model) -> dict[str, Any]:
    scaling, view = model.calibration.scaling, VIEWS[model.info.view]
    return {
        "view": model.info.view,
        "networks": [phrase_of(member.spec) for member in model.classifiers],
        "inputs": next((preprocessing_of(m.spec).phrase(view) for m in model.classifiers), None),
        "transformer_blocks": max((member.blocks for member in model.classifiers), default=0),
        "close_up": model.close_up and model.close_up.side,
        "share": scaling.head and scaling.head.share,
        "measurements": scaling.head.columns if scaling.head else [],
        **scaling.model_dump(exclude={"head", "corrections"}),
        **model.info.model_dump(include={"validation", "lesions"}),
        "finder_threshold": model.finder and model.finder.threshold,
    } | (model.slide_grader.described() if model.slide_grader else {})
