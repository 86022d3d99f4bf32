"""Bringing an input to the magnification that a model was trained at."""

from dataclasses import dataclass

from cervai.errors import InputError

SCALES = (0.05, 8)
SAME = 1e-3


@dataclass(frozen=True)
class Optics:
    """Microns a pixel: of the inputs, where the user gives them, and of the model's training.

    `unstated` is the factor for a field without any.
    """

    given: float | None = None
    trained: float | None = None
    unstated: float = 1

    def scale(self, stated: float | None, slide: bool = False) -> float:
        """The factor for an input that states these microns. A slide must have some."""
        microns = self.given or stated
        if microns is None and not slide:
            return self.unstated
        if microns is None:
            raise InputError("it does not state its microns per pixel. Give them with --microns.")
        if self.trained is None:
            raise InputError(
                f"it has {microns:.4g} microns a pixel, but the model does not record those of its "
                "training images. Give them with --model-microns."
            )
        if not SCALES[0] <= (scale := microns / self.trained) <= SCALES[1]:
            raise InputError(
                f"its {microns:.4g} microns a pixel are too far from the model's "
                f"{self.trained:.4g}. Check them."
            )
        return 1 if abs(scale - 1) < SAME else scale
