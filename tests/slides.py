"""Small slides that OpenSlide opens."""

import numpy as np
import tifffile
from PIL import Image


def write_slide(path, pixels, microns=None, downsamples=(1, 2, 4)):
    """A lossless tiled pyramid. Sizes round down, as a scanner's do."""
    picture = Image.fromarray(pixels)
    with tifffile.TiffWriter(path) as tiff:
        for downsample in downsamples:
            width, height = (max(1, int(side / downsample)) for side in picture.size)
            box = (0, 0, *np.minimum((width * downsample, height * downsample), picture.size))
            tiff.write(
                np.asarray(picture.resize((width, height), Image.Resampling.BOX, box)),
                tile=(128, 128),
                photometric="rgb",
                compression="zlib",
                compressionargs={"level": 1},
                subfiletype=int(downsample > 1),
                resolution=(10_000 / microns / downsample,) * 2 if microns else None,
                resolutionunit="CENTIMETER" if microns else None,
                metadata=None,
            )
    return path
