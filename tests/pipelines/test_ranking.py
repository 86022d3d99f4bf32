"""`compare` by validation scores, and the settings that it shows, on stored runs."""

import json
import shutil

import pytest

from cervai import InputError
from cervai.commands.compare import compare_runs
from cervai.config.settings import WandbSettings
from tests.helpers import RELEASED, table

QUIET = WandbSettings(mode="disabled")
TEST_SCORE = 0.98765


def edit(path, change):
    content = json.loads(path.read_text())
    change(content)
    path.write_text(json.dumps(content))


@pytest.fixture
def trial(tmp_path):
    def make(name, losses, accuracy=0.5, **classifier):
        def score(metrics):
            metrics["models"] = [{"validation": {"loss": x, "accuracy": accuracy}} for x in losses]
            metrics["classification"]["accuracy"]["value"] = TEST_SCORE

        run = tmp_path / "sweep" / name
        shutil.copytree(RELEASED[2], run, ignore=shutil.ignore_patterns("model"))
        edit(run / "metrics.json", score)
        edit(run / "run.json", lambda state: state["recipe"]["classifier"].update(classifier))
        return run

    return make


def test_a_sweep_is_ranked_with_its_settings_and_without_test_scores(trial, tmp_path, capsys):
    runs = [trial("a", [0.1, 0.9], 0.8, mixup=0.0), trial("b", [0.3, 0.5], 0.7, loss="<b>")]
    edit(trial("killed", [0]) / "run.json", lambda state: state.update(finished=False))
    out = tmp_path / "out"
    compare_runs(runs, out, QUIET)
    assert "0.988" in (out / "report.html").read_text()
    capsys.readouterr()

    ranking = compare_runs([tmp_path / "sweep"], out, WandbSettings(), by="loss")
    assert ranking.to_dict("list") == {
        "rank": [1, 2],
        "run": ["b", "a"],
        "validation_loss": [0.4, 0.5],
        "validation_accuracy": [0.7, 0.8],
        "classifier.loss": ["<b>", "cross_entropy"],
        "classifier.mixup": ["0.2", "0.0"],
    }
    assert list(table(out / "ranking.csv")["run"]) == ["b", "a"]
    printed, page = capsys.readouterr().out, (out / "report.html").read_text()
    for words in ("Best validation loss: run ", "killed is not finished", "classifier.mixup"):
        assert words in printed
        assert words in page
    assert 'loss: run "b".' in printed
    assert "<b>" not in page
    assert {path.stem for path in (out / "figures").iterdir()} == {"ranking"}
    written = [path for path in out.glob("[!.]*") if path.is_file()]
    assert {path.stem for path in written} == {"ranking", "settings", "report"}
    for text in (printed, *(path.read_text() for path in written)):
        assert "0.98" not in text
    assert list(compare_runs(runs, out, QUIET, by="accuracy")["run"]) == ["a", "b"]


def test_ranking_needs_the_same_validation_rows_but_not_the_same_test_rows(trial, tmp_path):
    runs, out = [trial("a", [1]), trial("b", [1])], tmp_path / "out"
    with pytest.raises(InputError, match="one of: loss, accuracy"):
        compare_runs(runs, out, QUIET, by="los")
    split = table(runs[1] / "split.csv")

    def without_one(role):
        split.drop(split.index[split["role"] == role][0]).to_csv(runs[1] / "split.csv", index=False)

    without_one("test")
    assert list(compare_runs(runs, out, QUIET, by="loss")["rank"]) == [1, 1]
    without_one("val")
    with pytest.raises(InputError, match="validation rows differ"):
        compare_runs(runs, out, QUIET, by="loss")


def test_runs_that_validate_on_more_than_their_split_says_are_refused(trial, tmp_path):
    plain, joined, found = (trial(name, [1]) for name in "abc")
    edit(joined / "metrics.json", lambda metrics: metrics.update(also=["Herlev: 917 cells"]))
    with pytest.raises(InputError, match="further datasets"):
        compare_runs([plain, joined], tmp_path / "out", QUIET, by="loss")
    table(found / "predictions.csv").assign(x=1, y=2).to_csv(found / "predictions.csv", index=False)
    for by in ("loss", None):
        with pytest.raises(InputError, match="grade different samples"):
            compare_runs([plain, found], tmp_path / "out", QUIET, by=by)


@pytest.mark.parametrize("by", [None, "loss"])
def test_earlier_formats_differ_only_in_what_was_set(by, tmp_path, capsys):
    compare_runs(RELEASED[:3], tmp_path, QUIET, by=by)
    settings = table(tmp_path / "settings.csv").drop(columns="data").set_index("run").sort_index()
    assert settings.to_dict("list") == {
        "segmenter.width": [1, 1, 2],
        "classifier.mixup": [0, 0, 0.2],
        "classifier.crop_size": [False, False, True],
    }
    assert "segmenter.width" in (tmp_path / "report.html").read_text()
    assert ('"format-1" has no validation loss' in capsys.readouterr().out) == bool(by)


def test_a_models_failing_is_named_in_a_comparison_and_kept_out_of_a_ranking(trial, tmp_path):
    runs = [trial("a", [0.1]), trial("b", [0.2])]
    edit(runs[1] / "metrics.json", lambda m: m["segmentation"]["dice_nucleus"].update(value=0.12))
    compare_runs(runs, tmp_path / "tests", QUIET)
    assert 'Run "b": The segmenter outlines' in (tmp_path / "tests/scores.md").read_text()
    compare_runs(runs, tmp_path / "ranks", QUIET, by="loss")
    assert "segmenter outlines" not in (tmp_path / "ranks/ranking.md").read_text()
