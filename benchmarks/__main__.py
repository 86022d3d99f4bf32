"""`make bench`: each command as users call it, with the default models. Use an idle machine."""

import argparse
import platform
import re
import subprocess
import sys
from dataclasses import replace
from itertools import product
from pathlib import Path

from benchmarks.commands import COMMANDS, FORMS, HEADER, SIZES, WAYS, Jobs, time_row
from benchmarks.inputs import MAIN_JOB, Models, drawn_cells
from benchmarks.processes import HERE, Checkout
from cervai.config.recipes import load_settings
from cervai.data.readers import read_table
from cervai.errors import InputError

PARTS = (*COMMANDS, "stages")
FEWEST_CELLS = 40  # Ten groups, so that they can be split.


def _existing(text: str) -> Path:
    if not (path := Path(text).expanduser().resolve()).exists():
        raise argparse.ArgumentTypeError(f"{path} does not exist")
    return path


def _setting(text: str) -> tuple[str, str]:
    key, equals, value = text.partition("=")
    if not equals:
        raise argparse.ArgumentTypeError(f"write KEY=VALUE, not {text}")
    return key, value


def _check(given: argparse.Namespace) -> None:
    """Before any model is trained."""
    if given.rounds < 1 or given.count < FEWEST_CELLS:
        raise InputError(f"--rounds must be 1 or more, and --count {FEWEST_CELLS} or more.")
    if given.against and not (given.against / "cervai/__main__.py").exists():
        raise InputError(f"{given.against} is not a checkout of cervai.")
    for run in (given.model, given.screener, given.other_model, given.other_screener):
        if run and not (run / "model/model.json").exists():
            raise InputError(f"{run} is not a finished run. Give the folder that holds `model`.")
    load_settings(overrides=dict(given.set))
    training = {"pipeline", "stages"} | (set() if given.model else {"predict", "adapt", "compare"})
    if given.data and training & set(given.only) and not read_table(given.data).has_masks:
        raise InputError(f"{given.data} has no masks, and {MAIN_JOB} is trained on it.")


def _arguments() -> argparse.Namespace:
    parser = argparse.ArgumentParser("benchmarks", description=__doc__)
    add = parser.add_argument
    add("--only", nargs="+", choices=PARTS, default=PARTS, help="what to time (all)")
    add("--sizes", nargs="+", choices=SIZES, default=SIZES, help="of the inputs (both)")
    add("--ways", nargs="+", choices=WAYS, default=WAYS, help="to call each command (both)")
    add("--forms", nargs="+", choices=FORMS, default=FORMS, help="of the model that predicts")
    add("--float32", action="store_true", help="as a processor with AVX2 and no bfloat16")
    add("--rounds", type=int, default=3, help="at most (3)")
    add("--count", type=int, default=1000, help="cells in a large input (1000)")
    add("--set", nargs="+", type=_setting, default=[], metavar="KEY=VALUE", help="models' settings")
    add("--work", type=Path, default=Path("runs/bench"), help="keeps models and inputs")
    for flag, meaning in {
        "--data": "cells with masks, such as Herlev",
        "--fields": "fields with marked cells, such as CRIC",
        "--labels": "another laboratory's cells, to adapt to, such as SIPaKMeD",
        "--slide": "a whole slide, to screen too",
        "--model": f"a run of {MAIN_JOB}, in place of training one",
        "--screener": "a run of screening, likewise",
        "--against": "another checkout of cervai",
        "--other-model": "as --model, for that checkout",
        "--other-screener": "as --screener, for that checkout",
    }.items():
        add(flag, type=_existing, metavar="PATH", help=meaning)
    add("--other-microns", type=float, metavar="M", help="its --model-microns, for the slide")
    given = parser.parse_args()
    try:
        _check(given)
    except InputError as error:
        parser.error(str(error))
    given.work = given.work.expanduser().resolve()
    return given


def _jobs(given: argparse.Namespace, role: str, path: Path, *runs: Path | None) -> Jobs:
    by_pipeline = dict(zip((MAIN_JOB, "screening"), runs, strict=True))
    models = Models(Checkout(path, given.float32), given.work / role, dict(given.set), by_pipeline)
    return Jobs(
        models, given.work, given.count, given.data, given.fields, given.labels, given.slide
    )


def _machine(checkout: Checkout) -> str:
    """As the timed processes see it."""
    seen = checkout.output_of(
        "import torch; from cervai.hardware import describe; "
        "print(describe(), torch.backends.cpu.get_cpu_capability(), sep=', torch with ')"
    )
    details = Path("/proc/cpuinfo")
    named = re.search(r"model name\s*: (.*)", details.read_text()) if details.exists() else None
    limit = " ONNX Runtime still uses all of the processor's instructions." * checkout.float32
    return f"{named[1] if named else platform.processor()}: {seen}.{limit}"


def main() -> None:
    given = _arguments()
    given.work.mkdir(parents=True, exist_ok=True)
    own = _jobs(given, "own", HERE.parent, given.model, given.screener)
    checkout = own.models.checkout
    contenders = {checkout.version: own}
    if given.against:
        other = _jobs(given, "other", given.against, given.other_model, given.other_screener)
        other = replace(other, model_microns=given.other_microns)
        version = other.models.checkout.version
        contenders[f"{version} (other)" if version in contenders else version] = other
    print(_machine(checkout), *(f"{key} is {value}." for key, value in given.set), flush=True)

    failed = False
    if commands := [command for command in COMMANDS if command in given.only]:
        print(f"\n{HEADER}", flush=True)
    for command in commands:
        forms = given.forms if command == "predict" else [None]
        sizes = [*given.sizes, *["slide"] * bool(command == "screen" and given.slide)]
        for form, size, way in product(forms, sizes, given.ways):
            try:
                time_row(contenders, command, form, size, way, given.rounds)
            except ChildProcessError as error:  # The other rows may have hours to go.
                print(error, file=sys.stderr)
                failed = True
    if "stages" in given.only:
        cells = given.data or drawn_cells(given.work, given.count)
        stages = checkout.command("-m", "benchmarks.training", cells, given.rounds)
        failed |= subprocess.call(stages, env=checkout.environment) != 0
    sys.exit(failed)


if __name__ == "__main__":
    main()
