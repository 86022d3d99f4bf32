import numpy as np
import pandas as pd
import pytest
import torch

from cervai import InputError
from cervai.data.clinical import ClinicalColumn
from cervai.data.demo import draw_field
from cervai.imaging.slides import scan_of
from cervai.inference import slide_model
from cervai.inference.abstention import UNLIKE, FeatureGaussian
from cervai.inference.calibration import Calibration
from cervai.inference.cell_table import CellTable
from cervai.inference.folder import load_model, save_model
from cervai.inference.model import Model, ModelInfo
from cervai.inference.slide_blend import Blend
from cervai.inference.slide_model import SlideGrader, SlideInfo
from cervai.inference.tile_encoder import TileEncoder
from cervai.models.attention import AttentionMIL
from cervai.models.classifier import Classifier

CLASSES = {"classes": ["NILM", "HSIL"], "abnormal": ["HSIL"], "grades": {"NILM": 0, "HSIL": 4}}


def drawn_grader(features=4, **more):
    """It attends to tiles whose first value is high, and calls those abnormal."""
    network = AttentionMIL(features, 2, width=1).eval().requires_grad_(False)
    network.gates.weight.zero_()[0, 0] = 1
    network.gates.bias.zero_()
    network.attention.fill_(40)
    network.head.weight[1, 0], network.head.bias[1] = 4, -4
    encoder = TileEncoder(Classifier(2, ["test_resnet"], 32, pretrained=False).eval(), 128)
    familiar = FeatureGaussian(np.zeros(features), np.eye(features)[:1], np.ones(2))
    info = SlideInfo(**CLASSES | {"blends": {"tiles": Blend()}, "limits": (5, 9)} | more)
    return SlideGrader(encoder, network, familiar, info)


def tiles(*firsts, other=0.0):
    embeddings = np.full((len(firsts), 4), other, np.float16)
    embeddings[:, 0] = firsts
    return CellTable(pd.DataFrame({"x": range(len(firsts)), "y": 0, "side": 9}), embeddings)


def test_one_abnormal_tile_among_thousands_decides_and_is_pointed_at():
    grade = drawn_grader().grade([tiles(*[0] * 9000), tiles(), tiles(0, 2)])
    assert (grade.prediction, grade.flagged, grade.review) == ("HSIL", True, "")
    assert list(map(len, grade.weights)) == [9000, 0, 2]
    assert grade.weights[2][1] > 0.99
    assert grade.tile_p_abnormal[2].round(2).tolist() == [0.02, 0.98]


def test_repeating_a_slide_changes_nothing():
    slide = [tiles(0, 0.3, -1), tiles(0.5)]
    once, tenfold = (drawn_grader().grade(slide * times) for times in (1, 10))
    assert once.prediction == "NILM"
    assert tenfold.probabilities == pytest.approx(once.probabilities)


@pytest.mark.parametrize(
    ("slide", "reason"),
    [
        ([tiles(0, 0, other=4)], UNLIKE),
        ([tiles(0, 0, 0), tiles(0, other=7)], slide_model.STRANGE_TILES),
        ([tiles()], slide_model.BLANK),
        ([], slide_model.BLANK),
    ],
)
def test_a_strange_or_empty_slide_is_never_plainly_normal(slide, reason):
    assert drawn_grader().grade(slide).review == reason


def test_clinical_columns_join_the_grade_but_never_clear_a_slide_in_silence():
    with_hpv = Blend(means=[0.5], weights=[[0, 12]])
    grader = drawn_grader(
        columns=[ClinicalColumn(name="hpv", bounds=(0, 1))],
        blends={"tiles": Blend(), "tiles+clinical": with_hpv},
    )
    assert grader.grade([tiles(0)], None, {"HPV": "Detected"}).prediction == "HSIL"
    cleared = grader.grade([tiles(2)], None, {"hpv": "neg"})
    assert (cleared.prediction, cleared.review) == ("NILM", slide_model.OVERRULED)
    alone = grader.grade([tiles(2)], None, {"hpv": "pending"})
    assert (alone.prediction, alone.note) == ("HSIL", "graded without hpv")
    assert not grader.grade([tiles(-2)], None, {"hpv": "pending"}).review
    unread = grader.grade([tiles(-2)], None, {"hpv": "HPV16+"})
    assert (unread.prediction, unread.review) == ("NILM", slide_model.NOT_UNDERSTOOD)
    assert 'hpv "HPV16+" is not understood' in unread.note


def test_a_blend_learns_the_column_that_tells_and_not_the_one_that_does_not():
    random = np.random.default_rng(0)
    labels = np.arange(400) % 2
    values = np.c_[labels + random.normal(0, 0.5, 400), random.normal(size=400)]
    values[:20] = np.nan
    blend = Blend.fit(random.normal(size=(400, 2)), values, labels, np.array([False, True]))
    telling, idle = np.diff(blend.weights)[:, 0]
    assert telling > 2 > 0.4 > abs(idle)
    assert blend.temperature > 3


@pytest.mark.parametrize(
    ("name", "column", "value", "expected"),
    [
        ("age", ["30", "30", "41,5", "60 y", "60", ""], "45 years", [45]),
        ("age", ["30", "30", "60", "60"], 75, [60]),
        ("age", ["30", "30", "60", "60"], 340, [np.nan]),
        ("age", ["30", "30", "60", "60", "1985"], 1985, [np.nan]),
        ("load", ["30", "30", "60", "60"], 95, [np.nan]),
        ("hpv", ["Pos", "neg", "+", "0", "n/a"], 1.0, [1]),
        ("hpv_type", ["16", "18", "negative"] * 3 + ["31"], "18", [0, 1, 0]),
        ("hpv_type", ["16", "18"] * 3, "31", [np.nan] * 2),
    ],
)
def test_clinical_values_as_sheets_write_them(name, column, value, expected):
    found = ClinicalColumn.fit(name, column).encoded({name.upper(): value})
    np.testing.assert_array_equal(found, expected)


def test_tiles_skip_glass_and_ignore_the_lamp():
    field = np.full((384, 768, 3), (228, 226, 232), np.uint8)
    field[:, :384] = draw_field(["NILM"], np.random.default_rng(0))[0]
    torch.manual_seed(0)
    encoder = drawn_grader().encoder
    found, tinted = (encoder(scan_of((field * t).astype(np.uint8))) for t in (1, (0.7, 0.8, 0.9)))
    assert 6 <= len(found) <= 12
    assert set(found.rows["x"]) <= {64, 192, 320, 448}
    assert set(found.rows["side"]) == {128}
    assert np.abs(tinted.embeddings - found.embeddings).max() < 0.05 * found.embeddings.max()
    assert set(encoder(scan_of(field), 0.5).rows["side"]) == {256}


def test_a_saved_grader_gives_the_same_grade_and_shows_damage(tmp_path):
    grader = drawn_grader()
    info = ModelInfo(variant="slides", trained_on="", synthetic=True, **CLASSES)
    save_model(Model(info, [], Calibration(info.is_abnormal), slide_grader=grader), tmp_path)
    model = load_model(tmp_path)
    assert model.finder is None
    assert model.slide_grader.encoder.key == grader.encoder.key
    before, after = (each.grade([tiles(0, 1)]) for each in (grader, model.slide_grader))
    assert after.p_abnormal == before.p_abnormal
    with pytest.raises(InputError, match="cervai screen"):
        model.predict(np.zeros((64, 64, 3), np.uint8))
    file = tmp_path / "slide-grader.safetensors"
    file.write_bytes(file.read_bytes()[:-1] + b"\1")
    with pytest.raises(InputError, match="checksum"):
        load_model(tmp_path)
