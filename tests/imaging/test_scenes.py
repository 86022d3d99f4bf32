"""What a file's pages are taken for: scenes, planes, channels, levels and previews."""

from pathlib import PurePosixPath

import cv2
import numpy as np
import pytest
import tifffile
from PIL import Image

from cervai.errors import InputError
from cervai.imaging.reading import IMAGE_SUFFIXES, read_image, read_picture
from cervai.imaging.slides import is_slide, open_scan, parts_of_slides, scenes_of
from tests.slides import smear, write_dicom, write_slide

PIXELS, OTHER = smear(0, 256, 320), smear(1, 256, 320)
CHANNELS = np.moveaxis(PIXELS, 2, 0)
TILED = {"tile": (64, 64)}
REDUCED = {"subfiletype": 1, **TILED}


@pytest.fixture
def path(tmp_path):
    return tmp_path / "a.tif"


def halved(pixels):
    return np.asarray(Image.fromarray(pixels).reduce(2))


def blurred(sigma):
    return cv2.GaussianBlur(PIXELS, (0, 0), sigma)


def write_pages(path, *pages, ome=False):
    with tifffile.TiffWriter(path, ome=ome) as tiff:
        for pixels, options in pages:
            tiff.write(pixels, **({} if ome else {"metadata": None}) | options)


def assert_scenes(path, *expected, scale=1):
    assert len(scenes_of(path)) == len(expected)
    for scene, pixels in enumerate(expected):
        with open_scan(path, scene) as scan:
            assert np.array_equal(scan.read(0, 0, *scan.scaled_size(scale), scale), pixels)


def parts(root):
    files = [PurePosixPath(f.relative_to(root).as_posix()) for f in root.rglob("*") if f.is_file()]
    return {str(file) for file in parts_of_slides(root, files)}


@pytest.mark.parametrize("tiling", [{}, TILED])
@pytest.mark.parametrize("ome", [False, True])
@pytest.mark.parametrize("second", [OTHER, halved(OTHER), OTHER[:100], halved(OTHER) | 255])
def test_every_scene_is_opened(path, tiling, ome, second):
    write_pages(path, (PIXELS, tiling), (second, tiling), ome=ome)
    assert_scenes(path, PIXELS, second)
    with pytest.raises(InputError, match=r"2 scenes.*cervai screen"):
        read_image(path)
    with pytest.raises(InputError, match="no scene 3"), open_scan(path, 2):
        pass


@pytest.mark.parametrize("order", [(0, 2, 1, 3), (0, 1, 2, 3), (0, 1, 3)])
@pytest.mark.parametrize("level", [REDUCED, TILED])
def test_levels_go_with_their_own_scene(path, order, level):
    pages = (PIXELS, TILED), (OTHER, TILED), (halved(PIXELS), level), (halved(OTHER) - 9, level)
    write_pages(path, *(pages[index] for index in order))
    assert_scenes(path, PIXELS, OTHER)
    with open_scan(path, 1) as scan:
        assert np.array_equal(scan.preview(160), halved(OTHER) - 9)
    with open_scan(path) as scan:
        assert np.abs(scan.preview(160) - halved(PIXELS).astype(int)).mean() < 2


@pytest.mark.parametrize("ome", [False, True])
def test_levels_that_hang_from_a_page_are_used(path, ome):
    write_pages(path, (PIXELS, {"subifds": 1, **TILED}), (halved(PIXELS) - 9, REDUCED), ome=ome)
    assert_scenes(path, halved(PIXELS) - 9, scale=0.5)


def test_labels_and_previews_are_no_scenes(path):
    for pages in [
        [(PIXELS, {}), (halved(PIXELS), {})],
        [(halved(PIXELS), {"subfiletype": 1}), (PIXELS, {})],
        [(PIXELS, {}), (OTHER[:40, :40], {})],
        [(PIXELS, TILED), (OTHER[:100], {})],
        [(PIXELS, TILED), (smear(2, 300, 600), {"description": "Macro", **TILED})],
    ]:
        write_pages(path, *pages)
        assert_scenes(path, PIXELS)
    write_pages(path, (OTHER, {"metadata": {"Name": "label image"}}), (PIXELS, {}), ome=True)
    assert_scenes(path, PIXELS)


@pytest.mark.parametrize(
    "options", [{"ome": True, **TILED}, {"imagej": True}, {"truncate": True}, {}]
)
def test_the_sharpest_plane_is_read_and_named(path, options):
    noisy = np.random.default_rng(0).normal(blurred(4), 12).clip(0, 255).astype(np.uint8)
    planes = np.stack([noisy, blurred(2), blurred(1), PIXELS, blurred(1.5)])
    tifffile.imwrite(path, planes, metadata={"axes": "ZYXS"}, **options)
    picture = read_picture(path)
    assert np.array_equal(picture.pixels, PIXELS)
    with open_scan(path) as scan:
        assert scan.notes == picture.notes == ("plane 4 of 5 is read, as the sharpest",)


def test_focus_is_judged_where_the_cells_are(path):
    planes = np.full((2, 3, 1600, 1600), 238, np.uint8)
    planes[0, :, 1300:1556, 40:360] = np.moveaxis(blurred(2), 2, 0)
    planes[1, :, 1300:1556, 40:360] = CHANNELS
    tifffile.imwrite(path, planes, imagej=True, metadata={"axes": "ZCYX"})
    assert np.array_equal(read_image(path)[1300:1556, 40:360], PIXELS)


def test_an_aperio_z_stack_gives_its_sharpest_plane(path):
    aperio = {"description": "Aperio Image Library\n320x256|MPP = 0.25", **TILED}
    thumbnail = halved(PIXELS), {"description": aperio["description"]}
    write_pages(path, (blurred(2), aperio), thumbnail, (PIXELS, aperio))
    assert_scenes(path, PIXELS)
    assert scenes_of(path) == [0.25]


def test_channels_are_put_in_order(path):
    ramps = [np.outer(colour, np.arange(256)).astype(np.uint8) for colour in np.eye(3)[::-1]]
    for options, metadata in [
        ({"imagej": True}, {"mode": "composite", "LUTs": ramps}),
        ({"ome": True}, {"Channel": {"Name": ["Blue", "Green", "Red"]}}),
        ({"ome": True}, {"Channel": {"Name": ["BF_Blue", "BF_Green", "BF_Red"]}}),
        ({"ome": True}, {"Channel": {"Color": [65535, 16711935, -16776961]}}),
    ]:
        metadata["axes"] = "CYX"
        tifffile.imwrite(path, CHANNELS[::-1], photometric=1, metadata=metadata, **options)
        assert np.array_equal(read_image(path), PIXELS)
    tifffile.imwrite(path, CHANNELS, imagej=True, metadata={"axes": "CYX", "mode": "composite"})
    assert np.array_equal(read_image(path), PIXELS)


@pytest.mark.parametrize(
    ("pixels", "metadata", "cause"),
    [
        (CHANNELS[:2], {"axes": "CYX"}, "2 channels"),
        (np.vstack([CHANNELS, CHANNELS]), {"axes": "CYX"}, "6 channels"),
        (CHANNELS, {"axes": "CYX", "Channel": {"Name": ["DAPI", "FITC", "Cy5"]}}, "fluorescence"),
        (CHANNELS, {"axes": "TYX"}, "3 time points"),
        (np.stack([PIXELS, OTHER])[..., 0], {"axes": "ZYX"}, "different things"),
        (CHANNELS, None, "three grey pages"),
        (PIXELS[..., 0], {"PhysicalSizeX": 0.5, "PhysicalSizeY": 0.25}, "not square"),
    ],
)
def test_what_is_no_brightfield_picture_is_refused(path, pixels, metadata, cause):
    tifffile.imwrite(path, pixels, ome=bool(metadata), photometric=1, metadata=metadata)
    with pytest.raises(InputError, match=cause), open_scan(path):
        pass


@pytest.mark.parametrize("tiling", [{}, TILED])
def test_each_ome_scene_has_its_own_microns(path, tiling):
    sizes = [(0.5, "µm"), (250, "nm"), (0.001, "mm"), (352.78, "µm")]
    stated = [{"PhysicalSizeX": size, "PhysicalSizeXUnit": unit} for size, unit in sizes]
    write_pages(path, *((PIXELS, {"metadata": size, **tiling}) for size in stated), ome=True)
    assert scenes_of(path) == [0.5, 0.25, 1, None]


@pytest.mark.parametrize(
    ("unit", "count", "microns"),
    [("micron", 4, 0.25), ("\\u00B5m", 2, 0.5), ("mm", 2000, 0.5), ("pixel", 1, None)],
)
def test_imagej_states_its_unit(path, unit, count, microns):
    tifffile.imwrite(path, PIXELS, imagej=True, resolution=(count, count), metadata={"unit": unit})
    assert read_picture(path).microns == microns


@pytest.mark.parametrize("name", ["a.bif", "a.ome.btf", "a.qptiff", "a.scn", "a.svs", "a.png"])
def test_a_renamed_tiff_is_a_slide(tmp_path, name):
    path = write_slide(tmp_path / name, PIXELS, 0.5)
    assert path.suffix in IMAGE_SUFFIXES
    assert is_slide(path)
    assert scenes_of(path) == [0.5]
    assert_scenes(path, PIXELS)


@pytest.mark.parametrize(
    ("name", "kind", "remedy"),
    [("a.vsi", "TIFF", "OME-TIFF"), ("a.nef", "TIFF", "Develop"), ("a.mrxs", "JPEG", "folder")],
)
def test_a_mere_preview_is_refused(tmp_path, name, kind, remedy):
    Image.fromarray(PIXELS).save(tmp_path / name, kind)
    with pytest.raises(InputError, match=remedy), open_scan(tmp_path / name):
        pass


def test_a_dicom_series_is_one_slide(tmp_path):
    square = PIXELS[:, :256]
    write_dicom(tmp_path / "a.dcm", halved(square), microns=1)
    write_dicom(tmp_path / "b.dcm", square)
    write_dicom(tmp_path / "c.dcm", square, series="1.2.33", planes=2)
    for name in ("d.dcm", "e.dcm"):
        write_dicom(tmp_path / name, square, series="1.2.4", whole_slide=False)
    assert parts(tmp_path) == {"b.dcm"}
    assert scenes_of(tmp_path / "a.dcm") == [0.5]
    assert_scenes(tmp_path / "a.dcm", square)
    for name, cause in (("c.dcm", "FocalPlanes.*OME-TIFF"), ("d.dcm", "not a whole slide")):
        with pytest.raises(InputError, match=cause):
            read_image(tmp_path / name)


def test_a_slide_s_own_files_are_its_parts(tmp_path):
    inner = {"a/Data0000.dat", "_b_/stack1/frame_t.ets", "c(0,1).jpg", "c_macro.jpg"}
    for name in (*inner, "a.mrxs", "b.vsi", "c2.jpg", "d/e.jpg"):
        (tmp_path / name).parent.mkdir(parents=True, exist_ok=True)
        (tmp_path / name).touch()
    (tmp_path / "c.vms").write_text(
        "[Virtual Microscope Specimen]\nImageFile(0,1)=c(0,1).jpg\nMacroImage=c_macro.jpg\n"
    )
    assert parts(tmp_path) == inner


@pytest.mark.parametrize("companion", [False, True])
def test_an_ome_tiff_of_several_files_is_one_picture(tmp_path, companion):
    planes = "".join(
        f'<TiffData FirstC="{c}" IFD="0"><UUID FileName="{c}.ome.tif">urn:{c}</UUID></TiffData>'
        for c in range(3)
    )
    image = (
        '<Image><Pixels DimensionOrder="XYCZT" SizeX="320" SizeY="256" SizeC="3" SizeZ="1" '
        f'SizeT="1">{planes}</Pixels></Image>'
    )
    xml = '<?xml version="1.0"?><OME UUID="urn:{}">{}</OME>'.format
    (tmp_path / "a.companion.ome").write_text(xml(9, image))
    content = '<BinaryOnly MetadataFile="a.companion.ome"/>' if companion else image
    for c, channel in enumerate(CHANNELS):
        write_pages(tmp_path / f"{c}.ome.tif", (channel, {"description": xml(c, content)}))
    tifffile.imwrite(tmp_path / "other.ome.tif", OTHER)
    assert parts(tmp_path) == {"1.ome.tif", "2.ome.tif"}
    assert_scenes(tmp_path / "0.ome.tif", PIXELS)
    (tmp_path / "2.ome.tif").unlink()
    with pytest.raises(InputError, match="missing"):
        read_image(tmp_path / "0.ome.tif")
