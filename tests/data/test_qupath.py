import json
import uuid

import numpy as np
import pytest
from shapely.geometry import shape

from cervai.data.annotations import drawings
from cervai.data.annotations.detections import Detection, write_detections
from cervai.data.annotations.qupath import read_marks
from cervai.data.annotations.shapes import label_at
from cervai.errors import InputError


@pytest.fixture
def path(tmp_path):
    return tmp_path / "marks.geojson"


def ring(left, top, side):
    right, bottom = left + side, top + side
    return [[left, top], [right, top], [right, bottom], [left, bottom], [left, top]]


def feature(coordinates, name="LSIL", kind="annotation", geometry="Polygon", **properties):
    return {
        "type": "Feature",
        "geometry": {"type": geometry, "coordinates": coordinates},
        "properties": {"objectType": kind, "classification": {"name": name}, **properties},
    }


def detection(outline, x=12.125, y=17):
    scores = {"P(LSIL)": np.float32(0.5), "missing": np.nan}
    return Detection(x, y, np.array(outline), "LSIL é", (200, 0, 10), scores)


def read(path, document):
    path.write_text(json.dumps(document), encoding="utf-8-sig")
    return read_marks(path)


def points(marks):
    return [(*each.mark, each.label) for each in marks.shapes]


def test_every_outline_becomes_a_valid_closed_polygon_and_keeps_its_centre(path):
    random = np.random.default_rng(0)
    outlines = [[], [[3, 3]], [[0, 0], [5, 5], [9, 9]], [[1, 1]] * 3, [[np.nan, 1], *ring(0, 0, 9)]]
    outlines += [random.integers(0, 8, (count % 20, 2)) for count in range(100)]
    outlines += [random.uniform(0, 9, (count % 20, 2)) + 150_000 for count in range(100)]
    write_detections(path, map(detection, outlines))
    features = json.loads(path.read_text(), parse_constant=pytest.fail)["features"]
    for written in features:
        polygon = shape(written["geometry"])
        assert polygon.geom_type == "Polygon" and polygon.is_valid and polygon.area > 0
        assert all(loop[0] == loop[-1] for loop in written["geometry"]["coordinates"])
    assert len({uuid.UUID(written["id"]) for written in features}) == len(outlines)
    assert read_marks(path).unconfirmed == [(12.125, 17)] * len(outlines)


def test_writing_is_repeatable_and_all_or_nothing(path):
    write_detections(path, [])
    assert read_marks(path).shapes == []
    write_detections(path, [detection(ring(10, 10, 10))])
    first = path.read_text()
    write_detections(path, [detection(ring(10, 10, 10))])
    with pytest.raises(InputError, match="centre"):
        write_detections(path, [detection([]), detection([], x=np.nan)])
    assert path.read_text() == first
    properties = json.loads(first)["features"][0]["properties"]
    assert properties["classification"] == {"name": "LSIL é", "color": [200, 0, 10]}
    assert properties["measurements"]["P(LSIL)"] == 0.5


def test_corrections_are_read_back(path):
    write_detections(path, [detection(ring(10, 10, 10))] * 2)
    renamed, moved = json.loads(path.read_text())["features"]
    stored = renamed["properties"]["measurements"]
    renamed["properties"] = {
        "object_type": "detection",
        "classification": {"name": "HSIL", "colorRGB": -3670016},
        "measurements": [{"name": name, "value": value} for name, value in stored.items()],
    }
    moved["geometry"]["coordinates"] = [ring(13, 10, 10)]
    assert points(read(path, [renamed, moved])) == [(12.125, 17, "HSIL"), (18, 15, "LSIL é")]


def as_qupath_exports(features, *dropped):
    """In another order, with rounded numbers, and without some properties."""
    exported = json.loads(json.dumps(features[::-1]), parse_float=lambda n: round(float(n), 2))
    for each in exported:
        for name in dropped:
            each["properties"].pop(name, None)
    return exported


@pytest.mark.parametrize(
    ("dropped", "labels"),
    [
        ((), ["SCC", "NILM"]),
        (("metadata",), ["SCC", "NILM"]),
        (("measurements",), ["SCC", "NILM"]),
        (("metadata", "measurements"), ["NILM"]),
    ],
)
def test_only_a_changed_or_locked_detection_is_a_label(path, dropped, labels):
    cells = [Detection(x, 9, np.array(ring(x, 5, 8)), "NILM", (0, 0, 0), {}) for x in range(4)]
    write_detections(path, cells)
    features = json.loads(path.read_text())["features"]
    assert read(path, as_qupath_exports(features, *dropped)).shapes == []
    features[0]["properties"]["isLocked"] = True
    features[1]["properties"]["classification"] = {"name": "SCC"}
    features[2]["properties"]["classification"] = {"name": "negative"}
    marks = read(path, as_qupath_exports(features, *dropped))
    assert [label for *_, label in points(marks)] == labels
    assert len(marks.unconfirmed) == 4 - len(labels)


@pytest.mark.parametrize(
    ("p", "said"),
    [((0.9, 0.06, 0.04), "clear"), ((0.42, 0.33, 0.25), "low"), ((0.1, 0.42, 0.48), "high")],
)
def test_a_detection_with_only_probabilities_is_known_by_them(path, p, said):
    classes = ["clear", "low", "high"]
    measured = {f"p:{name}": value for name, value in zip(classes, p, strict=True)}
    measured["p_abnormal"] = 1 - p[0]
    cells = [feature([ring(0, 0, 8)], name, "detection", measurements=measured) for name in classes]
    assert [label for *_, label in points(read(path, cells))] == [c for c in classes if c != said]


def test_every_wrapping_is_read(path):
    point = feature([4, 5], geometry="Point")
    parent = feature([ring(0, 0, 9)], None, childObjects=[point])
    for document in (point, [point], {"type": "FeatureCollection", "features": [point]}, parent):
        assert points(read(path, document)) == [(4, 5, "LSIL")]


def test_kinds_of_object(path):
    nucleus = {"type": "Polygon", "coordinates": [ring(0, 0, 4)]}
    marks = read(
        path,
        [
            feature([ring(0, 0, 50)], kind="cell") | {"nucleusGeometry": nucleus},
            feature([ring(0, 0, 8)], kind=None) | {"id": "PathDetectionObject"},
            feature([[1, 2], [3, 4]], geometry="MultiPoint", classification={"names": ["A", "B"]}),
            feature([ring(0, 0, 9)], "Ignore*"),
            feature([ring(0, 0, 9)], classification=None),
            feature([ring(0, 0, 9)]) | {"properties": None},
            feature([[0, 0], [9, 9]], geometry="LineString"),
        ],
    )
    assert points(marks) == [(2, 2, "LSIL"), (4, 4, "LSIL"), (1, 2, "A: B"), (3, 4, "A: B")]
    assert (marks.shapes[0].geometry.area, marks.shapes[0].nucleus.area) == (2500, 16)
    assert [why[:34] for why in marks.unused] == ["the LSIL line that ends at (9, 9) "]


def test_the_smallest_region_labels_a_point(path):
    marks = read(
        path,
        [
            feature([[ring(10, 10, 10)], [ring(200, 0, 10)]], "small", geometry="MultiPolygon"),
            feature([ring(0, 0, 100), ring(50, 50, 20)], "large"),
            feature([[[300, 0], [320, 20], [320, 0], [300, 20], [300, 0]]], "crossed"),
        ],
    )
    places = np.array([[15, 15], [205, 5], [0, 30], [60, 60], [302, 10], [-5, 0]])
    assert label_at(marks.shapes, places) == ["small", "small", "large", None, "crossed", None]
    assert label_at(marks.shapes, np.empty((0, 2))) == []


@pytest.mark.parametrize(
    "text",
    [
        *("", "{", "3", "{}", "[null]", '{"type": "FeatureCollection"}'),
        pytest.param("[" * 100_000, id="deep"),
        json.dumps(feature([[[0, 0], [1, 1]]])),
        json.dumps(feature([np.nan, 1], geometry="Point")),
        json.dumps(feature("here", geometry="Circle")),
    ],
)
def test_other_files_are_refused(path, text):
    path.write_text(text)
    with pytest.raises(InputError, match="Export objects"):
        read_marks(path)


def test_missing_and_oversized_files(path, monkeypatch):
    with pytest.raises(InputError, match="no such file"):
        read_marks(path)
    monkeypatch.setattr(drawings, "BYTE_LIMIT", 1)
    with pytest.raises(InputError, match="is over"):
        read(path, [])
