import pytest
import torch
from lightning import Trainer

from cervai.data.loading.datamodules import AnyDataModule
from cervai.models.gan import NOISE
from cervai.models.tensors import as_input
from cervai.tasks.classification import ClassificationTask
from cervai.tasks.gan import GANTask
from cervai.tasks.segmentation import SegmentationTask, mask_loss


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
    task = SegmentationTask(regions, "unet", "tu-test_resnet", 8, False, learning_rate=0.02)
    found = scores(task, data, 20)
    assert found["test/dice_cell"] > 0.9
    assert found.get("test/dice_nucleus", 1) > 0.6
    assert ("test/dice_nucleus" in found) == (regions == 2)


def test_the_classifier_learns(data):
    task = ClassificationTask(
        data.classes, 64, ["test_resnet"], pretrained=False, learning_rate=0.005
    )
    assert scores(task, data, 30)["test/accuracy"] > 0.8


def test_frozen_features_are_computed_once_and_only_the_head_moves(data):
    names = ["test_resnet", "test_vit"]
    task = ClassificationTask(data.classes, 64, names, "concat", frozen=True, pretrained=False)
    before = {name: tensor.clone() for name, tensor in task.state_dict().items()}
    seen = []
    task.network.backbones[0].register_forward_hook(lambda _, i, o: seen.append(len(o)))
    trainer(max_epochs=4).fit(task, data)
    assert sum(seen) == (data.split.roles[0] != "test").sum()
    moved = {name for name, t in task.state_dict().items() if not torch.equal(t, before[name])}
    assert moved == {name for name in before if name.startswith("network.head")}


def test_the_gan_learns_the_look_of_cells_and_a_step_is_a_batch(data):
    task = GANTask(data.classes, 64, 2, width=4, discriminator_width=8, learning_rate=0.004)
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


@pytest.mark.parametrize("kind", ["dice_bce", "jaccard"])
def test_mask_losses_hold_in_half_precision(kind):
    truth = torch.ones(1, 1, 512, 512)
    assert mask_loss((20 * truth).half(), truth, kind) == pytest.approx(0, abs=1e-4)
    assert mask_loss((-20 * truth).half(), truth, kind) > 0.99


@pytest.mark.parametrize(
    "make",
    [
        lambda: ClassificationTask(list("abc"), 64, ["test_resnet"], pretrained=False),
        lambda: SegmentationTask(2, "improved_unet", width=2, learning_rate=0.02),
        lambda: SegmentationTask(2, "standard_unet", width=2, loss="jaccard", learning_rate=0.02),
        lambda: GANTask(list("abc"), 64, 2, width=2, discriminator_width=4, learning_rate=0.004),
    ],
)
def test_each_task_learns_in_bfloat16(data, make):
    task, kinds = make(), set()
    for layer in task.modules():
        if isinstance(layer, torch.nn.Conv2d):
            layer.register_forward_hook(lambda _, i, output: kinds.add(output.dtype))
    batch = (data.setup("fit"), next(iter(data.train_dataloader())))[1]
    before = list(task.losses(batch).values())[-1]
    kinds.clear()
    trainer(max_epochs=4, precision="bf16-mixed").fit(task, data)
    assert kinds == {torch.bfloat16}
    assert list(task.losses(batch).values())[-1] < before


def test_one_cycle_runs_from_a_tenth_of_its_peak_to_a_hundredth(data):
    options = {
        "pretrained": False,
        "learning_rate": 1e-3,
        "schedule": "one_cycle",
        "layer_decay": 0.5,
    }
    task, rates = ClassificationTask(data.classes, 64, ["test_vit"], depth=1, **options), []
    task.on_before_optimizer_step = lambda o: rates.append([g["lr"] for g in o.param_groups])
    trainer(max_steps=60, limit_val_batches=0).fit(task, data)
    head, block, embedding = torch.tensor(rates).T
    assert (head.argmax(), head.max()) == (6, pytest.approx(1e-3))
    assert 1e-4 < head[0] < 2.5e-4 and head[-1] == pytest.approx(1e-5, rel=0.1)
    assert torch.equal(head, block) and torch.equal(block, 2 * embedding)


def test_focal_loss_matches_its_formula():
    options = {"pretrained": False, "loss": "focal", "label_smoothing": 0}
    task = ClassificationTask(list("ab"), 32, ["test_resnet"], **options)
    chances = torch.tensor([0.9, 0.2])
    logits = torch.stack([chances, 1 - chances], dim=1).log()
    expected = -((1 - chances) ** 2 * chances.log()).mean()
    assert task._row_losses(logits, torch.zeros(2).long()).mean() == pytest.approx(expected.item())


@pytest.mark.parametrize("kind", ["image", "features"])
def test_mixup_mixes_labels_as_it_mixes_inputs(kind):
    options = {"pretrained": False, "label_smoothing": 0, "mixup": 0.5}
    task = ClassificationTask(list("ab"), 32, ["test_resnet"], **options)
    labels, seen = torch.arange(64) % 2, {}
    inputs = {
        "image": (255 * labels).byte().view(-1, 1, 1, 1).repeat(1, 32, 32, 3),
        "features": labels.float()[:, None].repeat(1, task.network.head.in_features),
    }
    torch.nn.init.normal_(task.network.head.weight)
    fed = task.network if kind == "image" else task.network.head
    fed.register_forward_hook(lambda _, i, o: seen.update(b=i[0].flatten(1).mean(1), logits=o))
    batch = {kind: inputs[kind], "label": labels}
    loss = task.losses(batch)["loss"]
    truth = torch.stack([1 - seen["b"], seen["b"]], dim=1)
    assert torch.isclose(loss, torch.nn.functional.cross_entropy(seen["logits"], truth))
    assert 0.3 < (seen["b"] - labels).abs().max() <= 0.5
    task.scores(batch)
    assert torch.allclose(seen["b"], labels.float())
