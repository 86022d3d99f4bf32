"""Contenders in processes of their own, taking turns, so that a machine's moods hit all alike."""

import multiprocessing
import resource
import statistics
import sys
import time
from collections.abc import Callable, Mapping
from dataclasses import dataclass
from multiprocessing.connection import Connection
from pathlib import Path

import torch

# A contender works in rounds, and calls this after each with the images that it got through.
Turn = Callable[[int], None]
Contender = Callable[[Turn], object]
HEADER = "| Stage | Code | Images/s | GB | Ratio (range) |\n|---|---|--:|--:|--:|"


@dataclass(frozen=True)
class Result:
    """Images a second in each round, and peak memory in GB."""

    rates: list[float]
    memory: float
    gpu_memory: float

    def over(self, other: "Result") -> str:
        ratios = [a / b for a, b in zip(self.rates, other.rates, strict=True)]
        return f"{statistics.median(ratios):.2f} ({min(ratios):.2f} to {max(ratios):.2f})"


def _peak_memory() -> float:
    if sys.platform == "linux":  # Its `ru_maxrss` starts at the parent's.
        return int(Path("/proc/self/status").read_text().split("VmHWM:")[1].split()[0]) / 1e6
    return resource.getrusage(resource.RUSAGE_SELF).ru_maxrss / 1e9


def _compete(contender: Contender, referee: Connection) -> None:
    started = time.perf_counter()

    def turn(images: int) -> None:
        nonlocal started
        gpu = 0.0
        if torch.cuda.is_initialized():
            torch.cuda.synchronize()
            gpu = torch.cuda.max_memory_allocated() / 1e9
        referee.send((images / (time.perf_counter() - started), _peak_memory(), gpu))
        referee.recv()
        started = time.perf_counter()

    contender(turn)


def race(contenders: Mapping[str, Contender], rounds: int) -> dict[str, Result]:
    """Each contender's first round warms it up, and does not count."""
    context = multiprocessing.get_context("spawn")
    lines, processes = {}, []
    reports: dict[str, list[tuple[float, float, float]]] = {name: [] for name in contenders}
    try:
        for name, contender in contenders.items():
            lines[name], theirs = context.Pipe()
            processes.append(context.Process(target=_compete, args=(contender, theirs)))
            processes[-1].start()
            theirs.close()
        for line in lines.values():
            line.recv()
        for _ in range(rounds):
            for name, line in lines.items():
                line.send(None)
                reports[name].append(line.recv())
    finally:
        for process in processes:
            process.kill()
            process.join()
    return {
        name: Result([rate for rate, _, _ in rows], *rows[-1][1:]) for name, rows in reports.items()
    }


def show(stage: str, results: Mapping[str, Result]) -> None:
    """A ratio is how many times as long as the first contender another takes."""
    first = next(iter(results.values()))
    for name, result in results.items():
        gpu = f", and {result.gpu_memory:.2f} on the GPU" if result.gpu_memory else ""
        rate, ratio = statistics.median(result.rates), "" if result is first else first.over(result)
        print(f"| {stage} | {name} | {rate:.1f} | {result.memory:.2f}{gpu} | {ratio} |", flush=True)
