import numpy as np
import pytest

from cervai.data.options import DataOptions
from cervai.data.readers import read_table
from cervai.data.survey import survey
from cervai.errors import InputError
from tests.helpers import cell, save, save_cells


def read(path, **options):
    return read_table(path, DataOptions(**options))


def column(table, name):
    return list(table.rows[name])


def write_herlev(root):
    names = [
        "normal_columnar/111111-222222-001",
        "normal_columnar/111111-333333-001",
        "carcinoma_in_situ/444444-222222-001",
    ]
    for seed, name in enumerate(names):
        image, mask = cell(seed)
        save(root / f"{name}.BMP", image)
        save(root / f"{name}-d.bmp", np.uint8([(255, 0, 0), (0, 0, 128), (0, 0, 255)])[mask])


@pytest.mark.parametrize("inside", ["", "smear2005/New database pictures"])
def test_herlev_masks_are_not_cells(tmp_path, inside):
    write_herlev(tmp_path / inside)
    table = survey(read(tmp_path)).table
    assert table.describe() == "Herlev: 3 cells, 2 classes, 2 groups, with masks"
    assert table.abnormal == ("carcinoma_in_situ",)
    assert "partial" in table.notes[0]
    assert np.array_equal(next(table.images_and_masks())[1], cell(2)[1])


@pytest.mark.parametrize("layout", ["im_{0}/CROPPED", "im_{0}/im_{0}/CROPPED", "{0}"])
def test_sipakmed_fields_are_not_cells(tmp_path, layout):
    for name in ("Parabasal", "Metaplastic"):
        folder = tmp_path / layout.format(name)
        save_cells(folder, ["001_01.bmp", "001_02.bmp", "002_01.bmp"])
        save_cells(folder.parent if folder.name == "CROPPED" else folder, ["001.bmp"])
    table = read(tmp_path)
    assert table.describe() == "SIPaKMeD: 6 cells, 2 classes, 4 groups"
    assert table.abnormal == ("Metaplastic",)


def test_sipakmed_contours_become_masks(tmp_path):
    folder = save_cells(tmp_path / "im_Parabasal/CROPPED", ["001_01.bmp"])
    (folder / "001_01_cyt.dat").write_text("4.5,4.5\n60.5,4.5\n60.5,40.5\n4.5,40.5\n")
    (folder / "001_01_nuc.dat").write_text("9.5,9.5\n19.5,9.5\n19.5,19.5\n9.5,19.5\n")
    [(_, mask)] = survey(read(tmp_path)).table.images_and_masks()
    assert ((mask > 0).sum(), (mask == 2).sum()) == (56 * 36, 100)


def test_cric_cells_are_cut_around_their_nuclei(tmp_path):
    save_cells(tmp_path / "cric/images", ["aa.jpg", "bb.png"])
    (tmp_path / "cric/classifications.csv").write_text(
        "image_id,image_filename,bethesda_system,nucleus_x,nucleus_y\n"
        "1,aa.png,Negative for intraepithelial lesion,30,40\n"
        "2,bb.png,HSIL,20,50\n2,bb.png,HSIL,20,50\n3,absent.png,SCC,1,1\n"
    )
    table = read(tmp_path, crop=16)
    assert table.describe() == "CRIC: 2 cells, 2 classes, 2 groups"
    assert (table.classes, table.abnormal) == (["NILM", "HSIL"], ("HSIL",))
    assert np.array_equal(list(table.images())[1], cell(1)[0][42:58, 12:28])


def test_mendeley_is_grouped_by_slide(tmp_path):
    negative, cancer = "Negative for Intraepithelial malignancy", "Squamous cell carcinoma"
    names = [f"{negative}/NL_10_ (1).jpg", f"{negative}/NL_10 (2).jpg", f"{negative}/NL_1_ (1).jpg"]
    save_cells(tmp_path, [*names, f"{cancer}/scc_1 (2).jpg", f"{cancer}/SCC_1 (3).jpg"])
    (tmp_path / negative / "Results.csv").write_text("Area,Mean\n1,2\n")
    table = read(tmp_path)
    assert table.describe() == "Mendeley LBC: 5 fields, 2 classes, 3 groups"
    assert table.abnormal == ("SCC",)


def test_mobileodt_types_are_never_disease(tmp_path):
    names = ["train/Type_1/1.jpg", "train/Type_3/2.jpg", "additional/Type_1/3.jpg", "test/4.jpg"]
    table = read(save_cells(tmp_path, names))
    assert (column(table, "image"), table.abnormal) == (names[:2], ())
    assert "role" not in table.rows


def test_two_datasets_in_one_folder_are_refused(tmp_path):
    write_herlev(tmp_path / "a")
    save_cells(tmp_path / "b", ["im_Parabasal/001_01.bmp"])
    with pytest.raises(InputError, match="several datasets"):
        read(tmp_path)


@pytest.mark.parametrize("seed", range(6))
def test_class_folders_read_alike_among_any_litter(tmp_path, seed):
    random = np.random.default_rng(seed)
    wrapper = "export/2024/" * (seed % 2)
    names = [
        f"{wrapper}{random.choice(['NILM', 'LSIL', 'hsil'])}/é {n}.{random.choice(['PNG', 'jpeg'])}"
        for n in range(12)
    ]
    litter = [".ipynb_checkpoints/a.png", "__MACOSX/NILM/b.png", f"{wrapper}NILM/._c.png"]
    save_cells(tmp_path, names + litter)
    (tmp_path / "Thumbs.db").touch()
    (tmp_path / "loop").symlink_to(tmp_path)
    table = read(tmp_path)
    assert column(table, "image") == sorted(names)
    assert column(table, "label") == [name.split("/")[-2] for name in sorted(names)]


@pytest.mark.parametrize(
    ("image", "mask"),
    [
        ("images/{c}/{n}.jpg", "masks/{c}/{n}.png"),
        ("{c}/{n}.jpg", "Masks/{c}/{n}.jpg.png"),
        ("{c}/images/{n}.jpg", "{c}/masks/{n}.png"),
        ("{c}/{n}.jpg", "{c}/{n}_mask.png"),
        ("images/{c}/{c}.{n}.jpg", "masks/{c}.{n}.png"),
    ],
)
def test_masks_are_paired_with_their_images(tmp_path, image, mask):
    places = [{"c": c, "n": n} for c in ("LSIL", "NILM") for n in (1, 2)]
    images, masks = ([form.format(**place) for place in places] for form in (image, mask))
    table = read(save_cells(tmp_path, images + masks))
    assert (column(table, "image"), column(table, "mask")) == (images, masks)


def test_an_image_never_gets_the_mask_of_a_namesake(tmp_path):
    save_cells(tmp_path, ["cells/LSIL/1.png", "cells/NILM/1.png", "outlines/NILM/1.png"])
    table = read(tmp_path / "cells", masks=tmp_path / "outlines")
    assert column(table, "mask") == ["", str(tmp_path / "outlines/NILM/1.png")]


def test_groups_from_subfolders_or_a_pattern(tmp_path):
    save_cells(tmp_path, ["LSIL/anna/s1_a.png", "NILM/anna/S2_b.png", "NILM/bo/s2_c.png"])
    assert column(read(tmp_path), "group") == ["anna", "anna", "bo"]
    assert column(read(tmp_path, group_pattern="^(.+?)_"), "group") == ["s1", "s1", "s1"]
    with pytest.raises(InputError, match=r"S2_b\.png"):
        read(tmp_path, group_pattern=r"s\d")


def test_ready_made_roles_and_a_class_missing_from_one(tmp_path):
    save_cells(
        tmp_path, ["Test/NILM/1.png", "train/LSIL/2.png", "train/NILM/3.png", "valid/NILM/4.png"]
    )
    table = read(tmp_path)
    assert column(table, "role") == ["test", "train", "train", "val"]
    assert column(table, "label") == ["NILM", "LSIL", "NILM", "NILM"]
    assert "role" not in read(tmp_path, given_split="ignore").rows


def test_images_without_a_class_are_named(tmp_path):
    with pytest.raises(InputError, match=r"stray\.png"):
        read(save_cells(tmp_path, ["LSIL/1.png", "NILM/2.png", "stray.png"]))


def test_label_schemes(tmp_path):
    save_cells(tmp_path, ["asc-us/1.png", "HSIL/2.png", "Negative/3.png", "scc/4.png"])
    assert read(tmp_path).classes == ["Negative", "asc-us", "HSIL", "scc"]
    assert column(read(tmp_path, labels="binary"), "label").count("abnormal") == 3
    assert column(read(tmp_path, labels="binary", abnormal="hsil"), "label").count("abnormal") == 1
    mapped = read(tmp_path, labels={"hsil": "high", "SCC": "high", "ASC-US": "drop"})
    assert (mapped.classes, mapped.abnormal, len(mapped.rows)) == (
        ["Negative", "high"],
        ("high",),
        3,
    )
    assert read(tmp_path, labels={"asc-us": "low", "Negative": "low"}).abnormal is None
    with pytest.raises(InputError, match="'LSIL', which is not a class"):
        read(tmp_path, abnormal="LSIL")


def test_herlev_sorted_into_other_folders_keeps_its_masks_and_groups(tmp_path):
    write_herlev(tmp_path)
    (tmp_path / "normal_columnar").rename(tmp_path / "normal")
    (tmp_path / "carcinoma_in_situ").rename(tmp_path / "abnormal")
    table = survey(read(tmp_path)).table
    assert table.describe() == "Class folders: 3 images, 2 classes, 2 groups, with masks"
    assert np.array_equal(next(table.images_and_masks())[1], cell(2)[1])


def test_a_masks_folder_beside_a_public_dataset_holds_no_cells(tmp_path):
    save_cells(tmp_path, [f"{kind}/im_Parabasal/001_01.png" for kind in ("images", "masks")])
    assert read(tmp_path).describe() == "SIPaKMeD: 1 cell, 1 class, 1 group, with masks"


@pytest.mark.parametrize(
    "names",
    [
        ["Parabasal/010_01.png", "LSIL/010_02.png"],
        ["Carcinoma in situ/2024-03-10.png", "NILM/2024-03-11.png"],
        ["Parabasal/images/a.png", "Metaplastic/images/b.png"],
    ],
)
def test_a_laboratorys_folders_are_not_taken_for_a_public_set(tmp_path, names):
    assert read(save_cells(tmp_path, names)).describe().startswith("Class folders: 2 images")


def test_a_mask_filed_under_another_class_is_not_paired(tmp_path):
    save_cells(tmp_path, ["images/NILM/1.png", "images/LSIL/2.png", "masks/LSIL/1.png"])
    table = read(tmp_path)
    assert not table.has_masks
    assert [entry.image for entry in table.left_out] == ["masks/LSIL/1.png"]


def test_synonyms_and_letter_case_make_no_new_classes(tmp_path):
    save_cells(tmp_path, ["NILM/1.png", "NILM/2.png", "Negative/3.png", "HSIL/4.png", "SCC/5.png"])
    for target in ("hsil", "Drop"):
        assert read(tmp_path, labels={"SCC": target}).classes == ["NILM", "HSIL"]
