import csv
import html
import json
import os
import re
import shutil
import subprocess

import numpy as np
import pytest
from PIL import Image

from cervai.files import escape_cell, read_result_csv, unescape_cell
from tests.helpers import cervai, pipeline, table

MARKUP, FORMULA = "<b>x</b>", "=1+1"

# The reports run no script, so a page around them looks in.
INSPECTOR = """<iframe src="{}" width="1200" onload="
  const page = this.contentDocument;
  document.title = JSON.stringify({{
    images: [...page.images].map(i => [i.alt, i.naturalWidth, i.src.slice(0, 5)]),
    injected: page.querySelectorAll('b, script').length,
    text: page.body.innerText }})"></iframe>"""


@pytest.fixture
def browse(tmp_path):
    browser = next(
        filter(None, map(shutil.which, ("chromium", "chromium-browser", "google-chrome"))), None
    )
    if browser is None:
        assert not os.environ.get("CI"), "CI must have Chromium"
        pytest.skip("Chromium is not installed")

    def look(report):
        (tmp_path / "inspector.html").write_text(INSPECTOR.format(report.as_uri()))
        flags = [
            "--headless",
            "--disable-gpu",
            "--disable-quic",
            "--no-first-run",
            "--disable-background-networking",
            "--disable-component-update",
            "--disable-sync",
            "--allow-file-access-from-files",
            "--dump-dom",
        ]
        flags += ["--no-sandbox"] * (hasattr(os, "geteuid") and os.geteuid() == 0)
        flags += [f"--user-data-dir={tmp_path / 'profile'}", (tmp_path / "inspector.html").as_uri()]
        dom = subprocess.run([browser, *flags], capture_output=True, text=True, timeout=120).stdout
        page = json.loads(html.unescape(re.search("<title>(.*?)</title>", dom, re.S)[1]))
        assert page["images"]
        assert all(width > 0 and source == "data:" for _, width, source in page["images"])
        assert page["injected"] == 0
        return {name for name, *_ in page["images"]}, page["text"]

    return look


def test_the_run_and_comparison_reports_show_every_figure(all_runs, browse):
    shown, text = browse(all_runs / "res_dcgan_roi/report.html")
    figures = {
        "Confusion matrix",
        "ROC curve",
        "Reliability diagram",
        "Learning curves",
        "Generated samples",
    }
    assert figures < shown
    assert all(
        words in text for words in ("whole-cell Dice", "Grad-CAM", "test_resnet", "2 epochs")
    )
    assert len(list((all_runs / "res_dcgan_roi/figures").glob("*.svg"))) == 4
    assert "no detectable difference" in browse(all_runs / "comparison/report.html")[1]


def test_a_run_has_its_figures_and_tables_for_a_paper(all_runs):
    run = all_runs / "res_dcgan_roi"
    for name in ("roc", "confusion", "learning", "mistakes", "masks", "generated"):
        pdf = (run / f"figures/{name}.pdf").read_bytes()
        assert b"/FontFile2" in pdf  # An embedded TrueType font.
        assert b"/Type3" not in pdf
        assert np.asarray(Image.open(run / f"figures/{name}.png")).std() > 10
    metrics = json.loads((run / "metrics.json").read_text())
    auroc = metrics["classification"]["auroc"]["value"]
    assert table(run / "tables/scores.csv").set_index("metric")["value"]["auroc"] == pytest.approx(
        auroc
    )
    assert table(run / "tables/confusion.csv").to_numpy()[:, 1:].tolist() == metrics["confusion"]
    for suffix in ("md", "tex"):
        assert f"{auroc:.3f}" in (run / f"tables/scores.{suffix}").read_text()
        assert "HSIL" in (run / f"tables/per_class.{suffix}").read_text()


def test_users_names_stay_text_in_pages_and_spreadsheets(demo, tmp_path, browse):
    data = shutil.copytree(demo, tmp_path / "data")
    rows = table(data / "manifest.csv").replace({"NILM": MARKUP, "LSIL": FORMULA, "HSIL": r"$\x$"})
    names = [f'{FORMULA}<b>{index}".png' for index in rows.index]
    for old, new in zip(rows["image"], names, strict=True):
        (data / old).rename(data / new)
    rows.assign(image=names, group="@" + rows["group"]).to_csv(data / "manifest.csv", index=False)
    run = tmp_path / "run"
    assert pipeline("roi", data, run, "--data.abnormal", FORMULA) == 0
    assert cervai("audit", data, "--out", tmp_path / "audit") == 0
    assert cervai("predict", run, data, "--out", tmp_path / "predicted") == 0

    for report in (run / "report.html", tmp_path / "audit/report.html"):
        text = browse(report)[1]
        assert all(name in text for name in (MARKUP, f"{FORMULA}<b>"))
    assert MARKUP not in (run / "model/README.md").read_text()
    for path in (*run.glob("*.csv"), tmp_path / "predicted/predictions.csv"):
        cells = [cell for row in csv.reader(path.read_text().splitlines()) for cell in row]
        assert not [cell for cell in cells if cell.startswith(("=", "@"))]
    assert set(read_result_csv(run / "predictions.csv")["label"]) == {MARKUP, FORMULA, r"$\x$"}
    again = ["--data.abnormal", FORMULA, "--split", run / "split.csv"]
    assert pipeline("baseline", data, tmp_path / "again", *again) == 0


@pytest.mark.parametrize("text", ["=1", "'=1", "''+1", "'a", "-", "a=1", ""])
def test_escaping_can_be_undone(text):
    assert unescape_cell(escape_cell(text)) == text
