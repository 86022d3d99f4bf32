"""`cervai download`: the public datasets, their terms, and where they are."""

import errno
import zipfile
from collections.abc import Mapping
from dataclasses import dataclass
from pathlib import Path

import pooch
import py7zr

from cervai.console import say
from cervai.data.readers import read_table, sipakmed
from cervai.errors import InputError
from cervai.files import is_disk_full
from cervai.outputs import remove, staged

TIMEOUT_SECONDS = 60


@dataclass(frozen=True)
class Listing:
    """`archives` are direct addresses. Without them, `page` says where to go."""

    citation: str
    terms: str
    archives: tuple[str, ...] = ()
    page: str = ""


CATALOGUE = {
    "herlev": Listing(
        'Jantzen, Norup, Dounias, Bjerregaard, "Pap-smear benchmark data for pattern '
        'classification", NiSIS 2005',
        "No licence is stated; cite the paper. 85 MB",
        ("http://mde-lab.aegean.gr/images/stories/docs/smear2005.zip",),
    ),
    "sipakmed": Listing(
        "Plissiti, Dimitrakopoulos, Sfikas, Nikou, Krikoni, Charchanti, SIPaKMeD, ICIP 2018",
        "For experimental use, with citation. 5.2 GB",
        tuple(f"https://www.cs.uoi.gr/~marina/SIPAKMED/im_{name}.7z" for name in sipakmed.COUNTS),
    ),
    "cric": Listing(
        "Rezende et al., Scientific Data 8:151, 2021",
        "CC BY 4.0",
        page="https://doi.org/10.6084/m9.figshare.c.4960286.v2 (with classifications.csv)",
    ),
    "mendeley": Listing(
        "Hussain et al., Data in Brief 30:105589, 2020",
        "CC BY 4.0",
        page="https://data.mendeley.com/datasets/zddtpgzv63/4",
    ),
    "mobileodt": Listing(
        "Intel & MobileODT Cervical Cancer Screening, Kaggle",
        "The competition's rules, accepted with a Kaggle account",
        page="https://www.kaggle.com/c/intel-mobileodt-cervical-cancer-screening/data",
    ),
    "annocerv": Listing(
        "The AnnoCerv dataset",
        "CC BY 4.0",
        page="https://github.com/iclx/AnnoCerv (then write a manifest for it)",
    ),
}


def download(
    name: str, out: Path | None = None, catalogue: Mapping[str, Listing] = CATALOGUE
) -> None:
    name = name.lower()
    if name not in catalogue:
        raise InputError(f"There is no dataset {name!r}. Choose from: {', '.join(catalogue)}.")
    entry, out = catalogue[name], (out or Path("datasets") / name).resolve()
    say(f"Terms: {entry.terms}.\nCite: {entry.citation}.")
    if not entry.archives:
        say(f"It has no direct address. Get it from {entry.page}, and give its folder as --data.")
        return
    # Whole archives stay here until all are unpacked, so a broken download loses only one.
    shelf = out / ".archives"
    archives = {address: shelf / address.rpartition("/")[2] for address in entry.archives}
    interrupted_at_the_end = all(archive.exists() for archive in archives.values())
    try:
        with staged(out, replace=interrupted_at_the_end) as work:
            for fragment in set(shelf.glob("*")) - set(archives.values()):
                remove(fragment)
            for address, archive in archives.items():
                _fetch(address, archive)
            for archive in archives.values():
                _unpack(archive, work)
    except OSError as error:
        if not is_disk_full(error):
            raise
        raise InputError(
            f"The disk that holds {out} is full. Make room, and give the same command again. "
            "The archives that arrived whole are kept."
        ) from error
    remove(shelf)
    table = read_table(out)
    say("\n  ".join([table.describe(), *table.notes, f"Train on it with --data {out}"]))


def _fetch(address: str, archive: Path) -> None:
    if archive.exists():
        say(f"{archive.name} is already fetched")
        return
    say(f"Fetching {address}")
    pooch.get_logger().setLevel("WARNING")
    downloader = pooch.HTTPDownloader(progressbar=True, timeout=TIMEOUT_SECONDS)
    try:
        # The publishers give no checksums. The archives' own CRCs and the counts are checked.
        pooch.retrieve(address, None, archive.name, archive.parent, None, downloader)
    except OSError as error:
        if is_disk_full(error):
            raise
        raise InputError(
            f"{address} could not be fetched ({error}). Try again, or fetch and unpack it by hand."
        ) from error


def _unpack(archive: Path, folder: Path) -> None:
    try:
        with (py7zr.SevenZipFile if archive.suffix == ".7z" else zipfile.ZipFile)(
            archive
        ) as opened:
            opened.extractall(folder)
    except Exception as error:  # Each decoder has its own, and a bad offset gives EINVAL.
        from_system = isinstance(error, OSError) and error.errno not in (None, errno.EINVAL)
        if from_system or isinstance(error, MemoryError):
            raise
        archive.unlink()
        raise InputError(f"{archive.name} arrived damaged ({error}). Try again.") from error
