"""Time `cervai screen` against another version of it, on fields or on a slide.

    python -m benchmarks.screening INPUT --model RUN --other-python PYTHON --other-model RUN

The two take turns, each as a user would call it, start-up and reports included.
"""

import argparse
import os
import statistics
import subprocess
import sys
import tempfile
import time
from pathlib import Path
from typing import NamedTuple


class Cost(NamedTuple):
    wall: float
    cpu: float
    gigabytes: float


def cost_of(python: str, model: Path, arguments: list[str]) -> Cost:
    with tempfile.TemporaryDirectory() as scratch:
        command = [python, "-P", "-m", "cervai", "screen", str(model), *arguments]
        started = time.perf_counter()
        process = subprocess.Popen([*command, "--out", f"{scratch}/out"], stdout=subprocess.DEVNULL)
        _, status, used = os.wait4(process.pid, 0)
        if status:
            raise SystemExit(f"{' '.join(command)} failed.")
        wall = time.perf_counter() - started
    return Cost(wall, used.ru_utime + used.ru_stime, used.ru_maxrss / 1e6)


def main() -> None:
    parser = argparse.ArgumentParser(description=__doc__)
    parser.add_argument("input")
    parser.add_argument("--model", type=Path, required=True)
    parser.add_argument("--other-python", required=True, help="has the other version installed")
    parser.add_argument("--other-model", type=Path, required=True)
    parser.add_argument("--rounds", type=int, default=3)
    given, passed_on = parser.parse_known_args()
    contenders = {
        "this": (sys.executable, given.model),
        "other": (given.other_python, given.other_model),
    }
    costs: dict[str, list[Cost]] = {name: [] for name in contenders}
    for _ in range(given.rounds):
        for name, contender in contenders.items():
            costs[name].append(cost := cost_of(*contender, [given.input, *passed_on]))
            print(f"{name}: {cost.wall:.1f} s, {cost.cpu:.1f} CPU s, {cost.gigabytes:.2f} GB")
    for kind in ("wall", "cpu"):
        ratios = [getattr(b, kind) / getattr(a, kind) for a, b in zip(*costs.values(), strict=True)]
        spread = f"{min(ratios):.1f} to {max(ratios):.1f}"
        print(f"{statistics.median(ratios):.1f} ({spread}) times less {kind} time")


if __name__ == "__main__":
    main()
