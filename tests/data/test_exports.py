"""COCO, YOLO, labelme and ImageScope files, laid out as the tools export them."""

import json
from functools import partial

import numpy as np
import pytest
import shapely
from PIL import Image

from cervai.data.annotations.exports import find_exports
from cervai.data.cutting import cut_slides
from cervai.data.inventory import Inventory
from cervai.data.listing import is_image
from cervai.data.options import DataOptions
from cervai.data.readers import read_table
from cervai.data.splits import make_split
from cervai.data.survey import survey
from cervai.errors import InputError
from tests.data.drawing import cells_of, field
from tests.helpers import save

WIDTH, HEIGHT = 400, 300
GLASS = np.full((HEIGHT, WIDTH, 3), 230, np.uint8)
CELLS = [(60, 200, "HSIL"), (300, 90, "NILM")]
IDS = {"NILM": 17, "HSIL": 5}


def put(root, files):
    """None is a field, and anything but text is JSON."""
    for name, content in files.items():
        (root / name).parent.mkdir(parents=True, exist_ok=True)
        if content is None:
            save(root / name, GLASS)
        else:
            (root / name).write_text(content if isinstance(content, str) else json.dumps(content))
    return root


def errors(table):
    return "\n".join(map(str, table.left_out))


def square(x, y, half=10):
    return [[x - half, y - half], [x + half, y - half], [x + half, y + half], [x - half, y + half]]


def coco(*names, annotations=None, size=(WIDTH, HEIGHT)):
    boxes = [{"category_id": IDS[label], "bbox": [x - 9, y - 5, 18, 10]} for x, y, label in CELLS]
    return {
        "categories": [{"id": 0, "name": "cells"}] + [{"id": n, "name": k} for k, n in IDS.items()],
        "images": [
            {"id": n, "file_name": name, "width": size[0], "height": size[1]}
            for n, name in enumerate(names)
        ],
        "annotations": [
            {"image_id": n, "category_id": IDS["HSIL"]} | each
            for n in range(len(names))
            for each in (boxes if annotations is None else annotations)
        ],
    }


def labelme(*shapes, **more):
    keys = ("label", "shape_type", "points", "group_id")
    return {"shapes": [dict(zip(keys, shape, strict=False)) for shape in shapes]} | more


def polygons(*shapes):
    return labelme(*((label, "polygon", square(*place)) for label, *place in shapes))


YOLO = "1 0.15 0.666667 0.1 0.1\r\n0 0.7 0.2 0.8 0.2 0.8 0.4 0.7 0.4\r\n\r\n"
NAMES = "NILM\nHSIL\n"
LABELME = labelme(("HSIL", "circle", [[60, 200], [70, 200]]), ("NILM", "point", [[300, 90]]))
LAYOUTS = {
    "CVAT's COCO": {
        "images/default/a.png": None,
        "annotations/instances_default.json": coco("a.png"),
    },
    "Label Studio's COCO": {"images/a.png": None, "result.json": coco("..\\..\\upload\\4\\a.png")},
    "COCO with folders": {"x/p1/a.png": None, "labels.json": coco("/home/me/p1/A.PNG")},
    "Label Studio's local files": {
        "images/a 1.png": None,
        "result.json": coco("/data/local-files/?d=day%201%2Fa%201.png"),
    },
    "COCO with addresses": {"a 1.png": None, "all.json": coco("s3://lab/a%201.png?v=2")},
    "YOLO named like a list": {"test1.png": None, "test1.txt": YOLO, "classes.txt": NAMES},
    "doubled line ends": {"a.png": None, "a.txt": YOLO, "classes.txt": "NILM\r\r\nHSIL\r\r\n\n"},
    "YOLO": {"images/a.png": None, "labels/a.txt": YOLO, "data.yaml": "names: {1: HSIL, 0: NILM}"},
    "Label Studio's YOLO": {
        "images/a.png": None,
        "labels/a.txt": "\ufeff" + YOLO,
        "classes.txt": NAMES,
        "notes.json": {"categories": [{"id": 0, "name": "NILM"}]},
    },
    "CVAT's YOLO": {
        "obj_train_data/a.png": None,
        "obj_train_data/a.txt": YOLO,
        "obj.names": NAMES,
        "obj.data": "classes = 2",
        "train.txt": "data/obj_train_data/a.png",
    },
    "labelImg": {"a.png": None, "yolo_labels/a.txt": YOLO, "yolo_labels/classes.txt": NAMES},
    "labelme": {"a.png": None, "a.json": LABELME | {"imagePath": "renamed.png"}},
    "labelme apart": {"x/a.png": None, "y/b.json": LABELME | {"imagePath": "..\\x\\a.png"}},
    "converted": {"a.png": None, "a.json": LABELME, "coco.json": coco("a.png")},
}


@pytest.mark.parametrize("layout", LAYOUTS)
def test_every_layout_gives_the_same_cells(tmp_path, layout):
    table = read_table(put(tmp_path, LAYOUTS[layout]))
    assert (cells_of(table.rows), table.left_out) == (CELLS, ())
    assert table.marked and "role" not in table.rows


def test_annotations_may_lie_in_a_folder_of_their_own(tmp_path):
    put(tmp_path, {"fields/a.png": None, "marks/all.json": coco("a.png")})
    table = read_table(tmp_path / "fields", DataOptions(marks=tmp_path / "marks"))
    assert (cells_of(table.rows), table.left_out) == (CELLS, ())


@pytest.mark.parametrize(
    "files",
    [
        {"{}/a.png": None, "{}/_annotations.coco.json": coco("a.png")},
        {"{}2017/a.png": None, "annotations/instances_{}2017.json": coco("a.png")},
        {"{}/images/a.png": None, "{}/labels/a.txt": YOLO, "data.yaml": "names: [NILM, HSIL]"},
        {"images/{}/a.png": None, "labels/{}/a.txt": YOLO, "classes.txt": NAMES},
        {"obj_{}_data/a.png": None, "obj_{}_data/a.txt": YOLO, "obj.names": NAMES},
    ],
)
def test_files_and_folders_give_the_split(tmp_path, files):
    for part in ("train", "valid", "test"):
        put(tmp_path, {name.format(part): content for name, content in files.items()})
    table = read_table(tmp_path)
    assert (len(table.rows), table.left_out) == (6, ())
    assert set(table.rows["role"]) == {"train", "val", "test"}
    assert all(role in image for image, role in table.rows[["image", "role"]].to_numpy())
    assert "role" not in read_table(tmp_path, DataOptions(given_split="ignore")).rows


def test_lists_give_the_split(tmp_path):
    files = {"a.png": None, "b.png": None, "a.txt": YOLO, "b.txt": YOLO, "classes.txt": NAMES}
    put(tmp_path, files | {"train.txt": "./b.png", "val.txt": "./a.png"})
    assert list(read_table(tmp_path).rows["role"]) == ["val", "val", "train", "train"]
    put(tmp_path, {"train.txt": "a.png\nb.png"})
    with pytest.raises(InputError, match=r"a\.png is given for both train and val"):
        read_table(tmp_path)
    assert len(read_table(tmp_path, DataOptions(given_split="ignore")).rows) == 4


def test_augmented_copies_never_straddle_a_split(tmp_path):
    for part, sources in {"train": "11234", "valid": "1"}.items():
        names = [f"{s}_jpg.rf.{part[0]}{n}f3.jpg" for n, s in enumerate(sources)]
        put(tmp_path / part, dict.fromkeys(names) | {"_annotations.coco.json": coco(*names)})
    table = read_table(tmp_path)
    assert table.rows["group"].nunique() == 4
    with pytest.raises(InputError, match="split leaks"):
        make_split(table.with_rows(table.rows.assign(picture=table.rows["image"])))


@pytest.mark.parametrize(
    ("annotation", "bounds"),
    [
        ({"bbox": [0, 10, 380, 280], "segmentation": []}, (0, 10, 380, 290)),
        ({"bbox": [0, 0, 0, 0], "segmentation": [[4, 6, 8, 6, 8, 12, 4, 12]]}, (4, 6, 8, 12)),
        (
            {"segmentation": {"size": [HEIGHT, WIDTH], "counts": [1206, 6, 294, 6, 118488]}},
            (4, 6, 6, 12),
        ),
        (
            {
                "segmentation": {"size": [HEIGHT, WIDTH], "counts": "fU16V900000jjb3"},
                "iscrowd": 1,
                "attributes": {},
            },
            (4, 6, 8, 12),
        ),
        ({"bbox": [8, 12, -4, -6]}, (4, 6, 8, 12)),
        ({"bbox": [4, 6, 4, 6], "segmentation": [[0] * 6]}, (4, 6, 8, 12)),
        ({"segmentation": [square(20, 30)]}, (10, 20, 30, 40)),
        ({"keypoints": [6, 9, 2]}, (6, 9, 6, 9)),
    ],
)
def test_a_coco_shape_is_kept_and_marks_its_centre(tmp_path, annotation, bounds):
    put(tmp_path, {"a.png": None, "a.json": coco("a.png", annotations=[annotation])})
    centre = shapely.box(*bounds).envelope.centroid
    assert cells_of(read_table(tmp_path).rows) == [(centre.x, centre.y, "HSIL")]
    files = Inventory.of(tmp_path).files
    [export] = find_exports(list(filter(is_image, files)), tmp_path, files)
    assert export.drawings[0].marks.shapes[0].geometry.bounds == bounds


def test_a_crowd_labels_the_cells_in_it_but_not_those_with_a_box(tmp_path):
    pixels, cells = field(100)
    x, y, _ = cells[0]
    crowd = {"category_id": IDS["NILM"], "iscrowd": 1, "bbox": [0, 0, 384, 384]}
    annotations = [crowd, {"bbox": [x - 10, y - 10, 60, 20]}]
    save(tmp_path / "a.png", pixels)
    table = read_table(
        put(tmp_path, {"a.json": coco("a.png", annotations=annotations, size=(0, 0))})
    )
    near = table.rows[np.hypot(table.rows["x"] - x, table.rows["y"] - y) < 30]
    assert cells_of(near) == [(x + 20, y, "HSIL")]
    assert len(table.rows) >= 5 and not table.marked


def test_a_cell_that_another_cuts_in_two_keeps_a_place_of_its_own(tmp_path):
    parts = [np.ravel(square(50, 50, 12)).tolist(), np.ravel(square(110, 50)).tolist()]
    put(tmp_path, {"a.png": None, "a.json": coco("a.png", annotations=[{"segmentation": parts}])})
    assert cells_of(read_table(tmp_path).rows) == [(50, 50, "HSIL")]


def test_shapes_follow_an_image_that_was_resized(tmp_path):
    stated = coco("a.png", annotations=[{"bbox": [600, 400, 40, 40]}], size=(800, 600))
    table = read_table(put(tmp_path, {"a.png": None, "a.json": stated}))
    assert cells_of(table.rows) == [(310, 210, "HSIL")]
    assert "annotated at another size" in " ".join(table.notes)


@pytest.mark.parametrize(
    "files",
    [
        {"a.json": coco("a.jpg", annotations=[{"bbox": [50, 190, 20, 20]}], size=(HEIGHT, WIDTH))},
        {"a.json": coco("a.jpg", annotations=[{"bbox": [190, 230, 20, 20]}])},
        {"a.txt": "1 0.2 0.5 0.1 0.1", "classes.txt": NAMES},
        {"a.json": labelme(("HSIL", "rectangle", [[70, 210], [50, 190]]))},
    ],
)
def test_a_turned_photograph_keeps_its_cell(tmp_path, files):
    stored, exif = GLASS.copy(), Image.Exif()
    stored[235:245, 195:205], exif[0x0112] = 0, 6
    save(tmp_path / "a.jpg", stored, exif=exif)
    assert next(read_table(put(tmp_path, files)).images())[48, 48].max() < 60


def test_what_gives_no_cell_is_named(tmp_path):
    document = coco("p1/a.png", "p2/a.png")
    document["images"].append({"id": 2, "file_name": "p2/empty.png"})
    document["annotations"] += [
        {"image_id": 0, "category_id": 5, "bbox": [5, 5, 9, 9], "score": 0.7},
        {"image_id": 0, "category_id": 5},
    ]
    images = dict.fromkeys(["p1/a.png", "p2/empty.png", "p2/unlisted.png"])
    table = read_table(put(tmp_path, images | {"all.json": document}))
    assert cells_of(table.rows) == CELLS and not table.marked
    for words in (
        "p2/a.png: all.json has 2",
        "empty.png",
        "unlisted.png",
        "predictions",
        "no bbox",
    ):
        assert words in errors(table)


def test_yolo_names_empty_lone_and_predicted_files(tmp_path):
    labels = {"a": YOLO, "b": "", "c": "1 0.5 0.5 0.1 0.1 0.93", "lone": YOLO}
    put(tmp_path / "labels", {f"{name}.txt": text for name, text in labels.items()})
    put(tmp_path / "images", dict.fromkeys(["a.png", "b.png", "c.png", "d.png"]))
    table = read_table(put(tmp_path, {"classes.txt": NAMES}))
    assert cells_of(table.rows) == CELLS
    for words in ("images/b.png", "c.txt: its detections are a model's", "d.png", "lone.txt"):
        assert words in errors(table)


@pytest.mark.parametrize(
    "files",
    [
        {"p2/b.png": None, "all.json": coco("p1/a.png", "p2/b.png")},
        {"p1/images/b.png": None, "all.json": coco("p1/images/a.png", "p1/images/b.png")},
        {"p1/b.png": None, "annotations/instances_p1.json": coco("a.png", "b.png")},
        {"p2/b.png": None, "p2/b.json": LABELME, "p1/a.json": LABELME | {"imagePath": "a.png"}},
    ],
)
def test_a_missing_image_is_not_its_namesake(tmp_path, files):
    table = read_table(put(tmp_path, files | {"p2/images/a.png": None}))
    assert cells_of(table.rows) == CELLS and table.rows["image"].str.endswith("b.png").all()


@pytest.mark.parametrize(
    ("folders", "given", "roles"),
    [
        (("train/pap_test", "val/pap_test"), "", ["train", "val"]),
        (("A", "B"), "train: [../images/B/]\nval: images/A\ntest:\n", ["val", "train"]),
        (("A", "B"), "train: images/A\nval: images/A\n", []),
    ],
)
def test_the_split_is_the_one_that_was_meant(tmp_path, folders, given, roles):
    for name in folders:
        put(tmp_path, {f"images/{name}/a.png": None, f"labels/{name}/a.txt": YOLO})
    rows = read_table(put(tmp_path, {"data.yaml": given + "names: [NILM, HSIL]"})).rows
    assert list(rows.get("role", []))[::2] == roles


def test_a_cell_at_the_edge_is_marked_in_the_image(tmp_path):
    boxes = [[-30, 20, 40, 20], [381, 20, 60, 20], [WIDTH, HEIGHT, 0, 0], [0, 0, 0, 0]]
    document = coco("a.png", annotations=[{"bbox": box} for box in boxes])
    table = read_table(put(tmp_path, {"a.png": None, "a.json": document}))
    assert cells_of(table.rows) == [(5, 30, "HSIL"), (390, 30, "HSIL"), (399, 299, "HSIL")]
    assert len(list(table.images())) == 3 and "no bbox" in errors(table)


def test_upright_shapes_contradict_a_stored_size(tmp_path):
    exif = Image.Exif()
    exif[0x0112] = 6
    save(tmp_path / "a.jpg", GLASS, exif=exif)
    put(tmp_path, {"a.json": coco("a.jpg", annotations=[{"bbox": [50, 350, 20, 20]}])})
    with pytest.raises(InputError, match="states 400×300"):
        read_table(tmp_path)


def test_stray_files_are_listed_and_windows_text_is_read(tmp_path):
    strays = {
        "scan.json": {"images": [{"name": "a.png", "focus": 3}]},
        "captions.json": coco("a.png") | {"annotations": [{"image_id": 0, "caption": "pale"}]},
    }
    put(tmp_path, strays | {"a.png": None, "b.png": None, "b.txt": YOLO})
    (tmp_path / "all.json").write_text(json.dumps(coco("a.png")), "utf-16")
    (tmp_path / "classes.txt").write_text(NAMES, "utf-16")
    (tmp_path / "lens.yaml").write_text("pixel: 0.25 µm", "cp1252")
    table = read_table(tmp_path)
    assert sorted(cells_of(table.rows)) == sorted(2 * CELLS)
    assert {entry.image for entry in table.left_out} == {*strays, "lens.yaml"}


one_box = partial(coco, "a.png")


@pytest.mark.parametrize(
    ("files", "words"),
    [
        (
            {"a.json": one_box(size=(640, 640))},
            "states 640×640 pixels for a.png, which has 400×300",
        ),
        ({"a.json": one_box(size=(800, 600))}, "states 800×600"),
        ({"a.json": one_box(size=(200, 150))}, "states 200×150"),
        ({"a.json": one_box(annotations=[{"bbox": [0.2, 0.2, 0.1, 0.1]}])}, "run from 0 to 1"),
        ({"a.json": one_box(annotations=[{"category_id": 1}])}, "category_id 1, which it does not"),
        ({"a.json": one_box(annotations=[{"bbox": [1, 2]}])}, r"a\.json: it is not readable COCO"),
        ({"a.json": one_box() | {"images": [{"id": 0}, {"id": 0, "a": 1}]}}, "have the id 0"),
        ({"a.json": json.dumps(one_box())[:-9]}, "not readable COCO"),
        ({"a.json": [{"image_id": 0, "category_id": 5, "score": 0.9}]}, "A person's annotations"),
        ({"a.json": coco("b.png"), "p/b.png": None, "q/b.png": None}, "fits both"),
        ({"a.json": polygons(("SCC", 60, 200)), "b.json": one_box()}, "mark different cells"),
        ({"a.json": polygons(("SCC", 60, 200), ("NILM", 61, 200))}, "two classes"),
        ({"a.json": coco("p/a.png", "q/a.png")}, "both p/a.png and q/a.png fit a.png"),
        ({"a.txt": YOLO, "classes.txt": "NILM\n\nLSIL\nHSIL"}, "line 2 is empty"),
        ({"a.txt": YOLO}, "nothing names its YOLO class 1"),
        ({"a.txt": YOLO, "classes.txt": NAMES, "a.yaml": "names: [HSIL, NILM]"}, "NILM in a.yaml"),
        ({"a.txt": YOLO + "1 60 200 20 20", "classes.txt": NAMES}, "in fractions"),
        ({"a.txt": "1 0.1 0.1 0.2 0.1 0.2 0.2 0.9", "classes.txt": NAMES}, "a model's predictions"),
        ({"runs/detect/predict/labels/a.txt": YOLO, "classes.txt": NAMES}, "YOLO labels"),
    ],
)
def test_doubtful_annotations_stop_the_run(tmp_path, files, words):
    with pytest.raises(InputError, match=words):
        read_table(put(tmp_path, {"a.png": None} | files))


BIG, SMALL = ("NILM", 100, 100, 60), ("HSIL", 130, 100, 20)


@pytest.mark.parametrize(
    ("shapes", "cells", "named"),
    [
        ([SMALL, ("nucleus", 135, 105, 5)], [(135, 105, "HSIL")], ""),
        ([SMALL, ("HSIL", 135, 105, 5)], [(135, 105, "HSIL")], ""),
        ([("cell", 130, 100, 20), ("HSIL", 135, 105, 5)], [(135, 105, "HSIL")], ""),
        ([("HSIL_cell", 130, 100, 20), ("HSIL_nuc", 135, 105, 5)], [(135, 105, "HSIL_cell")], ""),
        # The abnormal nucleus is nearer to the middle of the normal cell than that cell's own.
        (
            [("nucleus", 114, 100, 3), BIG, SMALL, ("nucleus", 60, 70, 3)],
            [(60, 70, "NILM"), (114, 100, "HSIL")],
            "",
        ),
        (
            [BIG, SMALL, ("nucleus", 114, 100, 3)],
            [(100, 100, "NILM"), (130, 100, "HSIL")],
            "unclear",
        ),
        ([BIG, ("HSIL nucleus", 110, 100, 5)], [(110, 100, "HSIL nucleus")], "NILM shape at"),
        (
            [BIG, ("NILM", 130, 100, 20), ("NILM", 300, 100, 20)],
            [(100, 100, "NILM"), (130, 100, "NILM"), (300, 100, "NILM")],
            "",
        ),
    ],
)
def test_a_nucleus_is_its_cells_mark(tmp_path, shapes, cells, named):
    save(tmp_path / "a.png", np.tile(GLASS, (2, 2, 1)))
    files = {"a.json": polygons(*shapes), "b.png": None, "b.json": LABELME}
    table = read_table(put(tmp_path, files))
    assert cells_of(table.rows[table.rows["image"] == "a.png"]) == cells
    assert named in errors(table) and bool(named) == bool(table.left_out)


def crop(root, name, outer, inner="nucleus"):
    pixels = np.random.default_rng(len(name)).integers(200, 240, (60, 80, 3), np.uint8)
    pixels[10:50, 20:60] //= 2
    save(root / f"{name}.png", pixels)
    put(root, {f"{name}.json": polygons((outer, 40, 30, 20), (inner, 35, 30, 5))})


@pytest.mark.parametrize(
    "crops",
    [
        [("HSIL/a", "cytoplasm"), ("NILM/b", "cell")],
        [("HSIL/a", "object"), ("NILM/b", "object")],
        [("HSIL/a", "hsil"), ("NILM/b", "cell")],
        [("a", "HSIL"), ("bb", "NILM", "NILM")],
        [("p1/a", "cell", "HSIL nucleus"), ("p2/bb", "NILM cell")],
    ],
)
def test_the_polygons_of_a_cropped_cell_are_its_mask(tmp_path, crops):
    for each in crops:
        crop(tmp_path, *each)
    found = survey(read_table(tmp_path))
    assert (list(found.table.rows["label"]), found.table.left_out) == (["HSIL", "NILM"], ())
    assert not found.problems and "x" not in found.table.rows
    for _, mask in found.table.images_and_masks():
        assert np.bincount(mask.ravel()).tolist() == [3200, 1500, 100]
        assert (mask[25:35, 30:40] == 2).all()


def test_a_cropped_cell_has_one_class(tmp_path):
    crop(tmp_path, "a", "cell")
    with pytest.raises(InputError, match="outlines but no classes"):
        read_table(tmp_path)
    crop(tmp_path, "NILM/b", "HSIL")
    with pytest.raises(InputError, match="call it NILM and HSIL"):
        read_table(tmp_path)


def region(corners, **attributes):
    vertices = "".join(f'<Vertex X="{x}" Y="{y}"/>' for x, y in corners)
    named = " ".join(f'{name}="{value}"' for name, value in attributes.items())
    return f"<Region {named}><Vertices>{vertices}</Vertices></Region>"


def test_imagescope_regions_are_marks_and_can_be_cut(tmp_path):
    regions = [
        region([(50, 190), (70, 210)], Type=2, Text="look again"),
        region(square(300, 90), Type=1, Text="NILM"),
        region([(5, 5), (40, 40)], Type=3),
        region(square(200, 200), Type=0, NegativeROA=1),
    ]
    layer = f'<Annotation Name="HSIL" Type="4"><Regions>{"".join(regions)}</Regions></Annotation>'
    root = put(tmp_path / "data", {"a.png": None, "a.xml": f"<Annotations>{layer}</Annotations>"})
    table = read_table(root)
    assert cells_of(table.rows) == CELLS
    assert "HSIL line that ends at (40, 40)" in errors(table)
    assert cells_of(cut_slides(root, DataOptions(), tmp_path / "out").rows) == CELLS


@pytest.mark.parametrize(
    ("images", "labels"),
    [("JPEGImages", "YOLOLabels"), ("photos/train", "labels/train"), ("imgs/p1", "bboxes/p1")],
)
def test_yolo_labels_find_images_in_folders_of_any_usual_name(tmp_path, images, labels):
    files = {f"{images}/a.png": None, f"{labels}/a.txt": YOLO, "classes.txt": NAMES}
    assert cells_of(read_table(put(tmp_path, files)).rows) == CELLS
