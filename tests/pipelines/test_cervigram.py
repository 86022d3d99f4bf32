import json
import shutil

import numpy as np
import pytest
from PIL import Image
from sklearn.metrics import recall_score

from cervai import load
from cervai.config.recipes import load_settings
from cervai.data.loading import cache
from tests.helpers import cell, cervai, pipeline, save, table

CERVIXNET = [
    "--classifier.backbones",
    "cervixnet",
    "--classifier.size",
    48,
    "--classifier.epochs",
    12,
]


@pytest.fixture(scope="module")
def photographs(shared, demo):
    """Drawn cells, whose large nuclei are lesions. A healthy one's mask is empty or missing."""

    def build(folder):
        shutil.copytree(demo, folder, dirs_exist_ok=True)
        rows = table(folder / "manifest.csv").query("label != 'LSIL'")
        for row in rows.itertuples():
            lesion = (np.asarray(Image.open(folder / row.mask)) == 2) & (row.label == "HSIL")
            save(folder / row.mask, 255 * lesion.astype(np.uint8))
        rows.loc[rows.query("label == 'NILM'").index[::2], "mask"] = ""
        rows = rows.replace({"label": {"NILM": "Low", "HSIL": "High"}})
        rows.rename(columns={"group": "case"}).to_csv(folder / "manifest.csv", index=False)

    return shared.obtain("photographs", None, build)


def scores(run):
    metrics = json.loads((run / "metrics.json").read_text())
    return {name: score["value"] for name, score in metrics["cervigram"].items()}


def test_cervixnet_learns_from_stored_features_and_maps_lesions(photographs, tmp_path, monkeypatch):
    made = []
    write = cache.write_samples

    def counted(folder, samples, count, *more):
        made.append(count)
        return write(folder, samples, count, *more)

    monkeypatch.setattr(cache, "write_samples", counted)
    run, out = tmp_path / "run", tmp_path / "out"
    assert pipeline("cervigram", photographs, run, *CERVIXNET) == 0
    assert sum(made) == (table(run / "split.csv")["role"] != "test").sum()
    found, images = scores(run), table(run / "predictions.csv")
    recalls = recall_score(
        images["label"], images["prediction"], labels=["Low", "High"], average=None
    )
    assert [found["hcdi"], found["ccdi"], found["di"]] == pytest.approx([*recalls, recalls.mean()])
    assert found["case_auroc"] > 0.9
    assert 0 < found["lesion_sensitivity"] < 1
    assert len(table(run / "cases.csv")) == images["case"].nunique() == len(images) / 2
    assert "GLCM entropy" in (run / "report.html").read_text()

    assert cervai("predict", run, photographs, "--out", out, "--explain") == 0
    rows = table(out / "predictions.csv")
    marked = [np.any(Image.open(out / f"masks/{name}.png")) for name in rows["image"]]
    assert marked == list(rows["p_abnormal"] >= 0.5)
    assert cervai("evaluate", run, photographs, "--out", tmp_path / "again") == 0
    assert scores(tmp_path / "again") == pytest.approx(found)
    assert cervai("export", run, "--out", tmp_path / "onnx") == 0
    assert np.allclose(
        load(tmp_path / "onnx").predict(photographs)["p_abnormal"], rows["p_abnormal"], atol=1e-3
    )


def test_a_timm_classifier_and_a_learned_segmenter_take_their_places(photographs, tmp_path):
    longer = [
        "--segmenter.epochs",
        40,
        "--classifier.epochs",
        25,
        "--classifier.learning_rate",
        0.005,
    ]
    assert pipeline("cervigram", photographs, tmp_path, "--lesions", "learned", *longer) == 0
    assert scores(tmp_path)["lesion_dice"] > 0.7


def test_anatomical_types_are_never_disease(tmp_path, capsys, refused):
    for number in range(18):
        save(tmp_path / f"set/train/Type_{number % 3 + 1}/{number}.jpg", cell(number)[0])
    wavelet = ["--classifier.backbones", "cervixnet.wavelet"]
    run = tmp_path / "run"
    assert pipeline("cervigram", tmp_path / "set", run, *wavelet) == 0
    assert "anatomy, not disease" in capsys.readouterr().out
    assert list(scores(run)) == ["case_accuracy"]
    assert load(run).info.lesions is None
    unknown = ["--classifier.backbones", "cervixnet.curvelet"]
    refused(pipeline("cervigram", tmp_path / "set", tmp_path / "no", *unknown), "contourlet")


def test_the_pipeline_has_its_own_defaults():
    assert load_settings(pipeline="cervigram").classifier.backbones == ("cervixnet",)
    assert load_settings("cervigram_pretrained", pipeline="cervigram").classifier.balanced
