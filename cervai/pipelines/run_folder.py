"""The run folder: whose it is, and whether it is finished."""

import hashlib
from collections.abc import Iterator
from dataclasses import dataclass
from pathlib import Path
from typing import Any

import pandas as pd

from cervai.config.recipes import BEFORE_FORMAT_4, dump_settings, load_settings
from cervai.config.settings import Settings
from cervai.errors import InputError
from cervai.files import csv_text, read_json, read_result_csv, write_json, write_text
from cervai.outputs import remove

FORMAT = 4
STATE = "run.json"
OWN_FOLDERS = ("stages", "demo-cells")
RESULTS = (
    "model",
    "folds",
    "figures",
    "gan",
    "seen",
    "wandb",
    *(
        f"{name}.csv"
        for name in ("segmentation", "finding", "fields", "cases", "lesions", "ungraded", "errors")
    ),
)


def _digest(content: bytes) -> str:
    return hashlib.sha256(content).hexdigest()


def _differences(
    old: dict[str, Any], new: dict[str, Any], defaults: dict[str, Any], prefix: str = ""
) -> Iterator[str]:
    """A setting that a run of an earlier format lacks was as in `defaults`."""
    for name, value in new.items():
        was: Any = old.get(name, defaults.get(name))
        if isinstance(value, dict) and not prefix:
            yield from _differences(was, value, defaults[name], f"{name}.")
        elif was != value:
            yield f"{prefix}{name} was {was}, and is now {value}"


def _data_settings(settings: Settings) -> dict[str, Any]:
    """Those that shape a model without changing the dataset's rows."""
    return settings.data.model_dump(include={"microns", "crop"})


@dataclass(frozen=True)
class RunFolder:
    path: Path

    def state(self) -> dict[str, Any] | None:
        if not (self.path / STATE).is_file():
            return None
        state = read_json(self.path / STATE)
        if not isinstance(state, dict) or not isinstance(state.get("format"), int):
            raise InputError(f"{self.path / STATE} is not cervai's. Give a run's own folder.")
        if state["format"] > FORMAT:
            raise InputError(f"{self.path} was made by a newer cervai. Upgrade cervai.")
        return state

    def require_free(self) -> None:
        """Refuse a folder of files that no run wrote."""
        if self.path.is_dir() and self.state() is None:
            names = {entry.name for entry in self.path.iterdir() if not entry.name.startswith(".")}
            if foreign := names - set(OWN_FOLDERS):
                raise InputError(
                    f"{self.path} already holds other files, such as {min(foreign)}. "
                    "Give --out a new or empty folder."
                )

    def holds_finished(self, settings: Settings, data_key: str) -> bool:
        """Whether this very run is already done here. A different one is an error."""
        self.require_free()
        state = self.state()
        if state is None:
            return False
        split = self.path / "split.csv"
        edited = split.exists() and _digest(split.read_bytes()) not in state["splits"]
        if edited and (settings.split is None or not split.samefile(settings.split)):
            raise InputError(f"{split} was edited. To use it, add --split {split} and a new --out.")
        if not state["finished"]:
            return False
        defaults = load_settings(overrides=BEFORE_FORMAT_4).recipe()
        changes = list(_differences(state["recipe"], settings.recipe(), defaults))
        was = self._data_settings(state)
        changes += _differences(was, _data_settings(settings), {}, "data.")
        if changes or state["data"] != data_key:
            raise InputError(
                f"{self.path} holds a different finished run: "
                f"{changes[0] if changes else 'its data, split or starting weights differ'}. "
                f"Give another --out. To see that run again, give only --config "
                f"{self.path / 'config.yaml'}."
            )
        return True

    def _data_settings(self, state: dict[str, Any]) -> dict[str, Any]:
        if "data_settings" in state:
            return state["data_settings"]
        return _data_settings(load_settings(str(self.path / "config.yaml")))  # Before format 4.

    def begin(self, settings: Settings, data_key: str, split: pd.DataFrame) -> None:
        text = csv_text(split)
        # Earlier digests stay, so that a kill between the next two writes is not taken for an edit.
        splits = [*(self.state() or {}).get("splits", []), _digest(text.encode())]
        state = {
            "format": FORMAT,
            "finished": False,
            "data": data_key,
            "data_settings": _data_settings(settings),
            "splits": sorted(set(splits)),
        }
        write_json(self.path / STATE, state | {"recipe": settings.recipe()})
        write_text(self.path / "split.csv", text)
        write_text(self.path / "config.yaml", dump_settings(settings))
        for name in RESULTS:
            remove(self.path / name)

    def finish(self) -> None:
        write_json(self.path / STATE, read_json(self.path / STATE) | {"finished": True})

    @property
    def finished(self) -> bool:
        return bool((self.state() or {}).get("finished"))

    def metrics(self) -> dict[str, Any]:
        return read_json(self.path / "metrics.json")

    def table(self, name: str) -> pd.DataFrame:
        return read_result_csv(self.path / name)
