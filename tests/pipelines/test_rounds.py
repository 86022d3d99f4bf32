"""A second round: `--init`, and new labels under the first round's test rows."""

import shutil

import pytest
import torch

import cervai
from cervai.config.recipes import asked_keys, dump_settings, load_settings
from cervai.training.starting import Start
from tests.helpers import RELEASED, TINY, pipeline, table

STILL = ["--classifier.learning_rate", 1e-9, "--classifier.epochs", 1]


def test_a_round_starts_from_the_model_and_keeps_its_test_rows(demo, tmp_path, refused):
    data, first, second = shutil.copytree(demo, tmp_path / "d"), tmp_path / "1", tmp_path / "2"
    rows = table(data / "manifest.csv")
    rows[:45].to_csv(data / "early.csv", index=False)
    assert pipeline("baseline", data / "early.csv", first, "--classifier.size", 48) == 0
    assert pipeline("baseline", data / "manifest.csv", second, "--init", first, *STILL) == 0

    old, new = (table(run / "split.csv").set_index("image")["role"] for run in (first, second))
    assert new[old.index].equals(old)
    assert set(new.drop(old.index)) <= {"train", "val"} and len(new) >= 59
    assert len(cervai.compare([first, second], out=tmp_path / "c", quiet=True))
    one, other = (cervai.load(run).classifiers[0] for run in (first, second))
    assert other.spec["size"] == 48
    assert torch.allclose(next(one.parameters()), next(other.parameters()), atol=1e-6)
    assert cervai.load(first).info.identity in (second / "model/README.md").read_text()

    again = ("baseline", data / "manifest.csv", tmp_path / "3", "--init", first)
    refused(pipeline(*again, "--folds", 2), "learned from the groups of these test images")
    refused(pipeline(*again, "--classifier.size", 32), "come from --init", "classifier.size")
    refused(pipeline("baseline", data / "manifest.csv", first, "--init", first), "a new folder")


def test_a_round_on_a_given_split_validates_on_nothing_that_was_trained_on(demo, tmp_path):
    data, first, second = shutil.copytree(demo, tmp_path / "d"), tmp_path / "1", tmp_path / "2"
    rows = table(data / "manifest.csv")
    rows["split"] = ["test"] * 12 + ["train"] * 48
    rows[:42].to_csv(data / "early.csv", index=False)
    rows.to_csv(data / "later.csv", index=False)
    assert pipeline("baseline", data / "early.csv", first, *STILL) == 0
    assert pipeline("baseline", data / "later.csv", second, "--init", first, *STILL) == 0
    old, new = (table(run / "split.csv").set_index("image")["role"] for run in (first, second))
    assert new[old.index].equals(old) and len(new) == 60


def test_classes_are_matched_by_name(all_runs):
    model = cervai.load(all_runs / "baseline")
    old = dict(zip(model.classes, model.classifiers[0].head.weight, strict=True))
    settings = load_settings(str(TINY)).classifier.model_copy(update={"tuned_blocks": None})
    network = Start(model).classifier(0, settings, ["hsil", "Negative", "SCC"], ["hsil", "SCC"])
    expected = [old["HSIL"], old["NILM"], (old["LSIL"] + old["HSIL"]) / 2]
    assert torch.allclose(network.head.weight, torch.stack(expected))
    assert network.spec["classes"] == 3 == len(model.classes)


@pytest.mark.parametrize("name", ["roi", "screening"])
def test_every_network_of_a_chain_goes_on(name, request, tmp_path):
    if name == "roi":
        data, first = request.getfixturevalue("demo"), request.getfixturevalue("all_runs") / name
    else:
        data, first = map(request.getfixturevalue, ("demo_fields", "screening_run"))
    part = "segmenter" if name == "roi" else "finder"
    still = [f"--{part}.learning_rate", 1e-9, f"--{part}.epochs", 1, *STILL]
    assert pipeline(name, data, tmp_path, "--init", first, *still) == 0
    one, other = ((m.masker or m.finder).network for m in map(cervai.load, (first, tmp_path)))
    assert torch.allclose(next(one.parameters()), next(other.parameters()), atol=1e-6)


def test_a_round_keeps_the_background_that_its_model_learned_with():
    [old] = (cervai.load(run) for run in RELEASED if run.name == "format-3")
    start, settings = Start(old), load_settings()
    assert start.describing(settings).classifier.background == "blank"
    assert start.describing(settings, {"classifier.background"}).classifier.background == "faded"


def test_a_rounds_own_config_repeats_the_background_that_was_asked_for(tmp_path):
    [old] = (run for run in RELEASED if run.name == "format-3")
    start, saved = Start(cervai.load(old)), tmp_path / "config.yaml"

    def described(recipe, flags):
        return start.describing(load_settings(recipe, flags), asked_keys(recipe, flags))

    first = described("quick", {"init": old, "classifier.background": "faded"})
    saved.write_text(dump_settings(first))
    assert described(str(saved), {}) == first
    assert described(str(saved), {"init": old}).classifier.background == "blank"
