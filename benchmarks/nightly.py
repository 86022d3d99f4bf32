"""What one new slide costs `screen`, by the number of slides that are already done.

    python -m benchmarks.nightly MODEL FIELD [--done 0 100 1000] [--cells 500]

Each slide is a folder with a link to FIELD. Those that are done get copies of its cells without
the networks being run. Each new one is screened in earnest, in a new process.
"""

import argparse
import multiprocessing
import resource
import statistics
import tempfile
import time
from concurrent.futures import ProcessPoolExecutor
from pathlib import Path
from unittest.mock import patch

import numpy as np

import cervai
from cervai.inference.screened import Screened

ROUNDS = 3


def add_slide(folder: Path, name: str, field: Path) -> None:
    (folder / name).mkdir(parents=True)
    (folder / name / field.name).symlink_to(field.resolve())


def fill(model: Path, field: Path, work: Path, slides: range, cells: int) -> None:
    first = cervai.screen(model, field, out=work / "first", quiet=True)
    found = Screened(first.path).cells(field.name)
    assert found, "the model must find cells in the field"
    for number in slides:
        add_slide(work / "in", f"slide{number:05}", field)
    copies = found.take(np.arange(cells) % len(found))
    if slides:
        with patch("cervai.commands.screening.images.screen_scan", lambda *_: copies):
            cervai.screen(model, work / "in", out=work / "out", quiet=True, settle=0)


def new_slides(model: Path, field: Path, work: Path, done: int) -> tuple[float, float]:
    """The median CPU seconds of a call, and the peak megabytes."""
    loaded, seconds = cervai.load(model), []
    for number in range(ROUNDS + 1):  # The first warms up.
        add_slide(work / "in", f"slide{done:05}-new{number}", field)
        start = time.process_time()
        cervai.screen(loaded, work / "in", out=work / "out", quiet=True, settle=0)
        seconds.append(time.process_time() - start)
    return statistics.median(seconds[1:]), resource.getrusage(resource.RUSAGE_SELF).ru_maxrss / 1024


def main() -> None:
    parser = argparse.ArgumentParser(description=__doc__)
    parser.add_argument("model", type=Path)
    parser.add_argument("field", type=Path)
    parser.add_argument("--done", type=int, nargs="+", default=[0, 100, 1000])
    parser.add_argument("--cells", type=int, default=500, help="of each slide that is done")
    given, before = parser.parse_args(), 0
    spawn = multiprocessing.get_context("spawn")
    with (
        tempfile.TemporaryDirectory() as scratch,
        ProcessPoolExecutor(1, spawn, max_tasks_per_child=1) as pool,
    ):
        shared = given.model, given.field, Path(scratch)
        for done in sorted(given.done):
            pool.submit(fill, *shared, range(before, done), given.cells).result()
            seconds, megabytes = pool.submit(new_slides, *shared, done).result()
            print(f"{done:>6,} done: {seconds:.2f} CPU s, {megabytes:,.0f} MB", flush=True)
            before = done


if __name__ == "__main__":
    main()
