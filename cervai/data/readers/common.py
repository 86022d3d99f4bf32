"""What the readers share."""

from collections.abc import Callable, Iterable, Iterator, Mapping, Sized
from dataclasses import dataclass, field
from functools import cached_property
from pathlib import Path, PurePosixPath

from cervai.data.labels import plain
from cervai.data.listing import is_image
from cervai.data.options import DataOptions
from cervai.data.pairing import find_masks
from cervai.data.table import SampleTable
from cervai.errors import InputError

COLUMN_SETTINGS = ("image_column", "label_column", "x_column", "y_column")


@dataclass(frozen=True)
class Source:
    """A folder, listed once for all the readers that try it.

    `taken` has, under a table's name, the files that its reader accounts for without a row.
    """

    root: Path
    files: list[PurePosixPath]
    options: DataOptions
    taken: dict[str, set[str]] = field(default_factory=dict)

    def take(self, name: str, files: Iterable[PurePosixPath | str]) -> None:
        self.taken.setdefault(name, set()).update(map(str, files))

    def with_suffix(self, *suffixes: str) -> list[PurePosixPath]:
        return [path for path in self.files if path.suffix.lower() in suffixes]

    @cached_property
    def masks(self) -> list[PurePosixPath]:
        return sorted(find_masks(self.files), key=str)

    @cached_property
    def images(self) -> list[PurePosixPath]:
        """Without masks, by their names or by lying in the folder `data.masks`."""
        found = set(self.masks)
        images = [path for path in self.files if is_image(path) and path not in found]
        if self.options.masks is None:
            return images
        root, masks = self.root.resolve(), self.options.masks.resolve()
        return [path for path in images if not (root / path).is_relative_to(masks)]

    def in_class_folders(self, names: Mapping[str, str]) -> Iterator[tuple[PurePosixPath, str]]:
        """Each image below a folder whose plain name is in `names`, with that name's class."""
        classes: dict[PurePosixPath, str | None] = {}
        for path in self.images:
            if path.parent not in classes:
                folders = (self.root.resolve().name, *path.parent.parts)
                found = (names[name] for part in folders[::-1] if (name := plain(part)) in names)
                classes[path.parent] = next(found, None)
            if label := classes[path.parent]:
                yield path, label

    def by_lower_case(self) -> dict[str, str]:
        return {str(path).lower(): str(path) for path in self.files}


# A reader answers None when the folder is not in its layout.
Reader = Callable[[Source], SampleTable | None]


def mostly(matching: Sized, found: Sized) -> bool:
    """A laboratory's own folders may hold a few names like a public dataset's, by chance."""
    return len(matching) > 0.9 * len(found)


def compare_counts(table: SampleTable, published: Mapping[str, int]) -> SampleTable:
    found = table.rows["label"].value_counts()
    differences = [
        f"{name} {found.get(name, 0):,} of {count:,}"
        for name, count in published.items()
        if found.get(name, 0) != count
    ]
    if not differences:
        return table
    verdict = "is partial" if len(table.rows) < sum(published.values()) else "differs"
    return table.with_note(
        f"This copy {verdict}: it has {len(table.rows):,} {table.unit}, and the published set has "
        f"{sum(published.values()):,} ({'; '.join(differences)})."
    )


def refuse_settings(options: DataOptions, names: Iterable[str], why: str) -> None:
    for name in names:
        if getattr(options, name) != DataOptions.model_fields[name].default:
            raise InputError(f"data.{name} {why}.")
