import json
import shutil

import numpy as np
import pandas as pd

from cervai.imaging.reading import read_image
from tests.helpers import cell, cervai, pipeline, save, save_cells


def audited(data, out, *extra):
    assert cervai("audit", data, "--out", out, *extra) == 0
    return json.loads((out / "audit.json").read_text())


def test_planted_faults_are_found_and_the_data_left_alone(demo, tmp_path):
    data = shutil.copytree(demo, tmp_path / "data")
    rows = pd.read_csv(data / "manifest.csv").set_index("group", drop=False)

    def file(group, column="image"):
        return data / rows.loc[f"slide{group:03}", column].iloc[0]

    for column in ("image", "mask"):
        shutil.copy(file(0, column), file(3, column))
    save(file(2), np.rot90(read_image(file(1))), format="JPEG", quality=80)
    file(4).write_text("not an image")
    file(5, "mask").unlink()
    before = sorted(data.rglob("*"))
    report = audited(data, tmp_path / "out")

    assert report["merged_groups"] == [["slide000", "slide003"], ["slide001", "slide002"]]
    assert sorted(each["identical"] for each in report["duplicates"]) == [False, True]
    assert [each["groups"] for each in report["label_conflicts"]] == [["slide001", "slide002"]]
    assert [data / each["image"] for each in report["unreadable"]] == [file(4)]
    assert {data / each["image"] for each in report["mask_problems"]} == {file(2), file(5)}
    assert sum(counts["samples"] for counts in report["classes"].values()) == 59
    assert sorted(data.rglob("*")) == before


def test_a_label_that_size_gives_away_is_noticed(tmp_path):
    for seed in range(20):
        scale = 1 + seed % 2
        save(
            tmp_path / f"data/c{scale}/{seed}.png", cell(seed)[0].repeat(scale, 0).repeat(scale, 1)
        )
    save(tmp_path / "data/rare/0.png", cell(99)[0])
    report = audited(tmp_path / "data", tmp_path / "out")
    assert report["shortcut"] == {"accuracy": 1.0, "commonest_class_share": 0.5}
    assert report["too_few_groups"] == ["rare"]


def test_a_copy_across_a_given_split_stops_training(tmp_path, refused):
    names = [
        f"{r}/{c}/{n}.png" for r in ("train", "test") for c in ("NILM", "LSIL") for n in range(4)
    ]
    data = save_cells(tmp_path / "data", names)
    save(data / "test/NILM/copy.png", read_image(data / "train/NILM/2.png")[::-1])
    status = pipeline("baseline", data, tmp_path / "run")
    refused(status, "test/NILM/copy.png (test)", "train/NILM/2.png (train)")
    assert not (tmp_path / "run").exists()


def test_copies_that_differ_only_in_the_score_behind_the_label_conflict(tmp_path):
    names = [f"{n}.png" for n in range(6)]
    data = save_cells(tmp_path / "data", names)
    shutil.copy(data / "0.png", data / "1.png")
    rows = {"image": names, "label": "low", "group": names, "score": [1, 3] * 3, "row": range(6)}
    pd.DataFrame(rows).to_csv(data / "manifest.csv", index=False)
    [conflict] = audited(data, tmp_path / "out")["label_conflicts"]
    assert [each["labels"] for each in conflict["images"]] == [
        {"label": "low", "score": score} for score in "13"
    ]


def test_the_audit_states_and_shows_how_it_read_the_masks(tmp_path, capsys):
    for seed, label in enumerate(["LSIL", "NILM"] * 3):
        image, mask = cell(seed, label)
        save(tmp_path / f"data/{label}/{seed}.png", image)
        save(tmp_path / f"data/{label}/{seed}_masks.tif", np.uint8([0, 255, 128])[mask])
    save(tmp_path / "data/NILM/stray_masks.tif", mask)
    report = audited(tmp_path / "data", tmp_path / "out")
    assert sum(counts["samples"] for counts in report["classes"].values()) == 6
    assert report["mask_values"] == {"background": "0", "cytoplasm": "255", "nucleus": "128"}
    assert "cytoplasm is 255; nucleus is 128" in " ".join(capsys.readouterr().out.split())
    assert (tmp_path / "out/report.html").read_text().count('_masks.tif">') == 6
    assert list(pd.read_csv(tmp_path / "out/errors.csv")["image"]) == ["NILM/stray_masks.tif"]
