"""Taking a file's or folder's name apart into the ids that it holds."""

import re
from collections.abc import Iterable
from functools import lru_cache
from typing import NamedTuple

from cervai.data.grouping.clues import Kind
from cervai.data.labels import bethesda_rank, plain
from cervai.data.sheets import ROLES

_WORDS: dict[Kind | None, str] = {
    Kind.PATIENT: "patient|patiente|paciente|paziente|pat|pt|subject|subj|sub|participant|donor|"
    "person|woman|mrn|pid",
    Kind.CASE: "case|caso|fall|accession|acc|specimen|sample",
    Kind.SLIDE: "slide|wsi|smear|lamina|lame",
    Kind.FIELD: "image|img|im|dsc[nf]?|pxl|photo|picture|pic|snap|capture|frame|field|fov|roi|"
    "region|tile|patch|crop|cell|nucleus|scan",
    Kind.BATCH: "hospital|hosp|clinic|site|cent(?:er|re)|lab|laboratory|batch|cohort|arm|group|"
    "scanner|microscope|camera|part|set|run|export|visit|session|day|week|round|exam",
    None: "class|type|grade|label|fold|split|stain|level|version|plane",
}
_ANY_WORD = "|".join(_WORDS.values())
_KINDS = {kind: re.compile(words) for kind, words in _WORDS.items()}
_CLASS_WORDS = (
    r"(?:ab)?normal|benign|malignant|positive|negative|healthy|cancer|low|high|mild|light|moderate|"
    r"severe|dysplas[a-z]+|carcinoma(?:[ _]in[ _]situ)?|cin[ _-]?(?:[123]|i+)|asc[ _-]?(?:us|h)|"
    r"agc|ais|parabasal|koilocyt[a-z]+|dyskerato[a-z]+|metaplas[a-z]+|superfici[ae]l|intermediate|"
    r"columnar|nilm|[lh]sil|scc|nl"
)
_VIEWS = "aceto|acetic|iodine|lugol|green|saline"
# One of the ways in which a cervix is photographed at a visit.
VIEW = re.compile(rf"(?<![^\W\d_])({_VIEWS})(?![^\W\d_])")
_NO_ID = (
    rf"(?:{_ANY_WORD}|dataset|data|file|control)s?|{'|'.join(ROLES)}|raw|cropped|all|new|old|left|"
    rf"right|top|bottom|{_VIEWS}|pap|lbc|thinprep|surepath|ome|"
    r"jpe?g|png|bmp|tiff?|\d{1,3}x|[xyz][=-]?\d+(?=[ _,-]*[xyzwh][=-]?\d)|\d\d[.:]\d\d[.:]\d\d"
)
YEAR, _MONTH, _DAY = r"(?:19|20)\d\d", "(?:0[1-9]|1[0-2])", r"[0-3]\d"
DATE = rf"{YEAR}(?:{_MONTH}|[-_.]{_MONTH}[-_.]){_DAY}|{_DAY}[-.]{_DAY}[-.]{YEAR}"
_START, _END = r"(?<![^\W\d_])", r"(?![^\W_])"
_WHO = "|".join(_WORDS[kind] for kind in (Kind.PATIENT, Kind.CASE, Kind.SLIDE))
# Any word may have a number or a letter, as in slideA. Only some take a name, as in case_anna.
_NUMBER = r"[ _#-]*(?:(?:id|no|nr)[ _.-]*)?\d+(?:-\d{3,})?|(?:[ _-]|(?<!im))[a-g](?![^\W_])"
_NAME = r"[ _#-]*(?:(?:id|no|nr)[ _.-]*)?[a-z]{0,3}\d+(?:-\d{3,})?|[ _-][^\W_]+"
_LETTER = rf"(?<=[a-z]{{5}})[a-rt-z]{_END}"  # As in patientK, but not path or slides.
_PART = re.compile(
    rf"(?P<whole>(?:[0-9a-f]{{8}}(?:-[0-9a-f]{{4}}){{3}}-[0-9a-f]{{12}}|{DATE}){_END})"
    r"|(?P<herlev>\d{6,})-\d{6,}-\d{3}"
    r"|(?P<tcga>tcga-\w\w-\w{4})"
    rf"|{_START}(?P<who>{_WHO})(?![ _-](?:{_NO_ID}){_END})(?:{_NAME}|{_LETTER})"
    rf"|{_START}(?P<word>{_ANY_WORD})(?![ _-](?:{_NO_ID}|{DATE}){_END})(?:{_NUMBER})"
    r"|(?<![^\W_])(?P<p>p[_-]?\d{1,6})(?!\d)(?![0-9a-f]{5})"
    rf"|(?:{_NO_ID}){_END}"
    # Accession numbers such as S21-0412; then ids with a known word or counter glued on.
    r"|(?P<other>[a-z]{1,3}\d{0,4}-\d{3,}(?![^\W_])"
    rf"|(?![0-9a-f]{{8,}}{_END})"
    rf"[a-z]*\d+(?=(?:{_NO_ID})\d*{_END}|(?:[a-z]\d{{1,3}}){{1,2}}{_END}|[a-z]{_END})"
    r"|[^\W_]+)"
)
_FOUND: dict[str | None, Kind] = {
    "p": Kind.PATIENT,
    "tcga": Kind.PATIENT,
    "herlev": Kind.SLIDE,
    "whole": Kind.UNNAMED,
    "other": Kind.UNNAMED,
}


class Part(NamedTuple):
    """`tail` is what follows it in the name."""

    kind: Kind
    text: str
    tail: str = ""


def names_a_class(name: str) -> bool:
    known = bethesda_rank(name) is not None
    return known or bool(re.fullmatch(rf"(?:(?:{_CLASS_WORDS})[ _-]*)+", name.casefold()))


def class_names(labels: Iterable[str]) -> re.Pattern[str]:
    """Finds the classes in a name. Numbers and letters as labels could as well be ids."""
    own = sorted((name.casefold() for name in labels if len(plain(name)) > 1), key=len)
    spelled = [re.escape(name) for name in reversed(own) if not name.isdigit()]
    return re.compile(rf"(?<![^\W_])(?:{'|'.join([*spelled, _CLASS_WORDS])})(?![^\W\d_])")


@lru_cache(maxsize=4096)
def _kind_of(word: str) -> Kind | None:
    return next(kind for kind, words in _KINDS.items() if words.fullmatch(word))


def parts_of(name: str) -> list[Part]:
    """The possible ids in a lower-case name, in their order."""
    parts = []
    for match in _PART.finditer(name):
        word = match["who"] or match["word"]
        kind = _kind_of(word) if word else _FOUND.get(match.lastgroup)
        if kind:
            parts.append(Part(kind, match["herlev"] or match[0], name[match.end() :]))
    return parts
