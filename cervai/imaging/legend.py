"""What the codes of a dataset's masks mean, told from where they lie."""

from collections import Counter
from collections.abc import Iterable
from dataclasses import dataclass, field

import numpy as np
from skimage.measure import label

from cervai.errors import InputError
from cervai.imaging.masks import (
    ANY,
    COLOUR,
    HERLEV_INSIDE,
    HERLEV_LEGEND,
    LABEL_LEGEND,
    MOST_CODES,
    Legend,
    apply_legend,
    frame_of,
    name_code,
    sums_by_code,
)

_HERLEV_OUTSIDE = {0, 128, COLOUR | 0xFF0000}
# PASCAL VOC's "ignore" label, and the colour that its palette gives it.
_VOID = {255, COLOUR | 0xE0E0C0}
# A code lies within another if they share this much of its border. Cells that touch share less.
ENCLOSED = 0.6
# A nucleus at the edge of its cell still shares this much.
CLASPED = 0.25
# Mean widths in pixels: of specks and strokes, of a rim too thin for cytoplasm, of a void border.
STROKE, RIM, VOID_BORDER = 2.2, 3.5, 9


@dataclass
class MaskCensus:
    """Where each code lies, summed over a dataset's masks: enough to tell what it marks.

    `area` and `frame` sum shares of a mask, so that a large one counts no more than a small one.
    `nested` counts the masks in which the second of two codes lies within the first, and
    `clasped` those in which one code lies partly within another.
    """

    area: Counter[int] = field(default_factory=Counter)
    frame: Counter[int] = field(default_factory=Counter)
    pixels: Counter[int] = field(default_factory=Counter)
    border: Counter[int] = field(default_factory=Counter)
    nested: Counter[tuple[int, int]] = field(default_factory=Counter)
    clasped: int = 0
    with_several_codes: int = 0
    like_instances: int = 0

    def add(self, codes: np.ndarray) -> None:
        pixels, frame = _counts(codes), frame_of(codes)
        self.pixels.update(pixels)
        self.area.update({code: count / codes.size for code, count in pixels.items()})
        self.frame.update({code: count / frame.size for code, count in _counts(frame).items()})
        contacts = _contacts(codes)
        border = Counter[int]()
        for (code, _), length in contacts.items():
            border[code] += length
        self.border.update(border)
        if (marked := len(pixels.keys() - {0})) < 2:
            return
        shared = {
            (outer, inner): length / border[inner]
            for (inner, outer), length in contacts.items()
            if inner and outer
        }
        nested = [pair for pair, share in shared.items() if share > ENCLOSED]
        self.nested.update(nested)
        self.clasped += max(shared.values(), default=0) > CLASPED
        self.with_several_codes += 1
        # In a crowd, the odd cell lies within another or is cut in two by it.
        self.like_instances += len(nested) < marked / 5 and label(codes).max() < 1.5 * marked

    def legend(self, given: Legend | None = None) -> Legend:
        """The `given` legend if the masks bear it out, or else the one that they suggest."""
        if self.area.keys() == {0}:
            raise InputError("They are all empty. Export them again, as PNG.")
        legend = given or self._suggested()
        if legend and set(apply_legend(self._codes(), legend)) >= set(range(1, len(legend) + 1)):
            return legend
        raise InputError(
            f"The masks hold the values {_names(sorted(self.area))}, and it is unclear which mark "
            "the cell. Say so with --data.mask_values CYTOPLASM,NUCLEUS, with one value for the "
            "whole cell, or with `any` for every value but 0. If they are outlines, fill them."
        )

    def describe(self, legend: Legend, lesions: bool = False) -> dict[str, str]:
        """Each region's values, in words."""
        regions = (
            ["cytoplasm", "nucleus"] if len(legend) == 2 else ["lesion" if lesions else "cell"]
        )
        outside = self._codes()[apply_legend(self._codes(), legend) == 0].tolist()
        found = {"background": outside, **dict(zip(regions, legend, strict=True))}
        return {region: _names(codes) for region, codes in found.items() if codes}

    def _codes(self) -> np.ndarray:
        return np.array(sorted(self.area))

    def _width(self, *codes: int) -> float:
        """A band has two sides, and a slanted side about 1.25 pixel edges for each pixel."""
        border = sum(self.border[code] for code in codes)
        return 2.5 * sum(self.pixels[code] for code in codes) / max(1, border)

    def _suggested(self) -> Legend | None:
        marked = self.area.keys() - {0}
        if HERLEV_INSIDE <= marked <= HERLEV_INSIDE | _HERLEV_OUTSIDE:
            return HERLEV_LEGEND
        black_is_outside = self.frame[0] >= self.area[0] > 0
        if black_is_outside and not self.with_several_codes:
            whole = tuple(sorted(marked)) if len(marked) <= MOST_CODES else (ANY,)
            return (whole,) if self._width(*marked) > STROKE else None
        if void := self._void(marked):
            marked -= {void}
            if self._width(void) > VOID_BORDER:
                return None
            if len(marked) == 1:
                return (tuple(marked),) if black_is_outside else None
        if len(marked) == 2 and self.clasped > self.with_several_codes / 2:
            legend = self._nested_pair(*marked)
            # Without any 0, as ilastik exports them, 1 is the glass.
            is_labelled = legend == LABEL_LEGEND and self.area[0]
            return legend if black_is_outside or is_labelled else None
        if black_is_outside and not void and self.like_instances >= 0.8 * self.with_several_codes:
            return ((ANY,),) if self._width(*marked) > STROKE else None
        return None

    def _void(self, marked: set[int]) -> int | None:
        """255 is an ordinary label beside 128, in a run of instances, or as the nucleus."""
        for code in marked & _VOID:
            others = marked - {code}
            apart = code != 255 or max(others, default=255) < 32
            if apart and not any(self.nested[other, code] for other in others):
                return code
        return None

    def _nested_pair(self, first: int, second: int) -> Legend | None:
        outer, inner = max((first, second), (second, first), key=lambda pair: self.nested[pair])
        enclosed = self.nested[outer, inner] > self.with_several_codes / 2
        legend = (outer,), (inner,)
        # Under the usual labels, a thin rim is the cytoplasm of a high-grade cell.
        is_wide = self._width(outer) > RIM or legend == LABEL_LEGEND
        return legend if enclosed and is_wide and self._width(inner) > STROKE else None


def _names(codes: Iterable[int]) -> str:
    names = list(map(name_code, codes))
    return ", ".join(names[: 2 * MOST_CODES] + ["..."] * (len(names) > 2 * MOST_CODES))


def _counts(codes: np.ndarray) -> dict[int, int]:
    found, sums = sums_by_code(codes)
    return dict(zip(found.tolist(), sums[:, 0].astype(int).tolist(), strict=True))


def _contacts(codes: np.ndarray) -> Counter[tuple[int, int]]:
    """How many pixel edges each two codes share, in both orders. Beyond the frame lies 0."""
    padded, contacts = np.pad(codes, 1), Counter[tuple[int, int]]()
    for before, after in ((padded[:-1], padded[1:]), (padded[:, :-1], padded[:, 1:])):
        differ = before != after
        first, second = before[differ].tolist(), after[differ].tolist()
        contacts.update(zip(first + second, second + first, strict=True))
    return contacts
