"""From a table's row to a job: its recipe, and a folder named after all that shapes its result."""

from collections.abc import Mapping
from dataclasses import dataclass, field
from pathlib import Path
from typing import Any, Self

import yaml

from cervai import __version__
from cervai.config.recipes import PATHS, find_recipe, given_keys, load_settings
from cervai.config.settings import Settings
from cervai.errors import InputError
from cervai.files import require_outside, write_text
from cervai.store import REVISION, key_of
from reproduce.datasets import find_datasets, listing_key
from reproduce.table import Row

SIZES = Path(__file__).with_name("sizes")
FINISHED = "finished.json"


@dataclass(frozen=True)
class Job:
    """Rows that ask for the same run get equal jobs."""

    folder: Path
    work: str = field(compare=False)
    arguments: Mapping[str, Any] = field(compare=False)
    pipeline: str = field(compare=False)
    recipe: Path = field(compare=False)
    settings: Settings = field(compare=False)
    log: Path = field(compare=False)

    @property
    def finished(self) -> bool:
        return (self.folder / FINISHED).is_file()

    @property
    def broke_off(self) -> bool:
        return self.log.exists() and not self.finished


@dataclass(frozen=True)
class Planner:
    """`extra` are settings for every run, and `listings` each dataset's `listing_key`."""

    config: str
    sizes: Mapping[str, Mapping[str, Any]]
    datasets: Mapping[str, Path]
    listings: Mapping[str, str]
    out: Path
    store: Path
    extra: Mapping[str, str]

    @classmethod
    def of(
        cls, data: Path, config: str, out: Path, store: Path | None, extra: Mapping[str, str]
    ) -> Self:
        given_keys(extra)  # Refuses a wrong key.
        sizes = yaml.safe_load(find_recipe(config, SIZES).read_text(encoding="utf-8"))
        datasets = find_datasets(data.expanduser())
        out = out.expanduser().absolute()
        store = store.expanduser().absolute() if store else out / "stages"
        for folder in datasets.values():
            require_outside(out, folder)
            require_outside(store, folder)
        listings = {name: listing_key(folder) for name, folder in datasets.items()}
        return cls(config, sizes, datasets, listings, out, store, extra)

    def absent(self, row: Row) -> list[str]:
        return [name for name in row.datasets if name not in self.datasets]

    def job(self, row: Row) -> Job:
        if row.size not in self.sizes:
            raise InputError(f"The sizes in {self.config} have no entry {row.size}. Add one.")
        values = dict(self.sizes[row.size] or {})
        work = values.pop("work", row.work)
        values |= {"wandb.mode": "disabled", **row.settings, **self.extra}
        values |= {"data.path": str(self.datasets[row.dataset]), "store": str(self.store)}
        if row.masks_from:
            values["segmenter.data"] = str(self.datasets[row.masks_from])
        # As a recipe and not as flags, which a run refuses if it has no use for them.
        recipe = self.out / "recipes" / f"{key_of(values)}.yaml"
        write_text(recipe, yaml.safe_dump(values, sort_keys=False))
        settings = load_settings(str(recipe), pipeline=row.pipeline)

        data = [settings.data.model_dump(mode="json", exclude={"path"})]
        data += [{name: self.listings[name] for name in row.datasets}]
        # The recipe leaves out the paths of given splits, models and weights.
        paths = {
            key: value for key, value in self.extra.items() if given_keys({key: value})[0] in PATHS
        }
        code = [__version__, REVISION]
        key = key_of([code, work, row.arguments, row.pipeline, settings.recipe(), data, paths])
        name = f"{row.dataset}-{row.size}-{row.pipeline}-{key[:8]}"
        folder, log = self.out / "runs" / name, self.out / "logs" / f"{name}.log"
        return Job(folder, work, row.arguments, row.pipeline, recipe, settings, log)
