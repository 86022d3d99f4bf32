"""The scale of images that state none: that of their batch, unless one clearly differs."""

import math
from collections.abc import Callable, Sequence
from contextlib import suppress
from functools import partial
from itertools import islice
from pathlib import Path
from typing import Any, NamedTuple

import numpy as np

from cervai import cpu
from cervai.errors import InputError
from cervai.imaging.slides import Scan, open_scan
from cervai.inference.finding import LearnedFinder
from cervai.inference.model import Model
from cervai.inference.ruler import STEP, Ruler, by_texture, excess_at, nucleus_sizes, stained_places

SAMPLE, FEWEST_NUCLEI = 12, 3
APART = 0.75  # In octaves. Two estimates that differ by more are not of one magnification.
DOUBT = 0.5  # An image that seems this far from its batch is looked at alone.
GLANCE = 2  # The windows that decide that.
DISEASE = 1.6  # A field of abnormal cells can look this much larger, and must not be shrunk.
Source = tuple[Path, int]  # A file, and one of its scenes.


class BatchScale(NamedTuple):
    """`images` counts those that the `factor` rests on."""

    factor: float
    images: int


def _parts(model: Model) -> tuple[LearnedFinder, Ruler]:
    assert isinstance(model.finder, LearnedFinder), "only a learned finder gets a ruler"
    assert model.info.ruler
    return model.finder, model.info.ruler


def _measured(measure: Callable[[Scan], Any], sources: Sequence[Source]) -> dict[Source, Any]:
    """Of those that show more than glass. One that cannot be read is reported in its turn."""

    def read(source: Source) -> Any:
        with suppress(InputError), open_scan(*source) as scan:
            return measure(scan) if len(stained_places(scan, 1)) else None
        return None

    pairs = zip(sources, cpu.side_by_side(read, sources), strict=True)
    return {source: value for source, value in pairs if value is not None}


def _is_models_own(texture: float, images: int) -> bool:
    """Nuclei have no say in this, since large ones may be the disease."""
    return abs(texture) < 0.15 + 0.3 / math.sqrt(images)


def _confirmed(texture: float, nuclei: np.ndarray) -> float:
    """Of the two estimates, the one that enlarges more: a shrunken nucleus looks normal."""
    # Disease can make nuclei much larger than the texture suggests, but not smaller.
    if len(nuclei) < FEWEST_NUCLEI or not -2 * APART <= np.median(nuclei) - texture <= APART:
        raise InputError(
            f"its magnification is not known. It seems to be {2**-texture:.2g} times the model's, "
            "but its nuclei do not confirm that."
        )
    return 2 ** (STEP * round(max(texture, float(np.median(nuclei))) / STEP))


def _sampled(measure: Callable[[Scan], float], sources: Sequence[Source]) -> dict[Source, float]:
    """An even sample, in which others stand in for those that are glass or cannot be read."""
    even = np.linspace(0, len(sources) - 1, min(SAMPLE, len(sources))).astype(int)
    others = np.random.default_rng(0).permutation(len(sources))
    waiting = iter(dict.fromkeys(sources[place] for place in (*even, *others)))
    found: dict[Source, float] = {}
    while further := list(islice(waiting, SAMPLE - len(found))):
        found |= _measured(measure, further)
    return found


def batch_scale(model: Model, sources: Sequence[Source]) -> BatchScale:
    """For images that are taken to share their optics, from a sample of them.

    Raises an `InputError` if it is unsure. Empty glass has no scale, and is taken as it is.
    """
    finder, ruler = _parts(model)
    if not (textures := _sampled(partial(by_texture, finder, ruler), sources)):
        return BatchScale(1, 0)
    if not (settled := sorted(value for value in textures.values() if not math.isnan(value))):
        raise InputError("its magnification is not known, and cannot be estimated.")
    # A batch may mix objectives. That of the middle image counts.
    middle = settled[len(settled) // 2]
    alike = {source: value for source, value in textures.items() if abs(value - middle) < APART}
    if _is_models_own(texture := float(np.median(list(alike.values()))), len(alike)):
        return BatchScale(1, len(alike))
    sizes = _measured(lambda scan: nucleus_sizes(finder, scan, texture), list(alike))
    nuclei = ruler.nucleus - np.concatenate([[], *sizes.values()])
    return BatchScale(_confirmed(texture, nuclei), len(alike))


def own_scale(model: Model, scan: Scan, of_batch: float) -> float:
    """The batch's, unless both the image's texture and its nuclei show another."""
    (finder, ruler), start = _parts(model), math.log2(of_batch)
    if abs(excess_at(finder, ruler, scan, start, GLANCE)) >= DOUBT:
        texture = by_texture(finder, ruler, scan)
        if abs(texture - start) > DOUBT:
            nuclei = ruler.nucleus - nucleus_sizes(finder, scan, texture)
            with suppress(InputError):
                scale = _confirmed(texture, nuclei)
                scale = 1 if _is_models_own(texture, 1) else scale
                like_disease = of_batch / DISEASE < scale < of_batch
                if abs(np.median(nuclei) - start) > DOUBT and not like_disease:
                    return scale
    return of_batch
