import json
import shutil
from dataclasses import replace

import numpy as np
import pandas as pd
import pytest

from cervai import load
from cervai.imaging.geometry import resize_image
from cervai.pipelines.generation import top_up
from cervai.pipelines.variants import VARIANTS
from tests.helpers import TINY, cell, cervai, pipeline, save, table


def metrics(run):
    return json.loads((run / "metrics.json").read_text())


def test_all_shares_two_segmenters_and_three_gans(all_runs):
    counts = {
        k: len(list(all_runs.glob(f"stages/{k}-*"))) for k in ("segment", "generate", "classify")
    }
    assert counts == {"segment": 2, "generate": 3, "classify": 7}
    assert len({(all_runs / name / "split.csv").read_text() for name in VARIANTS}) == 1
    assert set(table(all_runs / "comparison/scores.csv")["run"]) == set(VARIANTS)


def test_the_run_folder_and_its_numbers(all_runs):
    run = all_runs / "res_dcgan_roi"
    assert list(table(run / "split.csv")) == ["image", "group", "label", "fold", "role"]
    rows, found = table(run / "predictions.csv"), metrics(run)
    assert list(rows)[:8] == [
        *("image", "group", "label", "prediction", "p_abnormal"),
        *("p:NILM", "p:LSIL", "p:HSIL"),
    ]
    assert np.allclose(rows["p_abnormal"], 1 - rows["p:NILM"])
    assert (
        found["classification"]["accuracy"]["value"] == (rows["label"] == rows["prediction"]).mean()
    )
    dice = table(run / "segmentation.csv")["dice_cell"].mean()
    assert found["segmentation"]["dice_cell"]["value"] == pytest.approx(dice)
    quality = json.loads((run / "gan/seed0-fold0.json").read_text())
    assert quality["feature_network"] == "test_resnet (untrained)"
    assert quality["fid"] > quality["fid_of_real"] > 0
    for name in (
        "roi/report.html",
        "roi/model/README.md",
        "roi/figures/roc.svg",
        "comparison/scores.tex",
    ):
        assert "Synthetic demo cells" in (all_runs / name).read_text()


def test_a_finished_run_is_kept_and_its_config_repeats_it(demo, tmp_path, refused, capsys):
    data, run = shutil.copytree(demo, tmp_path / "data"), tmp_path / "run"

    def snapshot():
        return {p: p.stat().st_mtime_ns for p in run.rglob("[!.]*") if p.is_file()}

    assert pipeline("baseline", data, run, "--seed", 2) == 0
    before = snapshot()
    assert pipeline("baseline", data, run, "--seed", 2) == 0
    assert "already finished" in capsys.readouterr().out
    assert (
        cervai("pipeline", "baseline", "--config", run / "config.yaml", "--out", tmp_path / "again")
        == 0
    )
    assert table(tmp_path / "again/predictions.csv").equals(table(run / "predictions.csv"))

    refused(pipeline("baseline", data, run), "seed was 2")
    refused(pipeline("baseline", data, run, "--seed", 2, "--data.microns", 1), "microns was None")
    refused(pipeline("roi", data, run, "--seed", 2), "pipeline was baseline")
    refused(pipeline("all", data, run, "--seed", 2), "single run")
    save(data / "images/NILM/synthetic_000_0.png", cell(7)[0])
    refused(pipeline("baseline", data, run, "--seed", 2), "its data, split or")
    assert snapshot() == before
    (run / "split.csv").write_text((run / "split.csv").read_text().replace("val", "train"))
    refused(pipeline("baseline", data, run, "--seed", 2), "was edited")


def test_folds_and_repeats_refit_every_stage_and_score_each_sample_once(demo, tmp_path):
    brief = ["--segmenter.epochs", 1, "--classifier.epochs", 1, "--gan.epochs", 1]
    assert pipeline("res_dcgan_roi", demo, tmp_path, "--folds", 2, "--repeats", 2, *brief) == 0
    rows, found = table(tmp_path / "predictions.csv"), metrics(tmp_path)
    for _, repeat in rows.groupby("repeat"):
        assert sorted(repeat["image"]) == sorted(table(demo / "manifest.csv")["image"])
    assert len({stage["key"] for stage in found["stages"]}) == 12
    assert (found["test_samples"], len(found["accuracy_by_repeat"])) == (60, 2)
    split = table(tmp_path / "split.csv").query("role == 'test'")
    for entry in found["models"]:
        images = split["image"][split["fold"] == entry["fold"]]
        own = rows[rows["image"].isin(images) & (rows["repeat"] == entry["seed"])]
        again = load(tmp_path / entry["folder"]).predict(demo / name for name in own["image"])
        assert np.allclose(again["p_abnormal"], own["p_abnormal"], atol=1e-5)


@pytest.mark.parametrize(
    ("extra", "members"),
    [
        (["--classifier.backbones", "test_resnet,test_vit,test_convnext"], 3),
        (
            [
                *("--classifier.backbones", "test_resnet,test_vit", "--classifier.frozen", "true"),
                *("--classifier.ensemble", "concat", "--gan.per_class", "true"),
                *("--gan.residual", "false", "--gan.reconstruction", 0, "--data.mask_values", 1),
                *("--segmenter.architecture", "improved_unet", "--segmenter.loss", "jaccard"),
                *("--data.labels", "binary", "--classifier.patience", 1),
            ],
            1,
        ),
    ],
)
def test_ensembles_are_saved_whole(demo, tmp_path, extra, members):
    assert pipeline("res_dcgan_nor", demo, tmp_path, *extra) == 0
    model, rows = load(tmp_path / "model"), table(tmp_path / "predictions.csv")
    assert len(model.classifiers) == members
    again = model.predict([demo / name for name in rows["image"]])
    assert np.allclose(again.filter(like="p:"), rows.filter(like="p:"), atol=1e-5)
    whole_cell_only = "--data.mask_values" in extra
    assert (metrics(tmp_path)["segmentation"]["dice_nucleus"]["value"] is None) == whole_cell_only


def test_the_best_recipe_reads_a_class_that_only_the_crops_size_shows(tmp_path):
    random = np.random.default_rng(0)
    for seed in range(60):
        label, side = (("normal", 90), ("abnormal", 50))[seed % 2]
        image = resize_image(resize_image(cell(2 * seed)[0], 32), side + int(random.integers(9)))
        save(tmp_path / f"data/{label}/{seed}.png", image)
    recipe, run = tmp_path / "recipe.yaml", tmp_path / "run"
    recipe.write_text("extends: best\n" + TINY.read_text())
    assert pipeline("baseline", tmp_path / "data", run, "--config", recipe) == 0
    assert metrics(run)["classification"]["accuracy"]["value"] == 1
    said = metrics(run)["methods"]
    assert "crop's size" in said and "mixup" in said
    assert "nucleus" not in said and "balanced" not in said

    # The side of a square around a point is no cell's size.
    model, marks = load(run), []
    for seed in range(6):
        save(tmp_path / f"fields/{seed}.png", resize_image(cell(200 + seed)[0], 96))
        marks.append((f"{seed}.png", ("normal", "abnormal")[seed % 2], 48, 48))
    manifest = tmp_path / "fields/marks.csv"
    pd.DataFrame(marks, columns=["image", "label", "x", "y"]).to_csv(manifest, index=False)
    blended, own = model.calibration.scaling, model.calibration.network_alone
    assert own.head is None and own.temperature != blended.temperature
    network = replace(model, calibration=replace(model.calibration, scaling=own))
    alone = network.predict(tmp_path / "fields")["p_abnormal"]
    assert not np.allclose(model.predict(tmp_path / "fields")["p_abnormal"], alone, atol=0.01)
    assert np.allclose(model.predict(manifest)["p_abnormal"], alone, atol=1e-5)
    for command in ("predict", "evaluate"):
        assert cervai(command, run, manifest, "--out", tmp_path / command) == 0
        found = table(tmp_path / command / "predictions.csv")["p_abnormal"]
        assert np.allclose(found, alone, atol=1e-5)
        flagged = table(tmp_path / command / "predictions.csv")["flagged"]
        assert list(flagged) == list(found >= own.threshold)


def test_cells_marked_in_fields_train_and_predict(tmp_path, refused):
    marks = []
    for field in range(10):
        cells = [
            cell(2 * field + n, label)[0][:64, :64] for n, label in enumerate(("NILM", "HSIL"))
        ]
        save(tmp_path / f"data/{field}.png", np.pad(np.hstack(cells), ((0, 64), (0, 0), (0, 0))))
        marks += [(f"{field}.png", "NILM", 40, 40), (f"{field}.png", "HSIL", 104, 40)]
    manifest = tmp_path / "data/marks.csv"
    pd.DataFrame(marks, columns=["image", "label", "x", "y"]).to_csv(manifest, index=False)
    assert (
        pipeline(
            "baseline",
            manifest,
            tmp_path / "run",
            "--data.crop",
            32,
        )
        == 0
    )
    sized = ["--classifier.crop_size", "true"]
    refused(pipeline("baseline", manifest, tmp_path / "no", *sized), "crop_size", "no effect")
    both = table(tmp_path / "run/predictions.csv").merge(
        load(tmp_path / "run").predict(manifest), on=["image", "x", "y"]
    )
    assert len(both) == 4
    assert np.allclose(both["p_abnormal_x"], both["p_abnormal_y"], atol=1e-5)
    whole = cervai("predict", tmp_path / "run", tmp_path / "data/0.png", "--out", tmp_path / "out")
    refused(whole, "image, x and y")


def test_the_demo_runs_without_data(tmp_path, capsys):
    assert cervai("pipeline", "baseline", "--demo", "--config", TINY, "--out", tmp_path) == 0
    assert "Synthetic demo cells: these results" in capsys.readouterr().out


def test_generated_images_go_to_the_smallest_classes():
    assert top_up(np.array([10, 0, 4, 6]), 6).tolist() == [0, 0, 4, 2]


def test_the_terminal_and_the_methods_give_the_shares_that_came_out(demo, tmp_path, capsys):
    assert pipeline("baseline", demo, tmp_path, "--test_share", 0.4, "--classifier.epochs", 1) == 0
    shares = table(tmp_path / "split.csv")["role"].value_counts(normalize=True)
    assert shares["test"] > 0.45
    assert f"The test set has {shares['test']:.0%} of the samples" in capsys.readouterr().out
    stated = f"{shares['val']:.0%} validation and {shares['test']:.0%} test samples"
    assert stated in (tmp_path / "metrics.json").read_text()
