import gzip
import json

import numpy as np
import pytest
import shapely
from PIL import Image

from cervai.data.options import DataOptions
from cervai.data.readers import read_table
from cervai.errors import InputError
from cervai.evaluation.finding import match_points
from cervai.imaging.reading import orientation_of
from tests.data.drawing import cells_of, drawn, export, field, points, screened
from tests.helpers import save

PIXELS, CELLS = field(100)


def marked(root, features, image="a.png", marks="a.geojson"):
    save(root / image, PIXELS)
    export(root / marks, features)
    return root


def errors(table):
    return "\n".join(map(str, table.left_out))


def test_a_region_labels_the_cells_that_are_extracted_in_it(tmp_path):
    save(tmp_path / "a.png", np.tile(PIXELS, (2, 2, 1)))
    export(tmp_path / "a.geojson", [drawn(shapely.box(0, 0, 384, 384), "HSIL")])
    found = read_table(tmp_path)
    places = found.rows[["x", "y"]].to_numpy()
    assert not found.marked
    assert (places < 384).all()
    assert len(match_points(np.array([cell[:2] for cell in CELLS]), places, 15)[0]) >= 5


def test_each_part_of_a_merged_annotation_is_a_cell(tmp_path):
    parts = [shapely.box(10, 10, 30, 30), shapely.box(10, 110, 30, 130), shapely.box(40, 9, 41, 10)]
    crossed = shapely.Polygon([(200, 200), (240, 240), (240, 200), (200, 240)])
    features = [drawn(shapely.MultiPolygon(parts), "HSIL"), drawn(crossed, "NILM")]
    table = read_table(marked(tmp_path, features))
    assert cells_of(table.rows) == [(20, 20, "HSIL"), (20, 120, "HSIL"), (220, 220, "NILM")]


def test_objects_that_give_no_cell_are_named(tmp_path):
    features = [
        *points([(20, 20, "NILM")]),
        drawn(shapely.box(0, 0, 384, 384), None),
        drawn(shapely.LineString([(0, 0), (66, 189)]), "HSIL"),
        drawn(shapely.box(10, 10, 30, 30), "SCC"),
        drawn(shapely.Point(300, 300), None),
        drawn(shapely.box(0, 0, 380, 1), "LSIL"),
    ]
    table = read_table(marked(tmp_path, features))
    assert [entry.image for entry in table.left_out] == ["a.geojson"] * 4
    for words in ("line that ends at (66, 189)", "SCC shape", "1 objects have no", "LSIL region"):
        assert words in errors(table)


@pytest.mark.parametrize("tag", range(1, 9))
def test_qupath_sees_the_pixels_as_they_are_stored(tmp_path, tag):
    stored, exif = np.full((200, 300, 3), 255, np.uint8), Image.Exif()
    stored[36:45, 66:75], exif[0x0112] = 0, tag
    image = save(tmp_path / "a.jpg", stored, exif=exif)
    export(tmp_path / "a.geojson", points([(70, 40, "HSIL")]))
    table = read_table(tmp_path)
    assert next(table.images())[48, 48].max() < 60
    [written] = screened(tmp_path / "a.geojson", cells_of(table.rows), orientation_of(image))
    assert shapely.geometry.shape(written["geometry"]).bounds == (62, 32, 78, 48)


@pytest.mark.parametrize("folder", ["", "patient1/", "marks/"])
def test_untouched_detections_are_refused(tmp_path, folder):
    save(tmp_path / ("a.png" if folder == "marks/" else f"{folder}a.png"), PIXELS)
    screened(tmp_path / f"{folder}a.png.geojson", CELLS)
    options = DataOptions(marks=tmp_path / folder if folder == "marks/" else None)
    with pytest.raises(InputError, match=r"6 of a model's own detections.*Lock selected"):
        read_table(tmp_path, options)


def test_a_detection_that_lost_its_record_is_still_the_models(tmp_path):
    features = screened(tmp_path / "screened.geojson", [(50, 50, "HSIL")])
    features[0]["properties"] |= {"metadata": {}, "measurements": {"Area px^2": 256}}
    with pytest.raises(InputError, match="1 of a model's own detections"):
        read_table(marked(tmp_path / "fields", features))


def test_what_a_person_changed_added_or_confirmed_is_a_label(tmp_path):
    changed, locked, _deleted, redrawn, *untouched = screened(tmp_path / "a.png.geojson", CELLS)
    changed["properties"]["classification"]["name"] = "SCC"
    locked["properties"]["isLocked"] = True
    added = drawn(shapely.Point(CELLS[3][:2]).buffer(20), "ASC-H")
    edited = [changed, locked, redrawn, added]
    table = read_table(marked(tmp_path, edited + untouched))
    expected = [(*CELLS[0][:2], "SCC"), CELLS[1], (*CELLS[3][:2], "ASC-H")]
    assert (cells_of(table.rows), table.left_out) == (sorted(expected), ())
    assert "3 of a model's own detections" in " ".join(table.notes)
    assert not table.marked
    assert read_table(marked(tmp_path, edited)).marked


@pytest.mark.parametrize(
    ("text", "options"),
    [
        ("image,x,y,label,p_abnormal\na.png,9,9,HSIL,0.9\n", {}),
        ("image,label,p:Type_1,p:Type_2\na.png,Type_1,0.9,0.1\n", {}),
        ("image,prediction\na.png,HSIL\n", {"label_column": "Prediction"}),
        ("image,prediction,p_abnormal,label\na.png,HSIL,0.9,HSIL\n", {}),
        ("image,prediction,p_abnormal,label\na.png,NILM,0.1,negative\n", {}),
        ("image,label,p:NILM,p:LSIL,p:HSIL\na.png,LSIL,0.4,0.35,0.25\n", {}),
        ("image,x,y,label,flagged,review,p_cell\na.png,9,9,HSIL,True,,0.6\n", {}),
    ],
)
def test_a_table_of_predictions_is_no_manifest(tmp_path, text, options):
    (tmp_path / "cells.csv").write_text(text)
    with pytest.raises(InputError, match=r"cells\.csv are a model's predictions") as error:
        read_table(tmp_path / "cells.csv", DataOptions(**options))
    assert "column" not in str(error.value)


@pytest.mark.parametrize("said", ["prediction,p_abnormal\nNILM,0.1", "p:NILM,p:HSIL\n0.9,0.1"])
def test_a_corrected_table_of_predictions_is_a_manifest(tmp_path, said):
    header, answer = said.split()
    (tmp_path / "cells.csv").write_text(f"image,label,{header}\na.png,HSIL,{answer}\n")
    assert read_table(tmp_path / "cells.csv").classes == ["HSIL"]


@pytest.mark.parametrize(
    ("image", "marks"),
    [
        ("b.ome.tif", "b.geojson"),
        ("b.ome.tif", "b.ome.geojson"),
        ("b.png", "B.json"),
        ("b.png", "b.png.geojson.gz"),
        ("\u00e9.png", "e\u0301.geojson"),
        ("images/p1/b.png", "annotations/p1/b.geojson"),
        ("p1/b.png", "b.geojson"),
    ],
)
def test_marks_are_paired_as_they_are_named(tmp_path, image, marks):
    marked(tmp_path, points(CELLS), image, marks)
    if marks.endswith(".gz"):
        (tmp_path / marks).write_bytes(gzip.compress(json.dumps(points(CELLS)).encode()))
    table = read_table(tmp_path)
    assert (cells_of(table.rows), table.left_out) == (sorted(CELLS), ())


def test_nested_fields_need_no_setting_and_strays_are_named(tmp_path):
    for folder in ("p1/s1", "p1/s2", "p2/s1"):
        marked(tmp_path / folder, points(CELLS))
    save(tmp_path / "p3/a.png", PIXELS)
    export(tmp_path / "p4/a.geojson", points(CELLS))
    table = read_table(tmp_path)
    assert len(table.rows) == 18
    assert [entry.image for entry in table.left_out] == ["p3/a.png", "p4/a.geojson"]


def test_marks_never_silently_replace_class_folders(tmp_path):
    for name in ("NILM", "HSIL"):
        marked(tmp_path / name, points([(9, 9, "Nucleus")]))
    with pytest.raises(InputError, match=r"could be the labels.*--data\.marks"):
        read_table(tmp_path)
    assert read_table(tmp_path, DataOptions(marks=tmp_path)).classes == ["Nucleus"]
    for name in ("NILM", "HSIL"):
        marked(tmp_path / name, points(CELLS))
    assert len(read_table(tmp_path).rows) == 12


@pytest.mark.parametrize("given", ["", "manifest.csv"])
def test_marks_beside_a_manifest_agree_with_it_or_are_refused(tmp_path, given):
    (tmp_path / "manifest.csv").write_text("image,label,x,y\np/a.png,HSIL,50,50\n")
    marked(tmp_path / "p", points([(52, 50, "hsil")]))
    assert read_table(tmp_path / given).left_out == ()
    with pytest.raises(InputError, match=r"data\.marks cannot be used"):
        read_table(tmp_path / given, DataOptions(marks=tmp_path))
    for mark in [(50, 50, "SCC"), (200, 50, "HSIL")]:
        marked(tmp_path / "p", points([mark]))
        with pytest.raises(InputError, match=f"a.geojson marks a cell as {mark[2]}"):
            read_table(tmp_path / given)
