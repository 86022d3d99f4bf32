from functools import partial

import pytest
import torch
from lightning import Trainer
from sklearn.metrics import f1_score, roc_auc_score
from torch import nn
from torchmetrics.classification import MulticlassRecall

from cervai.data import AnyDataModule
from cervai.errors import InputError
from cervai.models.classifier import Classifier
from cervai.models.gan import NOISE, Discriminator, Generator, NoiseEncoder
from cervai.models.segmenter import Segmenter
from cervai.models.tensors import as_input
from cervai.tasks import ClassificationTask, GANTask, SegmentationTask
from cervai.tasks.losses import CrossEntropy, DiceBCE, Focal, Jaccard
from cervai.tasks.metrics import AUROC


def classifier(names=("test_resnet",), size=64, classes=3, **options):
    return Classifier(classes, list(names), size, pretrained=False, **options)


def gan(width):
    networks = Generator(3, 64, width, 2), Discriminator(3, 64, 2 * width, 2), NoiseEncoder(64, 2)
    return GANTask(*networks, regions=2, learning_rate=0.004)


class Plain(nn.Module):
    def __init__(self):
        super().__init__()
        self.conv, self.out = nn.Conv2d(3, 4, 16, 16), nn.Linear(64, 3)

    def forward(self, images):
        return self.out(self.conv(images).view(len(images), -1))


@pytest.fixture
def data(demo, tmp_path):
    torch.manual_seed(0)
    return AnyDataModule(demo, 64, 8, "turns", masks=True, cache=tmp_path)


def trainer(**options):
    quiet = {"logger": False, "enable_checkpointing": False, "enable_progress_bar": False}
    return Trainer(accelerator="cpu", enable_model_summary=False, **quiet, **options)


def scores(task, data, epochs):
    fitter = trainer(max_epochs=epochs)
    fitter.fit(task, data)
    return fitter.test(task, data, verbose=False)[0]


@pytest.mark.parametrize("regions", [1, 2])
def test_the_segmenter_learns(data, regions):
    task = SegmentationTask(
        Segmenter(regions, "unet", "tu-test_resnet", 8, False), learning_rate=0.02
    )
    found = scores(task, data, 20)
    assert found["test/dice_cell"] > 0.9
    assert found.get("test/dice_nucleus", 1) > 0.6
    assert ("test/dice_nucleus" in found) == (regions == 2)


def test_the_classifier_learns(data):
    task = ClassificationTask(classifier(), learning_rate=0.005)
    assert scores(task, data, 30)["test/accuracy"] > 0.8


def test_frozen_features_are_computed_once_and_only_the_head_moves(data):
    names = ["test_resnet", "test_vit"]
    task = ClassificationTask(classifier(names, head="concat", frozen=True))
    before = {name: tensor.clone() for name, tensor in task.state_dict().items()}
    seen = []
    task.network.backbones[0].trunk.bn1.register_forward_hook(lambda _, i, o: seen.append(len(o)))
    trainer(max_epochs=4).fit(task, data)
    assert sum(seen) == (data.split.roles[0] != "test").sum()
    moved = {name for name, t in task.state_dict().items() if not torch.equal(t, before[name])}
    assert moved == {name for name in before if name.startswith("network.head")}
    assert "image" in next(iter(data.train_dataloader()))


def test_the_gan_learns_the_look_of_cells_and_a_step_is_a_batch(data):
    task = gan(4)
    batches = []
    task.generator.register_forward_hook(lambda *_: batches.append(1))
    trainer(max_steps=120, limit_val_batches=0).fit(task, data)
    assert len(batches) == 120
    real = as_input(next(iter(data.val_dataloader()))["image"])
    with torch.no_grad():
        drawn = task.average.train()(torch.randn(48, NOISE), torch.arange(48) % 3)
    assert (drawn[:, :3].mean(0) - real.mean(0)).abs().mean() < (
        0.5 - real.mean(0)
    ).abs().mean() / 2
    brightness = drawn[:, :3].mean(dim=1)
    assert brightness[drawn[:, 3] > 0.5].mean() < brightness[drawn[:, 3] < 0.5].mean() - 0.1


@pytest.mark.parametrize("loss", [DiceBCE(), Jaccard()])
def test_mask_losses_hold_in_half_precision(loss):
    task = SegmentationTask(nn.Identity(), loss)
    task.forward = lambda images: (40 * images[:, :1] - 20).half()
    mask = torch.ones(1, 512, 512).byte()
    right, wrong = (
        {"image": v * mask[..., None].repeat(1, 1, 1, 3), "mask": mask} for v in (255, 0)
    )
    assert task.losses(right)["loss"] == pytest.approx(0, abs=1e-4)
    assert task.losses(wrong)["loss"] > 0.99


@pytest.mark.parametrize(
    "make",
    [
        lambda: ClassificationTask(classifier()),
        lambda: SegmentationTask(Segmenter(2, "improved_unet", width=2), learning_rate=0.02),
        lambda: SegmentationTask(
            Segmenter(2, "standard_unet", width=2), "jaccard", learning_rate=0.02
        ),
        lambda: gan(2),
    ],
)
def test_each_task_learns_in_bfloat16(data, make):
    task, kinds = make(), set()
    for layer in task.modules():
        if isinstance(layer, torch.nn.Conv2d):
            layer.register_forward_hook(lambda _, i, output: kinds.add(output.dtype))
    batch = next(iter(data.train_dataloader()))
    before = list(task.losses(batch).values())[-1]
    kinds.clear()
    trainer(max_epochs=4, precision="bf16-mixed").fit(task, data)
    assert kinds == {torch.bfloat16}
    assert list(task.losses(batch).values())[-1] < before


def test_one_cycle_runs_from_a_tenth_of_its_peak_to_a_hundredth(data):
    options = {"learning_rate": 1e-3, "schedule": "one_cycle", "layer_decay": 0.5}
    task, rates = ClassificationTask(classifier(["test_vit"], depth=1), **options), []
    task.on_before_optimizer_step = lambda o: rates.append([g["lr"] for g in o.param_groups])
    trainer(max_steps=60, limit_val_batches=0).fit(task, data)
    head, block, embedding = torch.tensor(rates).T
    assert (head.argmax(), head.max()) == (6, pytest.approx(1e-3))
    assert 1e-4 < head[0] < 2.5e-4 and head[-1] == pytest.approx(1e-5, rel=0.1)
    assert torch.equal(head, block) and torch.equal(block, 2 * embedding)


def test_focal_loss_matches_its_formula():
    chances = torch.tensor([0.9, 0.2])
    logits = torch.stack([chances, 1 - chances], dim=1).log()
    expected = -((1 - chances) ** 2 * chances.log()).mean()
    assert Focal(0)(logits, torch.zeros(2).long()) == pytest.approx(expected.item())


@pytest.mark.parametrize("kind", ["image", "features"])
@pytest.mark.parametrize("loss", [CrossEntropy(0), nn.CrossEntropyLoss()])
def test_mixup_mixes_labels_as_it_mixes_inputs(kind, loss):
    task = ClassificationTask(classifier(size=32, classes=2), loss, mixup=0.5)
    labels, seen = torch.arange(64) % 2, {}
    inputs = {
        "image": (255 * labels).byte().view(-1, 1, 1, 1).repeat(1, 32, 32, 3),
        "features": labels.float()[:, None].repeat(1, task.network.head.in_features),
    }
    torch.nn.init.normal_(task.network.head.weight)
    fed = task.network if kind == "image" else task.network.head
    fed.register_forward_hook(lambda _, i, o: seen.update(b=i[0].flatten(1).mean(1), logits=o))
    batch = {kind: inputs[kind], "label": labels}
    torch.manual_seed(3)
    loss = task.losses(batch)["loss"]
    truth = torch.stack([1 - seen["b"], seen["b"]], dim=1)
    assert torch.isclose(loss, torch.nn.functional.cross_entropy(seen["logits"], truth))
    assert 0 < (seen["b"] - labels).abs().max() <= 0.5
    task.validation_step(batch)
    assert torch.allclose(seen["b"], labels.float())


def test_a_plain_network_trains_and_its_scores_are_those_of_its_predictions(data):
    task = ClassificationTask(Plain(), nn.CrossEntropyLoss())
    data.batch_size = 5  # The last batch is smaller.
    found = scores(task, data, 2)
    chances = torch.cat(trainer().predict(task, data))
    labels = torch.cat([batch["label"] for batch in data.predict_dataloader()])
    assert data.abnormal == data.classes[1:]
    expected = {
        "test/loss": nn.functional.nll_loss(chances.log(), labels).item(),
        "test/accuracy": (chances.argmax(1) == labels).float().mean().item(),
        "test/macro_f1": f1_score(labels, chances.argmax(1), average="macro"),
        "test/auroc": roc_auc_score(labels > 0, 1 - chances[:, 0]),
    }
    assert found == pytest.approx(expected, abs=1e-5)
    assert task(torch.rand(2, 3, 64, 64)).shape == (2, 3)


def test_macro_auroc_leaves_out_a_class_that_is_absent():
    logits, labels = 9 * torch.eye(3)[[0, 1, 0, 1]], torch.tensor([0, 1, 0, 1])
    assert AUROC(3)(logits, labels) == 1
    assert AUROC(3, [2])(logits, labels).isnan()


@pytest.mark.parametrize(
    ("optimizer", "expected"),
    [
        (torch.optim.SGD, (0.3, 0.2)),
        (partial(torch.optim.SGD, lr=0.01), (0.01, 0.2)),
        (lambda groups: torch.optim.SGD(groups, 0.02), (0.02, 0)),
    ],
)
def test_an_own_optimiser_gets_the_values_that_it_was_not_given(data, optimizer, expected):
    options = {"learning_rate": 0.3, "weight_decay": 0.2, "schedule": "constant"}
    task = ClassificationTask(
        classifier(), None, {"recall": MulticlassRecall(3)}, optimizer, **options
    )
    (fitter := trainer(max_steps=1, val_check_interval=1)).fit(task, data)
    assert {(g["lr"], g["weight_decay"]) for g in fitter.optimizers[0].param_groups} == {expected}
    assert "val/recall" in fitter.callback_metrics


@pytest.mark.parametrize(
    "wrong",
    [
        {"loss": "Focal"},
        {"loss": Focal},
        {"schedule": "Cosine"},
        {"mixup": 1},
        {"layer_decay": 0.5},
    ],
)
def test_a_wrong_value_is_refused(wrong):
    with pytest.raises(InputError, match=next(iter(wrong))):
        ClassificationTask(Plain(), **wrong)
