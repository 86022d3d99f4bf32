import shutil

import pytest

from tests.helpers import cell, cervai, pipeline, save

IMAGE = "LSIL/synthetic_001_0.png"


@pytest.fixture
def data(demo, tmp_path):
    """The demo cells as class folders with masks."""
    return shutil.copytree(demo, tmp_path / "data", ignore=shutil.ignore_patterns("*.csv"))


@pytest.mark.parametrize(
    ("name", "extra", "words"),
    [
        ("rio", [], ["'rio'", "res_dcgan_roi"]),
        ("roi", ["--classifier.epoch", 3], ["Did you mean classifier.epochs"]),
        ("roi", ["--segmenter.size", 100], ["segmenter.size", "multiple of 32"]),
        ("roi", ["--folds", "many"], ["folds", "integer"]),
        ("roi", ["--seed"], ["needs a value"]),
        ("roi", ["--config", "fastest"], ["fastest", "quick"]),
        ("roi", ["--classifier.backbones", "resnet19"], ["resnet19"]),
        ("roi", ["--data.labels", "{LSIL: drop, HSIL: drop}"], ["needs two"]),
        ("roi", ["--data.labels", "{LSIL: x, NILM: x}"], ["--data.abnormal"]),
        (
            "res_dcgan_roi",
            ["--classifier.pretrained", "true", "--classifier.backbones", "resnet10t"],
            ["weights of resnet10t", "huggingface.co"],
        ),
    ],
)
def test_bad_settings_stop_before_training(demo, tmp_path, refused, name, extra, words):
    refused(pipeline(name, demo, tmp_path / "run", *extra), *words)
    assert not (tmp_path / "run/stages").exists()


@pytest.mark.parametrize(
    ("damage", "words"),
    [
        (lambda data: shutil.rmtree(data), ["There is no folder"]),
        (lambda data: (data / "masks" / IMAGE).unlink(), [IMAGE, "no mask"]),
        (lambda data: save(data / "masks" / IMAGE, cell(0)[1][:50, :60]), [IMAGE, "mask is 60×50"]),
        (
            lambda data: [path.write_text("?") for path in data.glob("images/LSIL/*")],
            [IMAGE, "20 of 60 files cannot be read"],
        ),
        (lambda data: shutil.rmtree(data / "masks"), ["--segmenter.data"]),
    ],
)
def test_bad_data_stops_before_training(data, tmp_path, refused, damage, words):
    damage(data)
    refused(pipeline("roi", data, tmp_path / "run"), *words)
    assert not (tmp_path / "run").exists()


def test_no_data_is_never_taken_for_the_demo(tmp_path, refused):
    refused(cervai("pipeline", "roi", "--out", tmp_path / "run"), "--data", "--demo")


def test_nothing_is_written_into_data_or_over_other_files(data, all_runs, tmp_path, refused):
    before = sorted(data.rglob("*"))
    refused(pipeline("roi", data, data / "run"), "inside the data folder")
    refused(cervai("audit", data, "--out", data / "audit"), "inside the data folder")
    refused(
        cervai("predict", all_runs / "roi", data, "--out", data / "p"), "inside the data folder"
    )
    assert sorted(data.rglob("*")) == before
    refused(pipeline("roi", data, tmp_path), "already holds")
    refused(cervai("predict", all_runs / "roi", data, "--out", tmp_path), "already holds")
