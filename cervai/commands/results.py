"""What the commands give back in Python."""

import os
from collections.abc import Collection
from dataclasses import dataclass
from functools import cached_property
from pathlib import Path
from typing import TYPE_CHECKING, Any

import pandas as pd

from cervai.data.left_out import ERRORS, LeftOut
from cervai.files import read_json, read_result_csv
from cervai.reporting.wording import score_lines
from cervai.startup import without_collecting

if TYPE_CHECKING:
    from cervai.inference.model import Model

PathLike = str | os.PathLike[str]


@dataclass(frozen=True, repr=False)
class Results:
    """A command's `out` folder. It stands for its path wherever one is asked for."""

    path: Path
    """The folder."""

    def __post_init__(self) -> None:
        object.__setattr__(self, "path", Path(self.path).expanduser())

    def __fspath__(self) -> str:
        return str(self.path)

    def __repr__(self) -> str:
        return f"{type(self).__name__}({str(self.path)!r})"

    def table(self, name: str) -> pd.DataFrame:
        """One of its CSV files, such as `table("cells")`."""
        return read_result_csv(self.path / f"{name.removesuffix('.csv')}.csv")

    @property
    def predictions(self) -> pd.DataFrame:
        """The rows of `predictions.csv`. In a run, they are the test rows."""
        return self.table("predictions")

    @property
    def errors(self) -> pd.DataFrame:
        """The inputs that were left out, in the column `image`, and why, in `error`."""
        listed = (self.path / ERRORS).exists()
        return self.table(ERRORS) if listed else pd.DataFrame(columns=LeftOut._fields)


@dataclass(frozen=True, repr=False)
class Evaluation(Results):
    """Results that were scored against labels, as `cervai.evaluate` gives them."""

    @property
    def metrics(self) -> dict[str, Any]:
        """The contents of `metrics.json`. A score has a `value`, and `low` and `high` bounds."""
        return read_json(self.path / "metrics.json")

    def __repr__(self) -> str:
        name, score = score_lines(self.metrics, headline=True)[0]
        return f"{super().__repr__()[:-1]}, {name.lower()} {score})"


@dataclass(frozen=True, repr=False)
class Run(Evaluation):
    """A finished run, as `cervai.train` gives it. `cervai.Run(folder)` opens an earlier one.

    Args:
        path: The run's folder.
        trust: For a network of your own, the modules that the model may import.
    """

    trust: Collection[str] = ()

    @cached_property
    def model(self) -> "Model":
        """The trained model. With several folds or seeds, it is the first one's."""
        return opened(self.path, self.trust)


class Runs(dict[str, Run]):
    """The runs of several variants, as a dict from each variant's name to its `Run`."""

    def __repr__(self) -> str:
        return f"Runs({', '.join(self)})"


@without_collecting()
def opened(model: "PathLike | Model", trust: str | Collection[str] = ()) -> "Model":
    from cervai.inference.folder import load_model
    from cervai.inference.model import Model

    if isinstance(model, Run | Model):
        return model.model if isinstance(model, Run) else model
    return load_model(Path(model).expanduser(), trusted(trust))


def trusted(trust: str | Collection[str]) -> list[str]:
    return [name.strip() for name in trust.split(",")] if isinstance(trust, str) else list(trust)
