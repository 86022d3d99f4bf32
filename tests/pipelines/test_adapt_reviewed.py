"""`cervai adapt`, from a folder that a person reviewed."""

from dataclasses import replace

import numpy as np
import pandas as pd
import pytest

import cervai
from cervai.commands.adaptation.learning import evidence_of
from cervai.commands.adaptation.reviewed import Reviewed
from cervai.data.demo import draw_field
from cervai.data.options import DataOptions
from cervai.errors import InputError
from cervai.fingerprint import sha256_of
from cervai.inference.catalogue import Catalogue
from cervai.inference.decisions import LABELLED, Decisions, content_of
from cervai.inference.finding import ThresholdFinder
from tests.helpers import cell, save
from tests.slides import write_slide


def decide(out, cells):
    """`cells` have `image`, `x`, `y`, `label` and `kept_apart`."""
    catalogue = Catalogue.open(out)
    pictures = catalogue.pictures(set(cells["image"]))
    images = {name: {"stamp": p.stamp, "content": content_of(p)} for name, p in pictures.items()}
    with (decisions := Decisions(catalogue.results)).locked():
        records = cells.assign(answer=LABELLED).to_dict("records")
        decisions.add("one", "Ann", images=images, cells=records)


@pytest.fixture(scope="module")
def reviewed(screening_run, tmp_path_factory):
    """Five slides of two fields, and a slide file at twice the size. Two are kept apart."""
    root, truth = tmp_path_factory.mktemp("reviewed"), []
    for number in range(11):
        pixels, cells = draw_field(["NILM", "LSIL", "HSIL"], np.random.default_rng(500 + number))
        name, zoom = f"slide{number // 2}/{number}.png", 1
        if number < 10:
            save(root / "in" / name, pixels)
        else:
            name, zoom = "whole.tif", 2
            write_slide(root / "in" / name, pixels.repeat(2, 0).repeat(2, 1), microns=0.25)
        truth += [(name, x * zoom, y * zoom, label, number < 4) for x, y, label in cells]
    results = cervai.screen(screening_run, root / "in", out=root / "out", settle=0, quiet=True)
    found, rows = results.table("cells"), []
    for name, x, y, label, apart in truth:
        near = found[(found["image"] == name) & (np.hypot(found["x"] - x, found["y"] - y) < 12)]
        added = near.empty or len(rows) % 10 == 0
        rows.append((name, *((x + 1, y) if added else near[["x", "y"]].iloc[0]), label, apart))
    cells = pd.DataFrame(rows, columns=["image", "x", "y", "label", "kept_apart"])
    decide(results.path, cells)
    return results.path, cells


def test_the_cells_kept_apart_measure_the_gain(screening_run, reviewed, tmp_path):
    out, cells = reviewed
    run = cervai.adapt(screening_run, out, out=tmp_path / "a", quiet=True)
    split = run.table("split").merge(cells, on=["image", "x", "y"])
    assert len(split) == len(cells) and (split["kept_apart"] == (split["role"] == "test")).all()
    assert run.metrics["adaptation"]["after"]["balanced_accuracy"]["value"] > 0.9
    finders = (each / "model/finder.safetensors" for each in (screening_run, run.path))
    assert len(set(map(sha256_of, finders))) == 1
    again = cervai.screen(run, out.with_name("in") / "slide0", out=tmp_path / "s", quiet=True)
    assert again.table("cells")["review"].isna().mean() > 0.7


def test_the_slide_rule_is_fitted_again(screening_run, reviewed, tmp_path):
    model = cervai.load(screening_run)
    stale = replace(model, info=model.info.model_copy(update={"discount": 99.0}))
    assert cervai.adapt(stale, reviewed[0], out=tmp_path, quiet=True).model.info.discount < 20


def test_a_model_of_segments_is_not_measured_on_squares(screening_run, reviewed, tmp_path):
    model = replace(cervai.load(screening_run), finder=ThresholdFinder())
    with pytest.raises(InputError, match="dataset of marked fields"):
        cervai.adapt(model, reviewed[0], out=tmp_path, quiet=True)


def test_stored_answers_equal_those_from_the_pixels(screening_run, reviewed, tmp_path):
    model = cervai.load(screening_run)
    source = Reviewed(Catalogue.open(reviewed[0]), model)
    table = source.trial(DataOptions(), tmp_path, None, None).table
    stored = evidence_of(model, table)
    fresh = evidence_of(model, table.with_rows(table.rows.drop(columns="embedding")))
    assert np.allclose(stored.probabilities, fresh.probabilities, atol=0.02)
    assert np.allclose(stored.features, fresh.features, atol=0.05, rtol=0.01)
    assert np.array_equal(stored.appearance, fresh.appearance)


def test_predicted_crops_can_be_adapted_to(all_runs, tmp_path):
    labels = {f"case{n // 5}/{n}.png": ["NILM", "HSIL"][n % 2] for n in range(50)}
    for seed, (name, label) in enumerate(labels.items(), 900):
        save(tmp_path / "in" / name, cell(seed, label)[0])
    out = cervai.predict(all_runs / "roi", tmp_path / "in", out=tmp_path / "out", quiet=True).path
    catalogue = Catalogue.open(out)
    rows = pd.concat(each.cells.rows for each in catalogue.found(catalogue.entries))
    decide(out, rows[["image", "x", "y"]].assign(label=rows["image"].map(labels), kept_apart=False))
    run = cervai.adapt(all_runs / "roi", out, out=tmp_path / "a", quiet=True)
    assert run.table("split")["group"].nunique() == 10
    notes = " ".join(run.metrics["adaptation"]["notes"])
    assert "too few cells of LSIL" in notes and "not at random" in notes
