"""A task's optimiser and the schedule of its learning rate."""

import inspect
import math
from collections.abc import Callable, Iterable
from typing import Any, Literal

from lightning import Trainer
from lightning.pytorch.utilities.types import OptimizerLRScheduler
from torch.optim import AdamW, Optimizer
from torch.optim.lr_scheduler import LambdaLR

from cervai.components import users_code
from cervai.errors import InputError

Schedule = Literal["cosine", "one_cycle", "constant"]
OptimizerMaker = Callable[[Iterable], Optimizer]
Groups = list[dict[str, Any]]
WARM_UP = 0.1


def adamw(groups: Groups, trainer: Trainer, **options: Any) -> AdamW:
    # A fused step unscales float16 gradients itself, too late for clipping.
    device = trainer.strategy.root_device.type
    fused = device in ("cpu", "cuda") and trainer.precision != "16-mixed"
    optimizer = AdamW(groups, fused=fused or None, **options)
    optimizer.register_load_state_dict_pre_hook(_for_this_machine)
    return optimizer


def _for_this_machine(optimizer: Optimizer, saved: dict[str, Any]) -> None:
    """A checkpoint also says how its machine stepped: fused or not, in a CUDA graph or not."""
    for group in saved["param_groups"]:
        group.update(lr=float(group["lr"]), capturable=False, fused=optimizer.defaults["fused"])


def own_optimizer(make: OptimizerMaker, groups: Groups, **offered: float) -> Optimizer:
    """It gets those of the offered values that it takes and has not been given."""
    parameters = inspect.signature(make).parameters
    takes_any = any(each.kind is each.VAR_KEYWORD for each in parameters.values())
    taken = {name: value for name, value in offered.items() if takes_any or name in parameters}
    if "lr" not in taken:  # A group's rate would beat the one that it sets itself.
        groups = [{"params": group["params"]} for group in groups]
    with users_code("The optimiser cannot be made"):
        return make(groups, **taken | getattr(make, "keywords", {}))


def scheduled(optimizer: Optimizer, kind: Schedule, trainer: Trainer) -> OptimizerLRScheduler:
    if kind == "constant":
        return optimizer
    steps = trainer.estimated_stepping_batches
    if not math.isfinite(steps) or steps < 1:
        raise InputError(f"The {kind} schedule needs an end. Set the trainer's max_epochs.")

    def factor(step: int) -> float:
        rising = (step + 1) / (WARM_UP * steps + 1)
        if kind == "one_cycle":  # From a tenth of the peak, and down to a hundredth.
            falling = min(1, max(0, step / steps - WARM_UP) / (1 - WARM_UP))
            return min(0.1 + 0.9 * rising, 0.01 + 0.99 * (1 + math.cos(math.pi * falling)) / 2)
        return min(rising, (1 + math.cos(math.pi * min(step / steps, 1))) / 2)

    scheduler = LambdaLR(optimizer, factor)
    return {"optimizer": optimizer, "lr_scheduler": {"scheduler": scheduler, "interval": "step"}}
