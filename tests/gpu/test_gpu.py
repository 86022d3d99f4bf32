"""What only a GPU can show. `make gpu-check` runs these, and refuses to run without one."""

from functools import partial

import numpy as np
import pytest
import torch

import cervai
from cervai import hardware
from cervai.config.sections import Training
from cervai.data.loading.datamodules import AnyDataModule
from cervai.models.classifier import Classifier
from cervai.models.gan import Discriminator, Generator, NoiseEncoder
from cervai.models.segmenter import Segmenter
from cervai.tasks import ClassificationTask, GANTask, SegmentationTask
from cervai.tasks.gan import disturb
from cervai.training import callbacks, graphs
from cervai.training import fit as training
from tests.helpers import in_new_process, pipeline, pipeline_arguments, table

pytestmark = pytest.mark.skipif(not torch.cuda.is_available(), reason="needs a GPU")
TASKS = {
    "classifier": lambda: ClassificationTask(Classifier(3, ["test_vit"], 64, pretrained=False)),
    "segmenter": lambda: SegmentationTask(Segmenter(2, "unet", "tu-test_resnet", 8, False)),
    "gan": lambda: GANTask(
        Generator(3, 64, 4, 2), Discriminator(3, 64, 8, 2), NoiseEncoder(64, 2), regions=2
    ),
}


@pytest.fixture
def data(demo, tmp_path):
    module = AnyDataModule(demo, 64, 8, masks=True, cache=tmp_path)
    module.setup("fit")
    return module


def fitted(make, data, checkpoint, epochs=10, report=lambda _: None, graphs=True):
    settings = Training(epochs=epochs, step_budget=None, batch_size=8)
    task, record = training.fit("Task", make, data, settings, checkpoint, report, graphs=graphs)
    return task, np.array([[v for k, v in e.items() if "train/" in k] for e in record["history"]])


@pytest.mark.parametrize("name", TASKS)
def test_a_graph_trains_as_plain_steps_do(name, data, tmp_path, monkeypatch):
    replays, replay = [], torch.cuda.CUDAGraph.replay
    monkeypatch.setattr(torch.cuda.CUDAGraph, "replay", lambda g: replays.append(replay(g)))
    _, graphed = fitted(TASKS[name], data, tmp_path / "a.ckpt")
    assert len(replays) > 30
    _, stepped = fitted(TASKS[name], data, tmp_path / "b.ckpt", graphs=False)
    assert np.allclose(
        graphed.mean(axis=0), stepped.mean(axis=0), rtol=0.3 if name == "gan" else 0.03
    )
    assert graphed[-1, -1] < graphed[0, -1]


def test_a_graphed_fit_resumes_on_its_schedule(data, tmp_path):
    def stop(history):
        raise ZeroDivisionError

    with pytest.raises(ZeroDivisionError):
        fitted(TASKS["segmenter"], data, tmp_path / "a.ckpt", report=stop)
    _, resumed = fitted(TASKS["segmenter"], data, tmp_path / "a.ckpt")
    _, whole = fitted(TASKS["segmenter"], data, tmp_path / "b.ckpt")
    assert np.allclose(resumed, whole, rtol=0.05)


@pytest.mark.parametrize("name", TASKS)
def test_a_checkpoint_moves_between_devices_and_precisions(name, data, tmp_path, monkeypatch):
    def stop(history):
        if len(history) % 2 == 0 and len(history) < 10:
            raise ZeroDivisionError

    monkeypatch.setattr(callbacks, "SAVING_SHARE", 10**9)
    _, whole = fitted(TASKS[name], data, tmp_path / "whole.ckpt")
    for gpu, precision in [(1, "bf16-mixed"), (1, "16-mixed"), (1, "bf16-mixed"), (0, "32-true")]:
        with monkeypatch.context() as patch, pytest.raises(ZeroDivisionError):
            patch.setattr(torch.cuda, "is_available", partial(bool, gpu))
            patch.setattr(hardware, "training_precision", partial(str, precision))
            fitted(TASKS[name], data, tmp_path / "a.ckpt", report=stop, graphs=bool(gpu))
    _, moved = fitted(TASKS[name], data, tmp_path / "a.ckpt")
    assert np.allclose(moved[:, -1], whole[:, -1], rtol=0.15)


def test_a_network_that_waits_for_the_gpu_trains_without_a_graph(data, tmp_path, capsys):
    def make():
        task = TASKS["segmenter"]()
        task.network.register_forward_hook(lambda _, i, out: out + 0 * out.sum().item())
        return task

    _, losses = fitted(make, data, tmp_path / "a.ckpt")
    assert losses[-1] < losses[0]
    assert "without a CUDA graph" in capsys.readouterr().out


@pytest.mark.skipif(not hardware.can_compile(), reason="needs gcc")
def test_a_long_fit_is_compiled_and_goes_on_learning(data, tmp_path, monkeypatch, capsys):
    monkeypatch.setattr(graphs, "WORTH_COMPILING", 0)
    _, losses = fitted(TASKS["segmenter"], data, tmp_path / "a.ckpt")
    assert "Compiling" in capsys.readouterr().out
    assert losses[-1] < losses[2] < losses[0]


@pytest.mark.parametrize("name", TASKS)
def test_float16_is_stable(name, data, tmp_path, monkeypatch):
    monkeypatch.setattr(hardware, "training_precision", lambda: "16-mixed")
    _, losses = fitted(TASKS[name], data, tmp_path / "a.ckpt")
    assert losses[-1, -1] < losses[0, -1]


def test_a_process_group_forms_over_nccl(demo, tmp_path):
    launch = ["--standalone", "--local-addr", "127.0.0.1", "--nproc-per-node", "1"]
    arguments = pipeline_arguments("baseline", demo, tmp_path)
    code = "from torch.distributed.run import main; main()"
    done = in_new_process(code, *launch, "-m", "cervai", *arguments)
    assert done.returncode == 0, done.stderr
    assert len(table(tmp_path / "predictions.csv")) == 12


@pytest.mark.skipif(torch.cuda.device_count() < 2, reason="needs two GPUs")
def test_two_gpus_train_the_main_pipeline(demo, tmp_path):
    options = ["--devices", 2, "--classifier.backbones", "test_efficientnet"]
    assert pipeline("res_dcgan_roi", demo, tmp_path, *options, "--segmenter.epochs", 20) == 0
    assert table(tmp_path / "segmentation.csv")["dice_cell"].mean() > 0.8


def test_disturbing_shifts_whole_pictures():
    pictures = torch.zeros(2, 5, 48, 48, device="cuda")
    pictures[:, 3, 24, 24] = 1
    places = {int(disturb(pictures)[0, 3].argmax()) for _ in range(400)}
    assert {place // 48 for place in places} == {place % 48 for place in places} == {*range(20, 29)}


def test_a_model_from_the_gpu_predicts_alike_without_one(demo, tmp_path):
    assert pipeline("res_dcgan_roi", demo, tmp_path / "run") == 0
    code = (
        "import os, sys; os.environ['CUDA_VISIBLE_DEVICES'] = ''; import cervai; "
        "cervai.load(sys.argv[1]).predict(sys.argv[2]).to_csv(sys.argv[3])"
    )
    assert in_new_process(code, tmp_path / "run", demo, tmp_path / "cpu.csv").returncode == 0
    here = cervai.load(tmp_path / "run").predict(demo)
    assert np.allclose(here["p_abnormal"], table(tmp_path / "cpu.csv")["p_abnormal"], atol=1e-3)
