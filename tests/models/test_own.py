"""A user's own network: made, checked, saved, and opened only with trust."""

import importlib
import sys
from dataclasses import replace
from functools import partial

import numpy as np
import pytest
import timm
import torch
import torchvision
from torch import nn

from cervai import InputError
from cervai.commands.export import save_exported
from cervai.components import Component
from cervai.config.recipes import load_settings
from cervai.inference.explain import can_explain, grad_cam
from cervai.inference.finding import LearnedFinder
from cervai.inference.folder import load_model, save_model
from cervai.inference.masking import Masker
from cervai.models.own import OwnClassifier, OwnFinder, OwnSegmenter
from cervai.training.build_networks import idle_keys
from tests.helpers import RELEASED

IMAGES = torch.rand(2, 3, 32, 32, generator=torch.Generator().manual_seed(0))
CODE = """
from os import getcwd
from torch import nn

class Net(nn.Module):
    def __init__(self, count, width=4):
        super().__init__()
        self.maps = nn.Sequential(nn.Conv2d(3, width, 3, 4), nn.ReLU(inplace=True))
        self.head = nn.Linear(width * 64, count)
        self.tied = self.head

    def forward(self, images):
        return self.head(self.maps(images).view(len(images), -1))

class Maps(nn.Conv2d):
    def __init__(self, count):
        super().__init__(3, count, 3, padding=1)
"""


@pytest.fixture
def mine(tmp_path, monkeypatch):
    (tmp_path / "own_code.py").write_text(CODE)
    monkeypatch.syspath_prepend(tmp_path)
    yield importlib.import_module("own_code")
    sys.modules.pop("own_code", None)


def part(given):
    return Component.model_validate(given)


def classifier(given, size=32):
    return OwnClassifier(part(given), 3, size)


def model_with(network, **parts):
    return replace(load_model(RELEASED[0]), classifiers=[network.eval()], **parts)


def flat(count):
    return nn.Sequential(nn.Flatten(), nn.LazyLinear(count))


WAYS = {
    "name": (lambda _: {"class_path": "own_code.Net", "init_args": {"width": 2}}, 128),
    "class": (lambda mine: mine.Net, 256),
    "partial": (lambda mine: partial(mine.Net, width=3), 192),
    "instance": (lambda mine: mine.Net(3), 256),
    "lambda": (lambda mine: lambda n: mine.Net(n, 5), 320),
}


@pytest.mark.parametrize("way", WAYS)
def test_it_is_saved_and_opens_only_with_trust(way, mine, tmp_path):
    given, width = WAYS[way]
    network = classifier(given(mine)).to(memory_format=torch.channels_last)
    expected = network.outputs(IMAGES.to(memory_format=torch.channels_last))
    assert [each.shape for each in expected] == [(2, 3), (2, width)]
    save_model(model_with(network), folder := tmp_path / "model")
    del sys.modules["own_code"]
    for trust in ((), ["own"]):
        with pytest.raises(InputError, match="--trust own_code"):
            load_model(folder, trust)
    assert "own_code" not in sys.modules
    for trust in (["own_code"], network.needs):
        model = load_model(folder, trust)
        torch.testing.assert_close(model.classifiers[0].cpu().outputs(IMAGES), expected)
    assert can_explain(model)


def test_trust_does_not_reach_what_a_module_imports(mine, tmp_path):
    network = classifier(mine.Net)
    network.spec["network"]["class_path"] = "own_code.getcwd"
    save_model(model_with(network), folder := tmp_path / "model")
    with pytest.raises(InputError, match=r"getcwd\. If you trust it"):
        load_model(folder, ["own_code"])


def test_an_instance_is_copied_and_its_architecture_is_checksummed(mine, tmp_path):
    network = classifier(instance := mine.Net(3))
    assert network.network.head.weight is not instance.head.weight
    assert torch.equal(network.network.head.weight, instance.head.weight)
    save_model(model_with(network), folder := tmp_path / "model")
    (folder / "classifier-0.architecture.pt").write_bytes(b"?")
    with pytest.raises(InputError, match="does not match its checksum"):
        load_model(folder, ["own_code"])


def test_a_whole_chain_of_own_networks_exports_and_then_needs_no_code(mine, tmp_path):
    masker = Masker(OwnSegmenter(part(mine.Maps), 2, 32).eval(), 32, 1)
    finder = LearnedFinder(OwnFinder(part(mine.Maps(1)), 32).eval(), 1, 1, 0.5)
    model = model_with(classifier(mine.Net), masker=masker, finder=finder)
    save_model(model, tmp_path / "model")
    save_exported(load_model(tmp_path / "model", ["own_code"]), tmp_path / "onnx", None)
    del sys.modules["own_code"]
    exported, field = (
        load_model(tmp_path / "onnx"),
        np.random.default_rng(0).integers(0, 256, (2, 64, 96, 3), np.uint8),
    )
    assert "own_code" not in sys.modules
    assert not can_explain(exported)
    close = partial(torch.testing.assert_close, atol=1e-4, rtol=0)
    square = field[:, :32, :32]
    close(exported.classifiers[0].infer(square), model.classifiers[0].infer(square))
    close(exported.masker.network.infer(square), masker.network.infer(square))
    close(exported.finder.network.infer(field), finder.network.infer(field))
    assert finder.network.infer(field)[0].shape == (2, 1, 32, 48)


def test_libraries_networks_serve_as_they_are():
    network = classifier(torchvision.models.resnet18, 64).eval()
    assert network.outputs(IMAGES)[1].shape == (2, 512)
    assert network.explained()[0].layer is network.network.layer4
    view = np.random.default_rng(0).integers(0, 255, (64, 64, 3), np.uint8)
    assert max(grad_cam(network, view, target).max() for target in range(3)) == 1
    network = classifier(timm.create_model("test_efficientnet", num_classes=3))
    assert {path.partition(".")[0] for path in network.needs} == {"timm"}


def test_a_network_without_maps_says_that_it_cannot_be_explained():
    network = classifier(flat(3))
    assert network.needs == []
    assert not can_explain(model_with(network))
    with pytest.raises(InputError, match="cannot be explained"):
        grad_cam(network, np.zeros((32, 32, 3), np.uint8), 0)


def test_faults_are_named_before_training(mine):
    class Local(mine.Net):
        pass

    with pytest.raises(InputError, match=r"fails on images.*own_code\.py, line 13"):
        classifier(mine.Net, 64)
    for given, words in (
        (mine.Net(5), r"to \(2, 5\).*shape \(2, 3\)"),
        (nn.Sequential(flat(3), nn.Softmax(1)), "gives probabilities"),
        (Local, "cannot be saved"),
        (lambda count: count, "not an nn.Module"),
    ):
        with pytest.raises(InputError, match=words):
            classifier(given)


def test_keys_of_cervais_own_network_are_idle_beside_it():
    [(keys, _)] = idle_keys(load_settings(overrides={"segmenter.network": "mine.Net"}))
    assert "segmenter.encoder" in keys
    assert "segmenter.size" not in keys
