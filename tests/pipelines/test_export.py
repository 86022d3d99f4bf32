import shutil
from dataclasses import replace

import numpy as np
import onnx
import pytest
import torch

from cervai import InputError, load
from cervai.commands.export import save_exported
from cervai.inference.export import write_onnx
from cervai.inference.quantisation import equalise, quantise
from cervai.inference.runtime import ExportedNetwork
from cervai.models.classifier import Classifier
from tests.helpers import RELEASED, cervai, pipeline, table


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


def test_int8_prints_its_loss_on_images_new_to_the_model(demo, tmp_path, capsys):
    assert cervai("export", RELEASED[0], "--out", tmp_path, "--int8", demo) == 0
    printed = capsys.readouterr().out
    assert "of 12 predictions" in printed
    assert "Accuracy: 0.9167 before" in printed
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
    network, images = (
        Classifier(3, ["test_resnet"], 32, pretrained=False),
        torch.rand(16, 3, 32, 32),
    )
    block = network.eval().backbones[0].trunk.layer1[0]
    for layer in network.modules():
        if isinstance(layer, torch.nn.BatchNorm2d):
            layer.weight.data.uniform_(0.5, 1)
            layer.bias.data.uniform_(0, 0.1)
    block.bn1.weight.data[0] *= 300  # One loud channel, which the next layer turns down again.
    block.conv2.weight.data[:, 0] /= 300
    write_onnx(network, 32, path := tmp_path / "a.onnx")

    def error(file):
        features = ExportedNetwork({}, file).outputs(images)[1]
        return (features - network.outputs(images)[1]).norm() / features.norm()

    equalise(model := onnx.load(path), [images.numpy()])
    onnx.save(model, tmp_path / "even.onnx")
    assert model != onnx.load(path)
    assert error(tmp_path / "even.onnx") < 1e-5
    quantise(path, images.numpy())
    assert 0 < error(path) < 0.02


def test_large_weights_lie_beside_the_graph_and_are_checksummed(tmp_path, monkeypatch):
    monkeypatch.setattr("cervai.inference.export.ONE_FILE_BYTES", 0)
    model, images = replace(load(RELEASED[0]), masker=None), torch.rand(3, 3, 32, 32)
    expected = model.classifiers[0].cpu().outputs(images)[1].detach()
    save_exported(model, tmp_path, None)
    graph, weights = tmp_path / "classifier-0.onnx", tmp_path / "classifier-0.onnx.data"
    assert graph.stat().st_size < (size := weights.stat().st_size)
    assert b"site-packages" not in graph.read_bytes()
    features = load(tmp_path).classifiers[0].outputs(images)[1]
    torch.testing.assert_close(features, expected, atol=1e-4, rtol=0)
    quantise(graph, images.numpy())
    assert weights.stat().st_size < size
    assert (ExportedNetwork({}, graph).outputs(images)[1] - expected).norm() < expected.norm() / 10
    weights.unlink()
    with pytest.raises(InputError, match=r"classifier-0\.onnx\.data"):
        load(tmp_path)
