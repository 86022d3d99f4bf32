"""Refitting on a new laboratory's labels, on drawn features."""

import numpy as np
import pytest
from scipy.special import softmax

from cervai.imaging.morphometry import MEASUREMENTS, OF_THE_CROP
from cervai.inference.abstention import OVERTURNED
from cervai.inference.calibration import Calibration, Scaling
from cervai.inference.evidence import Evidence
from cervai.inference.refitting import UNKNOWN, Lessons, refitted

NILM, LSIL, HSIL = range(3)
ABNORMAL = np.array([False, True, True])


def cells(classes, seed, bias=(0, 5, 0)):
    """The features tell the class. The old answers lean to LSIL, but know HSIL well."""
    random, count = np.random.default_rng(seed), len(classes)
    features = random.normal(size=(count, 12))
    features[:, :3] += 4 * np.eye(3)[classes]
    logits = np.diag([2, 2, 9])[classes] + bias + random.normal(size=(count, 3))
    measurements = random.normal(size=(count, len(MEASUREMENTS)))
    looks = random.normal(size=(count, 13))
    return Evidence(
        softmax(logits, axis=1),
        features,
        measurements,
        looks,
        np.zeros(count, bool),
        logits * np.nan,
    )


def adapted(present, binary=False, columns=()):
    classes = np.resize(present, 120)
    evidence, groups = cells(classes, 0), np.arange(120) // 6
    known = np.full(120, UNKNOWN) if binary else classes
    lessons = Lessons(evidence, known, ABNORMAL[classes], groups, np.ones(120, bool))
    return refitted(Calibration(ABNORMAL), lessons, evidence, groups, 0.95, columns)


NEW = np.resize([NILM, LSIL, HSIL], 600)


def test_a_shift_is_corrected_and_the_threshold_holds_on_new_cells():
    evidence, calibration = cells(NEW, 1), adapted([NILM, LSIL, HSIL])
    assert (Calibration(ABNORMAL).answers(evidence).decision == NEW).mean() < 0.72
    answers = calibration.answers(evidence)
    assert (answers.decision == NEW).mean() > 0.96
    assert np.allclose(answers.probabilities.sum(axis=1), 1)
    assert (1 - answers.probabilities[NEW > 0, NILM] >= calibration.scaling.threshold).mean() > 0.95
    assert np.mean(np.array(answers.review) != "") < 0.15


@pytest.mark.parametrize("binary", [False, True])
def test_a_class_that_the_labels_lack_is_still_called(binary):
    evidence = cells(NEW, 1)
    evidence.features[NEW == HSIL] = evidence.features[NEW == NILM]  # The head takes it for normal.
    answers = adapted([NILM, LSIL], binary).answers(evidence)
    assert (answers.probabilities[:, HSIL] >= evidence.probabilities[:, HSIL] - 1e-9).all()
    assert (answers.decision == NEW).mean() > 0.94


def test_binary_labels_leave_the_grades_to_the_original():
    evidence = cells(NEW, 1)
    after = adapted([NILM, LSIL, HSIL], binary=True).answers(evidence).probabilities
    before = evidence.probabilities
    assert np.allclose(after[:, HSIL] / after[:, LSIL], before[:, HSIL] / before[:, LSIL])


def test_a_call_surer_than_any_that_was_wrong_is_not_overturned_unmarked():
    calibration = adapted([NILM, LSIL, HSIL])
    evidence = cells(np.full(200, NILM), 2, bias=(0, 8.5, 0))
    answers, taught = calibration.answers(evidence), cells(NEW[:120], 0).probabilities
    surer = evidence.probabilities[:, NILM] < taught[NEW[:120] == NILM, NILM].min()
    marks = np.array(answers.review)[surer & (answers.decision == NILM)]
    assert OVERTURNED in marks and "" not in marks


def test_squares_get_a_correction_that_does_not_read_their_size():
    calibration = adapted([NILM, LSIL], columns=OF_THE_CROP)
    assert calibration.scaling.reads_crop_size
    alone = calibration.without_blend().scaling
    assert alone.corrections and not alone.reads_crop_size
    assert Scaling.model_validate_json(alone.model_dump_json(by_alias=True)) == alone


def test_new_abnormal_calls_go_to_the_classes_that_the_labels_show():
    """The original misses HSIL, and gives what doubt it has to LSIL, which nobody labelled."""
    classes, groups = np.resize([NILM, HSIL], 120), np.arange(120) // 6
    taught, new = (cells(classes, seed, bias=(4, 1, -11)) for seed in (0, 1))
    lessons = Lessons(taught, classes, ABNORMAL[classes], groups, np.ones(120, bool))
    calibration = refitted(Calibration(ABNORMAL), lessons, taught, groups, 0.95)
    answers, [correction] = calibration.answers(new), calibration.scaling.corrections
    assert (answers.decision == classes).mean() > 0.9
    unshared = correction.model_copy(update={"shown": []}).probabilities(new, new.probabilities)
    assert (unshared.argmax(axis=1) == LSIL).mean() > 0.3
    assert np.allclose(unshared[:, NILM], answers.probabilities[:, NILM])


def test_an_unproven_correction_marks_every_call_that_it_takes_back():
    evidence, original = cells(NEW, 1), adapted([NILM, LSIL, HSIL])
    answers = original.unproven(original).answers(evidence)
    was = Calibration(ABNORMAL).answers(evidence).decision
    marks = np.array(answers.review)[ABNORMAL[was] & (answers.decision == NILM)]
    assert len(marks) > 100 and "" not in marks


def test_a_handful_of_labels_claims_no_equal_part():
    """Nothing tells the 4 cells named LSIL from the 56 named HSIL."""
    truth, groups = np.resize([NILM, LSIL], 120), np.arange(120) // 6
    classes = np.where(truth == LSIL, HSIL, NILM)
    classes[1::30] = LSIL
    taught, new = cells(truth, 0), cells(np.full(300, LSIL), 1)
    lessons = Lessons(taught, classes, ABNORMAL[classes], groups, np.ones(120, bool))
    answers = refitted(Calibration(ABNORMAL), lessons, taught, groups, 0.95).answers(new)
    assert (answers.decision == LSIL).mean() < 0.15
