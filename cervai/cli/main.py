"""The `cervai` command. It imports nothing heavy until it knows what was asked."""

import argparse
import atexit
import gc
import sys
from collections.abc import Callable, Sequence
from pathlib import Path
from typing import Any

import cervai
from cervai.errors import InputError, listing
from cervai.pipelines import KINDS

BAD_INPUT = 2
SOME_FAILED = 3  # From `screen`, whose worklist has the other slides.
INTERRUPTED = 130
TASK_COMMANDS = ("fit", "validate", "test")
# The settings that each command takes as `--dotted.key VALUE`.
SETTINGS: dict[str, str | tuple[str, ...]] = {
    "pipeline": "",
    "compare": "wandb.",
    "adapt": ("data.", "classifier."),
    "evaluate": ("data.", "finder.marks"),
    **dict.fromkeys(("audit", "cut", "export", "predict"), "data."),
}
# These have results for some inputs, and fail if they had to leave others out.
PER_INPUT = ("predict", "screen", "cut")
# These may run a user's callbacks, whose open files must be closed at the end.
TRAINING = ("pipeline", "adapt")


class _SomeFailedError(InputError):
    """A scheduler must tell a bad slide from a bad command."""


def _within(kind: type, least: float, most: float) -> Callable[[str], float]:
    def number(text: str) -> float:
        if not least <= (value := kind(text)) <= most:
            raise argparse.ArgumentTypeError(f"give a number from {least} to {most}")
        return value

    return number


def _add_screening(sub: argparse.ArgumentParser) -> None:
    add = sub.add_argument
    add("images", type=Path, metavar="INPUT", help="a field, a slide, or a folder")
    add("--tile", type=_within(int, 128, 4096), metavar="PIXELS", help="tile size (1536)")
    add("--outline-all", action="store_true", help="outline a slide file's normal cells too")
    add(
        "--preparation",
        choices=("liquid", "conventional"),
        default="liquid",
        help="an adequate slide has 5,000 squamous cells, or 8,000 if conventional (liquid)",
    )
    add("--min-cells", type=_within(int, 1, 10**6), metavar="N", help="cells for adequacy")
    add("--max-blur", type=_within(float, 0.1, 100), metavar="PIXELS", help="limit of blur (3)")
    add("--clinical", type=Path, metavar="SHEET", help="each slide's age, HPV result and so on")
    add("--slide-pattern", metavar="REGEX", help="captures the slide's name from an image's path")
    add(
        "--settle",
        type=_within(float, 0, 10**6),
        metavar="SECONDS",
        help="leave files that changed this recently for the next run (2)",
    )
    sub.epilog = "Exit status: 0, all is done; 3, some inputs failed; 2, nothing could be done."


def _add_leak_checks(sub: argparse.ArgumentParser) -> None:
    sub.add_argument("--run", type=Path, help="the run that trained a copied or exported MODEL")
    sub.add_argument(
        "--patients",
        choices=("same", "other"),
        help="whether ids shared with the training data are the same people",
    )


def _add_adapting(sub: argparse.ArgumentParser) -> None:
    add = sub.add_argument
    add("labels", type=Path, metavar="LABELS", help="a dataset, or a folder that was reviewed")
    add(
        "--method",
        choices=("refit", "finetune"),
        default="refit",
        help="finetune retrains the classifier, and keeps no check on the original's calls (refit)",
    )
    add(
        "--split",
        type=Path,
        metavar="FILE",
        help="an earlier run's split.csv, to keep its test set",
    )
    add("--sensitivity", type=_within(float, 0.01, 1), help="target for flagging (the model's)")
    add("--seed", type=_within(int, 0, 2**31 - 1), default=0, help="chooses the test groups (0)")
    _add_leak_checks(sub)


def build_parser(helped: str = "") -> argparse.ArgumentParser:
    """Each argument has the name of its function's parameter. `helped` also lists its settings."""
    parser = argparse.ArgumentParser(
        "cervai", description="Cervical cancer screening research. Not a medical device."
    )
    parser.add_argument("--version", action="version", version=f"cervai {cervai.__version__}")
    commands = parser.add_subparsers(dest="command", metavar="COMMAND", required=True)

    def command(name: str, purpose: str, out: str | None = "DIR") -> argparse.ArgumentParser:
        sub = commands.add_parser(name, help=purpose, description=purpose, allow_abbrev=False)
        if out:
            sub.add_argument(
                "--out", type=Path, required=True, metavar=out, help="where results go"
            )
            sub.add_argument("--quiet", action="store_true", help="print only errors")
        if name == helped and name in SETTINGS:
            from cervai.cli.help import add_settings

            add_settings(sub, SETTINGS[name])
        return sub

    def add_trust(sub: argparse.ArgumentParser) -> None:
        sub.add_argument(
            "--trust", default=(), metavar="MODULES", help="modules that a model may import"
        )

    def on_model(name: str, purpose: str, *scales: str) -> argparse.ArgumentParser:
        sub = command(name, purpose, "RUN" if name == "adapt" else "DIR")
        sub.add_argument("model", type=Path, metavar="MODEL", help="a run, or its model folder")
        add_trust(sub)
        for flag in scales:
            whose = f"microns per pixel of the {'training images' if 'model' in flag else 'inputs'}"
            sub.add_argument(flag, type=_within(float, 0.01, 100), metavar="M", help=whose)
        return sub

    sub = command("pipeline", "train, score and save a pipeline", "RUN")
    sub.add_argument(
        "name", metavar="NAME", help=f"{', '.join(KINDS)}, several variants with commas, or all"
    )
    sub.add_argument("--data", metavar="PATH", help="a dataset's folder, or a manifest")
    sub.add_argument("--demo", action="store_true", help="use synthetic cells")
    sub.add_argument(
        "--config", default="quick", metavar="NAME|FILE", help="a recipe of settings (quick)"
    )
    sub.add_argument(
        "--devices", type=_within(int, 1, 64), metavar="N", help="train on N GPUs, or CPU processes"
    )
    add_trust(sub)

    sub = on_model("predict", "run a saved model on images", "--microns", "--model-microns")
    sub.add_argument("images", type=Path, metavar="INPUT", help="an image, a folder, or a table")
    sub.add_argument("--explain", action="store_true", help="also save Grad-CAM heatmaps")
    sub.add_argument("--embeddings", action="store_true", help="also save embeddings.npy")

    sub = on_model(
        "screen", "grade slides and their cells, into a worklist", "--microns", "--model-microns"
    )
    _add_screening(sub)

    sub = command("review", "check cells and sign slides off in the browser", None)
    sub.add_argument("results", type=Path, metavar="DIR", help="the --out of screen or predict")
    sub.add_argument(
        "--port", type=_within(int, 0, 65535), default=0, metavar="N", help="(any free one)"
    )
    sub.add_argument("--images", type=Path, metavar="FOLDER", help="the images, if they were moved")
    sub.add_argument("--model", type=Path, metavar="MODEL", help="the model, if it was moved")
    add_trust(sub)

    sub = command("cut", "cut what was marked in QuPath out of slides, to train on")
    sub.add_argument(
        "slides", type=Path, metavar="SLIDES", help="slides with their annotation files"
    )

    sub = on_model("evaluate", "score a saved model on another labelled dataset", "--model-microns")
    sub.add_argument("data", type=Path, metavar="PATH", help="a dataset's folder, or a manifest")
    _add_leak_checks(sub)
    sub.add_argument("--by-slide", action="store_true", help="score slides, not marked cells")
    sub.add_argument(
        "--sensitivity",
        type=_within(float, 0.01, 1),
        help="report the share of slides that could be set aside at this sensitivity (0.95)",
    )

    sub = on_model("adapt", "fit a saved model to your laboratory's labels", "--model-microns")
    _add_adapting(sub)

    sub = on_model("export", "save a model as ONNX, which predicts faster on a CPU")
    sub.add_argument(
        "--int8",
        type=Path,
        metavar="PATH",
        help="quantise to int8, and measure the loss of accuracy on this dataset",
    )
    sub.add_argument("--run", type=Path, help="the run that trained a copied MODEL")

    sub = command("compare", "test which differences between runs are real")
    sub.add_argument("runs", type=Path, nargs="+", metavar="RUN")
    sub.add_argument(
        "--reference", metavar="RUN", help="the run to compare with (baseline, or the first)"
    )
    sub.add_argument(
        "--by", metavar="SCORE", help="instead, rank the runs by this validation score"
    )

    sub = command("audit", "check a dataset for duplicates, faults and shortcuts")
    sub.add_argument("data", type=Path, metavar="PATH", help="a dataset's folder, or a manifest")
    sub.add_argument(
        "--pipeline", choices=KINDS, metavar="NAME", help="read it as this pipeline would"
    )

    sub = command("download", "fetch a public dataset, or say where to get it", None)
    sub.add_argument(
        "name", metavar="NAME", help="herlev, sipakmed, cric, mendeley, mobileodt, annocerv"
    )
    sub.add_argument("--out", type=Path, metavar="DIR", help="default: datasets/NAME")

    command("demo", "draw cells, fields and slides to try the other commands on")

    sub = command("dashboard", "create cervai's dashboard in a W&B project (online)", None)
    sub.add_argument("entity", metavar="ENTITY", help="the W&B user or team")
    sub.add_argument("--project", default="cervai", help="the W&B project (cervai)")

    for name in TASK_COMMANDS:
        command(name, f"{name} a single network, through LightningCLI", None)
    return parser


def _take_settings(arguments: list[str]) -> tuple[list[str], dict[str, str]]:
    """Part the `--dotted.key VALUE` pairs from what argparse knows."""
    prefix = SETTINGS.get(arguments[0]) if arguments else None
    rest, settings = [], {}
    words = iter(arguments)
    for word in words:
        key, equals, value = word.removeprefix("--").partition("=")
        declared = key in ("", "out", "config", "data", "demo", "devices", "help", "quiet", "trust")
        if prefix is None or not word.startswith("--") or declared or not key.startswith(prefix):
            rest.append(word)
            continue
        given = value if equals else next(words, "--")
        if given.startswith("--"):
            raise InputError(f"--{key} needs a value after it.")
        settings[key] = given
    return rest, settings


def _function(command: str) -> Callable[..., Any]:
    if command == "download":
        from cervai.data.download import download

        return download
    if command == "demo":
        from cervai.commands.demo import demo

        return demo
    if command == "review":
        from cervai.review.server import serve

        return serve
    if command == "dashboard":
        from cervai.reporting.dashboard import publish_dashboard

        return lambda **given: print(publish_dashboard(**given))
    return getattr(cervai, "train" if command == "pipeline" else command)


def _run(arguments: list[str]) -> None:
    if arguments and arguments[0] in TASK_COMMANDS:
        from cervai.cli.tasks import run_task

        return run_task(arguments)
    rest, settings = _take_settings(arguments)
    helped = rest[0] if {"-h", "--help"} & set(rest) else ""
    given = vars(build_parser(helped).parse_args(rest))
    command = given.pop("command")
    if command not in TRAINING:
        atexit.register(gc.freeze)  # Or leaving spends half a second on tidying torch's objects.
    results = _function(command)(**given, **({"settings": settings} if settings else {}))
    if command in PER_INPUT and len(errors := results.errors):
        lines = listing(errors["image"] + ": " + errors["error"])
        partly = command == "screen" and len(results.table("slides"))
        kind = _SomeFailedError if partly else InputError
        raise kind(f"These are left out, and are in {results.path / 'errors.csv'}:{lines}")
    return None


def main(arguments: Sequence[str] | None = None) -> int:
    try:
        _run(list(sys.argv[1:] if arguments is None else arguments))
    except (InputError, OSError) as error:
        print(f"Error: {error}", file=sys.stderr)
        return SOME_FAILED if isinstance(error, _SomeFailedError) else BAD_INPUT
    except KeyboardInterrupt:
        return INTERRUPTED
    return 0
