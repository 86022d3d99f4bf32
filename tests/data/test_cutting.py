import numpy as np
import pytest
import tifffile
from PIL import Image

from cervai.data.cutting import cut_slides
from cervai.data.options import DataOptions
from cervai.data.readers import read_table
from cervai.errors import InputError
from cervai.imaging.slides import scenes_of
from tests.data.drawing import cells_of, export, field, points, screened
from tests.helpers import cervai, save, table
from tests.slides import write_slide

PIXELS, CELLS = field()


def slide(path, marks=None, microns=0.5, pixels=PIXELS):
    path.parent.mkdir(parents=True, exist_ok=True)
    if marks:
        export(path.with_name(marks), points(CELLS))
    return write_slide(path, pixels, microns)


def test_every_marked_slide_is_cut_and_gives_the_crops_of_its_field(tmp_path):
    for name, marks in {"a.tif": "A.geojson", "b.ome.tif": "b.geojson", "c.tif": "c.json"}.items():
        slide(tmp_path / "slides" / name, marks)
    with pytest.raises(InputError, match="cervai cut"):
        read_table(tmp_path / "slides")
    assert cervai("cut", tmp_path / "slides", "--out", tmp_path / "cut") == 0
    save(tmp_path / "fields/a.png", PIXELS)
    export(tmp_path / "fields/a.geojson", points(CELLS))
    cut, whole = (read_table(tmp_path / name) for name in ("cut", "fields"))
    assert (len(cut.rows), cut.rows["group"].nunique(), cut.left_out) == (18, 3, ())
    assert cut.marked
    [note] = cut_slides(tmp_path / "slides", DataOptions(), tmp_path / "again").notes
    assert note.startswith("The samples are grouped by slide.")
    assert np.array_equal(list(cut.images())[:6], list(whole.images()))
    assert scenes_of(tmp_path / "cut/a.tif/0_0.png") == [pytest.approx(0.5)]


def test_one_bad_slide_costs_no_other_its_result(tmp_path, refused):
    slide(tmp_path / "in/good.tif", "good.geojson")
    slide(tmp_path / "in/silent.tif", "silent.geojson", microns=None)
    slide(tmp_path / "in/small.tif", "small.geojson", pixels=PIXELS[:130])
    slide(tmp_path / "in/one.tif", "one.tif.scene2.geojson")
    slide(tmp_path / "in/unmarked.tif")
    slide(tmp_path / "in/broken.svs", "broken.geojson").write_text("?")
    export(tmp_path / "in/stray.geojson", points(CELLS))
    (tmp_path / "in/other.kfb").touch()
    refused(cervai("cut", tmp_path / "in", "--out", tmp_path / "out"), "errors.csv", "microns")
    assert cells_of(table(tmp_path / "out/manifest.csv")) == sorted(CELLS)
    assert sorted(table(tmp_path / "out/errors.csv")["image"]) == [
        *("broken.svs", "one.tif", "other.kfb", "silent.tif"),
        *("small.tif", "stray.geojson", "unmarked.tif"),
    ]
    assert cut_slides(tmp_path / "in/good.tif", DataOptions(), tmp_path / "one").left_out == []


def test_each_scene_is_cut_by_its_own_marks(tmp_path):
    second, cells = field(1)
    export(tmp_path / "in/a.ome.tif.geojson", points(CELLS))
    export(tmp_path / "in/a.ome.tif.scene2.geojson", points(cells))
    with tifffile.TiffWriter(tmp_path / "in/a.ome.tif") as tiff:
        for pixels in (PIXELS, second):
            tiff.write(pixels, tile=(128, 128), photometric="rgb")
    cut = cut_slides(tmp_path / "in", DataOptions(), tmp_path / "out")
    name = "a.ome.tif/scene2_0_0.png"
    assert (len(cut.rows), cut.rows["group"].nunique(), cut.left_out) == (12, 1, [])
    assert cells_of(cut.rows[cut.rows["image"] == name]) == sorted(cells)
    assert np.array_equal(Image.open(tmp_path / "out" / name), second)


def test_only_squares_with_unconfirmed_detections_are_partly_labelled(tmp_path):
    slide(tmp_path / "in/a.tif", pixels=np.tile(PIXELS[:128], (1, 4, 1)))
    cells = [(50, 50, "HSIL"), (1100, 50, "NILM"), (1300, 50, "NILM")]
    features = screened(marks := tmp_path / "in/a.tif.geojson", cells)
    with pytest.raises(InputError, match="3 of a model's own detections"):
        cut_slides(tmp_path / "in", DataOptions(), tmp_path / "out")
    for feature in features[:2]:
        feature["properties"]["isLocked"] = True
    export(marks, features)
    cut = cut_slides(tmp_path / "in", DataOptions(), tmp_path / "out")
    assert (list(cut.rows["extracted"]), cut.left_out) == ([False, True], [])
    assert list(read_table(tmp_path / "out").fully_marked().rows["image"]) == ["a.tif/0_0.png"]


def test_settings_that_cutting_cannot_honour_are_refused(tmp_path):
    with pytest.raises(InputError, match=r"data\.labels does nothing"):
        cut_slides(tmp_path, DataOptions(labels="binary"), tmp_path / "out")
