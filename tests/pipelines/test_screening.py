import json
import shutil
import sys
from dataclasses import replace

import numpy as np
import pandas as pd
import pytest
import shapely
import tifffile

from cervai import load
from cervai.data.demo import GLASS, draw_field, write_demo_fields
from cervai.evaluation.finding import match_points
from cervai.imaging.geometry import crop_around, resize_image
from cervai.imaging.reading import read_image
from cervai.imaging.slides import open_scan
from cervai.imaging.views import BEYOND_FIELD
from cervai.inference import screening
from cervai.inference.abstention import SHIFTED, UNLIKE
from cervai.inference.finding import LearnedFinder
from cervai.inference.folder import load_model, save_model
from cervai.models.finder import FinderNetwork
from tests.helpers import cervai, pipeline, save, table
from tests.slides import write_slide

LONGER = ["--classifier.epochs", 25, "--classifier.learning_rate", 0.005, "--finder.epochs", 12]


@pytest.fixture(scope="module")
def fields(shared):
    return shared.obtain("fields", None, write_demo_fields)


@pytest.fixture(scope="module")
def run(shared, fields):
    def build(folder):
        assert pipeline("screening", fields, folder, *LONGER, "--data.microns", 0.5) == 0

    return shared.obtain("screening", None, build)


@pytest.fixture(scope="module")
def smear():
    """Four fields stitched on glass, and their nuclei."""
    pixels, places = np.full((1400, 1400, 3), GLASS, np.uint8), []
    for seed, (left, top) in enumerate([(30, 50), (414, 50), (30, 434), (414, 434)]):
        field, cells = draw_field(["NILM", "HSIL"], np.random.default_rng(100 + seed))
        pixels[top : top + 384, left : left + 384] = field
        places += [(left + x, top + y) for x, y, _ in cells]
    return pixels, np.array(places)


def scores(folder):
    metrics = json.loads((folder / "metrics.json").read_text())
    return {k: v["value"] for k, v in (metrics["screening"] | metrics["classification"]).items()}


def points(folder):
    return table(folder / "cells.csv")[["x", "y"]].to_numpy()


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


def test_fields_give_tables_and_valid_polygons_and_glass_is_inadequate(
    run, smear, tmp_path, refused
):
    save(tmp_path / "in/=<b>ward/a.png", smear[0][:820, :820])
    save(tmp_path / "in/blank.png", np.full((300, 200, 3), 240, np.uint8))
    save(tmp_path / "in/dot.png", np.zeros((1, 1, 3), np.uint8))
    (tmp_path / "in/broken.svs").write_text("?")
    refused(cervai("screen", run, tmp_path / "in", "--out", out := tmp_path / "out"), "broken.svs")
    cells, images = table(out / "cells.csv"), table(out / "images.csv").set_index("image")
    assert list(cells)[:5] == ["image", "x", "y", "prediction", "p_abnormal"]
    assert list(images)[:2] == ["cells", "score"]
    assert list(images["status"][1:]) == ["inadequate"] * 2
    assert images["score"][1:].isna().all()
    assert images["score"].iloc[0] == cells["p_abnormal"].max()
    assert len(match_points(smear[1], points(out), 15)[0]) >= 20
    features = json.loads((out / "=<b>ward/a.png.geojson").read_text())["features"]
    assert [f["properties"]["classification"]["name"] for f in features] == list(
        cells["prediction"]
    )
    for feature, point in zip(features, points(out), strict=True):
        outline = shapely.geometry.shape(feature["geometry"])
        assert outline.is_valid and outline.contains(shapely.Point(point))
    assert "<b>ward" not in (out / "report.html").read_text()
    refused(cervai("screen", run, tmp_path / "in", "--out", out), "already holds files")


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


def test_a_slide_is_rescaled_by_its_microns_or_asks_for_them(run, smear, tmp_path, refused):
    write_slide(tmp_path / "same.tif", smear[0], microns=0.5)
    write_slide(tmp_path / "finer.tif", resize_image(smear[0], 2800), microns=0.25)
    write_slide(tmp_path / "silent.tif", smear[0])
    refused(
        cervai("screen", run, tmp_path / "silent.tif", "--out", tmp_path / "silent"), "--microns"
    )
    for name, extra in (("same", []), ("finer", []), ("silent", ["--microns", 0.5, "--tile", 256])):
        assert (
            cervai("screen", run, tmp_path / f"{name}.tif", "--out", tmp_path / name, *extra) == 0
        )
    same = points(tmp_path / "same")
    assert np.array_equal(same, points(tmp_path / "silent"))
    assert len(match_points(same, points(tmp_path / "finer") / 2, 4)[0]) >= len(same) - 2 > 18


def test_every_scene_is_screened_and_a_field_is_rescaled_like_a_slide(
    run, smear, tmp_path, refused
):
    field, folder = smear[0][:820, :820], tmp_path / "in"
    folder.mkdir()
    with tifffile.TiffWriter(folder / "two.ome.tif", ome=True) as file:
        for scene in (np.full_like(field, 228), field):
            file.write(scene, photometric="rgb")
    dots = {"resolution": (40_000, 40_000), "resolutionunit": "CENTIMETER"}
    tifffile.imwrite(folder / "finer.tif", resize_image(field, 1640), **dots)
    write_slide(folder / "silent.tif", field)
    (folder / "scan.kfb").write_text("?")
    refused(cervai("screen", run, folder, "--out", out := tmp_path / "out"), "--microns")
    assert set(table(out / "errors.csv")["image"]) == {"scan.kfb", "silent.tif"}
    cells = table(out / "images.csv").set_index("image")["cells"]
    assert cells["two.ome.tif"] == 0
    assert cells["two.ome.tif.scene2"] >= 20
    assert abs(cells["finer.tif"] - cells["two.ome.tif.scene2"]) <= 2
    assert (out / "two.ome.tif.scene2.geojson").exists()


def test_a_negative_needs_more_cells_on_a_larger_image(smear, tmp_path):
    with open_scan(save(tmp_path / "a.png", smear[0])) as scan:
        assert [screening.fewest_cells(scan, scale) for scale in (1, 10, 100)] == [10, 196, 5000]
        shown = screening.picture_of(scan, 1, 10, 700, 100)
    assert (shown[:, :40] == BEYOND_FIELD).all()
    assert np.array_equal(shown[:, 40:], smear[0][650:750, :60])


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


def test_an_interrupted_slide_continues_and_glass_is_skipped(
    run, smear, tmp_path, monkeypatch, refused
):
    slide = write_slide(tmp_path / "a.tif", smear[0], microns=0.5)
    seen, heat = [], LearnedFinder._heat

    def counted(self, pixels):
        if len(seen) == stop:
            raise KeyboardInterrupt
        seen.append(1)
        return heat(self, pixels)

    def screen(out, tile=512):
        return cervai("screen", run, slide, "--out", tmp_path / out, "--tile", tile)

    monkeypatch.setattr(LearnedFinder, "_heat", counted)
    stop = 3
    assert screen("resumed") == 130
    refused(screen("resumed", tile=256), "unfinished")
    stop = None
    assert screen("resumed") == 0
    assert len(seen) == 4  # Of nine tiles.
    assert screen("whole") == 0
    for name in ("cells.csv", "a.tif.geojson"):
        assert (tmp_path / "resumed" / name).read_bytes() == (
            tmp_path / "whole" / name
        ).read_bytes()


def test_resuming_keeps_a_corrected_file(run, fields, tmp_path, monkeypatch):
    for name in ("a.png", "b.png"):
        save(tmp_path / "in" / name, draw_field(["HSIL"], np.random.default_rng(1))[0])
    command = ["screen", run, tmp_path / "in", "--out", tmp_path / "out"]
    with monkeypatch.context() as patch:
        patch.setattr("cervai.commands.screen_runs.write_screening_page", lambda *_: sys.exit())
        with pytest.raises(SystemExit):
            cervai(*command)
    (tmp_path / "out/a.png.geojson").write_text("corrected")
    assert cervai(*command) == 0
    assert (tmp_path / "out/a.png.geojson").read_text() == "corrected"


@pytest.mark.parametrize(
    ("cells", "status"),
    [
        ([(0.99, True, ""), (0.1, False, UNLIKE), (0.1, False, UNLIKE)], "abnormal cells"),
        ([(0.99, True, UNLIKE), (0.1, False, ""), (0.1, False, "")], "review"),
        ([(0.3, True, ""), (0.1, False, "")], "review"),
        ([(0.1, False, UNLIKE)], "review"),
        ([(0.99, True, SHIFTED)] * 12, "review"),
        ([(0.1, False, "")] * 10, "no abnormal cell found"),
        ([(0.1, False, "")] * 9, "inadequate"),
        ([], "inadequate"),
    ],
)
def test_only_an_image_of_clear_cells_reads_as_clear(cells, status):
    rows = pd.DataFrame(cells, columns=["p_abnormal", "flagged", "review"])
    assert screening.summary_of(rows, fewest=10)["status"] == status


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
