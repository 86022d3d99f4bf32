import unicodedata
from pathlib import Path, PurePosixPath

import numpy as np
import pandas as pd
import pytest

from cervai.data.groups import ids_of, is_among, with_groups
from cervai.data.options import DataOptions
from cervai.data.readers import folders, read_table
from cervai.data.readers.common import Source
from cervai.data.splits import make_split
from cervai.data.table import SampleTable
from cervai.errors import InputError

NAMES = ["anna", "bo", "cleo", "dana", "eve", "fay", "gül", "hana", "ida", "jo", "kim", "lea"]


def samples(patients=12, slides=2, cells=3):
    """What a layout can be written from. `p` is the true patient."""
    places = np.ndindex(patients, slides, cells)
    return [
        {"p": p, "s": s, "c": c, "n": n, "S": "ABCDEFG"[s], "label": ("NILM", "HSIL")[p % 2]}
        | {"name": NAMES[p], "code": 7000 + 37 * p, "half": p // 6, "hash": f"{n * 7919**5:032x}"}
        | {"town": ("leeds", "york")[p // 6], "view": ("near", "far", "wide")[c % 3]}
        | {"stain": ("aceto", "iodine", "green")[c % 3], "k": s * cells + c}
        for n, (p, s, c) in enumerate(places)
    ]


def grouped(forms, cells=None, columns=None, **options):
    """One form for all paths, or one for each class; and each row's true patient."""
    cells = cells or samples()
    forms = [forms] * 2 if isinstance(forms, str) else forms
    rows = pd.DataFrame(
        {"image": forms[cell["label"] == "HSIL"].format(**cell), "label": cell["label"]}
        | {f"extra:{name}": form.format(**cell) for name, form in (columns or {}).items()}
        for cell in cells
    )
    table = SampleTable("Manifest", Path(), rows.assign(group=rows["image"]))
    return with_groups(table, DataOptions(**options)), [cell["p"] for cell in cells]


def assert_by_patient(table, patients):
    assert (
        pd.factorize(table.rows["group"])[0].tolist()
        == pd.factorize(np.array(patients))[0].tolist()
    )
    assert table.grouping


LAYOUTS = [
    "patient{p}/slide{S}/f{c}.jpg",
    "patient{p}/visit{S}/s.tif/{c}_0.png",
    "visit{s}/Patient {p}/{label}/{c}.png",
    "visit{s}/{label}/{name}_{c}.png",
    "{label}/{name}/{s}/{c}.png",
    "{label}/{name}/slide{s}/cell{c}.png",
    "{label}/{name}_slide{s}/{c}.png",
    "{label}/A{code}_{s}/{c}.png",
    "{label}/{p}/{s}_{c}.png",
    "{name}/case{s}/{n}.png",
    "hospital{half}/{label}/{name}/{n}.png",
    "{town}/{name}/{label}/{n}.png",
    "{town}/P{p}/{n}.png",
    "{label}/P{p:02}_s{s}_{c}.png",
    "{label}/P{p:02}s{s}c{c}.png",
    "{label}/{label}_{p} ({n}).jpg",
    "{label}/{label}_{code}_{s}_{c}.png",
    "{label}/cell{n}_{name}_{view}.png",
    "{label}/{n:04}_{code}.png",
    "visit{s}/img_{name}_{c}.png",
    "slide{p}/s{s}/{label}/c{n}.png",
    "{name}_{code}_slide{S}/{n}.png",
    "{label}/{n:04}_{name}.png",
    "{label}/{name}_{view}_{s}.png",
    "{label}/{name}_{s}_{c}.png",
    "{label}/{town}_{code}_{n}.png",
    "{label}/2024-03-0{s}_{name}_{c}.png",
    "{label}/S2{half}-{code}_{n}.png",
    "{label}/C{p}Aceto_{n}.jpg",
    "{label}/{code}0000-{n}000000-001.BMP",
    "{label}/IMG_{code}_cell{n}.png",
    "train/{label}/img{p}_jpg.rf.{hash}.jpg",
    "{label}/c{p}_aug{n}.png",
    "{label}/c{p}_flip_rot{n}.png",
    "{label}/IMG_{code} - Copy ({n}).png",
    "{label}/{name}{n}.png",
    "visit{s}/{label}/{name}{c}.png",
    "{label}/{code}{S}{c}.png",
    "{label}/C{code}Aceto{n}.jpg",
    "{label}/{code}{S}/{c}.png",
    "{label}/{code}_2024030{s}/{c}.png",
    "{label}/{code}_left{s}/{c}.png",
    "{label}/{code}_{S}_files/20/{c}_0.png",
    "{label}/{code}_p{s}_{c}.png",
    "{label}/{code}/{s}/p{c}.png",
    "{label}/{code}_202{s}/{c}.png",
    "{label}/202{s}_{code}/{c}.png",
    "{label}/{name} 202{s}/{c}.png",
    "{label}/{name}_24011{s}/{c}.png",
    "{label}/{name} Mar 202{s}/{c}.png",
    "{label}/2024-01-1{s} {name}/{c}.png",
    "{label}/{name}2024011{s}_{c}.png",
    "{label}/20{p}9_{view}{s}/{c}.png",
    "{label}/20{p:02}_{view}{s}/{c}.png",
    "{label}/1001{p:02}_202{s}/{c}.png",
    "{label}/{name}202{s}/{c}.png",
    "{label}/{name} (202{s}) {view}/{c}.png",
    "{label}/Mar 202{s} {name}/{c}.png",
    "{label}/24011{s} {name}/{c}.png",
    "{label}/C{code}{S}_{c}.png",
    "{label}/cell{c}_{p}.png",
    "{label}/cell{k}_{code}.png",
    "{stain}{s}/{p}.png",
    "{label}/{stain}/{p}_{stain}.png",
    "{label}/{stain}{p}/{s}.png",
    "{label}/{name}/{stain}/{k}.png",
    "{label}/cell{n}_P{p}.png",
    "{label}/{n:04}_P{p}.png",
    ["NILM/P{p:02}_s{s}_{c}.png", "HSIL/P{p:02}/{s}_{c}.png"],
    ["NILM/{name}_{n}.png", "HSIL/{name}/{n}.png"],
    ["obj_train_data/img{p}_jpg.rf.{hash}.jpg", "obj_val_data/img{p}_jpg.rf.{hash}.jpg"],
]


@pytest.mark.parametrize("forms", LAYOUTS, ids=str)
def test_the_patient_is_found_in_the_paths(forms):
    table, patients = grouped(forms)
    assert_by_patient(table, patients)
    assert not any(name in table.grouping.split() for name in NAMES)


@pytest.mark.parametrize(
    "form", ["{name}/{n}", "{name} 202{s}/{c}", "{name}_{n}", "{name}{n}", "Patient{name[0]}_{n}"]
)
def test_any_name_may_be_a_patients(form):
    names = ["Green", "Low", "Abel", "Hill", "Jones", "Kim", "Moss", "Nash", "Reed", "Wu"]
    cells = [cell | {"name": names[cell["p"]]} for cell in samples(len(names))]
    assert_by_patient(*grouped(f"{{label}}/{form}.png", cells))


@pytest.mark.parametrize("form", ["{code}_{x}_{y}", "{p}/{x}_{y}", "{x}_{y}_{code}", "{x}_{y}"])
@pytest.mark.parametrize("side", [2000, 50_000])
def test_coordinates_that_coincide_tie_no_patients_together(form, side):
    places = np.random.default_rng(0).integers(side, size=(12 * 2 * 40, 2))
    cells = [c | {"x": x, "y": y} for c, (x, y) in zip(samples(12, 2, 40), places, strict=True)]
    table, patients = grouped(f"{{label}}/{form}.png", cells)
    if form == "{x}_{y}":
        assert table.grouping is None
    else:
        assert_by_patient(table, patients)


def test_patient_numbers_beside_a_cameras_are_no_coordinates():
    shots = np.random.default_rng(0).choice(9999, 300, replace=False)
    cells = [{"p": n // 2, "shot": shot, "label": "NILM"} for n, shot in enumerate(shots)]
    assert_by_patient(*grouped("{p}_{shot}.png", cells))


@pytest.mark.parametrize("seed", range(64))
def test_no_patient_straddles_a_split(seed):
    random = np.random.default_rng(seed)
    cells = [cell for cell in samples(12, *random.integers(1, 6, 2)) if random.random() < 0.9]
    if seed % 3 == 0:  # Patients with cells of both classes.
        cells = [cell | {"label": random.choice(["NILM", "HSIL"])} for cell in cells]
    who = random.choice(["patient{p}", "P{p:03}", "Case {p}", "{name}", "A{code}", "{code}"])
    above = random.choice(["", "export/", "site{half}/", "{town}/", "visit{s}/", "202{s}/"])
    below = random.choice(["slide{S}", "{s}", "visit{s}", "field{s}", "s{s}"])
    when = random.choice(["_202{s}", " 2024-01-1{s}", "-2024011{s}", " 1{s}.03.2024", "_2{s}0110"])
    forms = [
        f"{above}{{label}}/{who}/{below}/{{n}}.png",
        f"{above}{who}/{below}/{{label}}/c{{n}}.png",
        f"{above}{{label}}/{who}_{below}_{{n}}.png",
        f"{above}{{label}}/{{label}}-{who}-{below} ({{n}}).png",
        f"{above}{{label}}/{who}{when}/{{c}}.png",
        f"{above}{{label}}/{when[1:]} {who}/{{c}}.png",
        f"{above}{{label}}/{who}{when}_{{c}}.png",
        f"{above}{{label}}/{{stain}}/{who}_{{n}}.png",
    ]
    table, patients = grouped(
        list(random.choice(forms[:4], 2)) if seed % 2 else forms[seed // 2 % 8], cells
    )
    roles = make_split(table.with_rows(table.rows.assign(picture=0)), seed=seed).roles[0]
    assert roles.groupby(patients).nunique().max() == 1


@pytest.mark.parametrize(
    "form",
    [
        "{label}/c{k}.png",
        "{label}/{k}.png",
        "{label}/IMG_{k:04}.jpg",
        "{label}/{label}_{k}.png",
        "{label}/{label} ({k}).png",
        "{label}/cell_{k:03}_40x.png",
        "{label}/{hash}.png",
        "{label}/sample{k}.png",
        "{label}/img_resized_{k}.png",
        "{label}/{label}_aug_{k}.png",
        "{label}/{k}_jpg.rf.{hash}.jpg",
        "{label}/{label[0]}_{k}.png",
        "my data/2024/images/{label}/é {k}.png",
        "hospital{half}/{label}/{n}.png",
        "{town}/{label}/{n}.png",
        "case_study/visit{s}/{n}.png",
    ],
)
def test_a_layout_without_a_clue_runs_and_says_so(form):
    cells = [cell | {"k": cell["p"] // 2 * 6 + cell["n"] % 6} for cell in samples()]
    table, _ = grouped(form, cells)
    assert table.grouping is None
    assert "not grouped" in table.notes[0]
    assert table.rows["group"].equals(table.rows["image"])
    assert make_split(table.with_rows(table.rows.assign(picture=0))).folds == [0]


@pytest.mark.parametrize(
    "columns",
    [
        {"group": "{p}-{s}", "case_id": "{p}"},
        {"group": "{n}", "slide": "{p}"},
        {"group": "arm {half}", "subject": "{p}"},
        {"slide": "{p}-{s}", "mrn": "{code}"},
        {"slide": "{S}", "patient_name": "{name}"},
        {"slide_no": "{s}", "accession_#": "{code}"},
        {"patient_no.": "{p}", "patient_age": "3{half}", "slide_quality": "{c}"},
        {"anonpatientid": "{p}", "hospital_name": "{town}", "specimen_source": "cervix"},
        {"slide": "{p}", "study_id": "one", "n_slides": "{s}", "sample_id": "{n}"},
        {"id_paciente": "{p}"},
        {"specimen_barcode": "{p}"},
        {"患者编号": "{p}"},
        {"cytology_#": "{p}", "cell_id": "{c}", "annotator_id": "{n}"},
        {"source_image": "{p}.png", "slide_label": "{label}"},
    ],
    ids=str,
)
def test_the_patient_is_found_in_the_columns(columns):
    assert_by_patient(*grouped("{n}.png", columns=columns))


def test_spellings_of_one_id_are_one():
    nfd = unicodedata.normalize("NFD", "Müller")
    ids = ["007", "7", "7.0", "Müller", nfd.upper(), "P 01", "p-1", "1-12", "11-2"]
    cells = [{"p": p, "n": n, "label": "NILM"} for n, p in enumerate(ids)]
    table, _ = grouped("{n}.png", cells, {"patient": "{p}"})
    assert list(table.rows["group"]) == ["007"] * 3 + ["Müller"] * 2 + ["P 01"] * 2 + ids[-2:]
    other = pd.DataFrame({"group": ["patient1", "0007"]})
    assert list(table.rows["group"][is_among(table.rows, ids_of(other))].unique()) == [
        "007",
        "P 01",
    ]


def test_a_pattern_or_a_named_column_joins_the_patient_column():
    columns = {"patient": "{p}", "glass": "{p}-{s}"}
    assert_by_patient(*grouped("{p}x{s}x{c}.png", None, columns, group_pattern=r"^\d+x\d"))
    assert_by_patient(*grouped("{n}.png", None, columns, group_column="Glass"))


@pytest.mark.parametrize("form", ["{label}/patient{p}/slide{n}/1.png", "{label}/{name}/{n}.png"])
def test_too_few_patients_are_an_error(form):
    table, _ = grouped(form, samples(patients=4))
    with pytest.raises(InputError, match="under 3 groups"):
        make_split(table)


@pytest.mark.parametrize(
    "name", ["patient_token", "lesion_id", "slide_label", "pt", "source", "cluster"]
)
def test_an_unclear_column_is_asked_about(name):
    columns = {name: "{code}"}
    with pytest.raises(InputError, match=f"group_column '{name}'.*group_ignore"):
        grouped("{n}.png", None, columns)
    assert_by_patient(*grouped("{n}.png", None, columns, group_column=name))
    assert grouped("{n}.png", None, columns, group_ignore=name)[0].grouping is None
    with pytest.raises(InputError, match="names token, which is no clue"):
        grouped("{n}.png", None, columns, group_ignore="token")


def test_levels_that_cut_across_each_other_are_asked_about():
    with pytest.raises(InputError, match=r"near, far.*anna, bo.*group_ignore 'folder1'"):
        grouped("{view}/{name}/{n}.png")
    assert_by_patient(*grouped("{view}/{name}/{n}.png", group_ignore="folder1"))


@pytest.mark.parametrize(
    ("form", "other"),
    [
        ("cell{k}_{p}.png", "field_name1"),
        ("{stain}{k}/{p}.png", "folder1"),
        ("{k}_{code}.png", "name1"),
    ],
)
def test_two_numbers_that_could_each_be_the_patient_are_asked_about(form, other):
    cells = [c | {"stain": stain} for c in samples() for stain in ("aceto", "iodine")]
    with pytest.raises(InputError, match=f"Either .*group_ignore '{other}'"):
        grouped(form, cells)
    assert_by_patient(*grouped(form, cells, group_ignore=other))


@pytest.mark.parametrize(
    "pair", [("c.png", "c - Copy.png"), ("P1/a.png", "P1/b.png"), ("4821_1.png", "4821_2.png")]
)
def test_a_sliver_stays_together_but_is_no_grouping(pair):
    names = [*pair, *(f"{5000 + 37 * n}_1.png" for n in range(40))]
    table, _ = grouped("{name}", [{"name": name, "label": "NILM", "p": 0} for name in names])
    assert table.grouping is None
    assert "not grouped" in " ".join(table.notes)
    assert list(table.rows["group"].duplicated(keep=False)) == [True] * 2 + [False] * 40


def test_a_ditto_mark_is_no_patient(tmp_path):
    (tmp_path / "cells.csv").write_text('image,label,patient\na.png,NILM,P1\nb.png,NILM,""""\n')
    with pytest.raises(InputError, match="row 3: patient"):
        read_table(tmp_path / "cells.csv")


def test_a_given_split_that_a_patient_crosses_is_refused(tmp_path):
    lines = [f"{('train', 'test')[c['s']]}/P{c['p']}_{c['n']}.png,{c['label']}" for c in samples()]
    (tmp_path / "cells.csv").write_text("\n".join(["image,label", *lines]))
    table = read_table(tmp_path / "cells.csv")
    with pytest.raises(InputError, match="given split leaks"):
        make_split(table.with_rows(table.rows.assign(picture=0)))


@pytest.mark.parametrize(
    "form", ["{name}/{label}/{n}.png", "{label}/{name}/{n}.png", "P{p}/kind {label[0]}/{n}.png"]
)
def test_the_class_folder_may_lie_below_the_patients(form):
    files = [PurePosixPath(form.format(**cell)) for cell in samples()]
    assert len(folders.read(Source(Path(), files, DataOptions())).classes) == 2


def test_renamed_class_folders_are_no_clue(tmp_path):
    lines = [f"{n % 6}/{n}.png,{n % 6}" for n in range(36)]
    (tmp_path / "cells.csv").write_text("\n".join(["image,label", *lines]))
    options = DataOptions(labels="binary", abnormal="3,4,5")
    assert read_table(tmp_path / "cells.csv", options).grouping is None
