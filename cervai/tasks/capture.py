"""A training step as one CUDA graph. Small networks otherwise wait on Python, not on the GPU."""

import warnings
from collections.abc import Callable
from typing import Any

import torch
from torch import Tensor

from cervai.console import say

WARM_STEPS = 3
Scores = dict[str, Tensor]


class CapturedStep:
    """Runs `step` as it is a few times, so that all its state exists, and replays it after that.

    Every batch must have the same shapes. The scores that a replay gives last until the next.
    """

    def __init__(self, step: Callable[[Any], Scores], optimiser: torch.optim.Optimizer) -> None:
        self.step, self.stream = step, torch.cuda.Stream()
        self.graph: torch.cuda.CUDAGraph | None = None
        self.calls, self.capturable = 0, True
        self.inputs: dict[str, Tensor] = {}
        self.scores: Scores = {}
        for group in optimiser.param_groups:
            # A graph would keep a plain number for good, whatever the schedule does.
            group["lr"] = torch.tensor(float(group["lr"]), device=self.stream.device)
            group["capturable"] = True

    def __call__(self, batch: Any) -> Scores:
        self.calls += 1
        if not self.capturable:
            return self.step(batch)
        if self.calls <= WARM_STEPS:
            return self._warm_up(batch)
        if self.graph is None:
            self.inputs = {name: tensor.clone() for name, tensor in batch.items()}
            self.graph = torch.cuda.CUDAGraph()
            with torch.cuda.graph(
                self.graph, stream=self.stream, capture_error_mode="thread_local"
            ):
                self.scores = self.step(self.inputs)
        for name, tensor in batch.items():
            self.inputs[name].copy_(tensor)
        self.graph.replay()
        return self.scores

    def _warm_up(self, batch: Any) -> Scores:
        self.stream.wait_stream(torch.cuda.current_stream())
        with torch.cuda.stream(self.stream), warnings.catch_warnings(record=True) as caught:
            warnings.simplefilter("always")
            torch.cuda.set_sync_debug_mode("warn")
            try:
                scores = self.step({name: tensor.clone() for name, tensor in batch.items()})
            finally:
                torch.cuda.set_sync_debug_mode("default")
        self.stream.synchronize()
        waited = any("called a synchronizing" in str(each.message) for each in caught)
        if waited and self.calls == WARM_STEPS:
            self.capturable = False
            say("This network reads values back from the GPU, so it trains without a CUDA graph.")
        return scores
