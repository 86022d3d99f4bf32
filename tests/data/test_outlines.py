"""Fields of outlined cells, from masks and from polygons."""

import json
from dataclasses import replace

import cv2
import numpy as np
import pytest
import shapely

from cervai.data.annotations.detections import Detection, write_detections
from cervai.data.options import DataOptions
from cervai.data.pasting import as_fields, holds_crops, with_crops_known
from cervai.data.readers.outlines import read_any, read_outlines
from cervai.data.survey import survey
from cervai.data.windows import ONLY_NUCLEUS, Windows, nucleus_size, parts_of, window_for
from cervai.errors import InputError
from cervai.imaging.outlines import inside_of, polygon_of
from cervai.imaging.reading import read_image
from cervai.store import Store
from tests.helpers import cell as drawn_cell
from tests.helpers import save

SIDE = 200
BOTH = ("outline", "nucleus")
# The first cell covers both nuclei, and the second only its own.
CELLS = [shapely.Point(80, 100).buffer(50), shapely.Point(130, 100).buffer(40)]
NUCLEI = [shapely.Point(50, 100).buffer(8), shapely.Point(110, 100).buffer(8)]


def grain(seed, side=SIDE):
    noise = np.random.default_rng(seed).integers(0, 256, (side, side, 3), np.uint8)
    return cv2.GaussianBlur(noise, (0, 0), 1)


def painted(*shapes, side=SIDE):
    return np.any([inside_of(each, 0, 0, side) for each in shapes], axis=0)


def with_masks(root, name="a", cells=CELLS, nuclei=NUCLEI, image=None):
    image = grain(sum(name.encode())) if image is None else image
    save(root / f"images/{name}.png", image)
    for number, cell in enumerate(cells):
        save(root / f"cells/{name}/cell{number}.png", painted(cell, side=len(image)))
    save(root / f"nuclei/{name}.png", painted(*nuclei, side=len(image)))


def read(root):
    return read_outlines(root, DataOptions())


def assert_both_cells(rows):
    assert np.abs(rows[["x", "y"]].to_numpy() - [(50, 100), (110, 100)]).max() <= 1
    for found, drawn in zip([*rows["outline"], *rows["nucleus"]], CELLS + NUCLEI, strict=True):
        assert found.symmetric_difference(drawn).area < 0.1 * drawn.area


def test_a_mask_and_its_polygon_have_the_same_pixels():
    mask = np.random.default_rng(0).random((30, 30)) < 0.6
    assert (inside_of(polygon_of(mask, 5, 7), 5, 7, 30) == mask).all()


def test_overlapping_cells_each_get_their_own_nucleus_and_window(tmp_path):
    with_masks(tmp_path)
    table = read(tmp_path)
    assert_both_cells(table.rows)
    assert not table.left_out
    assert table.describe() == "Outlined fields: 2 cells, 1 group"
    assert window_for([table], BOTH) == 160
    windows = Windows.of(survey(table).table, 160, BOTH).images_and_masks()
    for (image, mask), cell in zip(windows, CELLS, strict=True):
        assert mask[80, 80] == 2
        assert image.shape == (160, 160, 3)
        assert (mask > 0).sum() == pytest.approx(cell.area, rel=0.02)
        assert (mask == 2).sum() == pytest.approx(NUCLEI[0].area, rel=0.1)


def test_touching_nuclei_are_parted(tmp_path):
    nuclei = [shapely.Point(x, y).buffer(8) for x, y in [(98, 100), (112, 100), (30, 30)]]
    with_masks(tmp_path, cells=[*CELLS, shapely.Point(30, 30).buffer(20)], nuclei=nuclei)
    assert np.abs(read(tmp_path).rows["x"].to_numpy() - [30, 98, 112]).max() <= 1


@pytest.mark.parametrize(
    "name", ["cells/a.png", "cells/a_cp_masks.png", "masks/a.tif", "images/a_cp_masks.png"]
)
def test_label_images_give_a_cell_for_each_value(tmp_path, name):
    save(tmp_path / "images/a.png", grain(0))
    labels = np.where(painted(CELLS[1]), 700, 3 * painted(CELLS[0])).astype(np.uint16)
    save(tmp_path / name, labels)
    table = read(tmp_path)
    assert shapely.area(table.rows["outline"]).tolist() == [(labels == n).sum() for n in (3, 700)]
    assert not table.left_out


def test_masks_of_regions_or_of_another_size_are_refused(tmp_path):
    save(tmp_path / "images/a.png", grain(0))
    save(tmp_path / "masks/a.png", painted(*CELLS).astype(np.uint8) + painted(*NUCLEI))
    with pytest.raises(InputError, match=r"a\.png seems to hold regions"):
        read(tmp_path)
    save(tmp_path / "masks/a.png", painted(*CELLS)[1:])
    with pytest.raises(InputError, match="200×199"):
        read(tmp_path)


def test_masks_of_cytoplasm_alone_get_their_nuclei(tmp_path):
    with_masks(tmp_path, cells=shapely.difference(CELLS, NUCLEI))
    assert_both_cells(read(tmp_path).rows)


@pytest.mark.parametrize(
    ("name", "cause"), [("cells/a.png", "regions or classes"), ("cells/a/all.png", "many separate")]
)
def test_many_cells_are_not_taken_for_one(tmp_path, name, cause):
    save(tmp_path / "images/a.png", grain(0))
    normal, abnormal = (
        painted(*(shapely.Point(x, y).buffer(20) for x in (40, 100, 160))) for y in (50, 150)
    )
    save(tmp_path / name, (normal + 2 * abnormal).astype(np.uint8))
    with pytest.raises(InputError, match=cause):
        read(tmp_path)


def test_a_cell_that_its_neighbour_cuts_in_two_stays_one(tmp_path):
    save(tmp_path / "images/a.png", grain(0))
    over = painted(shapely.LineString([(80, 40), (80, 170)]).buffer(15))
    save(tmp_path / "cells/a.png", np.where(over, 2, painted(CELLS[0])).astype(np.uint8))
    assert len(read(tmp_path).rows) == 2


def test_a_label_image_beside_single_masks_is_refused(tmp_path):
    with_masks(tmp_path)
    save(tmp_path / "cells/a.png", painted(*CELLS))
    with pytest.raises(InputError, match="count them twice"):
        read(tmp_path)


def test_every_unused_file_is_listed(tmp_path):
    with_masks(tmp_path, nuclei=[*NUCLEI, shapely.Point(20, 20).buffer(8)])
    save(tmp_path / "images/bare.png", grain(1))
    save(tmp_path / "cells/gone/cell0.png", painted(CELLS[0]))
    save(tmp_path / "cells/a/empty.png", np.zeros((SIDE, SIDE), bool))
    table = read(tmp_path)
    assert {each.image for each in table.left_out} == {
        *("images/bare.png", "cells/gone/cell0.png", "cells/a/empty.png")
    }
    assert table.rows["outline"].isna().tolist() == [True, False, False]


def test_fields_that_overlap_are_one_group(tmp_path):
    scene, points = grain(0, 300), np.array([(110, 120), (150, 135), (120, 180), (185, 190)])
    for name, image, shift in [
        ("x", scene, 0),
        ("y", scene[40:, 40:], 40),
        ("z", grain(1, 300), 0),
    ]:
        centres = shapely.points(points - shift)
        with_masks(tmp_path, name, shapely.buffer(centres, 18), shapely.buffer(centres, 6), image)
    groups = read(tmp_path).rows.groupby("image")["group"].first().tolist()
    assert groups[0] == groups[1] != groups[2]


def corners(shape):
    return shapely.get_coordinates(shape)[:-1]


def as_qupath_cells(root):
    features = [
        {
            "geometry": cell.__geo_interface__,
            "nucleusGeometry": nucleus.__geo_interface__,
            "properties": {"objectType": "cell"},
        }
        for cell, nucleus in zip(CELLS, NUCLEI, strict=True)
    ]
    frame = {"geometry": shapely.box(0, 0, SIDE, SIDE).__geo_interface__}
    (root / "a.geojson").write_text(json.dumps([*features, frame]))


def as_qupath_annotations(root):
    features = [{"geometry": each.__geo_interface__} for each in CELLS + NUCLEI]
    (root / "a.geojson").write_text(json.dumps(features))


def as_coco(root):
    shapes = [
        {
            "id": n,
            "image_id": 1,
            "category_id": n // 2,
            "segmentation": [corners(s).ravel().tolist()],
        }
        for n, s in enumerate(CELLS + NUCLEI)
    ]
    document = {
        "images": [{"id": 1, "file_name": "a.png", "width": SIDE, "height": SIDE}],
        "categories": [{"id": 0, "name": "cell"}, {"id": 1, "name": "nucleus"}],
        "annotations": shapes,
    }
    (root / "instances.json").write_text(json.dumps(document))


def as_yolo(root):
    (root / "classes.txt").write_text("cytoplasm\nnucleus\n")
    lines = (
        " ".join(map(str, [n // 2, *(corners(each) / SIDE).ravel().round(5)]))
        for n, each in enumerate(CELLS + NUCLEI)
    )
    (root / "a.txt").write_text("\n".join(lines))


def as_labelme(root):
    shapes = [
        {
            "label": ["HSIL", "nucleus"][n // 2],
            "shape_type": "polygon",
            "points": corners(s).tolist(),
        }
        for n, s in enumerate(CELLS + NUCLEI)
    ]
    (root / "a.json").write_text(json.dumps({"shapes": shapes, "imagePath": "a.png"}))


@pytest.mark.parametrize(
    "write", [as_qupath_cells, as_qupath_annotations, as_coco, as_yolo, as_labelme]
)
def test_polygons_give_the_same_cells(tmp_path, write):
    save(tmp_path / "a.png", grain(0))
    write(tmp_path)
    table = read(tmp_path)
    assert_both_cells(table.rows)
    assert not table.left_out


def test_a_models_outlines_count_only_once_they_are_confirmed(tmp_path):
    save(tmp_path / "a.png", grain(0))
    found = [
        Detection(*nucleus.centroid.coords[0], corners(cell), "cell", None, {}, corners(nucleus))
        for cell, nucleus in zip(CELLS, NUCLEI, strict=True)
    ]
    write_detections(path := tmp_path / "a.png.geojson", found)
    with pytest.raises(InputError, match="model's own detections"):
        read(tmp_path)
    path.write_text(path.read_text().replace('"objectType"', '"isLocked":true,"objectType"'))
    assert_both_cells(read(tmp_path).rows)


def test_nuclei_among_the_cells_files_are_nuclei_and_no_two_fields_share_masks(tmp_path):
    with_masks(tmp_path)
    (tmp_path / "nuclei/a.png").unlink()
    for number, nucleus in enumerate(NUCLEI):
        save(tmp_path / f"cells/a/Nucleus{number}.png", painted(nucleus))
    assert_both_cells(read(tmp_path).rows)
    save(tmp_path / "images/a.jpg", grain(5))
    with pytest.raises(InputError, match="would share the mask"):
        read(tmp_path)


def test_masks_follow_their_fields_subfolders(tmp_path):
    with_masks(tmp_path, "p1/a")
    with_masks(tmp_path, "p2/a", CELLS[:1], NUCLEI[:1])
    for table in (read(tmp_path), read_any(tmp_path, DataOptions())):
        assert_both_cells(table.rows[:2])
        assert table.rows["image"].tolist() == ["images/p1/a.png"] * 2 + ["images/p2/a.png"]
        assert not table.left_out


def test_nuclei_alone_give_windows_without_a_cell_at_any_scale(tmp_path):
    with_masks(tmp_path, cells=[])
    table = survey(read(tmp_path)).table
    assert parts_of([table]) == ("nucleus",)
    assert nucleus_size(table.rows) == pytest.approx(16, abs=0.5)
    assert not table.left_out
    for parts, code in [(BOTH, ONLY_NUCLEUS), (("nucleus",), 1)]:
        _, mask = next(Windows.of(replace(table, scale=2), 64, parts).images_and_masks())
        assert set(np.unique(mask)) == {0, code}
        assert (mask > 0).sum() == pytest.approx(4 * NUCLEI[0].area, rel=0.1)
        assert np.argwhere(mask).mean(axis=0) == pytest.approx([31.5, 31.5], abs=1.1)


@pytest.mark.parametrize("folders", [("", ""), ("NILM/", "HSIL/")])
def test_cropped_cells_are_pasted_into_fields_without_their_neighbours(tmp_path, folders):
    for seed in range(8):
        image, mask = drawn_cell(seed)
        image[:4, :4] = (0, 255, 0)  # A neighbour that no one outlined.
        save(tmp_path / f"data/{folders[seed % 2]}c{seed}.png", image)
        save(tmp_path / f"data/{folders[seed % 2]}c{seed}_mask.png", mask)
    crops = with_crops_known(survey(read(tmp_path / "data")).table)
    assert holds_crops(crops) and not crops.marked
    assert crops.rows["abnormal"].sum() == 4 * bool(folders[0])
    fields = as_fields(crops, Store(tmp_path / "store"))
    assert fields.marked and len(fields.rows) == 8
    for row in fields.rows.itertuples():
        pixels = read_image(fields.root / row.image).astype(int)
        assert row.nucleus.intersects(shapely.Point(row.x, row.y))
        assert pixels[row.y, row.x].mean() < 150
        assert (pixels[..., 1] - pixels[..., 2]).max() < 100
