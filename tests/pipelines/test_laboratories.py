"""Screening on several laboratories' data, and the scales that bring datasets together."""

import json
from dataclasses import replace
from pathlib import Path

import numpy as np
import pandas as pd
import pytest
import shapely

from cervai.data.demo import write_demo, write_demo_fields
from cervai.data.labels import apply_scheme
from cervai.data.options import DataOptions
from cervai.data.table import SampleTable
from cervai.errors import InputError
from cervai.imaging.outlines import inside_of
from cervai.inference.outlining import Outliner
from cervai.pipelines.laboratories import with_common_classes
from cervai.pipelines.magnification import measured_scale
from tests.helpers import pipeline, save, table


def labelled(*labels, **options):
    rows = pd.DataFrame({"label": labels})
    return apply_scheme(SampleTable("A", Path(), rows), DataOptions(**options))


@pytest.mark.parametrize(
    ("own", "options", "further", "expected"),
    [
        (["NILM", "LSIL", "HSIL"], {}, ["Negative", "hsil"], ["NILM", "HSIL"]),
        (["NILM", "HSIL"], {}, ["Negative", "SCC"], ["normal", "abnormal"]),
        (["NILM", "SCC"], {"labels": {"SCC": "HSIL"}}, ["NILM", "SCC"], ["NILM", "HSIL"]),
        (["fine", "odd"], {"abnormal": ["odd"]}, ["Fine", "Odd"], ["fine", "odd"]),
    ],
)
def test_classes_are_kept_where_the_runs_own_name_them_all(own, options, further, expected):
    tables = [labelled(*own, **options), labelled(*further)]
    main, other = with_common_classes(tables, DataOptions(**options))
    assert other.rows["label"].tolist() == expected
    assert set(expected) <= set(main.classes)
    assert other.abnormal == main.abnormal


def test_classes_that_say_nothing_are_refused():
    with pytest.raises(InputError, match="do not tell which are abnormal: a, b"):
        with_common_classes([labelled("NILM", "HSIL"), labelled("a", "b")], DataOptions())


def test_the_finder_learns_from_all_fields_and_the_classifier_from_all_cells(tmp_path, capsys):
    write_demo_fields(tmp_path / "own", fields=9)
    write_demo_fields(tmp_path / "fields", fields=6, seed=1)
    write_demo(tmp_path / "crops", groups=9, cells=1)
    also = ("--data.also", f"{tmp_path / 'fields'},{tmp_path / 'crops'}@0.4", "--data.microns", 0.5)
    for name in ("fields", "crops"):  # Other patients.
        rows = table(manifest := tmp_path / name / "manifest.csv")
        rows.assign(group=name + rows["group"]).to_csv(manifest, index=False)
    brief = ("--finder.epochs", 1, "--classifier.epochs", 1, "--finder.zoom", 0.5)
    assert pipeline("screening", tmp_path / "own", tmp_path / "run", *also, *brief) == 0
    said = capsys.readouterr().out
    assert "magnification is unknown" in said and "0.8 times its size" in said
    metrics = json.loads((tmp_path / "run/metrics.json").read_text())
    assert metrics["classes"] == ["NILM", "LSIL", "HSIL"]
    trained = table(tmp_path / "run/split.csv").query("role == 'train'")
    tiles, cells = (stage["images"] for stage in metrics["stages"])
    assert tiles == 4 * (trained["image"].nunique() + 5)
    assert cells > len(trained) + 5 * 6


def by_darkness(windows):
    return [2 * (each[..., 0] < 100).astype(np.uint8) for each in windows]


def test_a_borrowed_outliner_measures_the_magnification_at_normal_cells(tmp_path):
    pixels = np.full((300, 300, 3), 240, np.uint8)
    for x, radius in [(70, 20), (220, 35)]:
        pixels[inside_of(shapely.Point(x, 150).buffer(radius), 0, 0, 300)] = 50
    save(tmp_path / "a.png", pixels)
    rows = pd.DataFrame({"image": "a.png", "x": [70, 220], "y": 150, "label": ["NILM", "HSIL"]})
    fields, outliner = SampleTable("A", tmp_path, rows, ("HSIL",)), Outliner(by_darkness, 96, 20)
    assert measured_scale(outliner, fields) == pytest.approx(0.5, abs=0.02)
    spot = np.pad(np.full((6, 6), 2, np.uint8), 45)  # Whatever it is shown.
    blind = replace(outliner, masker=lambda windows: [spot] * len(windows))
    with pytest.raises(InputError, match=r"no one size.*data\.microns"):
        measured_scale(blind, fields)
