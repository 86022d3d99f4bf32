"""Each command on a small and a large input, from the command line and from Python."""

import shutil
import statistics
import tempfile
from collections.abc import Callable, Mapping, Sequence
from dataclasses import dataclass
from functools import partial
from pathlib import Path
from typing import NamedTuple

from benchmarks.inputs import (
    MAIN_JOB,
    Models,
    drawn_cells,
    drawn_fields,
    flags,
    images_in,
    rival_runs,
    some_cells,
)
from benchmarks.processes import HERE, Cost
from cervai.files import read_json

COMMANDS = ("pipeline", "predict", "screen", "adapt", "audit", "compare")
SIZES = ("small", "large")
WAYS = ("shell", "python")
FORMS = ("default", "exported", "int8")
FEW_CELLS = 200
LONG_ENOUGH = 60  # Seconds. A row that has taken so long gets no further round.
HEADER = (
    "| Command | Input | From | Code | Seconds | CPU seconds | GB | Ratio | CPU ratio | Rounds |\n"
    "|---|---|---|---|--:|--:|--:|--:|--:|--:|"
)


class Call(NamedTuple):
    command: str
    inputs: Sequence[object]
    options: Mapping[str, object]

    def words(self) -> list[object]:
        inputs, options = self.inputs, self.options
        if self.command == "pipeline":
            inputs = [inputs[0], "--data", inputs[1]]
        else:
            options = {name.replace("_", "-"): value for name, value in options.items()}
        return ["-m", "cervai", self.command, *inputs, *flags(options)]


class Job(NamedTuple):
    """`input` describes it. `keep` is a place for what the command writes."""

    input: str
    call: Call
    keep: Path | None = None


@dataclass(frozen=True)
class Jobs:
    """A method for each command. A dataset that is None is drawn, and `count` makes it large."""

    models: Models
    work: Path
    count: int
    cells: Path | None
    fields: Path | None
    labels: Path | None
    slide: Path | None
    model_microns: float | None = None

    def _cells(self) -> Path:
        return self.cells or drawn_cells(self.work, self.count)

    def model(self) -> Path:
        return self.models.trained(MAIN_JOB, self._cells())

    def _few(self) -> int:
        return min(FEW_CELLS, self.count)

    def pipeline(self, size: str, _: Path) -> Job:
        data = self._cells() if size == "large" else drawn_cells(self.work, self._few())
        call = Call("pipeline", [MAIN_JOB, data], self.models.settings(MAIN_JOB))
        return Job(data.name, call, self.models.place(MAIN_JOB, data) if size == "large" else None)

    def predict(self, size: str, _: Path, form: str = "default") -> Job:
        model = self.model()
        if form != "default":
            model = self.models.exported(model, self._cells() if form == "int8" else None)
        cells = some_cells(self.work, self._cells(), self.count if size == "large" else 1)
        count = len(list((cells / "images").iterdir()))
        return Job(
            f"{count:,} cell{'s' * (count > 1)}", Call("predict", [model, cells / "images"], {})
        )

    def screen(self, size: str, _: Path) -> Job:
        folder = self.fields or drawn_fields(self.work)
        fields = images_in(folder)
        name, images = {
            "small": ("1 field", fields[0]),
            "large": (f"{len(fields):,} fields", folder),
            "slide": ("a whole slide", self.slide),
        }[size]
        stated = size == "slide" and self.model_microns
        options = {"model_microns": self.model_microns} if stated else {}
        model = self.models.trained("screening", folder)
        return Job(name, Call("screen", [model, images], options))

    def adapt(self, size: str, _: Path) -> Job:
        others = self.labels or drawn_cells(self.work, self.count, seed=1)
        labels = some_cells(self.work, others, self.count if size == "large" else self._few())
        count = len(list((labels / "images").iterdir()))
        return Job(
            f"{count:,} labels", Call("adapt", [self.model(), labels], {"patients": "other"})
        )

    def audit(self, size: str, _: Path) -> Job:
        data = drawn_cells(self.work, 10 * self.count) if size == "large" else self._cells()
        return Job(data.name, Call("audit", [data], {}))

    def compare(self, size: str, scratch: Path) -> Job:
        runs, rows = (7, self.count) if size == "large" else (2, self._few())
        copies = rival_runs(self.model(), runs, rows, Path(tempfile.mkdtemp(dir=scratch)))
        return Job(f"{runs} runs of {rows:,} rows", Call("compare", copies, {}))

    def offers(self, command: str, way: str) -> bool:
        """0.3.0 has no `adapt`, and in Python only `load`."""
        function = {"pipeline": "train", "predict": "load"}.get(command, command)
        return function in self.models.checkout.api or (way == "shell" and command != "adapt")


Timer = Callable[[Path], Cost]


def _from_shell(jobs: Jobs, job: Job, scratch: Path) -> Cost:
    cost = jobs.models.checkout.run(*job.call.words(), "--out", scratch / "out")
    if job.keep and not job.keep.exists():  # The other commands then need not train it.
        job.keep.parent.mkdir(parents=True, exist_ok=True)
        shutil.move(scratch / "out", job.keep)
    return cost


def _shortened(call: Call) -> Call:
    """To warm a process up, one epoch of each stage is enough."""
    epochs = {f"{stage}.epochs": "1" for stage in ("gan", "segmenter", "classifier")}
    return call._replace(options={**call.options, **epochs}) if call.command == "pipeline" else call


def _take_turns(timers: Mapping[str, Timer], rounds: int, work: Path) -> dict[str, list[Cost]]:
    costs: dict[str, list[Cost]] = {name: [] for name in timers}
    for _ in range(rounds):
        for name, timer in timers.items():
            with tempfile.TemporaryDirectory(dir=work) as scratch:
                costs[name].append(timer(Path(scratch)))
        if sum(cost.seconds for each in costs.values() for cost in each) > LONG_ENOUGH:
            break
    return costs


def _print(start: Sequence[str], costs: Mapping[str, list[Cost]]) -> None:
    """Medians. The ratios are to the first contender."""
    medians = [Cost(*map(statistics.median, zip(*each, strict=True))) for each in costs.values()]
    first = medians[0]
    for (name, rounds), cost in zip(costs.items(), medians, strict=True):
        ratios = [
            f"{cost.seconds / first.seconds:.2f}",
            f"{cost.cpu_seconds / first.cpu_seconds:.2f}",
        ]
        figures = [*(f"{value:.2f}" for value in cost), *(["", ""] if cost is first else ratios)]
        print("|", " | ".join([*start, name, *figures, str(len(rounds))]), "|", flush=True)


def suits_plain_script(run: Path) -> bool:
    saved = read_json(run / "model/model.json")
    return bool(saved["segmenter"]) and len(saved["classifiers"]) == 1 and not saved.get("close_up")


def time_row(
    contenders: Mapping[str, Jobs], command: str, form: str | None, size: str, way: str, rounds: int
) -> None:
    """The first contender is this checkout. `form` is that of the model, for `predict`."""
    own, timers, inputs = next(iter(contenders.values())), dict[str, Timer](), []
    with tempfile.TemporaryDirectory(dir=own.work) as scratch:
        for name, jobs in contenders.items():
            if not jobs.offers(command, way):
                continue
            make = partial(jobs.predict, form=form) if form else getattr(jobs, command)
            inputs.append(job := make(size, Path(scratch)))
            if way == "shell":
                timers[name] = partial(_from_shell, jobs, job)
            else:
                first = _shortened(make("small", Path(scratch)).call)
                timers[name] = partial(jobs.models.checkout.run_warm, first, job.call)
        if (form, way) == ("default", "shell") and suits_plain_script(own.model()):
            script = HERE / "plain_prediction.py", *inputs[0].call.inputs
            timers["plain script"] = partial(own.models.checkout.run, *script)
        title = f"`{command}`, {form}" if form else f"`{command}`"
        _print([title, inputs[0].input, way], _take_turns(timers, rounds, own.work))
