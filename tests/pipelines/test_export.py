import shutil
import subprocess
import sys
from dataclasses import replace

import numpy as np
import onnx
import pytest
import torch

from cervai import InputError, load
from cervai.commands.export import save_exported
from cervai.inference.export import write_onnx
from cervai.inference.quantisation import equalise, quantise
from cervai.inference.runtime import ExportedNetwork, as_images
from cervai.models.classifier import Classifier
from tests.helpers import RELEASED, cervai, pipeline, table

PIXELS = np.random.default_rng(0).integers(0, 256, (16, 32, 32, 3), np.uint8)


def error_of(exported, original):
    found, expected = (network.infer(PIXELS)[1] for network in (exported, original))
    return np.linalg.norm(found - expected) / np.linalg.norm(expected)


@pytest.fixture(scope="module")
def exported(shared, all_runs):
    def build(folder):
        assert cervai("export", all_runs / "roi", "--out", folder) == 0

    return shared.obtain("exported", None, build)


def test_the_exported_chain_predicts_alike(exported, all_runs, demo, tmp_path):
    assert {path.suffix for path in exported.glob("[cs]?[ag]*")} == {".onnx"}
    for name, model in (("before", all_runs / "roi"), ("after", exported)):
        assert cervai("predict", model, demo, "--out", tmp_path / name) == 0
    before, after = (table(tmp_path / name / "predictions.csv") for name in ("before", "after"))
    assert list(before) == list(after)
    assert np.allclose(before.filter(like="p:"), after.filter(like="p:"), atol=1e-3)
    assert len(list((tmp_path / "after/masks").rglob("*.png"))) == 60
    assert cervai("evaluate", exported, demo, "--out", tmp_path / "scores") == 0
    assert not any(b"site-packages" in path.read_bytes() for path in exported.iterdir())


WITHOUT_TORCH = """
import sys, cervai
from cervai.cli.main import main
model, images, out = sys.argv[1:]
assert main(["predict", model, images, "--out", out, "--embeddings", "--quiet"]) == 0
assert len(cervai.load(model).predict(images)) == len(cervai.load(model).embed(images)) == 60
cervai.screen
heavy = {"torch", "timm", "lightning", "sklearn", "matplotlib"} & set(sys.modules)
assert not heavy, heavy
"""


def test_an_exported_model_imports_no_torch(exported, demo, tmp_path):
    command = [sys.executable, "-c", WITHOUT_TORCH, exported, demo, tmp_path / "out"]
    subprocess.run(command, check=True)


def test_int8_prints_its_loss_on_images_new_to_the_model(demo, tmp_path, capsys):
    assert cervai("export", RELEASED[0], "--out", tmp_path, "--int8", demo) == 0
    printed = capsys.readouterr().out
    assert "of 12 predictions" in printed
    assert "Accuracy: 0.9167 before" in printed
    assert "nan" not in printed.split()  # Where no group's answers change, there is no interval.
    assert "Dice, whole cell: 0.97" in printed
    assert b"QuantizeLinear" in (tmp_path / "segmenter.onnx").read_bytes()
    assert b"MatMulInteger" in (tmp_path / "classifier-0.onnx").read_bytes()
    before, after = (load(model).predict(demo)["p_abnormal"] for model in (RELEASED[0], tmp_path))
    assert np.corrcoef(before, after)[0, 1] > 0.9


def test_what_an_export_cannot_do_is_a_message(exported, demo, tmp_path, refused):
    refused(cervai("predict", exported, demo, "--out", tmp_path / "a", "--explain"), "original")
    refused(cervai("export", exported, "--out", tmp_path / "b"), "already exported")
    refused(pipeline("roi", demo, tmp_path / "c", "--segmenter.model", exported), "exported")
    damaged = shutil.copytree(exported, tmp_path / "damaged")
    (damaged / "segmenter.onnx").write_text("?")
    refused(cervai("predict", damaged, demo, "--out", tmp_path / "d"), "damaged", "segmenter.onnx")


def test_evening_out_channels_changes_no_answer_and_rescues_int8(tmp_path):
    torch.manual_seed(0)
    network = Classifier(3, ["test_resnet"], 32, pretrained=False)
    block = network.eval().backbones[0].trunk.layer1[0]
    for layer in network.modules():
        if isinstance(layer, torch.nn.BatchNorm2d):
            layer.weight.data.uniform_(0.5, 1)
            layer.bias.data.uniform_(0, 0.1)
    block.bn1.weight.data[0] *= 300  # One loud channel, which the next layer turns down again.
    block.conv2.weight.data[:, 0] /= 300
    write_onnx(network, 32, path := tmp_path / "a.onnx")

    def error(file):
        return error_of(ExportedNetwork({}, file), network)

    equalise(model := onnx.load(path), [as_images(PIXELS)])
    onnx.save(model, tmp_path / "even.onnx")
    assert model != onnx.load(path)
    assert error(tmp_path / "even.onnx") < 1e-5
    quantise(path, PIXELS)
    assert 0 < error(path) < 0.02


def test_large_weights_lie_beside_the_graph_and_are_checksummed(tmp_path, monkeypatch):
    monkeypatch.setattr("cervai.inference.export.ONE_FILE_BYTES", 0)
    model = replace(load(RELEASED[0]), masker=None)
    original = model.classifiers[0]
    save_exported(model, tmp_path, None)
    graph, weights = tmp_path / "classifier-0.onnx", tmp_path / "classifier-0.onnx.data"
    assert graph.stat().st_size < (size := weights.stat().st_size)
    assert b"site-packages" not in graph.read_bytes()
    assert error_of(load(tmp_path).classifiers[0], original) < 1e-4
    quantise(graph, PIXELS)
    assert weights.stat().st_size < size
    assert error_of(ExportedNetwork({}, graph), original) < 0.1
    weights.unlink()
    with pytest.raises(InputError, match=r"classifier-0\.onnx\.data"):
        load(tmp_path)
