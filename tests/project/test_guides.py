"""The guides' demo forms, from their own Markdown. Bash runs them, and this process is `cervai`."""

import os
import re
import subprocess
import sys
from pathlib import Path

import numpy as np
import pytest
from PIL import Image
from scipy import ndimage

from cervai.cli.main import main
from cervai.data.options import DataOptions
from cervai.data.slides.reader import read_slides
from cervai.files import read_json
from tests.helpers import save_cells, table
from tests.review.conftest import Page

DOCS = Path(__file__).parents[2] / "docs"
STAND_IN = "## With Mendeley LBC"
# Each call prints its words, and waits for its exit status. That saves importing torch each time.
PRELUDE = r"""
set -euo pipefail
cervai() { (IFS=$'\t'; printf 'cervai\t%s\n' "$*"); read -r status; return "$status"; }
export -f cervai
"""


@pytest.fixture(autouse=True)
def empty_folder(tmp_path, monkeypatch):
    monkeypatch.chdir(tmp_path)
    monkeypatch.setenv("PATH", str(Path(sys.executable).parent), prepend=os.pathsep)


def blocks(text):
    return re.findall(r"^```sh\n(.*?)^```", text, re.DOTALL | re.MULTILINE)


def run(script, cervai=main):
    """What the script prints, apart from cervai."""
    printed, pipes = [], {"stdin": subprocess.PIPE, "stdout": subprocess.PIPE}
    with subprocess.Popen(["bash", "-c", PRELUDE + script], text=True, **pipes) as shell:
        for line in shell.stdout:
            first, *words = line.removesuffix("\n").split("\t")
            if first == "cervai":
                print(cervai(words), file=shell.stdin, flush=True)
            else:
                printed.append(line)
    assert shell.returncode == 0
    return "".join(printed)


def follow(name, cervai=main):
    """Runs every block but the one for real data. Each result that the guide names must exist."""
    text = (DOCS / name).read_text(encoding="utf-8").partition(STAND_IN)[0]
    real, drawn, *steps = blocks(text)
    assert re.findall(r"\w+=", real) == re.findall(r"\w+=", drawn)
    printed = run("".join([drawn, *steps]), cervai)
    named = re.findall(r"`((?:runs|results)/[^` ]+)`", text)
    assert named
    assert [path for path in named if not Path(path).exists()] == []
    return printed


def test_from_cells_to_a_paper():
    printed = follow("guide-paper.md")

    assert len(set(table("runs/all/comparison/scores.csv")["run"])) == 7
    ranking = table("runs/ranking/ranking.csv")
    assert len(ranking) == 3
    best = Path("runs/sweep", ranking["run"][ranking["validation_loss"].idxmin()])
    assert table("runs/mine/predictions.csv").equals(table(best / "predictions.csv"))
    assert len(list(Path("runs/stages").glob("classify-*/stage.json"))) == 7 + 3
    assert "my_network.Net" in printed


def class_by_eye(cell):
    """As the guide says to tell drawn cells: by how much of the cell its nucleus fills."""
    pixels = np.asarray(Image.open(Path("demo/scans", cell["image"])), float)
    x, y = cell["x"], cell["y"]
    plot = pixels[y // 128 * 128 :, x // 128 * 128 :][:128, :128].mean(axis=2)
    share = (plot < 135).sum() / max(ndimage.binary_opening(plot < 215).sum(), 1)
    return "NILM" if share < 0.1 else "LSIL" if share < 0.3 else "HSIL"


def with_a_reviewer(words):
    if words[0] != "review":
        return main(words)
    [results] = words[1:]
    page = Page(Path(results).resolve())
    for _ in range(6):
        for cell in page.get("queue", count=10)["cells"]:
            page.decide([cell], class_by_eye(cell))
    page.write()
    return 0


def test_from_scans_to_a_grade_for_each_slide():
    printed = follow("guide-laboratory.md", with_a_reviewer)

    assert len(table("results/first/labels.csv")) == 60
    slides = table("results/ours/slides.csv")
    assert sorted(slides["slide"]) == sorted(path.name for path in Path("demo/scans").iterdir())
    validation = read_json(Path("runs/validation/metrics.json"))
    assert (validation["synthetic"], validation["seen"], validation["namesakes"]) == (True, 0, 0)
    assert len(table("runs/validation/predictions.csv")) == 24
    assert printed == f"0 2 * * * bash '{Path.cwd()}/nightly.sh'\n"


def test_the_stand_in_parts_no_slide_of_mendeley():
    odd = ["HSIL_1 (2).jpg", "HSIL_1 (3).jpg", "NL_11_ (2).jpg", "scc_1 (10).jpg"]
    normal = "Negative for Intraepithelial malignancy"
    even = [f"{normal}/NL_10_ (1).jpg", f"{normal}/NL_12_ (13).jpg", "HSIL/HSIL_10 (1).jpg"]
    save_cells(Path("datasets/mendeley"), [*even, *(f"{normal}/{name}" for name in odd)])
    text = (DOCS / "guide-laboratory.md").read_text(encoding="utf-8")

    run(*blocks(text.partition(STAND_IN)[2]))

    assert sorted(path.name for path in Path("scans").iterdir()) == odd
    assert set(read_slides(Path("diagnosed"), DataOptions()).rows["image"]) == set(even)
