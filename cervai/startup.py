"""Starting quickly."""

import gc
from collections.abc import Iterator
from contextlib import contextmanager


@contextmanager
def without_collecting() -> Iterator[None]:
    """For large imports. They make little garbage, yet the search for it takes a fifth of them."""
    if not gc.isenabled():
        yield
        return
    gc.disable()
    try:
        yield
    finally:
        if not gc.get_freeze_count():  # What the caller has frozen stays so.
            gc.freeze()
            gc.unfreeze()  # All is in the oldest generation now, which is seldom searched.
        gc.enable()
