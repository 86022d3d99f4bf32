import json
import shutil
from dataclasses import replace

import numpy as np
import pytest

from cervai import load
from cervai.data.demo import draw_field
from cervai.imaging.geometry import crop_around, resize_image
from cervai.imaging.reading import read_image
from cervai.imaging.slides import open_scan
from cervai.inference import screening
from cervai.inference.finding import LearnedFinder
from cervai.inference.folder import load_model, save_model
from cervai.models.finder import FinderNetwork
from tests.helpers import LONGER, cervai, pipeline, save, table
from tests.slides import write_slide


@pytest.fixture
def fields(demo_fields):
    return demo_fields


@pytest.fixture
def run(screening_run):
    return screening_run


def scores(folder):
    metrics = json.loads((folder / "metrics.json").read_text())
    return {k: v["value"] for k, v in (metrics["screening"] | metrics["classification"]).items()}


def test_it_learns_and_a_cell_never_found_counts_as_missed(run):
    found, cells = scores(run), table(run / "finding.csv")
    assert found["finding_f1"] > 0.85
    assert found["auroc"] > 0.9
    assert set(cells["image"]) == set(table(run / "split.csv").query("role == 'test'")["image"])
    sick = cells[cells["label"].isin(["LSIL", "HSIL"])]
    assert found["chain_sensitivity"] == pytest.approx((sick["p_abnormal"] >= 0.5).mean())
    assert found["chain_sensitivity"] <= found["abnormal_found"]


def test_test_fields_reach_nothing_in_the_model(fields, run, tmp_path):
    data = shutil.copytree(fields, tmp_path / "data")
    tested = table(run / "split.csv").query("role == 'test'")["image"].unique()
    for seed, name in enumerate(tested, start=500):
        save(data / name, draw_field(["LSIL"], np.random.default_rng(seed))[0])
    options = [
        *LONGER,
        "--data.microns",
        0.5,
        "--store",
        shutil.copytree(run / "stages", tmp_path / "s"),
    ]
    assert pipeline("screening", data, tmp_path / "run", *options) == 0
    for path in (tmp_path / "run/model").glob("*.*s*"):
        assert path.read_bytes() == (run / "model" / path.name).read_bytes()


def test_the_tile_size_changes_no_cell(smear, tmp_path):
    """The margin must cover the default network's sight. Untrained, it peaks everywhere."""
    finder = LearnedFinder(FinderNetwork(pretrained=False, width=8).eval(), 0.5, 1, 0)
    for name, weights in finder.network.named_parameters():
        if name.endswith("bn2.weight"):  # They start at zero, which would blind the blocks.
            weights.data.fill_(1)
    noise = np.random.default_rng(0).integers(255, size=(330, 1010, 3), dtype=np.uint8)
    with open_scan(write_slide(tmp_path / "a.tif", noise)) as scan:
        whole, tiled = (
            {(c.x, c.y) for tile in finder.tiles(scan, 1, side) for c in finder.find(scan, 1, tile)}
            for side in (2048, 300)
        )
    assert len(whole) > 200
    assert len(whole ^ tiled) <= len(whole) // 200  # Rounding may tip a tie.


def test_evaluate_keeps_the_runs_radius_and_scale_and_knows_crops_of_its_fields(
    run, fields, tmp_path
):
    tested = table(run / "split.csv").query("role == 'test'")
    for name in tested["image"].unique():
        save(tmp_path / "finer" / name, resize_image(read_image(fields / name), 768))
    marks = tested[["image", "label", "group"]].join(2 * tested[["x", "y"]])
    marks.to_csv(tmp_path / "finer/manifest.csv", index=False)
    command = ["evaluate", run, tmp_path / "finer", "--data.microns", 0.25, "--out"]
    assert cervai(*command, tmp_path / "a") == 0
    assert scores(tmp_path / "a")["finding_f1"] == pytest.approx(scores(run)["finding_f1"], abs=0.1)

    model = load_model(run)
    assert model.info.radius == 15
    strict = replace(model, info=model.info.model_copy(update={"radius": 0.01}))
    save_model(strict, tmp_path / "model")
    assert cervai("evaluate", tmp_path / "model", *command[2:], tmp_path / "b") == 0
    assert scores(tmp_path / "b")["finding_f1"] < 0.3

    split = table(run / "split.csv")
    for n, row in enumerate(split.itertuples()):
        crop = crop_around(read_image(fields / row.image), row.x, row.y, 96)
        save(tmp_path / f"crops/{row.label}/c{n:03}.png", crop)
    assert cervai("evaluate", run, tmp_path / "crops", "--out", tmp_path / "c") == 0
    found = table(tmp_path / "c/predictions.csv").sort_values("image", key=lambda i: i.str[-7:])
    assert list(found["seen"]) == list(split["role"] != "test")


def test_the_papers_method_runs_on_points_and_on_weak_labels(fields, tmp_path, capsys, refused):
    paper = [
        "--finder.method",
        "thresholds",
        "--classifier.loss",
        "focal",
        "--classifier.balanced",
        "true",
    ]
    assert pipeline("screening", fields, tmp_path / "points", *paper) == 0
    assert scores(tmp_path / "points")["finding_recall"] > 0.7
    assert cervai("evaluate", tmp_path / "points", fields, "--out", tmp_path / "again") == 0
    assert scores(tmp_path / "again") == pytest.approx(scores(tmp_path / "points"), abs=1e-4)
    cells = table(tmp_path / "points/finding.csv").dropna(subset="prediction")
    assert list(cells["prediction"] != "NILM") == list(cells["p_abnormal"] >= 0.5)
    images = table(fields / "manifest.csv").groupby("image", as_index=False)["label"].min()
    images["image"] = [fields / name for name in images["image"]]
    images.replace("LSIL", "HSIL").to_csv(weak := tmp_path / "weak.csv", index=False)
    refused(pipeline("screening", weak, tmp_path / "no", "--finder.method", "learned"), "points")
    assert pipeline("screening", weak, tmp_path / "weak") == 0
    assert "Weak labels" in capsys.readouterr().out
    assert "finding_f1" not in scores(tmp_path / "weak")
    assert cervai("screen", tmp_path / "weak", images["image"][1], "--out", tmp_path / "out") == 0
    assert "Weak labels" in (tmp_path / "out/report.html").read_text()


def test_an_exported_model_screens_alike(run, smear, tmp_path):
    assert cervai("export", run, "--out", tmp_path / "onnx") == 0
    with open_scan(save(tmp_path / "a.png", smear[0][:700, :900])) as scan:
        before, after = (
            screening.screen_scan(load(m), scan).rows for m in (run, tmp_path / "onnx")
        )
    columns = ["x", "y", "p_abnormal"]
    assert len(before) > 12
    assert np.allclose(before[columns], after[columns], atol=1e-3)


def test_screening_refuses_what_it_cannot_do(run, all_runs, fields, tmp_path, refused):
    refused(
        cervai("screen", all_runs / "roi", fields, "--out", tmp_path / "a"), "cannot find cells"
    )
    refused(cervai("screen", run, fields, "--out", tmp_path / "b", "--microns", 90), "too far")
    refused(pipeline("screening,roi", fields, tmp_path / "c"), "alone")
