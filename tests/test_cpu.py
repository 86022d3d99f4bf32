import threading
from itertools import count

import numpy as np
import pytest
import torch

from cervai import cpu
from cervai.models.torch_network import TorchNetwork


@pytest.fixture(autouse=True)
def two_cores():
    before = torch.get_num_threads()
    torch.set_num_threads(2)
    yield
    torch.set_num_threads(before)


def test_work_side_by_side_keeps_its_order_and_the_threads():
    def work(item):
        inner = set(cpu.side_by_side(lambda _: threading.get_ident(), range(4)))
        return item, torch.get_num_threads(), inner == {threading.get_ident()}

    assert list(cpu.side_by_side(work, range(30))) == [(n, 1, True) for n in range(30)]
    with pytest.raises(ZeroDivisionError):
        list(cpu.side_by_side(lambda n: 1 / n, [1, 0, 2]))
    assert torch.get_num_threads() == 2


def test_an_endless_stream_is_read_only_a_little_ahead():
    stream = count()
    assert next(cpu.side_by_side(str, stream, ahead=2)) == "0"
    assert next(stream) == 5


def test_a_network_that_keeps_state_never_mixes_up_two_lanes():
    both_stored = threading.Barrier(2, timeout=30)

    class Keeping(TorchNetwork):
        def forward(self, images):
            self.kept = 255 * images.mean()
            both_stored.wait()
            assert not torch.backends.cudnn.allow_tf32
            return self.kept

    allowed = torch.backends.cudnn.allow_tf32
    batches = [np.full((1, 2, 2, 3), level, np.uint8) for level in range(4)]
    found = [logits for (logits,) in cpu.side_by_side(Keeping().infer, batches)]
    assert np.allclose(found, range(4))
    assert torch.backends.cudnn.allow_tf32 == allowed
