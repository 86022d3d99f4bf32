import os
from dataclasses import replace

import numpy as np
import pandas as pd
import pytest
from PIL import ExifTags, Image, PngImagePlugin

from cervai.data import survey as survey_module
from cervai.data.audit import audit, findings
from cervai.data.demo import draw_field
from cervai.data.survey import survey
from cervai.data.table import SampleTable
from cervai.errors import InputError
from cervai.imaging.geometry import crop_around
from cervai.imaging.masks import PREDICTED
from cervai.imaging.orientation import Orientation
from cervai.imaging.reading import read_image, read_picture
from cervai.imaging.signatures import any_centre_match, centre_signature, digest
from cervai.imaging.views import BEYOND_FIELD
from tests.helpers import cell, save, save_cells

NAMES = [f"{n}.png" for n in range(10)]


def table_of(root, images, **columns):
    rows = pd.DataFrame({"image": images, "label": "LSIL", "group": images} | columns)
    return SampleTable("Cells", root, rows, crop=96 if "x" in rows else None)


def with_masks(root, pairs, suffix="png", **options):
    images = [f"{n}.{suffix}" for n in range(len(pairs))]
    for name, (image, mask) in zip(images, pairs, strict=True):
        save(root / name, image, **options)
        save(root / f"masks/{name}.png", mask)
    return table_of(root, images, mask=[f"masks/{name}.png" for name in images])


def usable(table, **options):
    found = survey(table, **options)
    found.require_usable(masks=True)
    return found


def exif(tag):
    tags = Image.Exif()
    tags[ExifTags.Base.Orientation] = tag
    return tags


def in_a_corner(seed):
    image, mask = cell(seed)
    return np.pad(image, ((0, 50), (0, 70), (0, 0)), "edge"), np.pad(mask, ((0, 50), (0, 70)))


def test_a_models_mask_counts_only_once_it_is_edited_or_saved_anew(tmp_path):
    image, mask = cell(0)
    table, path = with_masks(tmp_path, [(image, mask)]), tmp_path / "masks/0.png.png"
    stamp = PngImagePlugin.PngInfo()
    stamp.add_text(PREDICTED, digest(mask))
    save(path, mask, pnginfo=stamp)
    with pytest.raises(InputError, match=r"masks/0\.png\.png: a model drew it"):
        usable(table)
    save(path, np.roll(mask, 1, axis=0), pnginfo=stamp)
    usable(table)
    save(path, mask)
    usable(table)


@pytest.mark.parametrize(
    ("header", "later", "refused"),
    [("prediction,p_abnormal", 0, True), ("prediction,p_abnormal", 9, False), ("mine", 0, False)],
)
def test_a_mask_beside_predictions_must_be_newer_than_they(tmp_path, header, later, refused):
    table = with_masks(tmp_path, [cell(0)])
    (tmp_path / "predictions.csv").write_text(f"image,{header}\n")
    os.utime(tmp_path / "predictions.csv", (1000, 1000))
    os.utime(tmp_path / "masks/0.png.png", (1000, 1000 + later))
    assert ["a model drew it" in str(p) for p in survey(table).problems] == [True] * refused


def test_an_image_cut_short_is_left_out_and_named(tmp_path):
    names = [f"{n}.jpg" for n in range(4)]
    cut = save_cells(tmp_path, names) / "2.jpg"
    cut.write_bytes(cut.read_bytes()[:900])
    found = usable(table_of(tmp_path, names))
    assert list(found.table.rows["image"]) == ["0.jpg", "1.jpg", "3.jpg"]
    assert [each["image"] for each in audit(found)["left_out"]] == ["2.jpg"]
    assert any("1, such as 2.jpg" in line for line in findings(audit(found)))


@pytest.mark.parametrize(("lost", "words"), [(3, "3 of 10 files"), (2, "class HSIL: 2 of 3")])
def test_many_unreadable_images_stop_the_run(tmp_path, lost, words):
    save_cells(tmp_path, NAMES[lost:])
    with pytest.raises(InputError, match=words):
        usable(table_of(tmp_path, NAMES, label=["HSIL"] * 3 + ["NILM"] * 7))


def test_a_point_outside_its_field_stops_the_run(tmp_path):
    table = table_of(save_cells(tmp_path, NAMES), NAMES, x=[900] + [40] * 9, y=40)
    with pytest.raises(InputError, match=r"0\.png: the point \(900, 40\)"):
        usable(table)


@pytest.mark.parametrize(
    ("name", "values"),
    [
        ("a.png", np.uint8([0, 1, 2])),
        ("a.png", np.uint16([0, 1, 1])),
        ("a.jpg", np.uint8([0, 255, 255])),
        ("a.bmp", np.uint8([(255, 0, 0), (0, 0, 128), (0, 0, 255)])),
    ],
)
def test_a_mask_under_any_name_is_not_taken_for_a_cell(tmp_path, name, values):
    save(save_cells(tmp_path, NAMES) / name, values[cell(0)[1]])
    with pytest.raises(InputError, match=f"{name}: it holds flat values"):
        usable(table_of(tmp_path, [*NAMES, name]))


@pytest.mark.parametrize("ground", [0, 255])
def test_cells_cut_out_on_a_flat_ground_are_photographs(tmp_path, ground):
    pairs = [(np.where(m[..., None], i, np.uint8(ground)), m) for i, m in map(cell, range(4))]
    assert len(usable(with_masks(tmp_path, pairs)).table.rows) == 4


def test_overexposed_glass_in_an_eyepiece_is_a_photograph(tmp_path):
    image, mask = cell(9)
    y, x = np.ogrid[-150:150, -200:200]
    view = np.uint8(255 * (np.hypot(x, y) < 145))[..., None].repeat(3, axis=2)
    view[100:, 150:][: len(mask), : mask.shape[1]][mask > 0] = image[mask > 0]
    save(save_cells(tmp_path, NAMES) / "view.png", view)
    assert not survey(table_of(tmp_path, [*NAMES, "view.png"])).problems


def test_blank_glass_is_a_photograph(tmp_path):
    glass = np.full((96, 96, 3), (240, 222, 236), np.uint8)
    glass[:40] += 2
    save(save_cells(tmp_path, NAMES) / "glass.png", glass)
    assert not survey(table_of(tmp_path, [*NAMES, "glass.png"])).problems


@pytest.mark.parametrize("tag", [2, 3, 6, 8])
@pytest.mark.parametrize("drawn_upright", [False, True])
def test_a_mask_lies_on_its_cell_whichever_way_up_it_was_drawn(tmp_path, tag, drawn_upright):
    upright = Orientation(tag).upright
    stored = [*map(in_a_corner, range(3)), cell(3)]
    pairs = [(image, upright(mask) if drawn_upright else mask) for image, mask in stored]
    table = usable(with_masks(tmp_path, pairs, "jpg", exif=exif(tag))).table
    for (_, found), (_, mask) in zip(table.images_and_masks(), stored, strict=True):
        assert np.array_equal(found, upright(mask))


def test_a_lesion_that_could_lie_either_way_is_refused(tmp_path):
    image, mask = in_a_corner(0)
    table = with_masks(tmp_path, [(image, np.uint8(mask > 0))], "jpg", exif=exif(3))
    with pytest.raises(InputError, match="EXIF"):
        usable(table, lesions=True)


def test_masks_on_glass_are_refused(tmp_path):
    pairs = [(image, np.uint8(mask > 0)) for image, mask in map(in_a_corner, range(4))]
    inverted = replace(with_masks(tmp_path, pairs), legend=((0,),))
    assert len(survey(inverted).problems) == 4
    pairs[1] = (
        pairs[1][0],
        np.pad(np.ones((30, 30), np.uint8), [(n - 30, 0) for n in pairs[1][1].shape]),
    )
    [problem] = survey(with_masks(tmp_path, pairs)).problems
    assert (problem.image, "on glass" in problem.message) == ("1.png", True)


def test_the_scale_is_the_given_one_or_else_the_stated_one(tmp_path, monkeypatch):
    stated = {"0.png": 0.25, "1.png": 0.252, "2.png": 0.251}

    def read(path):
        return replace(read_picture(path), microns=stated.get(path.name), notes=("Plane 2.",))

    monkeypatch.setattr(survey_module, "read_picture", read)
    table = table_of(save_cells(tmp_path, NAMES), NAMES)
    assert usable(table).table.microns == 0.251
    assert sum("Plane 2." in note for note in usable(table).table.notes) == 1
    stated["3.png"] = 0.5
    with pytest.raises(InputError, match=r"3\.png: it states 0\.5 .* 0\.png .*--data\.microns"):
        usable(table)
    assert usable(table, microns=0.3).table.microns == 0.3


def test_crops_of_a_surveyed_field_are_recognised_and_other_cells_are_not(tmp_path):
    random = np.random.default_rng(0)
    (field, marks), (other, other_marks) = (draw_field(["LSIL"], random) for _ in range(2))
    save(tmp_path / "field.png", field)
    x, y, _ = zip(*marks, strict=True)
    known = usable(table_of(tmp_path, ["field.png"] * len(marks), x=x, y=y)).cell_signatures

    def recognised(pixels, points):
        found = []
        for turns, (x, y, _) in enumerate(points):
            crop = crop_around(pixels, x + 1, y - 2, int(random.integers(64, 160)))
            path = save(tmp_path / "crop.jpg", np.rot90(crop, turns), quality=90)
            found.append(centre_signature(read_image(path)))
        return any_centre_match(np.stack(found), known)

    assert recognised(field, marks).all()
    assert not recognised(other, other_marks).any()


def test_people_see_no_mirrored_pixels(tmp_path):
    table = table_of(save_cells(tmp_path, ["0.png"]), ["0.png"], x=8, y=18)
    [learned] = (table := survey(table).table).images()
    shown = table.real_part(0, learned)
    assert np.array_equal(shown[30:, 40:], cell(0)[0][:66, :56])
    assert np.array_equal(shown[30:, 40:], learned[30:, 40:])
    assert {*shown[:30].ravel(), *shown[:, :40].ravel()} == {BEYOND_FIELD}
