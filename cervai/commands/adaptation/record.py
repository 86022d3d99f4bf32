"""An adapted model's run folder, which is like any other run's."""

import shutil
from collections.abc import Mapping
from dataclasses import dataclass, replace
from pathlib import Path
from typing import Any

from cervai import __version__
from cervai.commands.adaptation import caution
from cervai.commands.adaptation.gain import gain_of
from cervai.commands.adaptation.learning import before_and_after
from cervai.commands.adaptation.roles import Roles, counted
from cervai.commands.trial import Trial
from cervai.config.settings import Settings
from cervai.data.left_out import write_errors
from cervai.data.loading.cache import content_key
from cervai.data.table import SampleTable
from cervai.evaluation.intervals import RESAMPLES
from cervai.files import write_csv, write_json
from cervai.inference.folder import describe, load_model, save_model, verify_model
from cervai.inference.model import Model
from cervai.inference.refitting import FOLDS
from cervai.pipelines.run_folder import RunFolder
from cervai.pipelines.runner import fitted_values
from cervai.pipelines.seen import Seen
from cervai.reporting.answer import data_facts
from cervai.reporting.examples import Examples
from cervai.reporting.methods import epochs_of, grouping_sentence
from cervai.reporting.model_card import write_model_card
from cervai.reporting.pages import write_scores_page
from cervai.reporting.wording import without_layouts
from cervai.store import key_of

CHOSEN = (
    "Some of the cells that measure the gain were chosen by a person or for their difficulty, and "
    "not at random, so the figures hold for cells like those."
)


@dataclass(frozen=True)
class Record:
    """`inherited` is what the original learned from, if that is known."""

    trial: Trial
    roles: Roles
    settings: Settings
    inherited: Seen | None
    trust: list[str]

    @property
    def learned(self) -> SampleTable:
        split = self.roles.split
        return split.table.part(split.table.rows[split.roles[0].isin(["train", "val"])])

    def write(self, out: Path, adapted: Model, stages: list[dict[str, Any]]) -> None:
        trial, run, split = self.trial, RunFolder(out), self.roles.split
        data_key = key_of(["adapted", trial.model.info.identity, content_key(split.table)])
        run.begin(self.settings, data_key, split.as_rows())
        graded = trial.pipeline.graded(trial.model, test := split.part(0, "test"))
        before, after = before_and_after(trial.model, adapted, graded)
        proven = caution.is_proven(gain_of(before, after, graded), graded)
        if not proven:
            adapted = caution.cautious(adapted, trial.model, tuned=bool(stages))
        # What is scored is what is shipped: the saved folder, on the raw files.
        model = self._saved(adapted, out)
        tables = trial.pipeline.score(model, test, examples := Examples.of(test))
        adaptation = gain_of(before, tables["predictions.csv"], graded) | self._descent(
            model, stages, proven
        )
        entry = {"folder": "model", "fold": 0, "seed": self.settings.seed, **fitted_values(model)}
        metrics = {
            "cervai": __version__,
            "variant": model.info.variant,
            "dataset": split.table.describe(),
            # Refitting cross-validates, and has no validation rows of its own.
            **data_facts(split.table, trial.audit, tables, split.as_rows() if stages else None),
            "synthetic": model.info.synthetic,
            "adaptation": adaptation,
            "seen": trial.count_seen(),
            "namesakes": len(trial.namesakes),
            "namesake_groups": trial.namesakes,
            "grouping": split.table.grouping or "not grouped",
            "left_out": len(split.table.left_out),
            "given_split": split.given,
            "folds": 1,
            "repeats": 1,
            **trial.pipeline.summarise(tables, split.table),
            "models": [entry],
            "stages": stages,
        }
        metrics["methods"] = self._methods(metrics)
        for name, rows in (tables | {"before.csv": before}).items():
            write_csv(out / name, rows)
        write_errors(out, split.table.left_out)
        write_json(out / "metrics.json", metrics)
        write_scores_page(out, metrics, tables, examples, split.as_rows(), trial.audit)
        write_model_card(out / "model", metrics, entry, self.trust)
        run.finish()

    def _saved(self, model: Model, out: Path) -> Model:
        folder, learned = out / "model", self.learned
        descent = {
            "trained_on": f"{model.info.trained_on}; adapted to {learned.describe()}",
            "synthetic": model.info.synthetic or learned.synthetic,
        }
        model = replace(model, info=model.info.model_copy(update=descent))
        if model.exported:
            saved = verify_model(model.folder)
            folder.mkdir()
            for name in filter(lambda name: ".onnx" in name, saved["sha256"]):
                shutil.copyfile(model.folder / name, folder / name)
            identity = describe(model, folder, saved["runtime"])
        else:
            identity = save_model(model, folder)
        own = Seen.of(self.trial.survey, learned.rows)
        own.after(self.inherited).save(out, identity)
        return load_model(folder, self.trust)

    def _threshold(self, model: Model) -> dict[str, float] | None:
        scaling = model.calibration.scaling
        if scaling.sensitivity is None:
            return None
        if scaling.corrections:
            cells = scaling.corrections[-1].threshold_cells
        else:
            val = self.trial.pipeline.graded(model, self.roles.split.part(0, "val"))
            cells = int(val.rows["label"].isin(val.abnormal or ()).sum())
        return caution.threshold_support(scaling.sensitivity, cells)

    def _descent(self, model: Model, stages: list[Any], proven: bool) -> dict[str, Any]:
        original, corrections = self.trial.model.info, model.calibration.scaling.corrections
        kept = [model.classes[place] for place in corrections[-1].kept] if corrections else []
        roles, learned = self.roles.split.roles[0], self.learned.rows
        unused, threshold = int((roles == "").sum()), self._threshold(model)
        uses = (
            f"Of {len(roles):,} labels, the model learned from {len(learned):,}, of "
            f"{learned['group'].nunique():,} slides or patients (groups). "
            f"{(roles == 'test').sum():,} others measure the gain."
        )
        if unused:
            uses += f" The last {unused:,} are not used, as their slides measure the gain."
        notes = {
            caution.ALL_MARKED if stages else caution.MARKS_KEPT: not proven,
            caution.threshold_note(threshold) if threshold else "": threshold,
            uses: True,
            CHOSEN: self.roles.chosen,
            f"The labels show too few cells of {', '.join(kept)}. Such cells keep at least the "
            "probability that the original gave them.": kept,
            "A fine-tuned model cannot doubt the cells that the original called abnormal.": stages,
        }
        return {
            "method": "finetune" if stages else "refit",
            "original": original.model_dump(include={"identity", "variant", "trained_on"}),
            "classes": model.classes,
            "learned": len(learned),
            "proven": proven,
            "threshold": threshold,
            "notes": list(filter(notes.get, notes)),
        }

    def _methods(self, metrics: Mapping[str, Any]) -> str:
        original, learned = self.trial.model.info, self.learned
        how = (
            "Its networks stayed as they were. A logistic regression on their features and on its "
            "own answers corrected those, with every class weighing the same. Its regularisation "
            f"and the threshold were chosen by {FOLDS}-fold cross-validation."
        )
        if metrics["stages"]:
            how = (
                f"Its classifier was fine-tuned for {epochs_of(metrics['stages'])}. The epoch, the "
                "temperature and the threshold were chosen on a fifth of those cells' groups."
            )
        sure = "neither had" if metrics["seen"] is not None else "neither is known to have"
        return (
            f"With cervai {__version__}, we adapted the {original.variant} model "
            f"{original.identity}, from a run on {without_layouts(original.trained_on)}, to "
            f"{counted(learned)} cells of {learned.name}. {how} "
            f"{grouping_sentence(metrics['grouping'])} Both models "
            f"were scored on the same groups, which {sure} learned from. The 95% intervals "
            f"come from {RESAMPLES:,} resamples of whole groups."
        )
