import pytest
import torch
from torch import nn

from cervai.data.windows import ONLY_CELL, ONLY_NUCLEUS
from cervai.imaging.outlines import prompted
from cervai.tasks.outlining import OutliningTask


def batch_of(code):
    mask = torch.zeros(2, 32, 32, dtype=torch.uint8)
    mask[:, 12:20, 12:20] = code
    return {"image": torch.full((2, 32, 32, 3), 200, dtype=torch.uint8), "mask": mask}


@pytest.mark.parametrize(
    ("code", "taught"),
    [(2, [True, True]), (ONLY_CELL, [True, False]), (ONLY_NUCLEUS, [False, True])],
)
def test_a_part_that_was_not_drawn_gets_no_loss(code, taught):
    task = OutliningTask(nn.Conv2d(3, 2, 1), regions=2)
    task.losses(batch_of(code))["loss"].backward()
    assert (task.network.bias.grad != 0).tolist() == taught


def test_training_has_the_prompt_that_screening_gives():
    batch = batch_of(2)
    images = OutliningTask(nn.Conv2d(3, 2, 1), regions=2).images(batch)
    expected = torch.from_numpy(prompted(batch["image"][0].numpy())).permute(2, 0, 1) / 255
    assert torch.allclose(images[0], expected, atol=1 / 255)
