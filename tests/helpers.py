"""What several test modules share."""

import subprocess
import sys
from pathlib import Path

import numpy as np
import pandas as pd
from PIL import Image

from cervai.cli.main import main
from cervai.data.demo import STAINS, draw_cell

TINY = Path(__file__).with_name("tiny.yaml")
LONGER = ["--classifier.epochs", 25, "--classifier.learning_rate", 0.005, "--finder.epochs", 12]
RELEASED = sorted((Path(__file__).parent / "released").iterdir())


def cervai(*arguments):
    return main([str(argument) for argument in arguments])


def pipeline_arguments(name, data, out, *extra):
    words = ["pipeline", name, "--data", data, "--out", out, "--config", TINY, *extra]
    return [str(word) for word in words]


def pipeline(name, data, out, *extra):
    return main(pipeline_arguments(name, data, out, *extra))


def in_new_process(code, *arguments, **options):
    command = [sys.executable, "-c", code, *map(str, arguments)]
    return subprocess.run(command, capture_output=True, text=True, timeout=300, **options)


def table(path):
    return pd.read_csv(path, keep_default_na=False, na_values=[""])


def cell(seed, label="LSIL"):
    return draw_cell(label, STAINS[seed % 2], np.random.default_rng(seed))


def save(path, pixels, **options):
    path.parent.mkdir(parents=True, exist_ok=True)
    Image.fromarray(pixels).save(path, **options)
    return path


def save_cells(root, names):
    """A different cell under each name."""
    for seed, name in enumerate(names):
        save(root / name, cell(seed)[0])
    return root
