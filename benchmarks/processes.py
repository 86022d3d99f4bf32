"""A checkout of cervai, and what a fresh process with its code costs."""

import json
import os
import subprocess
import sys
import tempfile
import threading
import time
from contextlib import suppress
from dataclasses import dataclass
from functools import cached_property
from pathlib import Path
from typing import NamedTuple

import psutil

HERE = Path(__file__).parent
SAMPLE_SECONDS = 0.2
# ONNX Runtime has no such switch.
ONLY_AVX2 = {
    "ONEDNN_MAX_CPU_ISA": "AVX2",
    "ATEN_CPU_CAPABILITY": "avx2",
    "MKL_ENABLE_INSTRUCTIONS": "AVX2",
    "FBGEMM_ENABLE_INSTRUCTIONS": "AVX2",
}


class Cost(NamedTuple):
    seconds: float
    cpu_seconds: float
    gigabytes: float


@dataclass(frozen=True)
class Checkout:
    path: Path
    float32: bool

    @property
    def environment(self) -> dict[str, str]:
        path = [self.path, HERE / "avx2"] if self.float32 else [self.path]
        limits = ONLY_AVX2 if self.float32 else {}
        return os.environ | limits | {"PYTHONPATH": os.pathsep.join(map(str, path))}

    def command(self, *words: object) -> list[str]:
        """With -P, the working folder's cervai cannot stand in for this one."""
        return [sys.executable, "-P", *map(str, words)]

    def output_of(self, code: str) -> str:
        command = self.command("-c", code)
        return subprocess.check_output(command, env=self.environment, text=True).strip()

    @cached_property
    def version(self) -> str:
        return self.output_of("import cervai; print(cervai.__version__)")

    @cached_property
    def api(self) -> list[str]:
        return self.output_of("import cervai; print(*cervai.__all__)").split()

    def run(self, *words: object) -> Cost:
        """Run Python. The processes that it starts count too."""
        command, samples, ended = self.command(*words), [0], threading.Event()
        with tempfile.TemporaryFile("w+", errors="replace") as log:
            started, cpu_before = time.perf_counter(), _cpu_of_children()
            with psutil.Popen(command, env=self.environment, stdout=log, stderr=log) as process:
                threading.Thread(
                    target=_sample, args=(process, samples, ended), daemon=True
                ).start()
                status = process.wait()
                seconds = time.perf_counter() - started
                ended.set()
            if status:
                log.seek(0)
                raise ChildProcessError(f"{log.read()[-3000:]}\nThis failed: {' '.join(command)}")
        return Cost(seconds, _cpu_of_children() - cpu_before, max(samples) / 1e9)

    def run_warm(self, first: object, second: object, scratch: Path) -> Cost:
        """The seconds are those of the second call alone. See `warm.py`."""
        calls = (json.dumps(call, default=str) for call in (first, second))
        whole = self.run(HERE / "warm.py", *calls, scratch)
        return whole._replace(**json.loads((scratch / "seconds.json").read_text()))


def _cpu_of_children() -> float:
    used = os.times()
    return used.children_user + used.children_system


def _sample(process: psutil.Process, samples: list[int], ended: threading.Event) -> None:
    """The system's own peak would be that of one process, and would start from this one's."""
    while not ended.wait(SAMPLE_SECONDS):
        with suppress(psutil.Error):  # One of them has just ended.
            family = [process, *process.children(recursive=True)]
            samples.append(sum(member.memory_info().rss for member in family))
