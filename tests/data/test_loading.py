import numpy as np
import pytest
import torch
from cervai.data.loading.batch_transforms import augment_batch
from cervai.data.loading.device_loading import DeviceBatches

from cervai.data.loading import device_loading
from cervai.data.loading.cache import cache_cells
from cervai.data.loading.datasets import CellDataset, EpochSampler, Sampler
from cervai.data.readers import read_table
from cervai.data.survey import survey
from cervai.store import Store


def test_augmentation_varies_by_epoch_repeats_by_seed_and_moves_the_mask(demo, tmp_path):
    table = survey(read_table(demo)).table
    cells = cache_cells(Store(tmp_path), table, table.classes, 64, masks=True)

    def epochs(seed):
        dataset = CellDataset([cells], 64, "full", seed)
        return [dataset[epoch * len(dataset) + 5] for epoch in range(12)]

    def pictures(samples):
        return [sample["image"].tobytes() for sample in samples]

    assert len(set(pictures(epochs(0)))) >= 10
    assert pictures(epochs(0)) == pictures(epochs(0)) != pictures(epochs(1))
    for sample in epochs(0):
        outside, cytoplasm, nucleus = (
            sample["image"][sample["mask"] == r].mean() for r in range(3)
        )
        assert outside > cytoplasm + 25 > nucleus + 50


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


def on_device(cells, epoch=0):
    draws = EpochSampler(cells, 8, lambda: epoch)
    batches = list(DeviceBatches(cells, 8, draws, torch.device("cpu")))
    return draws, {name: torch.cat([batch[name] for batch in batches]) for name in batches[0]}


def test_the_gpus_loader_serves_the_same_samples(dataset, monkeypatch):
    monkeypatch.setattr(device_loading, "CHUNK_BYTES", 300_000)
    draws, served = on_device(cells := dataset("none"))
    expected = torch.utils.data.default_collate([cells[draw] for draw in draws])
    assert all(torch.equal(served[name], expected[name]) for name in expected)


def test_batched_turns_are_the_eight_exact_ones():
    picture = torch.arange(64 * 4).view(1, 8, 8, 4).byte()
    turned = augment_batch(picture.repeat(200, 1, 1, 1), "turns", 0)
    expected = [p.rot90(k, (0, 1)) for p in (picture[0], picture[0].flip(0)) for k in range(4)]
    assert {t.numpy().tobytes() for t in turned} == {t.numpy().tobytes() for t in expected}


def test_batched_augmentation_is_as_strong_as_albumentations_and_moves_the_mask(dataset):
    def changes(images, masks, originals):
        return np.array(
            [
                [(mask > 0).mean() / (old["mask"] > 0).mean(), *image[mask == 1].mean(axis=0)]
                / np.array([1, *old["image"][old["mask"] == 1].mean(axis=0)])
                for image, mask, old in zip(images, masks, originals, strict=True)
            ]
        )

    cells, plain = dataset("full"), dataset("none")
    draws, served = on_device(cells)
    originals, single = [plain[draw] for draw in draws], [cells[draw] for draw in draws]
    ours = changes(served["image"].numpy(), served["mask"].numpy(), originals)
    theirs = changes(*([each[name] for each in single] for name in ("image", "mask")), originals)
    assert np.allclose(ours.mean(axis=0), theirs.mean(axis=0), atol=0.03)
    assert np.allclose(ours.std(axis=0), theirs.std(axis=0), rtol=0.3)
    assert torch.equal(served["image"], on_device(cells)[1]["image"])
    assert not torch.equal(served["image"], on_device(cells, epoch=1)[1]["image"])


def test_restaining_varies_colour_more_and_keeps_the_nucleus_darkest(dataset):
    pixels = torch.from_numpy(dataset("none").stored(np.zeros(200, int))[0])
    full, stain = (augment_batch(pixels, kind, 0).float() for kind in ("full", "stain"))
    spreads = [(each[..., 0] - each[..., 2]).mean(dim=(1, 2)).std() for each in (full, stain)]
    assert spreads[1] > 2 * spreads[0]
    for each in stain:
        outside, cytoplasm, nucleus = (each[each[..., 3] == r][:, :3].mean() for r in range(3))
        assert outside > cytoplasm > nucleus


def test_the_cache_follows_content_and_size(demo, tmp_path):
    table, store = survey(read_table(demo)).table, Store(tmp_path)
    changed = table.with_rows(table.rows.assign(digest=table.rows["digest"].shift(fill_value="x")))
    cases = [(table, 32), (table, 32), (table, 48), (changed, 32)]
    keys = [cache_cells(store, rows, table.classes, side).key for rows, side in cases]
    assert keys[0] == keys[1]
    assert len(set(keys)) == 3
