"""A comparison's answer, on stored runs whose tables are rewritten."""

import html
import json
import re
import shutil
from urllib.parse import unquote

import numpy as np
import pandas as pd
import pytest

import cervai
from cervai import InputError
from cervai.commands.comparison.differences import difference_table
from cervai.commands.comparison.runs import load_runs, reference_among
from cervai.evaluation.cervigrams import score_lesions
from cervai.evaluation.outlines import score_outlines
from cervai.evaluation.screening import score_cells, score_finding
from cervai.reporting import verdicts
from cervai.reporting.short_names import short_names
from tests.helpers import RELEASED, table

OFF = {"wandb.mode": "disabled"}
ROWS = np.arange(200)


def change(path, **entries):
    path.write_text(json.dumps(json.loads(path.read_text()) | entries))


@pytest.fixture
def stored(tmp_path):
    """A run whose 200 predictions are wrong in the first rows."""

    def make(folder, wrong=0, variant="roi"):
        run = tmp_path / "runs" / folder
        shutil.copytree(RELEASED[2], run, ignore=shutil.ignore_patterns("model"))
        sick = ROWS % 2 == 0
        called = sick ^ (wrong > ROWS)
        names = {"label": np.where(sick, "HSIL", "NILM"), "image": ROWS, "group": ROWS // 4}
        chances = {"p:NILM": 1.0 - called, "p:LSIL": 0.0, "p:HSIL": 1.0 * called}
        rows = pd.DataFrame(names | chances | {"p_abnormal": 1.0 * called})
        rows["prediction"] = np.where(called, "HSIL", "NILM")
        rows.to_csv(run / "predictions.csv", index=False)
        change(run / "metrics.json", variant=variant, review_share=0)
        (run / "report.html").write_text(folder)
        return run

    return make


def test_page_terminal_and_files_give_one_answer_that_is_no_diagnosis(stored, tmp_path, capsys):
    runs = [
        stored("50% #1", 0, "normal"),
        stored("b", 80, "baseline"),
        stored("c", 84, "res_dcgan_roi"),
    ]
    found = cervai.compare(runs, out=tmp_path / "out", settings=OFF)
    assert len(found) == 3 * 4
    assert list(found["verdict"][found["metric"] == "accuracy"]) == [
        *["normal is better"] * 2,
        "no detectable difference",
    ]
    moved = shutil.copytree(tmp_path, tmp_path.with_name(tmp_path.name + "-moved"))
    page, printed = (moved / "out/report.html").read_text(), capsys.readouterr().out
    for text in (html.unescape(page), printed):
        assert '1 of the 2 other runs differs detectably from the reference run "baseline"' in text
        assert 'The run "normal" scores higher in: Accuracy; Macro F1' in text
        assert "is better" not in text
    assert "| normal | Accuracy | +0.400" in (moved / "out/differences.md").read_text()
    assert "with its background darkened; a GAN" in page
    shutil.rmtree(tmp_path / "runs")
    links = re.findall('<a href="(.*?)"', page)
    assert [(moved / "out" / unquote(link)).read_text() for link in links] == ["b", "50% #1", "c"]
    assert {path.name for path in (moved / "out/figures").iterdir()} == {
        f"{name}.{form}" for name in ("differences", "roc") for form in ("svg", "pdf", "png")
    }


def test_the_reference_changes_no_number_in_the_files(stored, tmp_path, capsys):
    runs = {"first": stored("a", 0), "other": stored("b", 80)}
    cervai.compare(runs, out=tmp_path / "one", settings=OFF)
    assert 'run "b" scores lower' in capsys.readouterr().out
    cervai.compare(runs, out=tmp_path / "two", settings=OFF, reference="other")
    assert 'run "a" scores higher' in capsys.readouterr().out
    for name in ("differences.csv", "scores.csv"):
        assert table(tmp_path / "one" / name).equals(table(tmp_path / "two" / name))
    with pytest.raises(InputError, match="either --by or --reference"):
        cervai.compare(runs, out=tmp_path / "no", reference="a", by="loss")


def test_a_wide_table_of_scores_comes_in_blocks_for_a_paper(stored, tmp_path):
    cervai.compare([stored(name) for name in "abcde"], out=tmp_path / "out", settings=OFF)
    assert (tmp_path / "out/scores.tex").read_text().count("toprule\nRun & ") == 2


def test_slides_that_are_in_no_score_are_mentioned(stored, tmp_path):
    runs = [stored("a"), stored("b")]
    for run in runs:
        change(run / "metrics.json", ungraded=[{"slide": "7", "label": "HSIL"}])
    cervai.compare(runs, out=tmp_path / "out", settings=OFF)
    assert (tmp_path / "out/report.html").read_text().count("are in no score: 1.") == 1


def test_a_reference_is_known_by_its_name_or_folder(stored):
    paths = [stored("a"), stored("b"), stored("c", variant="baseline")]
    results, _ = load_runs(paths, skip_unfinished=False)
    chosen = [reference_among(results, given).name for given in (None, "b", str(paths[0]))]
    assert chosen == ["c", "b", "a"]
    with pytest.raises(InputError, match="reference d is none"):
        reference_among(results, "d")


def test_an_interval_that_misses_zero_without_a_verdict_is_explained():
    gaps = {"difference": -0.1, "low": -0.19, "high": -0.01, "p": 0.03, "p_holm": 0.06}
    rows = pd.DataFrame({"first": "a", "second": "b", "metric": ["accuracy", "auroc"]} | gaps)
    turned = verdicts.against(rows, "a").iloc[0]
    assert list(turned[["run", "difference", "low", "high"]]) == ["b", 0.1, 0.01, 0.19]
    headline, _, why = verdicts.answer(rows, "a")
    assert headline.startswith("There is no detectable difference")
    assert "Zero lies outside 2 intervals, but too narrowly" in why
    assert "too few test groups" in verdicts.answer(rows.assign(p=np.nan), "a")[0]


def marks_and_finds(seed):
    """Each seed misses other marks, and adds another number of false finds."""
    random, marks = np.random.default_rng(seed), 200
    places = np.arange(marks + 10 * seed)
    found = (random.random(len(places)) < 0.8) | (places >= marks)
    return pd.DataFrame(
        {
            "image": places % 20,
            "group": places % 10,
            "label": np.where(places >= marks, "", np.where(places % 3, "NILM", "HSIL")),
            "found_x": np.where(found, 1, np.nan),
            "p_abnormal": np.where(found, random.random(len(places)), np.nan),
        }
    )


def paired(runs):
    results, _ = load_runs(runs, skip_unfinished=False)
    return difference_table(results).set_index("metric")


def with_table(run, name, rows, **sections):
    rows.to_csv(run / name, index=False)
    change(run / "metrics.json", **sections)
    return {k: v["value"] for section in sections.values() for k, v in section.items()}


def test_finding_and_lesions_differ_by_what_the_runs_own_scores_do(stored):
    runs, scores = [stored("a"), stored("b")], []
    for seed, run in enumerate(runs, start=1):
        finds = marks_and_finds(seed)
        counts = np.random.default_rng(seed).integers(0, 4, (4, 200))
        names = ("true_positive", "false_negative", "false_positive", "true_negative")
        pixels = pd.DataFrame(dict(zip(names, counts, strict=True)) | {"image": ROWS})
        pixels["group"] = ROWS // 4
        scores.append(
            with_table(run, "finding.csv", finds, screening=score_cells(finds, ["LSIL", "HSIL"]))
            | with_table(run, "lesions.csv", pixels, cervigram=score_lesions(pixels))
        )
    found = paired(runs)["difference"]
    chain = ["finding_f1", "abnormal_found", "chain_sensitivity", "chain_specificity"]
    for name in (*chain, "lesion_dice"):
        assert found[name] == pytest.approx(scores[0][name] - scores[1][name])
    assert "dice_cell" not in found  # They share their segmenter.

    recipe = json.loads((runs[0] / "run.json").read_text())["recipe"]
    change(runs[0] / "run.json", recipe=recipe | {"finder": {"radius": 99}})
    assert not set(chain) & set(paired(runs).index)


def test_runs_that_only_outline_are_compared_with_each_other(stored, tmp_path):
    runs, scores = [stored(name, variant="outlines") for name in "ab"], []
    for seed, run in enumerate(runs):
        dice = np.random.default_rng(seed).uniform(0.3 + 0.3 * seed, 1, (2, 200))
        rows = pd.DataFrame({"image": ROWS // 10, "x": ROWS, "y": 0, "group": ROWS // 10})
        rows["dice_cell"], rows["dice_nucleus"] = dice
        finds = marks_and_finds(seed).drop(columns="p_abnormal")
        scores.append(with_table(run, "outlines.csv", rows, outlines=score_outlines(rows)))
        with_table(run, "finding.csv", finds, screening=score_finding(finds))
        change(run / "metrics.json", classes=[], abnormal=[], classification={}, segmentation=None)
        for name in ("predictions.csv", "segmentation.csv"):
            (run / name).unlink()
    found = cervai.compare(runs, out=tmp_path / "out", settings=OFF).set_index("metric")
    assert set(found.index) == {*scores[0], "finding_f1"}
    for name in scores[0]:
        assert found["difference"][name] == pytest.approx(scores[0][name] - scores[1][name])
    assert found["verdict"]["outlined_share"] == "b is better"
    with pytest.raises(InputError, match="only one of them grades"):
        paired([runs[0], stored("c")])


def test_groups_without_a_nucleus_are_no_evidence_about_nuclei(stored):
    runs = [stored("a"), stored("b")]
    for run, dice in zip(runs, (0.9, 0.8), strict=True):
        rows = pd.DataFrame({"image": ROWS, "group": ROWS, "dice_cell": 0.9})
        rows["dice_nucleus"] = np.where(ROWS == 0, dice, np.nan)
        rows.to_csv(run / "segmentation.csv", index=False)
    gap = paired(runs).loc["dice_nucleus"]
    assert gap["difference"] == pytest.approx(0.1)
    assert gap[["low", "high", "p"]].isna().all()


def test_long_names_keep_what_tells_them_apart():
    long = [f"2026_small_frozen_encoder_lr{rate}_with_stain_augmentation" for rate in (1, 10)]
    assert list(short_names(["roi", *long]).values()) == ["roi", "…lr1…", "…lr10…"]
    alike = short_names(["x" * 40 + middle + "x" * 40 for middle in "ab"]).values()
    assert len(set(alike)) == 2
    assert max(map(len, alike)) < 35


def test_tables_for_a_paper_carry_any_runs_warning_once(stored, tmp_path):
    runs = [stored("a"), stored("b"), stored("c")]
    for run in runs[1:]:
        change(run / "metrics.json", grouping="not grouped")
    cervai.compare(runs, out=tmp_path / "out", settings=OFF)
    for name in ("scores.md", "scores.tex", "differences.md", "differences.tex"):
        assert (tmp_path / "out" / name).read_text().count("are not grouped") == 1
