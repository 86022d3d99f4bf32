import random

import albumentations
import numpy as np
import pytest
import torch

from cervai.data import AnyDataModule
from cervai.data.loading import datasets
from cervai.data.loading.augmentation import augment_batch
from cervai.data.loading.cache import cache_cells
from cervai.data.loading.datasets import CellDataset, CellLoader, EpochSampler, Sampler
from cervai.data.readers import read_table
from cervai.data.survey import survey
from cervai.errors import InputError
from cervai.store import Store
from tests.helpers import in_new_process


def joined(loader):
    batches = list(loader)
    return {name: torch.cat([batch[name] for batch in batches]) for name in batches[0]}


def assert_masks_fit(batch):
    for image, mask in zip(batch["image"].float(), batch["mask"], strict=True):
        outside, cytoplasm, nucleus = (image[mask == region].mean() for region in range(3))
        assert outside > cytoplasm + 10 > nucleus + 20


def shifted(image, mask):
    step = random.randrange(9) + np.random.randint(9)
    return {"image": np.roll(image, step, 0), "mask": np.roll(mask, step, 0)}


@pytest.mark.parametrize(
    ("augmentation", "transform"),
    [
        ("full", None),
        ("none", albumentations.Compose([albumentations.D4(), albumentations.RandomCrop(56, 56)])),
        ("none", shifted),
    ],
)
def test_passes_differ_repeat_by_seed_and_move_the_mask(demo, tmp_path, augmentation, transform):
    def passes(seed):
        data = AnyDataModule(demo, 64, 8, augmentation, True, cache=tmp_path, transform=transform)
        data.setup("fit")
        data.seed, loader = seed, data.train_dataloader()
        assert isinstance(loader, torch.utils.data.DataLoader)
        return [joined(loader), joined(loader), joined(data.train_dataloader())]

    def pictures(served):
        return [image.numpy().tobytes() for each in served for image in each["image"]]

    state, served = random.getstate(), passes(0)
    assert random.getstate() == state
    assert served[0]["label"].tolist() != served[1]["label"].tolist() != served[2]["label"].tolist()
    assert len(set(pictures(served))) > 0.85 * len(pictures(served))
    assert pictures(served) == pictures(passes(0)) != pictures(passes(1))
    assert served[0]["image"].shape[1:] == (64, 64, 3)
    assert_masks_fit(served[0])


def test_a_transform_that_normalises_is_refused(demo, tmp_path):
    data = AnyDataModule(demo, 32, cache=tmp_path, transform=albumentations.Normalize())
    with pytest.raises(InputError, match="Leave out Normalize"):
        joined(data.train_dataloader())


def test_the_package_of_the_datamodules_imports_no_lightning():
    done = in_new_process("import sys, cervai.data; sys.exit('lightning' in sys.modules)")
    assert done.returncode == 0


@pytest.fixture
def dataset(demo, tmp_path):
    """Real cells at the dataset's size and, like generated ones, some at another."""
    table, store = survey(read_table(demo)).table, Store(tmp_path)
    parts = [cache_cells(store, table, table.classes, side, masks=True) for side in (48, 32)]
    return lambda augmentation: CellDataset(parts, 48, augmentation)


@pytest.mark.parametrize(("batch", "processes"), [(8, 2), (9, 2), (18, 4), (200, 3)])
def test_processes_share_out_the_batches_of_one(dataset, batch, processes):
    def batches(*place):
        draws = EpochSampler(dataset("none"), batch, lambda: 3, False, *place)
        assert len(list(draws)) == len(draws)
        return np.reshape(list(draws), (-1, draws.share))

    shared = np.hstack([batches(rank, processes) for rank in range(processes)])
    assert np.array_equal(np.sort(shared), np.sort(batches()))
    assert len(set(shared.ravel() % 120)) == shared.size
    scored = [row for rank in range(processes) for row in Sampler(499, rank, processes)]
    assert sorted(scored) == list(range(499))


def test_balanced_draws_even_out_the_classes(dataset):
    cells = dataset("none")
    cells.strata = (np.arange(120) < 6).astype(int)
    draws = [d for epoch in range(9) for d in EpochSampler(cells, 8, lambda e=epoch: e, True)]
    assert cells.strata[np.array(draws) % 120].mean() == pytest.approx(0.5, abs=0.05)
    assert len(set(draws)) == len(draws)


def test_batches_read_together_for_a_gpu_hold_the_same_samples(dataset, monkeypatch):
    monkeypatch.setattr(datasets, "CHUNK_BYTES", 300_000)
    cells = dataset("none")
    draws = EpochSampler(cells, 8, lambda: 0)
    expected = torch.utils.data.default_collate([cells[draw] for draw in draws])
    cells.device, cells._moved = "cuda", torch.from_numpy
    assert {len(batch["mask"]) for batch in CellLoader(cells, 8, sampler=draws)} == {8}
    served = joined(CellLoader(cells, 8, sampler=draws))
    assert all(torch.equal(served[name], expected[name]) for name in expected)


def test_turns_are_the_eight_exact_ones_and_a_fourth_channel_is_no_mask():
    picture = torch.arange(64 * 4).view(1, 8, 8, 4).byte()
    [turned] = augment_batch({"image": picture.repeat(200, 1, 1, 1)}, "turns", 0).values()
    expected = [p.rot90(k, (0, 1)) for p in (picture[0], picture[0].flip(0)) for k in range(4)]
    assert {t.numpy().tobytes() for t in turned} == {t.numpy().tobytes() for t in expected}


def test_augmentation_is_as_strong_as_the_usual_one_of_albumentations(dataset):
    def changes(samples):
        return np.array(
            [
                [(new["mask"] > 0).mean(), *new["image"][new["mask"] == 1].mean(axis=0)]
                / np.array([(old["mask"] > 0).mean(), *old["image"][old["mask"] == 1].mean(axis=0)])
                for new, old in zip(samples, originals, strict=True)
            ]
        )

    def samples(cells):
        served = joined(CellLoader(cells, 8))
        return [{n: served[n][row].numpy() for n in ("image", "mask")} for row in range(120)]

    warp = albumentations.Affine((0.9, 1.1), (-0.04, 0.04), rotate=(-20, 20), border_mode=2)
    usual = albumentations.Compose(
        [warp, albumentations.ColorJitter(0.15, 0.15, 0.15, 0.02, p=0.7)], seed=0
    )
    originals = samples(dataset("none"))
    ours, theirs = changes(samples(dataset("full"))), changes(usual(**old) for old in originals)
    assert np.allclose(ours.mean(axis=0), theirs.mean(axis=0), atol=0.03)
    assert np.allclose(ours.std(axis=0), theirs.std(axis=0), rtol=0.3)


def test_restaining_varies_colour_more_and_keeps_the_nucleus_darkest(dataset):
    draws = np.zeros(200, int)
    stored = dataset("none").stored(draws)
    full, stain = (dataset(kind).batch(draws, stored) for kind in ("full", "stain"))
    tints = [
        (each["image"].float() @ torch.tensor([1.0, 0, -1])).mean((1, 2)) for each in (full, stain)
    ]
    assert tints[1].std() > 2 * tints[0].std()
    assert_masks_fit(stain)


def test_the_cache_follows_content_and_size(demo, tmp_path):
    table, store = survey(read_table(demo)).table, Store(tmp_path)
    changed = table.with_rows(table.rows.assign(digest=table.rows["digest"].shift(fill_value="x")))
    cases = [(table, 32), (table, 32), (table, 48), (changed, 32)]
    keys = [cache_cells(store, rows, table.classes, side).key for rows, side in cases]
    assert keys[0] == keys[1]
    assert len(set(keys)) == 3
