import re
import shutil

import pandas as pd
import pytest
import yaml

from cervai.data.readers import read_table
from cervai.errors import InputError
from cervai.files import write_text
from reproduce import __main__ as command
from reproduce.claims import TABLES
from reproduce.datasets import TITLES, find_datasets
from reproduce.plan import Planner
from reproduce.table import Claim, Row, Table
from reproduce.writing import write_table
from tests.helpers import TINY, save_cells, table


def two_unets(dataset, second):
    rows = [
        Row(name, dataset, "tiny", "roi", {"segmenter.architecture": name}, work="segmenter.train")
        for name in ("standard_unet", second)
    ]
    claim = Claim("better", f"{second} wins.", [(second, "standard_unet")], ["dice_cell"])
    return Table("U-Nets", rows, ["dice_cell"], [claim], "Drawn cells.")


def test_it_skips_goes_on_after_a_failure_and_resumes(demo, tmp_path, monkeypatch, capsys):
    tables = {
        "broken": two_unets("herlev", "no_such_network"),
        "absent": two_unets("cric", "improved_unet"),
        "sound": two_unets("herlev", "improved_unet"),
    }
    monkeypatch.setattr(command, "TABLES", tables)
    shutil.copytree(demo, tmp_path / "data/herlev")
    (sizes := tmp_path / "sizes.yaml").write_text(yaml.safe_dump({"tiny": {"extends": str(TINY)}}))
    out = tmp_path / "out"
    words = ["--data", tmp_path / "data", "--out", out, "--config", sizes, "--jobs", 2]
    words = list(map(str, [*words, "--segmenter.epochs", 1]))

    assert command.main(words) == 1
    said = capsys.readouterr().out
    assert "absent: skipping 2 of 2 runs, as CRIC is absent" in said
    assert said.count("Starting") == 3  # Two tables share the standard U-Net.
    assert list(table(out / "tables/broken-better.csv")["verdict"]) == ["not run"]
    dice = [table(path)["dice_cell"].mean() for path in out.glob("runs/*/segmentation.csv")]
    scores = table(out / "tables/sound.csv").set_index("run")["value"]
    assert sorted(scores) == pytest.approx(sorted(dice))
    [difference] = table(out / "tables/sound-better.csv")["difference"]
    assert difference == pytest.approx(scores["improved_unet"] - scores["standard_unet"])
    summary = (out / "summary.md").read_text()
    assert "skipped: needs CRIC" in summary
    assert "no_such_network: failed" in summary
    assert re.search(r"FAILED .*\n  Error: .*no_such_network", said)

    shutil.rmtree(out / "tables")
    assert command.main([*words, "--only", "sound"]) == 0
    assert "Starting" not in capsys.readouterr().out
    assert (out / "summary.md").read_text() == summary
    assert (out / "tables/sound-better.tex").exists()


@pytest.fixture
def all_datasets(tmp_path):
    for name in TITLES:
        (tmp_path / "data" / name).mkdir(parents=True)
    return tmp_path / "data"


@pytest.mark.parametrize("config", ["quick", "paper"])
def test_every_row_has_settings_and_every_claim_its_rows(all_datasets, tmp_path, config):
    planner = Planner.of(all_datasets, config, tmp_path / "out", None, {})
    for each in TABLES.values():
        jobs = {row.name: planner.job(row) for row in each.rows}
        assert len(set(jobs.values())) == len(each.rows)
        named = {name for claim in each.claims for pair in claim.pairs for name in pair}
        assert {name for name in named if isinstance(name, str)} <= jobs.keys()
        assert all(job.settings.classifier.size for job in jobs.values())
        assert all(row.after in (None, *list(jobs)[:at]) for at, row in enumerate(each.rows))


def test_other_data_or_settings_make_another_run(all_datasets, tmp_path):
    def job(**extra):
        planner = Planner.of(all_datasets, "quick", tmp_path / "out", None, extra)
        return planner.job(TABLES["unet"].rows[0])

    first = job()
    assert job() == first != job(seed="1")
    (all_datasets / "herlev/new.bmp").touch()
    assert job() != first


def test_a_table_without_finished_runs_says_why(all_datasets, tmp_path):
    planner = Planner.of(all_datasets, "quick", tmp_path / "out", None, {})
    jobs = {row.name: planner.job(row) for row in TABLES["gan"].rows}

    def section():
        return write_table("gan", TABLES["gan"], jobs, planner)

    assert section().verdicts == {"residual": "not run"}
    write_text(jobs["DCGAN"].log, "Error: no images")
    assert section().verdicts == {"residual": "failed or was stopped"}
    assert jobs["DCGAN"].log.name in section().markdown
    write_text(earlier := planner.out / "tables/gan.csv", "run,value")
    assert "from other settings" in section().verdicts["residual"]
    assert earlier.read_text() == "run,value"


def test_one_dataset_is_known_by_its_layout(tmp_path):
    names = [f"normal_columnar/{100000 + n}-{200000 + n}-001.BMP" for n in range(2)]
    folder = save_cells(tmp_path / "smear2005", names)
    assert find_datasets(folder) == {"herlev": folder}
    with pytest.raises(InputError, match="none of the papers' datasets"):
        find_datasets(save_cells(tmp_path / "ours", ["a/1.png", "b/2.png"]))


def test_a_tenth_is_of_whole_groups_and_fills_an_epoch(demo):
    from reproduce.work.segmenter import one_part

    whole = read_table(demo)
    rows = one_part(whole, 10, seed=0).rows
    assert (rows["group"].nunique(), len(rows)) == (3, 60)
    assert set(rows["image"]) == set(whole.rows["image"][whole.rows["group"].isin(rows["group"])])
    pd.testing.assert_frame_equal(rows, one_part(whole, 10, seed=0).rows)
