"""Sharing out the cores, and tuning the memory allocator. It never imports torch."""

import ctypes
import os
import platform
import sys
import threading
from collections import deque
from collections.abc import Callable, Iterable, Iterator
from concurrent.futures import Future, ThreadPoolExecutor
from itertools import chain, islice
from typing import TypeVar

MOST_LANES = 4  # Each holds a tile's maps, and all share one interpreter.
T = TypeVar("T")
R = TypeVar("R")
_lane = threading.local()


def in_lane() -> bool:
    """Whether this thread is one of `side_by_side`'s."""
    return hasattr(_lane, "threads")


def threads() -> int:
    """How many cores this thread's work may take. Where torch is in use, its setting holds."""
    if in_lane():
        return _lane.threads
    if torch := sys.modules.get("torch"):
        return torch.get_num_threads()
    if (asked := os.environ.get("OMP_NUM_THREADS", "")).isdecimal() and int(asked):
        return int(asked)
    return len(os.sched_getaffinity(0)) if sys.platform == "linux" else os.cpu_count() or 1


def _limit_torch(count: int) -> None:
    if torch := sys.modules.get("torch"):
        torch.get_num_threads()  # A new thread's first call would reset what is set next.
        torch.set_num_threads(count)


def side_by_side(work: Callable[[T], R], items: Iterable[T], ahead: int = 4) -> Iterator[R]:
    """`map`, with a thread for each core. That beats sharing out every layer of a small network.

    One thread reads while another computes. No more than `ahead` items for each lane are taken
    before their turn. A call from within `work` takes its items one by one.
    """
    cores, items = threads(), iter(items)
    first = list(islice(items, 1 if in_lane() else min(cores, MOST_LANES)))
    lanes, items = len(first), chain(first, items)
    if lanes < 2:
        yield from map(work, items)
        return

    def start() -> None:
        _lane.threads = cores // lanes
        _limit_torch(_lane.threads)

    pool, waiting = ThreadPoolExecutor(lanes, initializer=start), deque[Future[R]]()
    try:
        for item in items:
            waiting.append(pool.submit(work, item))
            if len(waiting) > ahead * lanes:
                yield waiting.popleft().result()
        while waiting:
            yield waiting.popleft().result()
    finally:
        pool.shutdown(cancel_futures=True)
        _limit_torch(cores)


def keep_freed_memory() -> None:
    """glibc would hand each step's tensors back to the system, and fault them in again."""
    if platform.libc_ver()[0] == "glibc":
        trim_threshold, most_mappings, libc = -1, -4, ctypes.CDLL(None)
        libc.mallopt(trim_threshold, 2**30)
        libc.mallopt(most_mappings, 0)


def release_freed_memory() -> None:
    """Maps of ever other sizes leave holes in glibc's heap, which would add up to a gigabyte."""
    if platform.libc_ver()[0] == "glibc":
        mapping_threshold, libc = -3, ctypes.CDLL(None)
        libc.mallopt(mapping_threshold, 2**22)
        libc.malloc_trim(0)
