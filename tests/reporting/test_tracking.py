import json
import os
import shutil
import struct
from pathlib import Path

import pytest
import yaml
from wandb.proto.wandb_internal_pb2 import Record
from wandb.sdk.launch.sweeps.utils import create_sweep_command_args
from wandb.sdk.lib.config_util import save_config_file_from_dict

from cervai import InputError
from cervai.config.recipes import load_settings
from cervai.config.settings import WandbSettings
from cervai.reporting import tracking
from cervai.reporting.dashboard import CURVES, GAN_SCORES, VALIDATION, build_dashboard
from cervai.reporting.sweep import trial_settings
from cervai.reporting.wording import HEADLINE
from tests.helpers import TINY, in_new_process, pipeline

BLOCK, HEADER = 32768, 7
SWEEP = yaml.safe_load((Path(__file__).parents[2] / "examples/sweep.yaml").read_text())

# Python's own audit events see every attempt to reach a host, and stop it before it is made.
WITHOUT_NETWORK = """
import os, sys

def guard(event, details):
    to_host = event == "socket.connect" and isinstance(details[1], tuple)
    if to_host or event == "socket.getaddrinfo":
        print("NETWORK", details, flush=True)
        os._exit(9)

sys.addaudithook(guard)
from cervai.cli.main import main
sys.exit(main(sys.argv[1:]))
"""


def records(path):
    """A .wandb file is a LevelDB log: records in pieces that never cross a block."""
    content, place, pending = path.read_bytes(), HEADER, b""
    while place + HEADER <= len(content):
        if BLOCK - place % BLOCK < HEADER:
            place += BLOCK - place % BLOCK
            continue
        _, length, kind = struct.unpack_from("<IHB", content, place)
        pending += content[place + HEADER : place + HEADER + length]
        place += HEADER + length
        if kind in (1, 4):
            yield Record.FromString(pending)
            pending = b""


def read_run(path):
    found = list(records(path))
    run = next(record.run for record in found if record.HasField("run"))
    config = {item.key: json.loads(item.value_json) for item in run.config.update}
    logged = {
        item.key or ".".join(item.nested_key): json.loads(item.value_json)
        for record in found
        for item in record.history.item
    }
    return run, config, logged


def test_by_default_runs_are_offline_with_metrics_and_no_image_or_file_name(demo, tmp_path):
    data = shutil.copytree(demo, tmp_path / "secret-ward")
    recipe = yaml.safe_load(TINY.read_text())
    del recipe["wandb"]
    (tmp_path / "recipe.yaml").write_text(yaml.safe_dump(recipe))
    options = ["--data", data, "--out", "run", "--config", "recipe.yaml"]
    done = in_new_process(
        WITHOUT_NETWORK, "pipeline", "baseline,res_dcgan_roi", *options, cwd=tmp_path
    )
    assert done.returncode == 0, done.stdout + done.stderr
    assert {path.name for path in tmp_path.iterdir()} == {"secret-ward", "recipe.yaml", "run"}

    folder = tmp_path / "run/res_dcgan_roi"
    runs = {
        r.job_type: (r, *rest) for r, *rest in map(read_run, folder.glob("wandb/offline-*/*.wandb"))
    }
    assert set(runs) == {"generate", "segment", "classify", "score"}
    run, config, logged = runs["segment"]
    assert (run.run_group, run.project, logged["epoch"]) == ("res_dcgan_roi", "cervai", 2)
    place = [config[key] for key in ("variant", "dataset", "fold", "seed")]
    assert place == ["res_dcgan_roi", "Synthetic demo", 0, 0]
    scores = json.loads((folder / "metrics.json").read_text())["classification"]
    assert runs["score"][2]["test/auroc"] == pytest.approx(scores["auroc"]["value"])
    on_dashboard = {*GAN_SCORES, *VALIDATION, *(f"test/{m}" for m in HEADLINE)}.union(
        *CURVES.values()
    )
    assert on_dashboard <= {name for *_, logged in runs.values() for name in logged}
    assert list(tmp_path.glob("run/comparison/wandb/offline-*/files/media/table/comparison/*.json"))

    synced = [
        *tmp_path.glob("run/*/wandb/offline-*/*.wandb"),
        *tmp_path.glob("run/*/wandb/offline-*/files/**/*.*"),
    ]
    for path in synced:
        content = path.read_bytes()
        for private in (b"secret-ward", b"synthetic_0", b"slide0", b"\x89PNG", b".png", b"base64"):
            assert private not in content, path


def test_images_go_up_only_on_their_own_setting(demo, tmp_path):
    assert (
        pipeline(
            "roi_res_dcgan", demo, tmp_path, "--wandb.mode", "offline", "--wandb.images", "true"
        )
        == 0
    )
    media = {path.suffix for path in tmp_path.glob("wandb/offline-*/files/media/**/*.*")}
    assert media == {".png", ".html", ".json"}


def test_the_dashboard_serialises_with_its_panels():
    spec = build_dashboard("lab", "cervai")._to_model().spec.model_dump_json()
    assert all(name in spec for name in ("test/auroc", "val/loss", "gan/fid", "comparison/scores"))


def environment(home, **variables):
    """Whatever W&B keeps for the user goes to `home`."""
    home.mkdir(exist_ok=True)
    kept = {k: v for k, v in os.environ.items() if not k.startswith(("WANDB_", "XDG_"))}
    return kept | {"HOME": str(home)} | variables


LOGS_MEDIA = """
import sys
from pathlib import Path
import pandas as pd
from PIL import Image
from cervai.config.settings import WandbSettings
from cervai.reporting.tracking import Tracker

run = Path(sys.argv[1])
Image.new("RGB", (8, 8)).save(run / "samples.png")
(run / "report.html").write_text("<p>A report</p>")
tracker = Tracker(WandbSettings(images=True), run, "roi", {})
with tracker.job("generate", 0, 0) as job:
    job.picture("gan/samples", run / "samples.png")
metrics = {"models": [], "classification": {}, "segmentation": None}
tracker.scores(metrics, pd.DataFrame({"image": range(10_001)}), run)
"""


def test_an_offline_folder_holds_all_that_it_needs_to_sync_elsewhere(tmp_path):
    home, run = tmp_path / "home", tmp_path / "run"
    run.mkdir()
    variables = environment(home, WANDB_RUN_ID="from-a-job-script")
    done = in_new_process(LOGS_MEDIA, run, env=variables, cwd=home)
    assert (done.returncode, done.stderr) == (0, "")
    assert not list(home.iterdir())
    assert not [path for path in run.rglob("*") if path.is_symlink()]
    copy = shutil.copytree(run / "wandb", tmp_path / "copy")
    shutil.rmtree(run)

    logs, files = list(copy.glob("offline-*/*.wandb")), []
    assert len({read_run(log)[0].run_id for log in logs}) == 2
    for log in logs:
        assert str(tmp_path).encode() not in log.read_bytes()
        for record in records(log):
            assert not record.HasField("artifact")
            files += [log.parent / "files" / file.path for file in record.files.files]
    assert all(file.is_file() for file in files)
    media = {file.suffix: file for file in files}
    assert set(media) == {".png", ".html", ".json"}
    assert len(json.loads(media[".json"].read_text())["data"]) == 10_001


def from_agent(folder, trial, parameters):
    """The variables and flags that `wandb agent` gives a trial, made with its own functions."""
    given = {key: {"value": value} for key, value in parameters.items()}
    path = folder / f"wandb/sweep-s1/config-{trial}.yaml"
    save_config_file_from_dict(str(path), given)
    variables = {"SWEEP_ID": "s1", "RUN_ID": trial, "SWEEP_PARAM_PATH": path, "DIR": folder}
    variables |= {"PROJECT": "tuning", "ENTITY": "lab", "MODE": "offline"}
    flags = create_sweep_command_args({"args": given})["args"]
    return {f"WANDB_{name}": str(value) for name, value in variables.items()}, flags


def test_a_trial_of_the_shipped_sweep_is_one_run_without_test_scores(demo, all_runs, tmp_path):
    parameters = {
        key: choice["values"][-1] if "values" in choice else choice["min"]
        for key, choice in SWEEP["parameters"].items()
    }
    variables, flags = from_agent(tmp_path, "trial1", parameters)
    shutil.copytree(all_runs / "stages", tmp_path / "runs/sweep/stages")  # As earlier trials leave.
    own = [f"--data={demo}", f"--config={TINY}", "--wandb.mode=offline"]
    command = [*SWEEP["command"][1:-1], *own, *flags]
    variables = environment(tmp_path / "home", **variables)
    done = in_new_process(WITHOUT_NETWORK, *command, cwd=tmp_path, env=variables)
    assert done.returncode == 0, done.stdout + done.stderr
    assert "Segmenter: already trained" in done.stdout

    (log,) = tmp_path.rglob("*.wandb")
    run, config, logged = read_run(log)
    assert (run.run_id, run.sweep_id, run.project) == ("trial1", "s1", "tuning")
    assert config["classifier.mixup"] == config["classifier"]["mixup"] == 0.4
    (model,) = json.loads((log.parents[2] / "metrics.json").read_text())["models"]
    assert logged[SWEEP["metric"]["name"]] == pytest.approx(model["validation"]["loss"])
    assert {"generate/gan/fid", "segment/val/dice_cell", "classify/val/loss"} <= set(logged)
    assert not [name for name in logged if "test" in name]
    assert not list(log.parent.rglob("*.png"))


TWO_FOLDS = """
import os, sys
from pathlib import Path
import wandb
from cervai.config.settings import WandbSettings
from cervai.reporting.tracking import Tracker

wandb.init() if sys.argv[1] == "opened" else wandb.setup()
os.mkdir("elsewhere")  # Than where W&B's background process has started.
os.chdir("elsewhere")
with Tracker(WandbSettings(images=True), Path(), "roi", {"variant": "roi"}) as tracker:
    for fold in (0, 1):
        with tracker.job("classify", fold, 0) as job:
            job.follow([{"epoch": 1, "val/loss": fold}])
    assert sys.argv[1] != "fails"
    tracker.scores({"models": [{"validation": {"loss": loss}} for loss in (1, 2)]}, None, None)
"""


@pytest.mark.parametrize("way", ["plain", "opened", "fails"])
def test_the_folds_of_a_trial_share_its_run(way, tmp_path):
    variables = environment(tmp_path / "home", **from_agent(tmp_path, "trial1", {"seed": 0})[0])
    done = in_new_process(TWO_FOLDS, way, cwd=tmp_path, env=variables)
    (log,) = tmp_path.rglob("*.wandb")
    (status,) = (record.exit.exit_code for record in records(log) if record.HasField("exit"))
    assert status == done.returncode == (way == "fails"), done.stderr
    logged = read_run(log)[2]
    assert (logged["classify/val/loss"], logged["classify-2/val/loss"]) == (0, 1)
    assert logged.get("validation/loss") == (None if way == "fails" else 1.5)


@pytest.fixture
def agent(monkeypatch):
    monkeypatch.setenv("WANDB_SWEEP_ID", "s1")
    monkeypatch.setenv("WANDB_RUN_ID", "trial1")
    monkeypatch.delenv("WANDB_MODE", raising=False)


def test_only_an_agent_moves_the_folder_and_goes_online(agent, monkeypatch, tmp_path):
    def logs_in(mode):
        calls = []
        monkeypatch.setattr(tracking, "require_login", lambda: calls.append(mode))
        tracking.require_ready(WandbSettings(mode=mode))
        return bool(calls)

    assert tracking.trial_folder(tmp_path) == tmp_path / "trial1"
    assert (logs_in("offline"), logs_in("disabled")) == (True, False)
    with pytest.raises(InputError, match="one pipeline"):
        tracking.require_ready(WandbSettings(), runs=2)
    monkeypatch.setenv("WANDB_MODE", "offline")
    assert not logs_in("online")
    monkeypatch.delenv("WANDB_SWEEP_ID")
    assert tracking.trial_folder(tmp_path) == tmp_path
    assert (logs_in("offline"), logs_in("online")) == (False, True)


def test_values_arrive_as_python_prints_them(agent, tmp_path):
    parameters = {
        "classifier.depth": None,
        "classifier.frozen": True,
        "classifier.learning_rate": 1e-5,
        "classifier.backbones": ["resnet18", "resnet34"],
        "classifier.augmentation": "none",
        "segmenter": {"patience": None, "width": 8, "loss": "jaccard"},
        "data.group_pattern": "[a-z]+(\\d+)",
    }
    flags = (flag[2:].split("=", 1) for flag in from_agent(tmp_path, "trial1", parameters)[1])
    found = load_settings(overrides=trial_settings(dict(flags))).model_dump(mode="json")
    assert parameters.pop("segmenter").items() <= found["segmenter"].items()
    for key, value in parameters.items():
        section, name = key.split(".")
        assert found[section][name] == value
