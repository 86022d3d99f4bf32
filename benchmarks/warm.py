"""Two calls of the Python API in one process. The first pays for start-up; the second is timed.

It is run as a script, so that `cervai` may be another checkout's.
"""

import json
import os
import sys
import time
from functools import cache
from pathlib import Path
from typing import Any

import cervai

load = cache(cervai.load)


def call(out: Path, command: str, inputs: list[str], options: dict[str, Any]) -> None:
    if command == "predict":
        load(inputs[0]).predict(inputs[1])
    elif command == "pipeline":
        cervai.train(*inputs, out=out, settings=options)
    elif command == "compare":
        cervai.compare(inputs, out=out)
    else:
        getattr(cervai, command)(*inputs, out=out, **options)


def cpu_seconds() -> float:
    used = os.times()
    return time.process_time() + used.children_user + used.children_system


def main() -> None:
    first, second, scratch = json.loads(sys.argv[1]), json.loads(sys.argv[2]), Path(sys.argv[3])
    call(scratch / "first", *first)
    started, cpu_before = time.perf_counter(), cpu_seconds()
    call(scratch / "out", *second)
    used = {"seconds": time.perf_counter() - started, "cpu_seconds": cpu_seconds() - cpu_before}
    (scratch / "seconds.json").write_text(json.dumps(used))


if __name__ == "__main__":
    main()
