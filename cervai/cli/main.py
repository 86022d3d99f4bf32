"""The `cervai` command. It imports nothing heavy until it knows what was asked."""

import argparse
import sys
from collections.abc import Callable, Sequence
from pathlib import Path

from cervai import __version__
from cervai.errors import InputError
from cervai.pipelines.variants import OTHERS, VARIANTS

BAD_INPUT = 2
INTERRUPTED = 130
TASK_COMMANDS = ("fit", "validate", "test")
# The settings that each command takes as `--dotted.key VALUE`.
SETTINGS = {"pipeline": "", "compare": "wandb."} | dict.fromkeys(
    ("audit", "cut", "evaluate", "export", "predict"), "data."
)


def _within(kind: type, least: float, most: float) -> Callable[[str], float]:
    def number(text: str) -> float:
        if not least <= (value := kind(text)) <= most:
            raise argparse.ArgumentTypeError(f"give a number from {least} to {most}")
        return value

    return number


def build_parser() -> argparse.ArgumentParser:
    parser = argparse.ArgumentParser(
        "cervai", description="Cervical cancer screening research. Not a medical device."
    )
    parser.add_argument("--version", action="version", version=f"cervai {__version__}")
    commands = parser.add_subparsers(dest="command", metavar="COMMAND", required=True)

    def command(name: str, purpose: str, out: str | None = None) -> argparse.ArgumentParser:
        epilog = None
        if name in SETTINGS:
            epilog = f"More settings: --{SETTINGS[name] or 'section.'}key VALUE (docs/settings.md)."
        sub = commands.add_parser(
            name, help=purpose, description=purpose, epilog=epilog, allow_abbrev=False
        )
        if out:
            sub.add_argument(
                "--out", type=Path, required=True, metavar=out, help="where results go"
            )
        return sub

    def add_microns(sub: argparse.ArgumentParser, of_inputs: bool = True) -> None:
        flags = {"--microns": "inputs"} if of_inputs else {}
        for flag, whose in (flags | {"--model-microns": "training images"}).items():
            purpose = f"microns per pixel of the {whose}"
            sub.add_argument(flag, type=_within(float, 0.01, 100), metavar="M", help=purpose)

    sub = command("pipeline", "train, score and save a pipeline", "RUN")
    sub.add_argument(
        "name",
        metavar="NAME",
        help=f"{', '.join(VARIANTS)}, several with commas, all, {' or '.join(OTHERS)}",
    )
    source = sub.add_mutually_exclusive_group()
    source.add_argument("--data", metavar="PATH", help="a dataset's folder, or a manifest")
    source.add_argument("--demo", action="store_true", help="use synthetic cells")
    sub.add_argument("--config", default="quick", metavar="NAME|FILE", help="a recipe (quick)")
    sub.add_argument("--folds", metavar="K", help="cross-validate over K grouped folds")
    sub.add_argument("--repeats", metavar="N", help="train N times, with consecutive seeds")
    sub.add_argument("--seed", metavar="N", help="decides the split and the training (0)")
    sub.add_argument("--split", metavar="FILE", help="use this split.csv")
    sub.add_argument(
        "--devices", type=_within(int, 1, 64), metavar="N", help="train on N GPUs, or CPU processes"
    )

    sub = command("predict", "run a saved model on images", "DIR")
    sub.add_argument("model", type=Path, metavar="MODEL")
    sub.add_argument("input", type=Path, metavar="INPUT", help="an image, a folder, or a table")
    sub.add_argument("--explain", action="store_true", help="also save Grad-CAM heatmaps")
    add_microns(sub)

    sub = command("screen", "find and grade the cells of fields or whole slides", "DIR")
    sub.add_argument("model", type=Path, metavar="MODEL")
    sub.add_argument("input", type=Path, metavar="INPUT", help="a field, a slide, or a folder")
    add_microns(sub)
    sub.add_argument("--tile", type=_within(int, 128, 4096), default=2048, metavar="PIXELS")

    sub = command("cut", "cut what was marked in QuPath out of slides, to train on", "DIR")
    sub.add_argument("path", type=Path, metavar="SLIDES")

    sub = command("evaluate", "score a saved model on another labelled dataset", "DIR")
    sub.add_argument("model", type=Path, metavar="MODEL")
    sub.add_argument("path", type=Path, metavar="PATH")
    sub.add_argument("--run", type=Path, help="the run that trained a copied or exported MODEL")
    sub.add_argument(
        "--patients", choices=("same", "other"), help="whom ids name that the training data had too"
    )
    add_microns(sub, of_inputs=False)

    sub = command("export", "save a model as ONNX, which predicts faster on a CPU", "DIR")
    sub.add_argument("model", type=Path, metavar="MODEL")
    sub.add_argument(
        "--int8", type=Path, metavar="PATH", help="quantise, and measure the loss on this dataset"
    )

    sub = command("compare", "test which differences between runs are real", "DIR")
    sub.add_argument("runs", type=Path, nargs="+", metavar="RUN")

    sub = command("audit", "check a dataset for duplicates, faults and shortcuts", "DIR")
    sub.add_argument("path", type=Path, metavar="PATH")

    sub = command("download", "fetch a public dataset, or say where to get it")
    sub.add_argument(
        "name", metavar="NAME", help="herlev, sipakmed, cric, mendeley, mobileodt, annocerv"
    )
    sub.add_argument("--out", type=Path, metavar="DIR", help="default: datasets/NAME")

    sub = command("dashboard", "create cervai's dashboard in a W&B project (online)")
    sub.add_argument("entity", metavar="ENTITY")
    sub.add_argument("--project", default="cervai")

    for name in TASK_COMMANDS:
        command(name, f"{name} one task alone, through LightningCLI")
    return parser


def _take_settings(arguments: list[str]) -> tuple[list[str], dict[str, str]]:
    """Part the `--dotted.key VALUE` pairs from what argparse knows."""
    prefix = SETTINGS.get(arguments[0]) if arguments else None
    rest, settings = [], {}
    words = iter(arguments)
    for word in words:
        key, equals, value = word.removeprefix("--").partition("=")
        declared = key in ("", "out", "config", "demo", "devices", "help")
        if prefix is None or not word.startswith("--") or declared or not key.startswith(prefix):
            rest.append(word)
            continue
        given = value if equals else next(words, "--")
        if given.startswith("--"):
            raise InputError(f"--{key} needs a value after it.")
        settings[key] = given
    return rest, settings


def _run(arguments: list[str]) -> None:
    if arguments and arguments[0] in TASK_COMMANDS:
        from cervai.cli.tasks import run_task

        return run_task(arguments)
    rest, settings = _take_settings(arguments)
    parsed = build_parser().parse_args(rest, argparse.Namespace(settings=settings))
    from cervai.cli import handlers as commands

    return getattr(commands, parsed.command)(parsed)


def main(arguments: Sequence[str] | None = None) -> int:
    try:
        _run(list(sys.argv[1:] if arguments is None else arguments))
    except (InputError, OSError) as error:
        print(f"Error: {error}", file=sys.stderr)
        return BAD_INPUT
    except KeyboardInterrupt:
        return INTERRUPTED
    return 0
