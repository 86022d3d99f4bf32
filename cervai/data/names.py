"""What a dataset is called."""

from pathlib import Path

# A table with any other `name` is the user's own, and is named after its layout.
PUBLISHED = ("Herlev", "SIPaKMeD", "CRIC", "Mendeley LBC", "Intel & MobileODT", "Synthetic demo")
_SAYS_NOTHING = ("", "manifest", "labels", "data", "dataset", "metadata", "slides", "diagnoses")


def own_name(folder: Path, sheet: str) -> str:
    """The sheet's name or, if there is none or any dataset's could have it, the folder's."""
    stem = Path(sheet).stem
    name = folder.resolve().name if stem.lower() in _SAYS_NOTHING else stem
    return name.encode(errors="backslashreplace").decode()  # It need not be valid text.
