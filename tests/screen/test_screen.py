import json

import numpy as np
import pandas as pd
import pytest
import shapely
import tifffile

from cervai.evaluation.finding import match_points
from cervai.imaging.geometry import resize_image
from cervai.imaging.slides import open_scan
from cervai.imaging.views import BEYOND_FIELD
from cervai.inference.abstention import SHIFTED, UNLIKE
from cervai.inference.finding import LearnedFinder
from cervai.inference.image_status import fewest_cells, summary_of
from cervai.reporting.overlays import picture_of
from tests.helpers import cervai, save, table
from tests.slides import write_slide


@pytest.fixture
def run(screening_run):
    return screening_run


def points(folder):
    return table(folder / "cells.csv")[["x", "y"]].to_numpy()


def test_fields_give_tables_and_valid_polygons_and_glass_is_inadequate(
    run, smear, tmp_path, refused
):
    save(tmp_path / "in/=<b>ward/a.png", smear[0][:820, :820])
    save(tmp_path / "in/blank.png", np.full((300, 200, 3), 240, np.uint8))
    save(tmp_path / "in/dot.png", np.zeros((1, 1, 3), np.uint8))
    (tmp_path / "in/broken.svs").write_text("?")
    out = tmp_path / "out"
    assert cervai("screen", run, tmp_path / "in", "--out", out) == 3
    assert list(table(out / "errors.csv")["image"]) == ["broken.svs"]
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
    refused(cervai("screen", run, tmp_path / "in", "--out", out / "pages"), "already holds files")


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


def test_every_scene_is_screened_and_a_field_is_rescaled_like_a_slide(run, smear, tmp_path):
    field, folder = smear[0][:820, :820], tmp_path / "in"
    folder.mkdir()
    with tifffile.TiffWriter(folder / "two.ome.tif", ome=True) as file:
        for scene in (np.full_like(field, 228), field):
            file.write(scene, photometric="rgb")
    dots = {"resolution": (40_000, 40_000), "resolutionunit": "CENTIMETER"}
    tifffile.imwrite(folder / "finer.tif", resize_image(field, 1640), **dots)
    write_slide(folder / "silent.tif", field)
    (folder / "scan.kfb").write_text("?")
    out = tmp_path / "out"
    assert cervai("screen", run, folder, "--out", out) == 3
    assert "--microns" in (out / "errors.csv").read_text()
    assert table(out / "slides.csv").set_index("slide")["fields"]["two.ome.tif"] == 2
    assert set(table(out / "errors.csv")["image"]) == {"scan.kfb", "silent.tif"}
    cells = table(out / "images.csv").set_index("image")["cells"]
    assert cells["two.ome.tif"] == 0
    assert cells["two.ome.tif.scene2"] >= 20
    assert abs(cells["finer.tif"] - cells["two.ome.tif.scene2"]) <= 2
    assert (out / "two.ome.tif.scene2.geojson").exists()


def test_a_negative_needs_more_cells_on_a_larger_image(smear, tmp_path):
    with open_scan(save(tmp_path / "a.png", smear[0])) as scan:
        assert [fewest_cells(scan, scale) for scale in (1, 10, 100)] == [10, 196, 5000]
        shown = picture_of(scan, 1, 10, 700, 100)
    assert (shown[:, :40] == BEYOND_FIELD).all()
    assert np.array_equal(shown[:, 40:], smear[0][650:750, :60])


def test_an_interrupted_slide_continues_and_glass_is_skipped(run, smear, tmp_path, monkeypatch):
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
    stop = None
    assert screen("resumed") == 0
    assert len(seen) == 4  # Of nine tiles.
    assert screen("whole") == 0
    for name in ("cells.csv", "a.tif.geojson"):
        assert (tmp_path / "resumed" / name).read_bytes() == (
            tmp_path / "whole" / name
        ).read_bytes()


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
    assert summary_of(rows, fewest=10)["status"] == status
