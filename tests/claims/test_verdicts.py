import numpy as np
import pandas as pd
import pytest

from cervai.errors import InputError
from cervai.files import write_csv, write_json
from reproduce.results import DISTANCES, NO_GROUP, Results
from reproduce.table import Claim
from reproduce.verdicts import judge, overall


def classified(folder, right, names="cell"):
    """A run that gets the first `right` of 100 cells, in 50 groups, right."""
    sick = np.arange(100) % 2 == 0
    called = np.where(np.arange(100) < right, sick, ~sick)
    rows = {
        "image": [f"{names}{number:03}" for number in range(100)],
        "group": [f"g{number // 2}" for number in range(100)],
        "label": np.where(sick, "b", "a"),
        "prediction": np.where(called, "b", "a"),
        "p_abnormal": called * 1.0,
        "p:a": ~called * 1.0,
        "p:b": called * 1.0,
    }
    write_csv(folder / "predictions.csv", pd.DataFrame(rows).sample(frac=1, random_state=right))
    write_json(folder / "metrics.json", {"classes": ["a", "b"], "abnormal": ["b"]})
    return Results(folder)


def verdicts(results, *pairs, metric="accuracy", paired=True):
    return judge(Claim("", "", pairs, [metric], paired), results)


def test_a_verdict_follows_the_paired_difference(tmp_path):
    results = {str(right): classified(tmp_path / str(right), right) for right in (60, 88, 90)}
    found = verdicts(results, ("90", "60"), ("60", "90"), ("90", "88"), ("90", "gone"), ("90", 0.5))
    assert list(found["verdict"]) == [
        *("supported", "contradicted", "no detectable difference", "not run", "supported")
    ]
    np.testing.assert_allclose(found["difference"], [0.3, -0.3, 0.02, np.nan, 0.4])
    assert found["low"][0] == pytest.approx(0.3 - 2.01 * np.sqrt(0.3 * 0.7 / 49), abs=0.01)


def test_one_of_many_comparisons_needs_more_evidence(tmp_path):
    results = {str(right): classified(tmp_path / str(right), right) for right in (80, 88, 90)}
    assert verdicts(results, ("90", "80"))["verdict"][0] == "supported"
    among_many = verdicts(results, ("90", "80"), *[("90", "88")] * 3)
    assert among_many["verdict"][0] == "no detectable difference"


def test_runs_on_other_samples_are_never_paired(tmp_path):
    results = {"a": classified(tmp_path / "a", 90), "b": classified(tmp_path / "b", 80, "other")}
    with pytest.raises(InputError, match="different test rows"):
        verdicts(results, ("a", "b"))
    [found] = verdicts(results, ("a", "b"), paired=False).itertuples()
    assert found.difference == pytest.approx(0.1)
    assert found.verdict == "no detectable difference"


@pytest.mark.parametrize(
    ("seeds", "verdict"), [((9, 10, 11), "supported"), ((1, 1, 28), "no detectable difference")]
)
def test_a_lower_fid_wins_only_if_the_seeds_agree(tmp_path, seeds, verdict):
    random = np.random.default_rng(0)
    for name, values in {"new": seeds, "old": (20, 20, 20)}.items():
        rows = pd.DataFrame(
            {
                "seed": seed,
                "left_out": group,
                "fid": fid + (group != NO_GROUP) * random.normal() / 9,
            }
            for seed, fid in enumerate(values)
            for group in (NO_GROUP, *range(30))
        )
        write_csv(tmp_path / name / DISTANCES, rows)
    results = {name: Results(tmp_path / name) for name in ("new", "old")}
    [found] = verdicts(results, ("new", "old"), metric="fid").itertuples()
    assert (found.difference, found.verdict) == (pytest.approx(-10), verdict)


def test_a_claim_has_one_verdict_only_if_its_comparisons_agree():
    assert overall(["supported"] * 2) == "supported"
    mixed = overall(["not run", "contradicted", "supported", "supported"])
    assert mixed == "of 4 comparisons: supported in 2, contradicted in 1, not run in 1"
