"""`make bench`: cervai beside a plain script and beside the bare step, on an idle machine."""

import argparse
import tempfile
from pathlib import Path

import torch

from benchmarks import prediction, training
from cervai import hardware
from cervai.data.demo import write_demo
from cervai.data.readers import read_table
from cervai.data.survey import survey

PARTS = (*training.TASKS, "frozen", "prediction", "memory")


def main() -> None:
    parser = argparse.ArgumentParser("benchmarks", description=__doc__)
    parser.add_argument("--only", nargs="+", choices=PARTS, default=PARTS)
    parser.add_argument("--data", type=Path, help="cells with masks; default: synthetic ones")
    parser.add_argument("--model", type=Path, help="to predict with; default: a random ResNet-50")
    parser.add_argument("--rounds", type=int, default=5)
    given = parser.parse_args()
    # On a GPU, an epoch of SIPaKMeD's size.
    epoch, few = (2560, 1024) if torch.cuda.is_available() else (192, 64)
    print(f"{hardware.describe()}, torch {torch.__version__}; medians (ranges) of the rounds")
    with tempfile.TemporaryDirectory() as scratch:
        work = Path(scratch)
        if given.data is None:
            write_demo(work / "demo")
        table = survey(read_table(given.data or work / "demo")).table
        cells = training.lay_out(table, epoch, work / "cells")
        some = training.lay_out(table, few, work / "some")
        for part in given.only:
            if part == "frozen":
                training.compare_frozen(some)
            elif part == "prediction":
                prediction.compare(given.model, some / "images", work, given.rounds)
            elif part == "memory":
                prediction.memory(some / "images", work)
            else:
                training.compare(part, cells, given.rounds)


if __name__ == "__main__":
    main()
