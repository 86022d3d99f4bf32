"""A user's callbacks, for one stage."""

import copy
from collections.abc import Iterator, Sequence
from contextlib import contextmanager
from typing import Any
from weakref import WeakKeyDictionary

from lightning import Callback
from lightning.pytorch.callbacks import EarlyStopping, ModelCheckpoint

from cervai.components import Component
from cervai.console import say
from cervai.errors import InputError, require_one_of

# For each of Lightning's callbacks, the earlier values of what its last stage changed.
_changed: WeakKeyDictionary[Callback, dict[str, Any]] = WeakKeyDictionary()


def _is_lightnings(kind: type) -> bool:
    return kind is not Callback and kind.__module__.startswith("lightning.")


def made(parts: Sequence[Component]) -> list[Callback]:
    callbacks = [part.instance() for part in parts]
    for part, callback in zip(parts, callbacks, strict=True):
        if not isinstance(callback, Callback):
            raise InputError(
                f"{part.class_path} is not a callback. Derive it from lightning.Callback."
            )
    return list({id(callback): callback for callback in callbacks}.values())


@contextmanager
def afresh(callbacks: Sequence[Callback]) -> Iterator[None]:
    """Lightning's own callbacks expect one fit. What one leaves in them lasts until the next."""
    before = {}
    for callback in callbacks:
        if any(map(_is_lightnings, type(callback).__mro__)):
            vars(callback).update(_changed.pop(callback, {}))
            state = vars(callback).items()
            before[callback] = {name: (copy.copy(value), repr(value)) for name, value in state}
    try:
        yield
    finally:
        for callback, earlier in before.items():
            now = vars(callback)
            _changed[callback] = {n: v for n, (v, text) in earlier.items() if repr(now[n]) != text}


def applicable(
    callbacks: Sequence[Callback], logged: Sequence[str], title: str, speaks: bool
) -> list[Callback]:
    """Without those that watch a score which a stage with no validation rows never has."""
    validates = any(name.startswith("val/") for name in logged)
    others_may_log = not all(_is_lightnings(type(callback)) for callback in callbacks)
    kept = []
    for callback in callbacks:
        watches = isinstance(callback, EarlyStopping | ModelCheckpoint) and callback.monitor
        if watches and not validates and watches.startswith(("val", "train/loss")):
            if speaks:
                say(f"{title}: has no {watches}, so {type(callback).__name__} is left out")
            continue
        if watches and validates and not others_may_log:
            require_one_of(f"In the {title}, {type(callback).__name__}'s monitor", watches, logged)
        kept.append(callback)
    return kept
