"""Finding the public datasets in the folder that the user gives."""

from pathlib import Path

from cervai.data.readers import read_table
from cervai.errors import InputError
from cervai.store import key_of

# Each folder's name under `cervai download`, and the name that its reader gives the dataset.
TITLES = {
    "herlev": "Herlev",
    "sipakmed": "SIPaKMeD",
    "cric": "CRIC",
    "mendeley": "Mendeley LBC",
    "annocerv": "AnnoCerv",
}


def _known_as(text: str) -> str | None:
    letters = "".join(filter(str.isalnum, text.casefold()))
    spellings = {name: (name, title.casefold().replace(" ", "")) for name, title in TITLES.items()}
    return next((name for name in TITLES if letters in spellings[name]), None)


def find_datasets(folder: Path) -> dict[str, Path]:
    """Its subfolders by their names, or else the folder itself by its name or its layout."""
    if not folder.is_dir():
        raise InputError(f"There is no folder {folder}. Give the one that holds the datasets.")
    found: dict[str, Path] = {}
    for path in sorted(folder.iterdir()):
        if path.is_dir() and (name := _known_as(path.name)):
            if name in found:
                raise InputError(f"Both {found[name]} and {path} are {TITLES[name]}. Keep one.")
            found[name] = path.resolve()
    if found:
        return found
    remedy = (
        f"{folder} holds none of the papers' datasets. Give the folder of one, or a folder with "
        f"subfolders named {', '.join(TITLES)}."
    )
    try:
        name = _known_as(folder.resolve().name) or _known_as(read_table(folder).name)
    except InputError as error:
        raise InputError(f"{remedy}\nIt cannot be read as one dataset either: {error}") from error
    if name is None:
        raise InputError(remedy)
    return {name: folder.resolve()}


def listing_key(folder: Path) -> str:
    """Changes when a file is added, removed or changes its size, but not when the folder moves."""
    sizes = {path.relative_to(folder): path.stat().st_size for path in _files(folder)}
    return key_of(sorted((path.as_posix(), size) for path, size in sizes.items()))


def _files(folder: Path) -> list[Path]:
    shown = [path for path in folder.iterdir() if not path.name.startswith(".")]
    below = [file for path in shown if path.is_dir() for file in _files(path)]
    return [*filter(Path.is_file, shown), *below]
