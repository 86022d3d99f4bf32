"""What `cervai review` does to a folder of results. The page itself is in `cervai.review`."""

from dataclasses import replace
from pathlib import Path

from filelock import BaseFileLock, FileLock

from cervai.commands.reviewing.labels import write_labels
from cervai.commands.reviewing.marks import write_marks
from cervai.commands.reviewing.sign_offs import write_sign_offs
from cervai.errors import InputError
from cervai.fingerprint import sha256_of
from cervai.inference.catalogue import SCREEN, Catalogue
from cervai.inference.decisions import Decisions
from cervai.inference.screened import Screened, write_record


def outputs_lock(results: Screened) -> BaseFileLock:
    """Held by whoever writes the tables and the report, which `screen` and the page both do."""
    return FileLock(results.store / "outputs.lock")


def write_decided(catalogue: Catalogue, decisions: Decisions) -> None:
    """Bring every file that shows decisions up to date. The caller holds `outputs_lock`."""
    if not decisions.revision:
        return
    pictures = catalogue.pictures(sorted(decisions.touched)).values()
    decided = [(picture, decisions.of(picture)) for picture in pictures]
    write_labels(catalogue, decided)
    if decisions.has_sign_offs:
        write_sign_offs(catalogue, decisions)
    if catalogue.scheme.command == SCREEN:
        for picture, cells in decided:
            write_marks(catalogue, picture, cells)


def relocate(catalogue: Catalogue, images: Path | None, model: Path | None) -> None:
    """Record where the images or the model are now."""
    results = catalogue.results
    origin = results.origin
    if images:
        pictures = catalogue.pictures(entry.images[0] for entry in catalogue.entries).values()
        files = [each.path for each in pictures if each.path.is_relative_to(origin.images)]
        names = [file.relative_to(origin.images) for file in files]
        if names and not any((images / name).exists() for name in names):
            raise InputError(f"{images} does not hold {names[0]}. Give --images its folder.")
        origin = replace(origin, images=str(images.resolve()))
    if model:
        from cervai.inference.folder import DESCRIPTION, find_model  # It imports torch.

        folder = find_model(model)
        if sha256_of(folder / DESCRIPTION) != origin.model_key:
            raise InputError(f"{model} did not make these results. Give a copy of {origin.model}.")
        origin = replace(origin, model=str(folder.resolve()))
    if origin != results.origin:
        write_record(results.origin_path, origin)
