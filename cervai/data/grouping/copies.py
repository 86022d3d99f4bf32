"""The marks that augmentation tools and file managers leave in the names of copies."""

import re

_CHANGE = (
    r"(?:aug(?:mented|mentation)?|[hv]?flip(?:ped)?(?:[_-]?(?:lr|ud|[hvxy]|horizontal|vertical))?|"
    r"mirror(?:ed)?|rot(?:ated?|ation)?|r(?=90|180|270)|transposed?|zoom(?:ed)?|shift(?:ed)?|"
    r"shear(?:ed)?|scaled|resized|blur(?:red)?|nois[ey]|bright(?:ness)?|contrast|jitter|elastic|"
    r"gamma|clahe|copy|copie|copia|kopie|duplicate|edited|orig(?:inal)?)"
)
_AMOUNT = r"(?:[ _-]{0,2}\(?\d+(?:\.\d+)?(?:deg)?\)?)?"
_PICTURE = r"(?:jpe?g|png|bmp|tiff?|webp)"
_MARKS = re.compile(
    rf"(?:[_.]{_PICTURE})?\.rf\.[0-9a-z]+$"  # Roboflow
    rf"|^.*?_original_(?=.*\.{_PICTURE}_)|\.{_PICTURE}_[0-9a-f-]{{36}}$"  # Augmentor
    rf"|(?:[ _.-]{{1,3}}\(?|(?<=\d)){_CHANGE}(?![a-z]){_AMOUNT}\)?"
    rf"|^(?:copy of |{_CHANGE}\d*[ _-])+"
)
_FOLDER = re.compile(rf"{_CHANGE}s?{_AMOUNT}(?:[ _-](?:images|data))?")


def source_of(stem: str) -> str:
    """A lower-case file name, as it was before it was copied."""
    return _MARKS.sub("", stem) or stem


def holds_copies(folder: str) -> bool:
    return bool(_FOLDER.fullmatch(folder))
