"""`cervai adapt`, from a dataset. The reviewed folder is in test_adapt_reviewed.py."""

from pathlib import Path

import numpy as np
import pandas as pd
import pytest

import cervai
from cervai.commands.adaptation.caution import threshold_support
from cervai.commands.adaptation.gain import gain_of
from cervai.data.demo import STAINS, draw_cell
from cervai.data.table import SampleTable
from cervai.fingerprint import sha256_of
from cervai.inference.folder import save_model
from tests.helpers import RELEASED, save, table
from tests.helpers import cervai as command

CLASSES = ["NILM", "LSIL", "HSIL"]


@pytest.fixture(scope="module")
def laboratory(tmp_path_factory):
    """24 patients, under a much dimmer lamp."""
    root, random, rows = tmp_path_factory.mktemp("laboratory"), np.random.default_rng(7), []
    for number in range(144):
        label = [*CLASSES, "NILM"][number % 4]
        save(root / f"{number}.png", draw_cell(label, STAINS[0], random)[0] // 2)
        rows.append((f"{number}.png", label, f"new{number // 6}"))
    pd.DataFrame(rows, columns=["image", "label", "patient"]).to_csv(root / "all.csv", index=False)
    return root / "all.csv"


def edited(labels, name, change):
    change(table(labels)).to_csv(labels.with_name(f"{name}.csv"), index=False)
    return labels.with_name(f"{name}.csv")


def contents(folder):
    return {path: sha256_of(path) for path in folder.rglob("*") if path.is_file()}


def test_an_adapted_model_is_an_ordinary_run(all_runs, demo, laboratory, tmp_path):
    original, steps = all_runs / "baseline", []
    before = contents(original)
    early = edited(laboratory, "early", lambda rows: rows[:120])
    run = cervai.adapt(original, early, out=tmp_path / "a", progress=lambda *s: steps.append(s))
    assert contents(original) == before
    shares = [share for _, share in steps]
    assert shares == sorted(shares) and shares[-1] == 1

    gain, split = run.metrics["adaptation"], run.table("split")
    assert gain["outcome"] == "helped" and gain["verdict"].startswith("Adapting helped")
    assert gain["difference"]["accuracy"]["low"] > 0 and gain["proven"]
    assert (split.groupby("group")["role"].nunique() == 1).all()
    for side, rows in (("before", run.table("before")), ("after", run.predictions)):
        right = (rows["label"] == rows["prediction"]).mean()
        assert gain[side]["accuracy"]["value"] == pytest.approx(right)
    parent = cervai.load(original).info.identity
    assert run.model.info.identity != parent
    assert parent in (run.path / "model/README.md").read_text()
    assert gain["verdict"] in (run.path / "report.html").read_text()

    again = cervai.evaluate(run, early, out=tmp_path / "e", quiet=True).predictions
    assert set(again["image"][again["scored"]]) == set(run.predictions["image"])
    assert cervai.evaluate(run, demo, out=tmp_path / "old", quiet=True).metrics["seen"] > 40

    later = cervai.adapt(run, laboratory, out=tmp_path / "b", quiet=True)
    assert len(later.model.calibration.scaling.corrections) == 1
    assert later.metrics["adaptation"]["learned"] == gain["learned"] + 24
    assert len(cervai.compare([run, later], out=tmp_path / "c", quiet=True))


def test_a_model_that_was_not_shown_to_work_keeps_the_marks(all_runs, laboratory, tmp_path):
    def shuffled(rows):
        return rows.assign(label=np.random.default_rng(0).permutation(rows["label"]))

    labels = edited(laboratory, "shuffled", shuffled)
    run = cervai.adapt(all_runs / "baseline", labels, out=tmp_path, quiet=True)
    gain, marked = run.metrics["adaptation"], run.table("before")["review"].notna()
    assert not gain["proven"] and "the original model doubts it" in gain["notes"][0]
    assert marked.mean() > 0.5 and run.predictions["review"][marked].notna().all()
    taught = run.table("split").query("role == 'train' and label != 'NILM'")
    assert gain["threshold"]["abnormal_cells"] == len(taught)


def test_five_cells_support_no_high_sensitivity():
    assert threshold_support(0.98, 5)["supported"] == pytest.approx(0.05 ** (1 / 5))


def test_binary_labels_adapt_an_export_and_keep_its_classes(all_runs, laboratory, tmp_path):
    def sides(rows):
        return rows.assign(label=np.where(rows["label"] == "NILM", "normal", "abnormal"))

    labels, original = edited(laboratory, "binary", sides), all_runs / "baseline"
    exported = cervai.export(original, out=tmp_path / "onnx", quiet=True)
    one = cervai.adapt(exported, labels, out=tmp_path / "a", run=original, quiet=True)
    other = cervai.adapt(original, labels, out=tmp_path / "b", quiet=True)
    assert one.model.exported and one.model.classes == CLASSES
    assert np.allclose(one.predictions["p_abnormal"], other.predictions["p_abnormal"], atol=0.02)
    assert "NILM, LSIL, HSIL" in (one.path / "model/README.md").read_text()


def test_an_unknown_past_stays_unknown(laboratory, tmp_path):
    model = cervai.load(RELEASED[0])
    (copy := tmp_path / "copied/model").mkdir(parents=True)
    save_model(model, copy)
    labels = edited(laboratory, "half", lambda rows: rows[:48])
    run = cervai.adapt(copy, labels, out=tmp_path / "a", quiet=True)
    scored = cervai.evaluate(run, labels, out=tmp_path / "e", quiet=True)
    assert scored.metrics["seen"] is None and "is known to have" in run.metrics["methods"]
    assert scored.predictions["scored"].sum() == len(run.predictions)


def test_fine_tuning_changes_the_classifier_alone(all_runs, laboratory, tmp_path):
    original, flags = all_runs / "roi", ["--method", "finetune", "--classifier.epochs", 1]
    assert command("adapt", original, laboratory, "--out", tmp_path, *flags) == 0
    for name, same in (("segmenter", True), ("classifier-0", False)):
        old, new = (sha256_of(run / f"model/{name}.safetensors") for run in (original, tmp_path))
        assert (old == new) == same
    assert set(table(tmp_path / "split.csv")["role"]) == {"train", "val", "test"}


def test_no_number_of_labels_starts_fine_tuning_unasked(laboratory, tmp_path, monkeypatch):
    monkeypatch.setattr("cervai.commands.adaptation.learning.why_no_tuning", lambda *_: None)
    labels = edited(laboratory, "enough", lambda rows: rows[:48])
    assert command("adapt", RELEASED[0], labels, "--out", tmp_path) == 0
    assert cervai.Run(tmp_path).metrics["adaptation"]["method"] == "refit"


def test_it_says_when_the_test_cells_are_too_few(laboratory, tmp_path):
    labels = edited(laboratory, "few", lambda rows: rows[:24])
    verdict = cervai.adapt(RELEASED[0], labels, out=tmp_path).metrics["adaptation"]["verdict"]
    assert verdict.startswith("The labels are too few to tell")
    more = edited(laboratory, "more", lambda rows: rows[:96])
    later = cervai.adapt(tmp_path, more, out=tmp_path.with_name("more-labels"), quiet=True)
    assert set(later.predictions["image"]) > set(table(tmp_path / "predictions.csv")["image"])
    assert "could be kept apart" not in later.metrics["adaptation"]["verdict"]


@pytest.mark.parametrize(
    ("old", "new", "outcome"),
    [(40, 5, "helped"), (5, 40, "worse"), (9, 10, "did not help"), (10, 9, "too few")],
)
def test_the_verdict_follows_the_paired_interval(old, new, outcome):
    """Each model misses the first so many of 50 abnormal cells."""
    rows = pd.DataFrame({"label": ["HSIL"] * 50 + ["NILM"] * 50, "group": np.arange(100) % 25})

    def missing(count):
        called = ((rows.index >= count) & (rows.index < 50)).astype(float)
        scores = {"p_abnormal": called, "p:HSIL": called, "p:NILM": 1 - called}
        prediction = np.where(called, "HSIL", "NILM")
        return rows.assign(**scores, prediction=prediction, flagged=called > 0, review="")

    gain = gain_of(missing(old), missing(new), SampleTable("t", Path(), rows, abnormal=("HSIL",)))
    assert gain["outcome"] == outcome
    assert gain["difference"]["balanced_accuracy"]["value"] == pytest.approx((old - new) / 100)
    assert gain["after"]["balanced_accuracy"]["low"] < 1 - new / 100
    assert (f"calls {new - old} normal that the original caught" in gain["verdict"]) == (new > old)


@pytest.mark.parametrize(
    ("change", "flags", "words"),
    [
        (lambda rows: rows[rows["label"] == "NILM"], [], ["too few", "0 abnormal"]),
        (lambda rows: rows.assign(patient="one"), [], ["too few", "one slide or patient"]),
        (lambda rows: rows[rows["label"] != "HSIL"], ["--method", "finetune"], ["forget HSIL"]),
        (lambda rows: rows, ["--classifier.epochs", 1], ["only with --method finetune"]),
        (lambda rows: rows, ["--method=finetune", "--classifier.turns=2"], ["keeps", "turns"]),
        (lambda rows: rows, ["--method=finetune", "--classifier.background=blank"], ["--init"]),
    ],
)
def test_what_cannot_be_done_is_refused(
    all_runs, laboratory, tmp_path, refused, change, flags, words
):
    labels, out = edited(laboratory, tmp_path.name, change), tmp_path / "out"
    refused(command("adapt", all_runs / "baseline", labels, "--out", out, *flags), *words)
    assert not out.exists()
