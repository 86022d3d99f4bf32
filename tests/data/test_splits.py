from pathlib import Path

import numpy as np
import pandas as pd
import pytest

from cervai.data.splits import Shares, Split, extended_split, make_split, read_split, unmet_shares
from cervai.data.table import SampleTable
from cervai.errors import InputError
from cervai.files import write_csv


def random_table(seed, groups=None):
    random = np.random.default_rng(seed)
    rows = pd.DataFrame(
        {"label": "abc"[group % 3 if random.random() < 0.9 else 0], "group": f"{group:03}"}
        for group in range(groups or random.integers(24, 80))
        for _ in range(random.integers(1, 7))
    )
    return SampleTable("t", Path(), rows.assign(image=rows.index.astype(str), picture=rows.index))


@pytest.mark.parametrize("seed", range(15))
def test_no_group_crosses_and_each_row_is_tested_once(seed):
    table = random_table(seed)
    rows = make_split(table, folds=2 + seed % 4, seed=seed).as_rows()
    assert (rows.groupby(["fold", "group"])["role"].nunique() == 1).all()
    assert sorted(rows["image"][rows["role"] == "test"]) == sorted(table.rows["image"])
    assert (rows[rows["role"] == "train"].groupby("fold")["label"].nunique() == 3).all()
    assert rows.equals(make_split(table, folds=2 + seed % 4, seed=seed).as_rows())


def test_the_default_is_a_stratified_64_16_20():
    table = random_table(0, groups=400)
    rows = make_split(table).as_rows()
    shares = pd.crosstab(rows["label"], rows["role"], normalize="index")
    assert np.abs(shares[["train", "val", "test"]] - [0.64, 0.16, 0.2]).max(axis=None) < 0.02
    assert not rows.equals(make_split(table, seed=1).as_rows())


def test_a_class_in_too_few_groups_is_named():
    table = random_table(0)
    table.rows.loc[0, "label"] = "rare"
    with pytest.raises(InputError, match="rare"):
        make_split(table)


def test_given_roles_are_kept_and_validation_comes_from_training():
    table = random_table(1)
    table.rows["role"] = np.where(table.rows["group"] < "006", "test", "train")
    roles = make_split(table).roles[0]
    assert (roles == "test").equals(table.rows["role"] == "test")
    assert (roles == "val").any()
    with pytest.raises(InputError, match="given_split ignore"):
        make_split(table, folds=3)


def test_a_saved_split_reads_back_and_can_be_edited(tmp_path):
    table, path = random_table(2), tmp_path / "split.csv"
    rows = make_split(table, folds=3).as_rows()
    write_csv(path, rows.sample(frac=1, random_state=0))
    assert read_split(table, path).as_rows().equals(rows)

    rows = make_split(table).as_rows()
    group = rows[(rows["role"] == "train") & rows.duplicated("group")]["group"].iloc[0]
    members = rows.index[rows["group"] == group]
    rows.loc[members, "role"] = "test"
    write_csv(path, rows)
    assert read_split(table, path).as_rows().equals(rows)

    # Renaming a row's group does not get it past the check.
    rows.loc[members[0], ["role", "group"]] = "train", "other"
    write_csv(path, rows)
    with pytest.raises(InputError, match=rf"{members[0]} \(train\)"):
        read_split(table, path)


@pytest.mark.parametrize("seed", range(5))
def test_new_rows_join_a_split_without_touching_its_test_rows(seed, tmp_path):
    table = random_table(seed, 60)
    rows = table.rows
    early = rows[(rows["group"] < "040") & (rows.index % 5 > 0)]
    old = make_split(table.with_rows(early), seed=seed).as_rows()
    write_csv(tmp_path / "split.csv", old)
    new = extended_split(table, tmp_path / "split.csv", seed).as_rows()
    assert new.loc[old.index].equals(old)
    assert set(new["role"][new["group"] >= "040"]) == {"train", "val"}
    assert (new.groupby("group")["role"].nunique() == 1).all()
    tested = old["group"][old["role"] == "test"]
    left_out = rows.drop(new.index)
    assert left_out.equals(rows.drop(old.index)[lambda rest: rest["group"].isin(tested)])


@pytest.mark.parametrize(
    ("asked", "folds", "said"),
    [
        (Shares(), 1, []),
        (Shares(), 5, []),
        (Shares(0.4, 0.12), 1, ["The test set has 50% of the samples"]),
        (Shares(0.2, 0.34), 1, ["The validation set has 40% of the samples"]),
        (Shares(), 2, ["The validation set has 10% of the samples"]),
    ],
)
def test_a_share_that_comes_out_otherwise_is_named(asked, folds, said):
    names = [f"{number:03}" for number in range(100)]
    rows = pd.DataFrame({"image": names, "group": names, "picture": names, "label": "a"})
    split = make_split(SampleTable("t", Path(), rows), folds, shares=asked)
    assert [line.partition(",")[0] for line in unmet_shares(split, asked)] == said


def test_the_shares_of_slides_do_not_count_their_fields():
    rows = pd.DataFrame({"slide": [*"aaaaaabcd"], "role": ["test"] * 6 + ["val", "train", "train"]})
    split = Split(SampleTable("t", Path(), rows, unit="slides"), pd.DataFrame({0: rows["role"]}))
    assert split.share("test") == 0.25
