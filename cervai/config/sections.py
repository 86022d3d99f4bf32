"""What the sections of the settings share."""

from collections.abc import Collection
from typing import Annotated, Any, Literal

from pydantic import BeforeValidator, Field, PositiveInt

from cervai.components import Component
from cervai.options import Options


def _several(value: Any) -> Any:
    if isinstance(value, str):
        return [part.strip() for part in value.split(",")]
    return value if isinstance(value, list | tuple) else [] if value is None else [value]


Callbacks = Annotated[tuple[Component, ...], BeforeValidator(_several)]
Loggers = Annotated[
    tuple[Literal["csv", "tensorboard"] | Component, ...], BeforeValidator(_several)
]


class Section(Options):
    def picked(self, *names: str) -> dict[str, Any]:
        return {name: getattr(self, name) for name in names}

    def recipe(self, exclude: Collection[str] = ()) -> dict[str, Any]:
        """As JSON. A user's own part stands as its name and a hash of its code and arguments."""
        values = self.model_dump(mode="json", exclude=set(exclude))
        for name in values:
            if isinstance(value := getattr(self, name), Component):
                values[name] = f"{value.class_path} (code {value.code_and_files})"
            elif name == "callbacks":
                values[name] = [f"{each.class_path} (code {each.code})" for each in value]
        return values


class Training(Section):
    epochs: PositiveInt
    """Passes over the training set."""
    step_budget: PositiveInt | None
    """Shorten training on a large dataset: end with the epoch that reaches this many batches."""
    epoch_steps: PositiveInt | None = None
    """Cut each epoch to this many batches, for a trial."""
    batch_size: int = Field(ge=2)
    """Samples in a batch, over all devices together."""
    optimizer: Component | None = None
    """Your optimiser's class, in place of AdamW."""
    callbacks: Callbacks = ()
    """Lightning callbacks for this stage alone."""
