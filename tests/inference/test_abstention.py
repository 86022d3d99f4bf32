from dataclasses import replace

import numpy as np
import pytest
from PIL import Image

from cervai import load
from cervai.evaluation.decision import decide
from cervai.imaging.geometry import rescaled
from cervai.imaging.morphometry import as_columns, measure
from cervai.imaging.reading import read_image
from cervai.inference.abstention import CLOSE, DISPUTED, SHIFTED, UNCHECKED, UNLIKE, margins
from cervai.inference.calibration import Calibration, Scaling
from cervai.inference.evidence import Evidence
from cervai.inference.morphometry_head import MorphometryHead
from tests.helpers import RELEASED, cell, cervai, save, table

SICK = np.array([False, True])
BASIS = np.random.default_rng(9).normal(size=(8, 100))


def evidence(random, count):
    p = random.random(count)
    features = random.normal(size=(count, 8)) @ BASIS + 0.1 * random.normal(size=(count, 100))
    looks = random.normal(size=(count, 13))
    blank, no_close_up = np.zeros(count, bool), np.full((count, 2), np.nan)
    return Evidence(np.c_[1 - p, p], features, np.zeros((count, 17)), looks, blank, no_close_up)


def fitted(random):
    train, val = evidence(random, 600), evidence(random, 200)
    labels = (random.random(200) < val.probabilities[:, 1]).astype(int)
    return Calibration(SICK).fitted(train, val, labels, 0.95)


@pytest.mark.parametrize("seed", range(3))
def test_few_familiar_rows_are_marked_and_all_that_leave_their_subspace(seed):
    random = np.random.default_rng(seed)
    calibration, test = fitted(random), evidence(random, 2000)
    answers = calibration.answers(test)
    reasons, margin = np.array(answers.review), margins(answers.probabilities, SICK)
    assert 0.01 < (reasons != "").mean() < 0.1
    assert margin[reasons == CLOSE].max() < margin[reasons == ""].min()
    strangers = test._replace(features=0.3 * random.normal(size=(2000, 100)))
    answers = calibration.answers(strangers)
    assert set(np.array(answers.review)[answers.decision == 0]) == {UNLIKE}
    far = strangers._replace(features=2 * strangers.features)
    assert set(calibration.answers(far).review) == {UNLIKE}


@pytest.mark.parametrize("seed", range(3))
def test_a_batch_shows_a_shift_that_most_of_its_images_do_not(seed):
    random = np.random.default_rng(seed)
    calibration = fitted(random)
    for size in (1, 5, 30, 1000):
        home = calibration.answers(evidence(random, size))
        assert not calibration.abstention.has_shifted(home.unusual)
    batch = evidence(random, 100)
    away = calibration.answers(batch._replace(appearance=batch.appearance + 3.3 * np.eye(13)[0]))
    assert np.mean(np.array(away.review) == UNLIKE) < 0.5
    assert calibration.abstention.has_shifted(away.unusual)


def test_a_normal_answer_on_an_image_of_an_odd_size_is_marked():
    random = np.random.default_rng(0)
    calibration, rows = fitted(random), evidence(random, 200)
    rows.appearance[:, :-1] *= 0.5
    rows.appearance[:, -1] = -3.2
    answers = calibration.answers(rows)
    unlike = np.array(answers.review) == UNLIKE
    assert unlike[answers.decision == 0].all() and unlike[answers.decision == 1].mean() < 0.1


def test_measurements_never_talk_the_network_down_in_silence():
    head = MorphometryHead(
        columns=["cell_log_area"], mean=[0], scale=[1], weights=[[0], [0]], bias=[9, 0], share=0.5
    )
    random = np.random.default_rng(0)
    calibration = replace(fitted(random), scaling=Scaling(measurer=head))
    rows = evidence(random, 200)
    answers = calibration.answers(rows)
    overruled = (rows.probabilities[:, 1] >= 0.5) & (answers.decision == 0)
    assert overruled.sum() > 50
    assert set(np.array(answers.review)[overruled]) <= {DISPUTED, UNLIKE, CLOSE}
    assert DISPUTED not in np.array(answers.review)[~overruled]


@pytest.mark.parametrize("calm", ["close_up", "probabilities"])
def test_network_and_close_up_share_the_answer_but_neither_is_talked_down_in_silence(calm):
    random = np.random.default_rng(0)
    calibration, rows = replace(fitted(random), scaling=Scaling()), evidence(random, 200)
    other = rows.probabilities
    opinions = {"close_up": other, calm: np.tile([0.9, 0.1], (200, 1))}
    answers = calibration.answers(rows._replace(**opinions))
    assert np.allclose(answers.probabilities[:, 1], (other[:, 1] + 0.1) / 2)
    overruled = (other[:, 1] >= 0.5) & (answers.decision == 0)
    assert overruled.sum() > 50 and "" not in np.array(answers.review)[overruled]


def test_measurements_never_talk_a_close_up_down_in_silence(monkeypatch):
    random = np.random.default_rng(0)
    calibration = replace(fitted(random), scaling=Scaling())
    whole, close, blended = (np.tile([1 - p, p], (50, 1)) for p in (0.45, 0.97, 0.1))
    monkeypatch.setattr(Scaling, "steps", lambda *_: [blended])
    answers = calibration.answers(
        evidence(random, 50)._replace(probabilities=whole, close_up=close)
    )
    assert not answers.decision.any() and "" not in answers.review


def test_the_answer_lies_on_the_likelier_side():
    rows = np.array([[0.29, 0.25, 0.26, 0.2], [0.3, 0.1, 0.1, 0.5], [0.6, 0.1, 0.1, 0.2]])
    assert decide(rows, np.array([False, True, True, True])).tolist() == [2, 3, 0]
    assert decide(rows, np.array([False, False, False, True])).tolist() == [0, 3, 0]
    assert decide(np.array([[0.3, 0.3, 0.4]]), np.array([False, False, True])).tolist() == [0]
    assert decide(rows, np.zeros(4, bool)).tolist() == [0, 3, 0]


def test_a_folder_at_another_scale_is_marked_unless_it_is_rescaled(
    all_runs, demo, tmp_path, capsys
):
    for n, name in enumerate(table(demo / "manifest.csv")["image"]):
        save(tmp_path / f"in/home/{n}.png", image := read_image(demo / name))
        if n < 20:
            save(tmp_path / f"in/half/{n}.png", rescaled(image, 0.5))
    assert cervai("predict", all_runs / "roi", tmp_path / "in", "--out", tmp_path / "a") == 0
    rows = table(tmp_path / "a/predictions.csv")
    half = rows["image"].str.startswith("half")
    assert set(rows["review"][half]) <= {UNLIKE, SHIFTED}
    assert rows["review"][~half].isin([UNLIKE, SHIFTED]).mean() < 0.15
    assert f"{rows['review'].notna().sum()} of 80 (" in capsys.readouterr().out

    scales = ["--microns", 1, "--model-microns", 0.5, "--out", tmp_path / "b"]
    assert cervai("predict", all_runs / "roi", tmp_path / "in/half", *scales) == 0
    areas = table(tmp_path / "b/predictions.csv").set_index("image")["cell_area"]
    own = rows.set_index("image")["cell_area"]["home/" + areas.index]
    assert np.allclose(areas, own, rtol=0.1)
    sizes = (Image.open(tmp_path / name).size for name in ("b/masks/0.png.png", "in/half/0.png"))
    assert len(set(sizes)) == 1


def test_a_model_that_knows_nothing_of_its_training_images_vouches_for_no_normal_cell(demo):
    rows = load(RELEASED[0]).predict(demo)
    assert set(rows["review"][rows["prediction"] == "NILM"]) <= {UNCHECKED, DISPUTED}
    assert (rows["prediction"] == "NILM").any()


def test_doubt_among_abnormal_classes_is_no_close_call():
    probabilities = np.array([[0.0, 0.5, 0.5], [0.45, 0.3, 0.25]])
    assert margins(probabilities, np.array([False, True, True])) == pytest.approx([1, 0.1])
    assert margins(probabilities, np.zeros(3, bool)) == pytest.approx([0, 0.15])


def test_a_saved_model_marks_blanks_and_strangers(all_runs):
    blanks = [np.full((90, 90, 3), level, np.uint8) for level in (0, 228, 255)]
    stripes = np.zeros((96, 96, 3), np.uint8)
    stripes[np.arange(96) % 24 < 12, :, 0] = 255
    model = load(all_runs / "baseline")
    assert set(model.predict([*blanks, stripes])["review"]) == {UNLIKE}
    assert (model.predict([cell(seed)[0] for seed in range(40)])["review"] == UNLIKE).mean() < 0.4


def test_measurements_are_reported_in_pixels_and_microns():
    image, mask = cell(0)
    columns = as_columns(measure(image, mask)[None], microns=0.5)
    assert (
        columns["nucleus_area"]
        == (mask == 2).sum()
        == pytest.approx(4 * columns["nucleus_area_um2"][0], abs=0.3)
    )
    assert columns["nucleus_share"] == pytest.approx((mask == 2).sum() / (mask > 0).sum(), abs=1e-4)
