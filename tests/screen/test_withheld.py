"""What keeps a slide whose cells look normal from reading as negative."""

import base64
import io

import numpy as np
import pytest
from PIL import Image

from cervai.imaging.glass import stained_share
from cervai.inference.abstention import GUESSED
from cervai.inference.screened import Screened
from cervai.inference.slide_rule import UNSCALED, grade_by_cells
from cervai.inference.verdict import NEGATIVE
from cervai.reporting.wording import warnings
from tests.helpers import save
from tests.screen.fakes import INFO, cells_of, dots

BLACK = np.full((240, 240, 3), 3, np.uint8)
WASHED_OUT = 150 + dots(30) // 3


def slides(results):
    return results.table("slides").astype(object).fillna("").set_index("slide")


@pytest.mark.parametrize("name", ["b", "more.zip", "b.vsi", "link.jpg", "extra/b.zip"])
def test_a_file_that_cannot_be_read(screen, tmp_path, name):
    save(tmp_path / "in/S26-0011/a.png", dots())
    (path := tmp_path / "in/S26-0011" / name).parent.mkdir(exist_ok=True)
    if name == "link.jpg":
        path.symlink_to("gone.jpg")
    else:
        path.write_bytes(bytes(99))
    assert slides(screen())["status"].to_dict() == {"S26-0011": "review"}


def test_an_unfinished_field_of_a_slide_that_was_done(screen, tmp_path):
    save(tmp_path / "in/S26-0031/a.png", dots())
    assert slides(screen())["status"].tolist() == [NEGATIVE]
    (part := tmp_path / "in/S26-0031/b.png.part").write_bytes(bytes(99))
    assert slides(screen())["status"].tolist() == ["review"]
    part.unlink()
    assert slides(screen())["status"].tolist() == [NEGATIVE]


def test_unusable_fields_but_not_empty_glass_or_one_among_many(screen, tmp_path, capsys):
    fields = {
        "black": [dots(), BLACK],
        "washed": [dots(), WASHED_OUT, *[dots(0)] * 20],
        "glass": [dots(), dots(0), dots(0) // 2],
        "many": [*[dots()] * 20, WASHED_OUT],
    }
    for slide, images in fields.items():
        for number, pixels in enumerate(images):
            save(tmp_path / f"in/{slide}/{number}.png", pixels)
    found = slides(screen())
    assert set(found.index[found["status"] == NEGATIVE]) == {"glass", "many"}
    assert found["prediction"]["washed"] == ""
    assert found["reason"]["washed"].endswith("hardly a cell: washed/1.png")
    assert "black/1.png" in found["reason"]["black"]
    said = capsys.readouterr().out
    assert "In 2 of 48 images there is stain, but hardly a cell" in said
    assert "magnification with --microns.\n" in said  # The model records its own.


def test_dark_corners_are_no_stain():
    light = 1 - np.square(np.mgrid[-1:1:240j, -1:1:240j]).sum(axis=0) / 6
    assert stained_share(np.uint8(dots(0) * light[..., None])) < 0.001


def test_a_namesake_that_is_not_negative(screen, tmp_path):
    for name in ("S26-0001_1", "S26-0002_1", "S26-0002-B_1", "S26-0003_1"):
        save(tmp_path / f"in/{name}.png", dots())
    assert set(slides(screen())["status"]) == {NEGATIVE}
    for name in ("S26-0001-B_1", "S26-0003_2 HSIL area"):
        save(tmp_path / f"in/{name}.png", dots(3, 1))
    found = slides(screen())
    assert found["status"].sort_index().tolist() == [
        *("review", "abnormal", NEGATIVE, NEGATIVE, "abnormal")
    ]
    assert "S26-0001-B" in found["reason"]["S26-0001"]


def test_an_abnormal_grade_at_a_guessed_scale_is_in_doubt():
    assert grade_by_cells(cells_of([0.999] * 9).assign(review=GUESSED), INFO).review == UNSCALED


def test_a_dim_field_has_bright_pictures(screen, tmp_path):
    save(tmp_path / "in/dim.png", dots() // 2)
    url = Screened(screen().path).slide_path("dim.png", "strip").read_text().split()[0]
    picture = Image.open(io.BytesIO(base64.b64decode(url.partition(",")[2])))
    assert np.median(picture) > 200


def test_the_warning_of_shared_ids_names_them():
    [warning] = warnings({"namesake_groups": ["P7", "P8"]})
    assert "P7, P8" in warning
