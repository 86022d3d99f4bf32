import pytest

from cervai.data.slide_names import namesakes_of, slides_of
from cervai.errors import InputError


def slides(names, **options):
    return slides_of(names, lambda name: ".svs" in name, **options)


@pytest.mark.parametrize(
    ("names", "expected"),
    [
        (
            ["a.svs", "a.svs.scene2", "ward/b.svs", "ward/c.svs"],
            {"a.svs": 2, "ward/b.svs": 1, "ward/c.svs": 1},
        ),
        (
            ["anna/1.png", "anna/2.png", "ward/17/IMG_001.jpg", "ward/17/IMG_002.jpg"],
            {"anna": 2, "ward/17": 2},
        ),
        (
            ["NL/NL_10_ (1).jpg", "NL/nl_10 (2).jpg", "NL/NL_1_-3-.jpg"],
            {"NL/NL_10": 2, "NL/NL_1": 1},
        ),
        (
            ["ward/S21-0412_1.png", "ward/S21-0412_2.png", "ward/S21-0413_1.png"],
            {"ward/S21-0412": 2, "ward/S21-0413": 1},
        ),
        (["a7_field1.png", "a7_field2.png", "slide3_x0_y512.png"], {"a7": 2, "slide3": 1}),
        (["S21-0412/S21-0412_1.png", "slide7/images/1.png"], {"S21-0412": 1, "slide7": 1}),
        (["case4/003_001.png", "case4/004_001.png", "case4/P1010001.JPG"], {"case4": 3}),
        (["ward/patient_1.png", "ward/patient_2.png"], {"ward/patient_1": 1, "ward/patient_2": 1}),
        (
            ["hsil_1/a.png", "hsil_1/b.png", "patient2/slideA_1.png", "patient2/slideB_1.png"],
            {"hsil_1": 2, "patient2/slideA": 1, "patient2/slideB": 1},
        ),
    ],
)
def test_files_folders_and_names_make_slides(names, expected):
    assert {slide: len(images) for slide, images in slides(names).items()} == expected


@pytest.mark.parametrize(
    "folder", ["", "HSIL/", "images/", "test/", "batch 3/", "2026-03-01/", "lab/incoming/"]
)
@pytest.mark.parametrize(
    "stem",
    ["IMG_000{}", "image ({})", "2026_00{}", "20260301_10150{}", "S21-041{}", "C24_120{}", "{}"],
)
def test_unrelated_fields_stay_apart(folder, stem):
    names = [f"{folder}{stem.format(number)}.jpg" for number in (1, 2)]
    assert slides(names, folder="scans") == {name: [name] for name in names}


def test_the_folder_itself_may_be_a_slide_and_a_pattern_overrules():
    names = ["1.png", "2.png"]
    assert slides(names, folder="slide12") == {"slide12": names}
    assert slides(["x/a-1.png", "y/a-2.png", "x/b.png"], pattern=r"(\w)-\d") == {
        "a": ["x/a-1.png", "y/a-2.png"],
        "x/b.png": ["x/b.png"],
    }
    with pytest.raises(InputError, match="regular expression"):
        slides(names, pattern="(")


@pytest.mark.parametrize("folder", ["", "ward/"])
@pytest.mark.parametrize("rest", ["_2 HSIL area", "_3 - Copy", "_2b", "", " extra", "_2 40x"])
def test_a_field_joins_the_slide_that_it_is_named_after(folder, rest):
    names = [f"{folder}S26-0009_1.jpg", f"{folder}s26-0009{rest}.jpg"]
    assert slides(names) == {f"{folder}S26-0009": names}


def test_a_field_joins_the_slide_that_it_lies_below_and_the_longest_name():
    names = ["S26-0020/a.jpg", "S26-0020/extra/b.jpg", "S26-0020/extra/more/c.jpg"]
    assert slides(names) == {"S26-0020": names}
    assert slides(["a.jpg", "extra/b.jpg"], folder="S26-0020").keys() == {"S26-0020"}
    names = ["S1 (1).jpg", "S1-2 (1).jpg", "S1-2 (1) copy.jpg"]
    assert slides(names) == {"S1": names[:1], "S1-2": names[1:]}


@pytest.mark.parametrize(
    ("own", "other", "related"),
    [
        ("S1 (1).jpg", "S12 copy.jpg", False),
        ("image.jpg", "image (2).jpg", False),
        ("S1 (1).jpg", "S1-2 (1).jpg", True),
        ("S1 (1).jpg", "S1-2 copy.jpg", True),
        ("S26-0009_1.jpg", "S26-0009_2 (2).jpg", True),
        ("S26-0009.svs", "S26-0009 rescan.svs", True),
        ("S26-0020/a.jpg", "S26-0020/2/b.jpg", True),
        ("ward/a.jpg", "ward/anna/b.jpg", True),
    ],
)
def test_what_may_be_another_slide_stays_apart_as_a_namesake(own, other, related):
    first, second = slides([own, other])
    assert namesakes_of([first, second]).get(first) == ([second] if related else None)
