"""The suffixes of pictures and slides, and what to do about a format that cannot be read."""

from cervai.errors import InputError

_CONVERT = (
    "Convert it to OME-TIFF, with QuPath (File, Export images) or with bioformats2raw and "
    "raw2ometiff."
)
_EXPORT = "Export it as SVS or tiled TIFF from the scanner's software."
_SAVE = "Save it as PNG, TIFF or JPEG."


def _suffixes(names: str) -> frozenset[str]:
    return frozenset(f".{name}" for name in names.split())


_PICTURES = _suffixes(
    "bmp dib png apng jpg jpeg jpe jfif mpo webp gif avif jp2 j2k jpf jpx tif tiff"
)
_OPEN_SLIDES = _suffixes("svs ndpi mrxs scn bif vms vmu svslide avs qptiff btf tf2 tf8 ptif ptiff")
DICOM_SUFFIXES = _suffixes("dcm dicom")
RAW_SUFFIXES = _suffixes(
    "dng cr2 cr3 crw nef nrw arw sr2 srf orf rw2 raf pef srw rwl 3fr iiq erf kdc dcr mrw x3f"
)
# The suffixes of slides, what such a file is, and the remedy.
_CLOSED_SLIDES = (
    (_suffixes("vsi ets"), "an Olympus VSI slide, of which only a preview can be read", _CONVERT),
    (_suffixes("czi zvi"), "a Zeiss file of a kind that OpenSlide does not open", _CONVERT),
    (_suffixes("nd2"), "a Nikon ND2 file", _CONVERT),
    (_suffixes("lif lof"), "a Leica LIF file", _CONVERT),
    (_suffixes("oib oif oir"), "an Olympus FluoView file", _CONVERT),
    (_suffixes("ims"), "an Imaris file", _CONVERT),
    (_suffixes("afi ndpis"), "a set of fluorescence slides", "Give a brightfield scan."),
    (_suffixes("isyntax i2syntax"), "a Philips iSyntax slide", _EXPORT),
    (_suffixes("kfb"), "a KFBIO slide", _EXPORT),
    (_suffixes("sdpc"), "an SDPC slide", _EXPORT),
    (_suffixes("mds mdsx"), "a Motic slide", _EXPORT),
    (_suffixes("tmap"), "a UNIC TMAP slide", _EXPORT),
    (_suffixes("ibl zyp tron rts"), "a slide in a scanner's own format", _EXPORT),
)
_CLOSED = (
    *_CLOSED_SLIDES,
    (
        _suffixes("heic heif hif"),
        "a HEIF photograph",
        f"{_SAVE} An iPhone does so with Settings, Camera, Formats, Most Compatible.",
    ),
    (RAW_SUFFIXES, "a camera's raw file", "Develop it, and save it as TIFF or JPEG."),
    (_suffixes("jxl"), "a JPEG XL picture", _SAVE),
    (_suffixes("jxr wdp"), "a JPEG XR picture", _SAVE),
    (_suffixes("psd psb xcf"), "an image editor's document", _SAVE),
    (_suffixes("ppm pgm pbm pnm tga pcx exr"), "a picture in a format that is not read", _SAVE),
    (
        DICOM_SUFFIXES,
        "a DICOM file, but not a whole slide that OpenSlide opens",
        "Export its picture as PNG or TIFF, with a DICOM viewer or `dcm2pnm --write-png`.",
    ),
)

SLIDE_SUFFIXES = _OPEN_SLIDES.union(*(suffixes for suffixes, _, _ in _CLOSED_SLIDES))
# With formats that cannot be read, so that those are reported and not missing from the results.
IMAGE_SUFFIXES = _PICTURES.union(_OPEN_SLIDES, _suffixes("lsm"), *(row[0] for row in _CLOSED))
# Such a file is a valid TIFF or JPEG, but that picture is only a preview.
PREVIEW_SUFFIXES = _suffixes("vsi mrxs")


def unreadable(suffix: str) -> InputError:
    """Why a file with this suffix, which no reader took, cannot be read."""
    for suffixes, kind, remedy in _CLOSED:
        if suffix in suffixes:
            return InputError(f"it is not a readable image, but {kind}. {remedy}")
    if suffix in _OPEN_SLIDES:
        return unreadable_slide(f"its content is not that of {suffix}")
    return InputError(
        "it is not a readable BMP, PNG, JPEG, TIFF or WebP image. Export it again or remove it."
    )


def unreadable_slide(cause: object) -> InputError:
    return InputError(
        f"it is not a readable slide ({cause}). Copy it again, with any folder or files that the "
        f"scanner wrote beside it, as an MRXS file's folder of the same name. Or else: {_CONVERT}"
    )


def unread_planes(count: int) -> InputError:
    return InputError(
        f"it has {count} focal planes, and OpenSlide reads only the first. {_CONVERT}"
    )
