"""Estimating the magnification, with a finder that is built by hand and so always the same."""

from dataclasses import replace

import cv2
import numpy as np
import pandas as pd
import pytest
import shapely
import torch
from torchvision.transforms.functional import gaussian_blur

import cervai
from cervai.data.table import SampleTable
from cervai.errors import InputError
from cervai.imaging.geometry import rescaled
from cervai.imaging.slides import scan_of
from cervai.inference.abstention import GUESSED
from cervai.inference.finding import LearnedFinder
from cervai.inference.model import Model
from cervai.inference.outlining import Outliner
from cervai.inference.scale_estimates import batch_scale, own_scale
from cervai.models.torch_network import TorchNetwork
from cervai.pipelines.magnification import estimated_scale
from cervai.pipelines.rulers import fit_ruler
from cervai.pipelines.stages import TrainVal
from tests.helpers import pipeline, save, table
from tests.slides import write_slide


class DarkSpots(TorchNetwork):
    def forward(self, images):
        dark = gaussian_blur((images.mean(dim=1, keepdim=True) < 0.4).float(), 21, 4)
        return 12 * (dark[..., ::2, ::2] - 0.3)

    def outputs(self, images):
        grey = (images.mean(dim=1, keepdim=True) + 0.02).log()
        blurs = [gaussian_blur(grey, 4 * sigma + 1, sigma) for sigma in (1, 2, 3, 5, 8, 12)]
        bands = torch.cat(blurs, dim=1).diff(dim=1)
        return self(images), 100 * torch.cat([bands.abs(), 10 * bands**2], dim=1).mean(dim=(2, 3))


def drawn(seed, nucleus=12, side=4):
    """Cells on a grid, and their places."""
    rng, pixels = np.random.default_rng(seed), np.full((150 * side, 150 * side, 3), 240, np.uint8)
    places = 150 * np.argwhere(np.ones((side, side))) + rng.integers(60, 90, (side**2, 2))
    for place in places.tolist():
        cv2.circle(pixels, place, 50, (150, 170, 190), -1)
        cv2.circle(pixels, place, nucleus, (50, 40, 70), -1)
    return pixels, places


def fitted(folder, val_size):
    def part(name, size):
        names = [f"{name}{n}.png" for n in range(3)]
        for seed, each in enumerate(names):
            save(folder / each, rescaled(drawn(seed + len(name))[0], size))
        return SampleTable("drawn", folder, pd.DataFrame({"image": names}))

    finder = LearnedFinder(DarkSpots(), 0.5, 1, 0.5, levelled=True)
    return finder, fit_ruler(finder, TrainVal(part("train", 1), part("val", val_size), []), 0)


@pytest.fixture(scope="module")
def model(screening_run, tmp_path_factory):
    finder, ruler = fitted(tmp_path_factory.mktemp("ruler"), 1)
    loaded = cervai.load(screening_run)
    info = loaded.info.model_copy(update={"ruler": ruler, "faint": 1})
    return replace(loaded, finder=finder, info=info)


def factors(model, images, folder):
    """By which `screen` says that it enlarged each. All their cells must be found."""
    for name, pixels in zip("abcdefghijklmnop", images, strict=False):
        save(folder / f"in/{name}.png", pixels)
    rows = cervai.screen(model, folder / "in", out=folder / "out", settle=0).table("images")
    assert set(rows["cells"]) <= {16, 64}
    said = rows.sort_values("image")["notes"].astype(str).str.extract(r"estimate.* to (\S+) times")
    return said[0].astype(float).fillna(1).tolist()


@pytest.mark.parametrize("size", [0.5, 1, 2])
def test_fields_that_state_no_scale_are_brought_to_the_models(model, tmp_path, size):
    images = [rescaled(drawn(20 + n)[0], size) for n in range(2)]
    assert factors(model, images, tmp_path) == pytest.approx([1 / size] * 2, rel=0.25)


def test_an_estimate_is_printed_though_it_changes_nothing(model, tmp_path, capsys):
    factors(model, [drawn(20 + n)[0] for n in range(2)], tmp_path)
    said = "a.png and 1 like it: at the model's magnification, so not rescaled, by an estimate"
    assert said in capsys.readouterr().out


def test_a_stated_scale_is_printed_once(model, tmp_path, capsys):
    for name in "abc":
        save(tmp_path / f"in/{name}.png", drawn(20, side=1)[0])
    cervai.screen(model, tmp_path / "in", out=tmp_path / "out", settle=0, microns=0.8)
    said = [line for line in capsys.readouterr().out.splitlines() if "1.6 times" in line]
    assert said == ["a.png and 2 like it: brought to 1.6 times their size."]


def test_one_field_from_another_objective_gets_its_own_scale(model, tmp_path, capsys):
    images = [*(drawn(20 + n)[0] for n in range(3)), rescaled(drawn(9, side=8)[0], 0.5)]
    assert factors(model, images, tmp_path) == pytest.approx([1, 1, 1, 2], rel=0.25)
    assert "d.png: unlike its batch, brought to" in capsys.readouterr().out


@pytest.mark.parametrize(("size", "factor"), [(1.55, 1), (2, 0.5)])
def test_one_field_is_shrunk_only_by_more_than_disease_enlarges(model, size, factor):
    scan = scan_of(rescaled(drawn(9)[0], size))
    assert own_scale(model, scan, of_batch=1) == pytest.approx(factor, rel=0.25)


def test_enlarged_nuclei_are_not_shrunk_to_the_size_of_normal_ones(model, tmp_path):
    [factor] = factors(model, [rescaled(drawn(20, nucleus=19)[0], 0.5)], tmp_path)
    assert factor * 19 / 2 > 1.25 * 12


def test_a_slide_that_states_no_scale_is_estimated_too(model, tmp_path):
    slide = write_slide(tmp_path / "a.tif", rescaled(drawn(3)[0], 2))
    row = cervai.screen(model, slide, out=tmp_path / "out", settle=0).table("images").iloc[0]
    assert row["cells"] == 16
    assert "estimate" in row["notes"]


def test_it_asks_when_no_nucleus_confirms_an_estimate(model, tmp_path):
    stripes = np.full((400, 400, 3), 240, np.uint8)
    stripes[::8] = stripes[1::8] = 130
    with pytest.raises(InputError, match="--microns"):
        cervai.screen(model, save(tmp_path / "a.png", stripes), out=tmp_path / "out", settle=0)


def test_a_ruler_that_fails_on_validation_fields_is_not_kept(tmp_path, capsys):
    assert fitted(tmp_path, 0.5)[1] is None
    assert "cannot estimate" in capsys.readouterr().out


def test_evaluate_estimates_the_scale_too(model, tmp_path):
    rows = ["image,label,group,x,y"]
    for n, label in enumerate(["NILM", "HSIL"]):
        pixels, places = drawn(30 + n)
        save(tmp_path / f"data/{n}.png", rescaled(pixels, 2))
        rows += [f"{n}.png,{label},g{n},{2 * x},{2 * y}" for x, y in places]
    (tmp_path / "data/manifest.csv").write_text("\n".join(rows))
    metrics = cervai.evaluate(model, tmp_path / "data", out=tmp_path / "out").metrics
    assert metrics["screening"]["finding_f1"]["value"] == 1
    assert (tmp_path / "out/figures/chain.svg").exists()


@pytest.mark.parametrize(("count", "uncertain"), [(1, True), (4, False)])
def test_cells_are_marked_if_few_images_gave_their_scale(
    model, tmp_path, monkeypatch, count, uncertain
):
    whole = Model.table
    monkeypatch.setattr(
        Model, "table", lambda *given: whole(*given).assign(review="", unusual=False)
    )
    factors(model, [rescaled(drawn(20 + n)[0], 0.5) for n in range(count)], tmp_path)
    assert set(table(tmp_path / "out/cells.csv")["review"] == GUESSED) == {uncertain}


GLASS = np.full((300, 300, 3), 240, np.uint8)


def test_glass_in_the_sample_does_not_decide_a_batchs_scale(model, tmp_path):
    glass = [(save(tmp_path / f"{n}.png", GLASS), 0) for n in range(24)]
    cells = save(tmp_path / "cells.png", rescaled(drawn(20)[0], 0.5)), 0
    factor, images = batch_scale(model, [glass[0], cells, *glass[1:]])
    assert (factor, images) == (pytest.approx(2, rel=0.25), 1)


def test_a_night_of_glass_settles_no_scale_for_later_nights(model, tmp_path):
    def screened():
        options = {"out": tmp_path / "out", "settle": 0, "microns": 1}
        return cervai.screen(unscaled, tmp_path / "in", **options).table("images")

    unscaled = replace(model, info=model.info.model_copy(update={"microns": None}))
    for n in range(12):
        save(tmp_path / f"in/first/{n}.png", GLASS)
    screened()
    save(tmp_path / "in/second/a.png", rescaled(drawn(20)[0], 0.5))
    assert "estimate" in screened().set_index("image")["notes"]["second/a.png"]


def dark_parts(windows):
    return [(each[..., 0] < 200).astype(np.uint8) + (each[..., 0] < 100) for each in windows]


def test_stated_microns_fill_the_areas_though_the_model_has_none(model, tmp_path):
    info = model.info.model_copy(update={"microns": None})
    unscaled = replace(model, info=info, outliner=Outliner(dark_parts, 128))
    field = save(tmp_path / "a.png", drawn(20)[0])
    cervai.screen(unscaled, field, out=tmp_path / "out", settle=0, microns=0.5)
    areas = table(tmp_path / "out/cells.csv")["nucleus_area_um2"]
    assert np.allclose(areas, np.pi * 6**2, rtol=0.1)


def test_outlined_nuclei_give_the_scale_where_the_pixels_cannot(model, tmp_path):
    save(tmp_path / "a.png", np.zeros((64, 64, 3), np.uint8))
    rows = {"image": ["a.png"], "nucleus": [shapely.Point(32, 32).buffer(6)], "abnormal": False}
    dataset = SampleTable("drawn", tmp_path, pd.DataFrame(rows))
    assert estimated_scale(dataset, replace(model, outliner=Outliner(dark_parts, 128, 24))) == 2


def test_a_run_saves_its_ruler_with_the_model(model, demo_fields, tmp_path, monkeypatch):
    monkeypatch.setattr("cervai.pipelines.fields.fit_ruler", lambda *_: model.info.ruler)
    brief = ["--finder.epochs", 1, "--classifier.epochs", 1, "--finder.estimates_scale", "true"]
    assert pipeline("screening", demo_fields, tmp_path / "run", *brief) == 0
    assert cervai.load(tmp_path / "run").info.ruler == model.info.ruler
