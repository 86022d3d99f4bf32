"""python -m reproduce --data FOLDER"""

import argparse
import os
import signal
import sys
from collections.abc import Sequence
from pathlib import Path

from cervai.errors import InputError
from reproduce.build import build
from reproduce.claims import TABLES
from reproduce.plan import Planner

SOME_FAILED, BAD_INPUT, INTERRUPTED = 1, 2, 130
MOST_JOBS = 4  # Each may take a few gigabytes.


def _parser() -> argparse.ArgumentParser:
    parser = argparse.ArgumentParser(
        prog="python -m reproduce",
        description="Test the papers' claims. Given again, it continues.",
        epilog="Any other --KEY VALUE is a setting of every run, such as --repeats 3.",
        allow_abbrev=False,
    )
    add = parser.add_argument
    add("--data", type=Path, required=True, help="a folder of datasets, or one dataset")
    add("--config", default="quick", help="quick, paper, or a file like reproduce/sizes/quick.yaml")
    add("--out", type=Path, default=Path("runs/reproduce"), help="for the runs and the tables")
    add("--store", type=Path, help="for the stages that runs share; by default OUT/stages")
    add("--only", nargs="+", choices=TABLES, metavar="TABLE", help=f"of: {', '.join(TABLES)}")
    add("--jobs", type=int, help=f"runs at a time; by default 1 on a GPU, else up to {MOST_JOBS}")
    return parser


def _settings(words: Sequence[str]) -> dict[str, str]:
    settings, rest = {}, iter(words)
    for word in rest:
        key, equals, value = word.removeprefix("--").partition("=")
        value = value if equals else next(rest, "--")
        if not word.startswith("--") or value.startswith("--"):
            raise InputError(f"{word} is no option, and no setting. Write --KEY VALUE.")
        settings[key] = value
    return settings


def _usual_jobs() -> int:
    import torch

    return 1 if torch.cuda.is_available() else min(os.cpu_count() or 1, MOST_JOBS)


def main(arguments: Sequence[str] | None = None) -> int:
    options, rest = _parser().parse_known_args(arguments)
    try:
        if options.jobs is not None and options.jobs < 1:
            raise InputError(f"--jobs is {options.jobs}. Give 1 or more.")
        planner = Planner.of(
            options.data, options.config, options.out, options.store, _settings(rest)
        )
        chosen = options.only or list(TABLES)
        succeeded = build(TABLES, chosen, planner, options.jobs or _usual_jobs())
    except (InputError, OSError) as error:
        print(f"Error: {error}", file=sys.stderr)
        return BAD_INPUT
    except KeyboardInterrupt:
        return INTERRUPTED
    return 0 if succeeded else SOME_FAILED


if __name__ == "__main__":
    signal.signal(signal.SIGTERM, signal.default_int_handler)  # So that the runs are ended too.
    sys.exit(main())
