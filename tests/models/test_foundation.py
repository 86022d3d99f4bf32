"""Named backbones keep their size, depth and pooling, wherever their weights come from."""

import json
import shutil
import sys

import numpy as np
import pytest
import safetensors.torch
import timm
import torch

from cervai import InputError
from cervai.config.recipes import load_settings
from cervai.inference.explain import grad_cam
from cervai.models.classifier import Classifier
from cervai.models.registry import phrase_of, preprocessing_of
from cervai.models.saved import build_network
from cervai.training.build_networks import classifier_network, suited, weights_digest

IMAGES = torch.rand(2, 3, 64, 64, generator=torch.Generator().manual_seed(0))
VIEW = (255 * IMAGES[0]).permute(1, 2, 0).byte().numpy()
DINOV3 = {"backbones": ["vit_small_patch16_dinov3"], "size": 64, "pretrained": False}


def member(index=0, **given):
    asked = {f"classifier.{key}": value for key, value in given.items()}
    settings = load_settings(overrides=asked).classifier
    return suited(settings, settings.members[index], asked)


def built(**given):
    settings = member(**given)
    return classifier_network(settings, 3, settings.members[0]).eval()


def assert_rebuilt_alike(network, folder):
    shutil.rmtree(folder)
    spec = json.dumps(network.spec)
    assert str(folder.parent) not in spec
    again = build_network("classifier", json.loads(spec)).eval()
    again.load_state_dict(network.state_dict())
    torch.testing.assert_close(again.outputs(IMAGES), network.outputs(IMAGES))


@pytest.mark.parametrize("name", ["test_vit", "test_vit2", "test_vit3", "test_convnext"])
def test_a_named_backbone_is_as_timm_makes_it(name, tmp_path):
    published = timm.create_model(name).eval()
    torch.save(published.state_dict(), tmp_path / "weights.pth")
    network = built(backbones=name, weights=tmp_path / "weights.pth")
    assert network.spec["size"] == 160
    images = torch.rand(2, 3, 160, 160)
    maps = published.forward_features(network.backbones[0].normalise(images))
    expected = published.forward_head(maps, pre_logits=True)
    torch.testing.assert_close(network.outputs(images)[1], expected)
    assert max(grad_cam(network, VIEW, target).max() for target in range(3)) == 1


def test_depth_tuned_blocks_and_layer_decay_reach_dinov3(tmp_path):
    trunk = Classifier(3, **DINOV3, timm_options={"depth": "4"}).backbones[0].trunk
    safetensors.torch.save_file(trunk.state_dict(), weights := tmp_path / "a.safetensors")
    options = {"timm_options": {"depth": "4"}, "depth": 3, "tuned_blocks": 2, "weights": weights}
    network = Classifier(3, **DINOV3, **options)
    blocks = network.backbones[0].trunk.blocks
    assert [block.norm1.weight.requires_grad for block in blocks] == [False, True, True]
    rates = [group["lr"] for group in network.parameter_groups(8e-4, 0.5)]
    assert rates == pytest.approx([1e-3, 8e-4, 4e-4, 2e-4, 1e-4])


def test_a_frozen_trunk_stays_in_eval_mode():
    network = Classifier(3, ["test_resnet"], 32, pretrained=False, frozen=True).train()
    assert not any(layer.training for layer in network.backbones.modules())
    assert {w for w in network.parameters() if w.requires_grad} == {*network.head.parameters()}


@pytest.mark.parametrize(
    ("given", "words"),
    [
        ({"backbones": "test_resnet", "depth": 2}, "depth: test_resnet has no list"),
        ({"backbones": "test_efficientnet", "layer_decay": 0.5}, "layer_decay"),
        ({"backbones": "test_vit", "depth": 7}, "only 6 blocks"),
        ({"backbones": "test_vit", "tuned_blocks": 2}, "random weights"),
        ({"backbones": "test_vit", "neck": "csp", "pooling": "own"}, "pooling"),
        ({"backbones": "cervixnet", "head": "mlp"}, "own dense layers"),
        ({"backbones": "cervixnet", "augmentation": "full"}, "no colour"),
        ({"backbones": "vgg11", "drop_path": 0.1}, "drop_path_rate"),
        ({"backbones": "test_vit,resnet18", "ensemble": "concat"}, "own sizes differ"),
        ({"backbones": "test_vit,resnet18", "weights": "a.pth"}, "one backbone"),
        ({"network": "mine.Net", "frozen": True}, "frozen: your own network"),
    ],
)
def test_what_is_asked_and_cannot_be_honoured_is_refused(given, words):
    with pytest.raises(InputError, match=words):
        built(pretrained=False, **given)


def test_what_is_not_asked_or_suits_another_member_is_reset():
    voters = {"backbones": "test_resnet,test_vit", "depth": 2}
    assert [member(index, **voters).depth for index in (0, 1)] == [None, 2]
    assert member(backbones="test_vit", neck="csp").pooling == "mean"
    default = member()
    assert (default.depth, default.tuned_blocks, default.size) == (8, 5, 112)
    assert member(frozen=True).tuned_blocks is None
    with pytest.raises(InputError, match="depth"):
        Classifier(3, ["test_resnet"], 32, depth=2, pretrained=False)


def test_an_old_spec_means_mean_pooling_and_cuts_only_plain_transformers():
    old = {"classes": 3, "size": 64, "head": "linear", "depth": 8}
    assert build_network("classifier", old | {"backbones": DINOV3["backbones"]}).blocks == 12
    network = build_network("classifier", old | {"backbones": ["test_vit"], "depth": 2}).eval()
    assert network.blocks == 2
    torch.testing.assert_close(network.features(IMAGES), network.backbones[0](IMAGES).mean((2, 3)))


def test_cervixnet_brings_its_preprocessing():
    spec = Classifier(3, ["cervixnet.wavelet"], 64).spec
    prepare = preprocessing_of(spec)
    assert (prepare.key, prepare(VIEW).shape) == ("wavelet", (64, 64, 20))
    assert "Wavelet maximum" in prepare.step_pictures(VIEW)
    assert phrase_of(spec) == "cervixnet.wavelet"
    assert np.array_equal(preprocessing_of({"backbones": ["resnet18"], "size": 64})(VIEW), VIEW)


def test_weights_that_do_not_fit_or_hold_code_are_refused(tmp_path):
    whole = timm.create_model("test_vit")
    for content, words in (
        (timm.create_model("test_resnet").state_dict(), "is missing"),
        (timm.create_model("test_vit", init_values=1).state_dict(), "gamma has no place"),
        (whole, "never run"),
    ):
        torch.save(content, tmp_path / "weights.pth")
        with pytest.raises(InputError, match=words):
            built(backbones="test_vit", weights=tmp_path / "weights.pth")


def test_a_timm_folder_is_known_by_its_content_and_not_needed_later(tmp_path):
    folder, digests = tmp_path / "encoder", []
    for _ in range(2):
        timm.models._hub.save_for_hf(
            published := timm.create_model("test_vit"), folder, safe_serialization=True
        )
        digests.append(weights_digest(member(backbones=f"local-dir:{folder}")))
    assert digests[0] != digests[1]
    network = built(backbones=f"local-dir:{folder}", size=64)
    assert torch.equal(network.backbones[0].trunk.cls_token, published.cls_token)
    assert_rebuilt_alike(network, folder)


def test_a_transformers_folder_brings_its_constants_size_and_pooling(tmp_path):
    import transformers

    shape = {"hidden_size": 16, "num_hidden_layers": 3, "num_attention_heads": 2}
    config = transformers.ViTConfig(image_size=32, patch_size=8, intermediate_size=8, **shape)
    published = transformers.ViTModel(config, add_pooling_layer=False).eval()
    published.save_pretrained(folder := tmp_path / "encoder")
    name = f"transformers:{folder}"
    with pytest.raises(InputError, match=r"no preprocessor_config\.json"):
        built(backbones=name)
    processor = transformers.ViTImageProcessor(size=32, image_mean=[0.7] * 3, image_std=[0.2] * 3)
    processor.save_pretrained(folder)
    network, images = built(backbones=name), IMAGES[..., :32, :32]
    assert (network.spec["size"], network.blocks) == (32, 3)
    expected = published((images - 0.7) / 0.2).last_hidden_state[:, 0]
    torch.testing.assert_close(network.outputs(images)[1], expected)
    with pytest.raises(InputError, match="name it transformers:"):
        built(backbones=f"local-dir:{folder}")
    network = built(backbones=name, size=64, depth=2, tuned_blocks=1)
    assert grad_cam(network, VIEW, 0).max() == 1
    assert_rebuilt_alike(network, folder)


def test_without_transformers_the_extra_is_named(monkeypatch):
    monkeypatch.setitem(sys.modules, "transformers", None)
    with pytest.raises(InputError, match=r"cervai\[transformers\]"):
        built(backbones="transformers:lab/encoder")
