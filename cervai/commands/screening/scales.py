"""The scale at which each image is screened."""

from collections.abc import Sequence
from dataclasses import dataclass

from cervai.commands.screening.job import Job
from cervai.errors import InputError


@dataclass(frozen=True)
class Image:
    """A scene of `file`, within the job's root. `microns` are those that it states."""

    name: str
    file: str
    scene: int
    parts: list[str]
    stamp: list[int]
    is_slide: bool
    microns: float | None


@dataclass(frozen=True)
class Scale:
    """`factor` brings an image to the model's pixels. `microns` are the image's, if known."""

    factor: float
    microns: float | None
    note: str = ""


def scales_of(job: Job, images: Sequence[Image]) -> dict[str, Scale | InputError]:
    """For all the images that are still to screen, by name. An error stops only its own."""
    scales: dict[str, Scale | InputError] = {}
    for image in images:
        try:
            factor = job.optics.scale(image.microns, image.is_slide)
            scales[image.name] = Scale(factor, job.optics.given or image.microns)
        except InputError as error:
            scales[image.name] = error
    return scales
