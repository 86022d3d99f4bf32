"""The scale at which each image is screened."""

import math
from collections import defaultdict
from collections.abc import Sequence
from dataclasses import dataclass

from cervai.commands.screening.job import Job
from cervai.console import say
from cervai.errors import InputError
from cervai.files import read_json, write_json
from cervai.imaging.slides import Scan
from cervai.inference.scale_estimates import SAMPLE, batch_scale, own_scale
from cervai.store import key_of

SURE_FROM = 4


@dataclass(frozen=True)
class Image:
    """A scene of `file`, within the job's root. `microns` are those that it states."""

    name: str
    file: str
    scene: int
    parts: list[str]
    stamp: list[int]
    size: tuple[int, int]
    is_slide: bool
    microns: float | None


@dataclass(frozen=True)
class Scale:
    """`factor` brings an image to the model's pixels. `microns` are the image's, if known.

    An estimate rests on so many `images`.
    """

    factor: float
    microns: float | None
    images: int = 0

    @property
    def uncertain(self) -> bool:
        """The cells of a few images can mislead, and a wrong scale can hide abnormal ones."""
        return self.factor != 1 and 0 < self.images < SURE_FROM

    @property
    def note(self) -> str:
        if not self.images or self.factor == 1:
            return ""
        return (
            f"By an estimate from its pixels, it was brought to {self.factor:.3g} times its size."
        )

    def said(self, whose: str) -> str:
        estimate = ", by an estimate from the pixels" * bool(self.images)
        if self.factor == 1:
            return f"at the model's magnification, so not rescaled{estimate}"
        return f"brought to {self.factor:.3g} times {whose} size{estimate}"

    def of(self, job: Job, scan: Scan) -> "Scale":
        """An estimate for a batch may not hold for one of its images."""
        if not self.images or self.microns:
            return self
        factor = own_scale(job.model, scan, self.factor)
        return self if factor == self.factor else Scale(factor, None, images=1)


def scales_of(job: Job, images: Sequence[Image]) -> dict[str, Scale | InputError]:
    """For all the images that are still to screen, by name. An error stops only its own."""
    scales: dict[str, Scale | InputError] = {}
    batches = defaultdict(list)
    for image in images:
        microns = job.optics.given or image.microns
        if job.model.info.ruler and not (microns and job.optics.trained):
            # One camera gives one size, give or take some cropping.
            batches[microns or f"side {round(4 * math.log2(max(image.size)))}"].append(image)
            continue
        try:
            scales[image.name] = Scale(job.optics.scale(image.microns, image.is_slide), microns)
        except InputError as error:
            scales[image.name] = error
    for optics, batch in batches.items():
        scales |= dict.fromkeys((image.name for image in batch), _estimate(job, optics, batch))
    _say_each_once(images, scales)
    return scales


def _say_each_once(images: Sequence[Image], scales: dict[str, Scale | InputError]) -> None:
    """Every estimate, and any other rescaling of fields. A slide gives its own when it begins."""
    alike: dict[str, list[tuple[str, Scale]]] = defaultdict(list)
    for image in images:
        scale = scales[image.name]
        if isinstance(scale, Scale) and (scale.images or not (scale.factor == 1 or image.is_slide)):
            alike[scale.said("their")].append((image.name, scale))
    for said, [(name, scale), *others] in alike.items():
        if others:
            say(f"{name} and {len(others):,} like it: {said}.")
        else:
            say(f"{name}: {scale.said('its')}.")


def _estimate(job: Job, optics: object, batch: list[Image]) -> Scale | InputError:
    """One from enough images is kept, so that every process and every night uses the same."""
    kept, microns = (
        job.results.store / "scales" / key_of(optics),
        job.optics.given or batch[0].microns,
    )
    if kept.exists():
        return Scale(read_json(kept)["factor"], microns, SAMPLE)
    try:
        factor, images = batch_scale(
            job.model, [(job.root / each.file, each.scene) for each in batch]
        )
    except InputError as error:
        flags = ["--microns"] * (not microns) + ["--model-microns"] * (not job.optics.trained)
        return InputError(f"{error} Give the microns per pixel with {' and '.join(flags)}.")
    if len(batch) >= SAMPLE and images >= SURE_FROM:
        job.claim_folder()
        write_json(kept, {"factor": factor})
    return Scale(factor, microns, images)
