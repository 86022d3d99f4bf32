"""What a report opens with, from made-up predictions."""

from pathlib import Path

import matplotlib
import numpy as np
import pandas as pd
import pytest
from matplotlib.figure import Figure

from cervai.data.readers import read_table
from cervai.data.table import SampleTable
from cervai.evaluation.classification import Scores, score_predictions
from cervai.reporting import answer, figures, wording
from cervai.reporting.examples import MISTAKES, Examples
from cervai.reporting.galleries import Example, highest
from cervai.reporting.harm import Harm
from cervai.reporting.latex import LINES, latex_table
from cervai.reporting.model_card import write_model_card
from cervai.reporting.palette import class_colours
from cervai.reporting.saving import save_figure
from cervai.reporting.score_tables import write_score_tables
from tests.helpers import save_cells

CLASSES = ["NILM", "LSIL", "HSIL", "SCC"]
GRADES = {name: rank for rank, name in enumerate(CLASSES)}
SCHEME = {"classes": CLASSES, "abnormal": CLASSES[1:], "grades": GRADES}
HARM = Harm(CLASSES[1:], GRADES)


def predictions(*rows):
    """From each row's label, prediction, confidence and, perhaps, `flagged` or `doubt`."""
    records = []
    for group, (label, called, sure, *signs) in enumerate(rows):
        shares = {f"p:{name}": sure if name == called else (1 - sure) / 3 for name in CLASSES}
        marks = {
            "flagged": called != "NILM" or "flagged" in signs,
            "review": "?" * ("doubt" in signs),
        }
        known = {"group": group, "label": label, "prediction": called}
        records.append(known | shares | marks | {"p_abnormal": 1 - shares["p:NILM"]})
    return pd.DataFrame(records)


WORST_FIRST = predictions(
    ("SCC", "NILM", 0.6, "doubt"),
    ("HSIL", "NILM", 0.7),
    ("HSIL", "NILM", 0.8, "flagged"),
    ("LSIL", "NILM", 0.99),
    ("HSIL", "LSIL", 0.9),
    ("NILM", "HSIL", 0.6),
    ("NILM", "LSIL", 0.99),
    ("SCC", "HSIL", 0.99),
    ("HSIL", "HSIL", 0.9),
    ("NILM", "NILM", 0.9),
)


def test_missed_high_grades_lead_however_sure_the_other_mistakes_are():
    found = HARM.mistakes(WORST_FIRST[::-1])
    assert [index for index, *_ in found] == list(range(8))
    assert found[2][2] == "Missed: HSIL, called NILM (0.80), flagged"


def test_a_later_folds_miss_displaces_an_earlier_false_alarm():
    examples = Examples(HARM)
    folds = predictions(*[("NILM", "SCC", 0.99)] * 20), predictions(*[("LSIL", "NILM", 0.6)] * 2)
    for fold, rows in enumerate([*folds, folds[1]]):  # The last is another seed's.
        new = examples.new_mistakes(rows)
        drawn = [Example(f"{min(fold, 1)}/{n}", caption, [], rank) for n, rank, caption in new]
        examples.mistakes = highest([*examples.mistakes, *drawn], MISTAKES)
    assert [each.name for each in examples.mistakes[:3]] == ["1/0", "1/1", "0/0"]
    assert len(examples.mistakes) == MISTAKES
    assert not examples.new_mistakes(predictions(("NILM", "LSIL", 0.9)))


def test_the_table_counts_the_missed_and_what_still_warns_of_them():
    [found] = answer.outcomes(SCHEME, {"predictions.csv": WORST_FIRST})
    assert (found.abnormal, found.normal) == ([3, 4], [2, 1])
    assert list(found.missed.items()) == [("SCC", 1), ("HSIL", 2), ("LSIL", 1)]
    assert (found.flagged, found.doubted) == (1, 1)


def test_a_cell_that_was_never_found_is_missed():
    finding = pd.DataFrame(
        [("HSIL", None, None), ("LSIL", 5, 0.2), ("HSIL", 5, 0.5), ("NILM", 5, 0.1), (None, 5, 1)],
        columns=["label", "found_x", "p_abnormal"],
    )
    chain, _ = answer.outcomes(SCHEME, {"predictions.csv": WORST_FIRST, "finding.csv": finding})
    assert (chain.abnormal, chain.normal) == ([1, 1, 1], [0, 1, 0])
    assert chain.missed == {"HSIL": 1, "LSIL": 1}


def test_the_operating_points_are_those_of_the_decisions():
    scores, figure = Scores(WORST_FIRST, CLASSES, CLASSES[1:]), Figure()
    figures.roc(scores, score_predictions(scores, 20)["classification"], "ROC", figure)
    points = [line.get_xydata()[0] for line in figure.axes[0].lines[-2:]]
    assert np.allclose(points, [(2 / 3, 3 / 7), (2 / 3, 4 / 7)])


SOUND = SCHEME | {
    "test_groups": 40,
    "abnormal_test_groups": 12,
    "confusion": np.eye(4).tolist(),
    "classification": {"accuracy": {"value": 0.9}},
    "shortcut": {"accuracy": 0.5, "commonest_class_share": 0.3},
    "saved_finder_unchecked": False,
}
CHANCE = {"value": 0.52, "low": 0.4, "high": 0.64}
CONSTANT = {"value": 0.5, "low": None, "high": None}


@pytest.mark.parametrize(
    ("change", "words"),
    [
        ({"test_groups": 6}, "only 6 groups"),
        ({"abnormal_test_groups": 1}, "abnormal test samples come from only one group"),
        ({"confusion": np.diag([1, 1, 1, 0]).tolist()}, "test rows lack: SCC"),
        ({"not_validated": ["HSIL"]}, "lack these classes: HSIL"),
        ({"shortcut": {"accuracy": 0.7, "commonest_class_share": 0.3}}, "accuracy of 0.70"),
        ({"slides": {"glass_auroc": {"value": 0.9}}}, "glass"),
        ({"classification": {**SOUND["classification"], "auroc": CHANCE}}, "than chance"),
        ({"classification": {**SOUND["classification"], "auroc": CONSTANT}}, "than chance"),
        ({"segmentation": {"dice_nucleus": {"value": 0.0}}}, "outlines the nucleus badly"),
        ({"saved_finder_unchecked": True}, "could not check"),
    ],
)
def test_what_undermines_the_scores_is_said(change, words):
    assert wording.warnings(SOUND) == []
    [warning] = wording.warnings(SOUND | change)
    assert words in warning


def test_a_class_that_one_folds_validation_rows_lack_is_noticed():
    table = SampleTable("Manifest", Path("ward"), WORST_FIRST, tuple(CLASSES[1:]), GRADES)
    split = pd.DataFrame({"fold": [0] * 4 + [1] * 4, "label": CLASSES * 2, "role": "val"})
    split.loc[7, "role"] = "train"
    facts = answer.data_facts(table, {}, {"predictions.csv": WORST_FIRST}, split)
    assert (facts["not_validated"], facts["abnormal_test_groups"]) == (["SCC"], 7)


def test_a_laboratorys_own_normal_class_leaves_the_high_grades_first():
    rows = predictions(("LSIL", "NILM", 0.9), ("SCC", "NILM", 0.6), ("Reactive", "NILM", 0.9))
    table = SampleTable("Manifest", Path("ward"), rows, ("LSIL", "SCC"), {})
    assert [index for index, *_ in Harm.of(table).mistakes(rows)] == [1, 0, 2]
    scheme = {"classes": table.classes, "abnormal": table.abnormal}
    assert list(answer.outcomes(scheme, {"predictions.csv": rows})[0].missed) == ["SCC", "LSIL"]


def test_outlines_of_nuclei_alone_have_a_headline():
    score = {"value": 0.8, "low": None, "high": None}
    sections = {"outlines": {"dice_nucleus": score}, "screening": {"finding_f1": score}}
    names = [name for name, _ in answer.headlines({"abnormal": []} | sections)]
    assert names == ["Dice, nucleus", "Cell finding, F1"]


def scored(rows, **facts):
    counts = {"test_samples": 10, "test_groups": 10, "synthetic": False}
    return SCHEME | counts | score_predictions(Scores(rows, CLASSES, CLASSES[1:]), 20) | facts


def test_seeds_do_not_multiply_a_papers_sample_sizes(tmp_path):
    write_score_tables(tmp_path, scored(pd.concat([WORST_FIRST] * 3), repeats=3))
    assert "| HSIL | 4 |" in (tmp_path / "tables/per_class.md").read_text()
    assert "each of the 3 seeds" in (tmp_path / "tables/confusion.md").read_text()


def test_patients_ids_stay_out_of_a_model_card_and_a_papers_tables(tmp_path):
    entry = {"fold": 0, "seed": 0, "threshold": None}
    about = {"variant": "normal", "dataset": "Manifest: 10", "methods": "", "models": [entry]}
    metrics = scored(WORST_FIRST, namesake_groups=["Doe7"], **about)
    assert "other people: Doe7." in " ".join(wording.warnings(metrics))
    write_model_card(tmp_path, metrics, entry, ())
    write_score_tables(tmp_path, metrics)
    for name in ("README.md", "tables/scores.tex", "tables/scores.md"):
        assert "scored as other people. If" in (tmp_path / name).read_text()


def test_the_users_plotting_style_changes_no_figure(tmp_path):
    def draw(figure):
        figure.subplots().set_title("ASC_US & $5")

    plain = save_figure(tmp_path, "a", False, draw)
    style = {"text.usetex": True, "axes.formatter.use_mathtext": True, "text.color": "white"}
    with matplotlib.rc_context(style):
        assert save_figure(tmp_path, "a", False, draw) == plain
        assert matplotlib.rcParams["text.usetex"]


def test_the_figures_of_very_many_classes_stay_small():
    names = [f"class {n}" for n in range(200)]
    figures.confusion(names, np.eye(200, dtype=int), figure := Figure())
    assert max(figure.get_size_inches()) < 15
    assert not figure.axes[0].texts
    rows = pd.DataFrame(np.eye(200), columns=[f"p:{name}" for name in names])
    scores = Scores(rows.assign(label=names, prediction=names), names)
    figures.roc(scores, {}, "ROC", figure := Figure())
    assert figure.axes[0].get_legend() is None


def test_a_dataset_is_called_by_its_folder_or_its_sheet(tmp_path, monkeypatch):
    root = save_cells(tmp_path / "Ward 7: March", ["NILM/a.png", "HSIL/b.png"])
    monkeypatch.chdir(root)
    assert read_table(Path()).title == "Ward 7: March"
    for sheet, title in (("labels.csv", "Ward 7: March"), ("cohort 2.csv", "cohort 2")):
        (root / sheet).write_text("image,label\nNILM/a.png,NILM\nHSIL/b.png,HSIL\n")
        table = read_table(root / sheet)
        assert table.title == title
        assert title not in table.describe()  # Which models and W&B get.
    assert (
        wording.without_layouts(
            "Herlev: 9 cells; Manifest: 2 images; adapted to COCO marks: 1 cell"
        )
        == "Herlev: 9 cells; a dataset of 2 images; adapted to a dataset of 1 cell"
    )


def test_latex_keeps_text_as_text_and_parts_a_long_table():
    text = latex_table(pd.DataFrame({"Class": ["[50%_a] ≥ b--c"] * (LINES + 5)}))
    assert text.count(r"{[}50\%\_a] $\geq$ b-{}-c \\") == LINES + 5
    assert text.count(r"\resizebox") == text.count("Class") == 2
    assert "XeLaTeX" not in text
    assert "XeLaTeX" in latex_table(pd.DataFrame({"Class": ["正常"]}))


def test_grades_darken_so_that_their_order_needs_no_colour_vision():
    abnormal = ["ASC-US", "LSIL", "ASC-H", "HSIL", "SCC"]
    normal, *others = class_colours(["NILM", *abnormal], abnormal).values()
    assert (np.diff(np.array(others) @ [0.2, 0.7, 0.1]) < -25).all()
    assert normal[2] > 200 > 100 > max(blue for *_, blue in others)
