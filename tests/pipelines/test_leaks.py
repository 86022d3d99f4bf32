"""Each test changes images that must not matter, and finds the learned weights unchanged."""

import json
import shutil

import pytest

from cervai.config.recipes import load_settings
from cervai.data.demo import write_demo
from cervai.data.loading.base import BaseDataModule
from cervai.data.loading.datamodules import AnyDataModule
from cervai.imaging.masks import read_codes
from cervai.pipelines import kind_of
from cervai.pipelines.preparation import prepare
from tests.helpers import cell, cervai, pipeline, save, table

WITH_GANS = "res_dcgan_roi,roi_res_dcgan"
# With one epoch there is none to choose, which is all that validation rows may do to weights.
ONE_EPOCH = ["--segmenter.epochs", 1, "--classifier.epochs", 1]


def weights(run):
    """Of every stage, by variant and stage."""
    return {
        (metrics.parent.name, stage["stage"]): file.read_bytes()
        for metrics in run.glob("*/metrics.json")
        for stage in json.loads(metrics.read_text())["stages"]
        for file in (run / "stages" / stage["key"]).glob("*.safetensors")
    }


def repaint(data, images):
    for seed, image in enumerate(images, start=1000):
        for folder, pixels in zip(("images", "masks"), cell(seed), strict=True):
            save(data / image.replace("images", folder), pixels)


def test_no_stage_learns_from_validation_or_test_rows(demo, tmp_path):
    data = shutil.copytree(demo, tmp_path / "data")

    def trained(name):
        assert pipeline(WITH_GANS, data, tmp_path / name, *ONE_EPOCH) == 0
        return weights(tmp_path / name)

    original = trained("original")
    split = table(tmp_path / "original/res_dcgan_roi/split.csv")
    repaint(data, split["image"][split["role"] != "train"])
    assert len(original) == 6
    assert trained("held_out") == original

    repaint(data, split["image"][split["role"] == "train"][::9][1:])
    changed = trained("control")
    assert all(changed[stage] != original[stage] for stage in original)


def test_test_rows_reach_nothing_in_the_model_folder(demo, all_runs, tmp_path):
    data = shutil.copytree(demo, tmp_path / "data")
    split = table(all_runs / "res_dcgan_roi/split.csv")
    repaint(data, split["image"][split["role"] == "test"])
    assert pipeline("res_dcgan_roi", data, tmp_path / "run") == 0
    files = [path for path in (tmp_path / "run/model").iterdir() if path.name != "README.md"]
    assert len(files) == 4
    for path in files:
        assert path.read_bytes() == (all_runs / "res_dcgan_roi/model" / path.name).read_bytes()


@pytest.mark.parametrize(("variant", "fed"), [("res_dcgan_nor", 1), ("nor_res_dcgan", 2)])
def test_generated_images_are_only_trained_on(demo, tmp_path, monkeypatch, variant, fed):
    served, original = [], BaseDataModule.__init__

    def spy(self, cells, *rest, **options):
        served.append(
            {role: [part.key.split("-")[0] for part in parts] for role, parts in cells.items()}
        )
        original(self, cells, *rest, **options)

    monkeypatch.setattr(BaseDataModule, "__init__", spy)
    assert pipeline(variant, demo, tmp_path, *ONE_EPOCH) == 0
    assert served.pop(0) == {}  # The dataset's own, which only reads.
    assert served.pop(fed) == {"train": ["cells", "generate"], "val": ["cells"]}
    assert all(kinds == ["cells"] for roles in served for kinds in roles.values())
    assert not any("test" in roles for roles in served)
    split = table(tmp_path / "split.csv")
    for name in ("predictions.csv", "segmentation.csv"):
        assert list(table(tmp_path / name)["image"]) == list(
            split["image"][split["role"] == "test"]
        )


@pytest.fixture
def unmasked(demo, tmp_path):
    """The demo's images under other group names, without their masks."""
    rows = table(demo / "manifest.csv").drop(columns="mask")
    data = shutil.copytree(demo, tmp_path / "unmasked")
    rows.assign(group=rows["group"].str[::-1]).to_csv(data / "manifest.csv", index=False)
    return data


def prepared(name, data, given):
    settings = load_settings(overrides=given)
    return prepare(
        [kind_of(name)(name, settings, None)], AnyDataModule(data, options=settings.data)
    )


def test_borrowed_masks_leave_out_copies_of_held_out_images(demo, unmasked, tmp_path):
    lender = shutil.copytree(demo, tmp_path / "lender")

    def segmenter(name):
        borrow = ["--segmenter.data", lender, *ONE_EPOCH]
        assert pipeline("res_dcgan_roi", unmasked, tmp_path / name, *borrow) == 0
        return (tmp_path / name / "model/segmenter.safetensors").read_bytes()

    original = segmenter("first")
    split = table(tmp_path / "first/split.csv")
    for image in split["image"][split["role"] != "train"]:
        mask = lender / image.replace("images", "masks")
        save(mask, read_codes(mask)[::-1].astype("uint8"))
    assert segmenter("second") == original


def test_a_saved_segmenter_is_used_unless_it_saw_the_test_rows(
    unmasked, all_runs, tmp_path, refused
):
    saved = ["--segmenter.model", all_runs / "roi/model"]
    refused(
        pipeline("roi", unmasked, tmp_path / "a", *saved, "--seed", 3), "learned from the groups"
    )
    assert (
        pipeline("normal", unmasked, tmp_path / "b", *saved, "--split", all_runs / "roi/split.csv")
        == 0
    )
    ours, theirs = (
        run / "model/segmenter.safetensors" for run in (tmp_path / "b", all_runs / "roi")
    )
    assert ours.read_bytes() == theirs.read_bytes()


def test_borrowed_masks_leave_out_held_out_patients(demo, tmp_path):
    write_demo(tmp_path / "lender", groups=30, cells=2, seed=9)
    data = shutil.copytree(demo, tmp_path / "data")
    for manifest in tmp_path.glob("*/manifest.csv"):
        table(manifest).rename(columns={"group": "donor"}).to_csv(manifest, index=False)
    given = {"segmenter.data": tmp_path / "lender", "data.group_column": "donor", "folds": 3}
    study = prepared("roi", data, given)
    for fold in range(3):
        lent = study.mask_source(fold)[0].learning(0)
        learned = {*lent.train.rows["group"], *lent.val.rows["group"]}
        assert learned < set(study.cohort.table.rows["group"])
        assert learned.isdisjoint(study.cohort.split.part(fold, "test").rows["group"])


def test_a_further_dataset_is_learned_from_without_what_the_run_holds_out(demo, tmp_path):
    other = tmp_path / "other"
    write_demo(other, groups=15, cells=2, seed=1)
    rows = table(other / "manifest.csv")
    rows.assign(group="other " + rows["group"]).to_csv(other / "manifest.csv", index=False)
    study = prepared("baseline", demo, {"data.also": str(other)})
    tested = study.cohort.split.part(0, "test").rows["image"].iloc[0]
    shutil.copyfile(demo / tested, other / rows["image"][0])

    run = tmp_path / "run"
    assert pipeline("baseline", demo, run, "--data.also", other) == 0
    metrics, split = json.loads((run / "metrics.json").read_text()), table(run / "split.csv")
    assert metrics["classes"] == ["normal", "abnormal"]
    assert metrics["stages"][0]["images"] > (split["role"] == "train").sum() + 20
    assert cervai("evaluate", run, other, "--out", tmp_path / "scores") == 0
    marked = table(tmp_path / "scores/predictions.csv")
    assert set(marked["image"][~marked["seen"]]) == set(rows["image"][:2])


def test_a_further_datasets_labels_mean_the_same_whatever_their_order(demo, tmp_path):
    write_demo(other := tmp_path / "other", groups=45, cells=3, seed=1)
    rows = table(other / "manifest.csv").replace(
        {"label": {"NILM": "normal", "LSIL": "abnormal", "HSIL": "abnormal"}}
    )
    rows.assign(group="other " + rows["group"]).to_csv(other / "manifest.csv", index=False)
    options = ["--data.also", other, "--classifier.epochs", 10, "--classifier.learning_rate", 0.005]
    assert pipeline("baseline", demo, tmp_path / "run", *options) == 0
    metrics = json.loads((tmp_path / "run/metrics.json").read_text())
    assert metrics["classes"] == ["normal", "abnormal"]
    assert metrics["classification"]["auroc"]["value"] > 0.9
    assert metrics["models"][0]["validation"]["accuracy"] > 0.8
