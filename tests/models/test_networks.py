import math

import numpy as np
import pytest
import torch

from cervai.config.recipes import load_settings
from cervai.errors import InputError
from cervai.inference.ensemble import majority_vote
from cervai.inference.explain import grad_cam
from cervai.inference.weights import load_weights, save_weights
from cervai.models.backbone import Backbone
from cervai.models.classifier import Classifier, concat_head
from cervai.models.finder import FinderNetwork
from cervai.models.gan import NOISE, Discriminator, Generator
from cervai.models.segmenter import Segmenter
from cervai.models.unet import UNet
from cervai.training.build_networks import classifier_network, suited

IMAGES = torch.rand(2, 3, 64, 64, generator=torch.Generator().manual_seed(0))
LABELS = torch.tensor([0, 2])
DRAWING = (torch.randn(2, NOISE, generator=torch.Generator().manual_seed(0)), LABELS)


def segmenter(architecture, encoder="tu-test_resnet"):
    return (
        lambda: Segmenter(2, architecture, encoder, 4, pretrained=False),
        (IMAGES,),
        (2, 2, 64, 64),
    )


def classifier(*backbones, **options):
    return lambda: Classifier(3, backbones, 64, pretrained=False, **options), (IMAGES,), (2, 3)


NETWORKS = {
    "improved": segmenter("improved_unet"),
    "standard": segmenter("standard_unet"),
    "unet": segmenter("unet"),
    "fpn": segmenter("FPN", "resnet18"),
    "cnn": classifier("test_resnet"),
    "vit": classifier("test_vit", depth=2),
    "swin": classifier("swin_tiny_patch4_window7_224"),
    "concat": classifier("test_resnet", "test_vit", head="concat"),
    "caspnet": classifier("test_vit", neck="csp_sppf", head="mlp"),
    "csp_sppf": classifier("test_resnet", neck="csp_sppf"),
    "cervixnet": (lambda: Classifier(3, ["cervixnet"], 64), (torch.rand(2, 20, 64, 64),), (2, 3)),
    "finder": (lambda: FinderNetwork("test_resnet", 8, False), (IMAGES,), (2, 1, 32, 32)),
    "res_dcgan": (lambda: Generator(3, 64, 2, regions=2), DRAWING, (2, 5, 64, 64)),
    "dcgan": (lambda: Generator(3, 64, 2, residual=False), DRAWING, (2, 3, 64, 64)),
    "discriminator": (lambda: Discriminator(3, 64, 4), (IMAGES, LABELS), (2,)),
}


def count(network):
    return sum(weights.numel() for weights in network.parameters())


@pytest.mark.parametrize("name", NETWORKS)
def test_every_network_backpropagates_and_survives_saving(name, tmp_path):
    make, inputs, shape = NETWORKS[name]
    network = make()
    output = network(*inputs)
    assert output.shape == shape
    output.square().sum().backward()
    assert all(weights.grad is not None for weights in network.parameters())
    save_weights(network, tmp_path / "weights")
    load_weights(copy := make(), tmp_path / "weights")
    torch.testing.assert_close(copy.cpu()(*inputs), network.eval()(*inputs), atol=1e-4, rtol=1e-4)


@pytest.mark.parametrize("improved", [True, False])
def test_the_unets_have_the_papers_size(improved):
    with torch.device("meta"):
        network = UNet(improved=improved)
    assert count(network) == 31_454_721
    assert any(isinstance(module, torch.nn.GroupNorm) for module in network.modules()) == improved
    assert network.encoder[0][0].dilation == ((2, 2) if improved else (1, 1))


def test_the_feature_ensemble_has_the_papers_size():
    names = load_settings("paper").classifier.backbones
    features = sum(math.prod(Backbone(name, 224, pretrained=False).shape) for name in names)
    assert features == 483_968
    with torch.device("meta"):
        assert count(concat_head(features, 5)) == 123_913_477


def test_caspnet_has_the_papers_size_and_its_ablations_keep_the_trunk():
    def size(recipe):
        settings = load_settings(recipe).classifier
        [names] = settings.members
        with torch.device("meta"):
            return count(classifier_network(suited(settings, names, ()), 5, names))

    whole, blocks = 90_757_125, 12 * 7_087_872
    assert size("paper_caspnet") == whole
    assert whole > size("paper_caspnet_vit_csp") > size("paper_caspnet_vit") > blocks
    assert size("paper_caspnet_csp_sppf") == whole - blocks


def test_caspnets_heatmap_is_taken_on_the_sppf_output():
    network = Classifier(3, ["test_vit"], 64, neck="csp_sppf", pretrained=False).eval()
    outputs, view = [], (255 * IMAGES[0]).permute(1, 2, 0).byte().numpy()
    network.backbones[0].neck[1].register_forward_hook(lambda _, i, maps: outputs.append(maps))
    heat = torch.from_numpy(grad_cam(network, view, 0))
    # Under a linear head, Grad-CAM is the head's weights on the maps.
    weights = network.head.weight[0] - network.head.weight.mean(dim=0)
    expected = torch.einsum("c,bchw->bhw", weights, outputs[0]).relu()[None]
    expected = torch.nn.functional.interpolate(expected, 64, mode="bilinear")[0, 0]
    torch.testing.assert_close(heat, expected / expected.max().clamp(min=1e-12), atol=1e-3, rtol=0)


def test_each_backbone_has_its_own_normalisation():
    means = [Backbone(n, 96, False).normalise.mean.flatten() for n in ("resnet18", "test_vit")]
    assert torch.stack(means)[:, 0].tolist() == pytest.approx([0.485, 0.5])


def test_the_majority_beats_one_confident_member_and_ties_go_to_the_surer():
    opinions = np.array([[[0.51, 0.49]], [[0.51, 0.49]], [[0.0, 1.0]]])
    assert majority_vote(opinions).argmax() == 0
    assert majority_vote(opinions[1:]).argmax() == 1
    assert majority_vote(opinions).sum() == pytest.approx(1)


def test_unknown_names_are_refused():
    with pytest.raises(InputError, match="no network"):
        Backbone("resnet18.nothing", 64, pretrained=False)
    with pytest.raises(InputError, match="improved_unet"):
        Segmenter(1, "vnet")
