import json
import shutil

import numpy as np
import pytest
import safetensors.torch
import timm
import torch
from huggingface_hub import constants

from cervai import InputError, load
from cervai.models.classifier import Classifier
from tests.helpers import pipeline, table

NAME = "hf-hub:lab/foundation"


@pytest.fixture
def published(tmp_path, monkeypatch):
    """A timm-format repository in the hub's cache, whose card asks for a further argument."""
    repository = tmp_path / "hub/models--lab--foundation"
    (files := repository / "snapshots" / ("a" * 40)).mkdir(parents=True)
    (repository / "refs").mkdir()
    (repository / "refs/main").write_text("a" * 40)
    network = timm.create_model("test_vit", depth=2, init_values=0.5, num_classes=0)
    safetensors.torch.save_file(network.state_dict(), files / "model.safetensors")
    constants_of = {"mean": [0.7, 0.6, 0.7], "std": [0.2] * 3, "input_size": [3, 160, 160]}
    config = {"architecture": "test_vit", "num_classes": 0, "model_args": {"depth": 2}}
    (files / "config.json").write_text(json.dumps(config | {"pretrained_cfg": constants_of}))
    monkeypatch.setattr(constants, "HF_HUB_CACHE", str(tmp_path / "hub"))
    return network


def test_a_hub_backbone_brings_its_weights_and_constants(published):
    [backbone] = Classifier(2, [NAME], 64, timm_options={"init_values": "1e-5"}).backbones
    assert torch.equal(backbone.trunk.blocks[1].mlp.fc1.weight, published.blocks[1].mlp.fc1.weight)
    assert backbone.normalise.mean.flatten().tolist() == pytest.approx([0.7, 0.6, 0.7])
    with pytest.raises(InputError, match="timm_options"):
        Classifier(2, [NAME], 64)
    with pytest.raises(InputError, match="colour"):
        Classifier(2, [NAME], 64, timm_options={"colour": "red"})


def test_its_model_opens_without_the_hub(published, demo, tmp_path):
    options = ["--classifier.backbones", NAME, "--classifier.pretrained", "true"]
    options += ["--classifier.timm_options", "{init_values: 1e-5}", "--classifier.layer_decay", 0.8]
    options += ["--classifier.neck", "csp_sppf", "--classifier.head", "mlp"]
    assert pipeline("baseline", demo, tmp_path / "run", *options) == 0
    shutil.rmtree(tmp_path / "hub")
    own = table(tmp_path / "run/predictions.csv")
    again = load(tmp_path / "run").predict([demo / name for name in own["image"]])
    assert np.allclose(again["p_abnormal"], own["p_abnormal"], atol=1e-5)
