"""Several processes on one pipeline. The first runs all of it; the others only help it to fit.

So one process writes and scores, and the stages need not know about ranks.
"""

import io
import os
import pickle
import subprocess
import sys
import tempfile
import threading
import traceback
from collections.abc import Callable, Iterator
from contextlib import ExitStack, contextmanager, suppress
from dataclasses import dataclass
from datetime import timedelta
from pathlib import Path
from queue import Empty, SimpleQueue
from typing import Any, TypeVar

import torch
from lightning.pytorch.plugins import LayerSync
from lightning.pytorch.plugins.environments import LightningEnvironment
from timm.layers import convert_sync_batchnorm
from torch import distributed, nn

from cervai import hardware
from cervai.errors import InputError

# Helpers wait while the leader reads and scores a dataset. A dead one is noticed otherwise:
# by gloo, by torchrun or by `_Watch`.
PATIENCE = timedelta(days=7)
GRACE = 5
HELPER = f"import sys; from {__name__} import help_locally; help_locally(*sys.argv[1:])"
Result = TypeVar("Result")


class _ImportablePickler(pickle.Pickler):
    def reducer_override(self, part: Any) -> Any:
        in_script = getattr(part, "__module__", None) == "__main__"
        if in_script and not distributed.is_torchelastic_launched():  # Then all run the script.
            name = getattr(part, "__qualname__", type(part).__qualname__)
            raise pickle.PicklingError(f"{name} is defined in the script or notebook itself")
        return NotImplemented


@dataclass
class ProcessGroup(LightningEnvironment):
    """This process's place, as Lightning wants it. Alone, it ignores a cluster's variables."""

    rank: int = 0
    size: int = 1
    per_node: int = 1
    orders: Any = None
    busy: bool = False

    @property
    def creates_processes_externally(self) -> bool:
        return True

    def world_size(self) -> int:
        return self.size

    def global_rank(self) -> int:
        return self.rank

    def local_rank(self) -> int:
        return self.rank % self.per_node

    def node_rank(self) -> int:
        return self.rank // self.per_node

    def set_world_size(self, size: int) -> None:
        """Settled when the team formed."""

    def set_global_rank(self, rank: int) -> None:
        """Settled when the team formed."""

    def teardown(self) -> None:
        """The team outlives each Trainer."""

    def require_shareable(self, parts: Any) -> None:
        """Helpers get a user's parts by pickle, which sends only the names of classes."""
        if self.size == 1:
            return
        try:
            _ImportablePickler(io.BytesIO()).dump(parts)
        except (pickle.PicklingError, AttributeError, TypeError) as error:
            raise InputError(
                f"One of your own parts cannot be sent to the other devices ({error}). Define it "
                "at the top level of a module that you import, or use one device."
            ) from error

    def run(self, job: Callable[[], Result], lead: Callable[[], Result]) -> Result:
        """Run `job`, which must pickle, on every helper, and `lead` here."""
        if self.size > 1:
            self.require_shareable(job)
            self._exchange(job)
        self.busy = True
        result = lead()
        if self.size > 1:  # A helper can fail after the last step that they take together.
            distributed.barrier(self.orders)
        self.busy = False
        return result

    def serve(self) -> None:
        while job := self._exchange(None):
            self.busy = True
            job()
            distributed.barrier(self.orders)
            self.busy = False

    def _exchange(self, job: Any) -> Any:
        parcel = [job]
        distributed.broadcast_object_list(parcel, src=0, group=self.orders)
        return parcel[0]


class SharedBatchNorm(LayerSync):
    """PyTorch's own conversion drops the activation that timm's normalisation layers hold."""

    def apply(self, model: nn.Module) -> nn.Module:
        return convert_sync_batchnorm(model)

    def revert(self, model: nn.Module) -> nn.Module:
        return model


_current = ProcessGroup()


def current() -> ProcessGroup:
    return _current


@contextmanager
def _joined(team: ProcessGroup, address: str) -> Iterator[None]:
    global _current
    if gpus := torch.cuda.is_available():
        torch.cuda.set_device(team.local_rank())
    distributed.init_process_group(
        "nccl" if gpus else "gloo", address, PATIENCE, team.size, team.rank
    )
    # Orders travel between CPUs, so that a waiting helper leaves its GPU idle.
    team.orders = distributed.new_group(backend="gloo", timeout=PATIENCE)
    _current = team
    try:
        yield
    finally:
        _current = ProcessGroup()
        if team.rank == 0 and not team.busy:
            with suppress(RuntimeError):  # Ctrl-C has reached the helpers too.
                team._exchange(None)
        # NCCL would wait for the step that failed. A helper must give its reason before it leaves.
        if not (team.busy and (gpus or team.rank)):
            distributed.destroy_process_group()


def lead_or_help(devices: int | None, pipeline: Callable[[], object]) -> None:
    """Run the pipeline on `devices` local processes, or on those that torchrun has started."""
    if distributed.is_torchelastic_launched():
        rank, size, local = (int(os.environ[n]) for n in ("RANK", "WORLD_SIZE", "LOCAL_WORLD_SIZE"))
        team = ProcessGroup(rank, size, local)
        if devices not in (None, team.per_node):
            raise InputError(f"torchrun started {team.per_node} processes. Leave out --devices.")
        hardware.require_usable_gpus(team.per_node)
        with _joined(team, "env://"):
            team.serve() if team.rank else pipeline()
    elif devices in (None, 1):
        hardware.require_usable_gpus()
        pipeline()
    else:
        assert devices is not None
        hardware.require_usable_gpus(devices)
        with _local_team(devices):
            pipeline()


@contextmanager
def _local_team(size: int) -> Iterator[None]:
    if sys.platform == "linux":  # One machine needs no socket that others can reach.
        for name in ("GLOO_SOCKET_IFNAME", "NCCL_SOCKET_IFNAME"):
            os.environ.setdefault(name, "lo")
    threads = torch.get_num_threads()
    with ExitStack() as stack:
        address = (Path(stack.enter_context(tempfile.TemporaryDirectory())) / "team").as_uri()
        stack.callback(torch.set_num_threads, threads)
        torch.set_num_threads(share := max(1, threads // size))
        helpers = []
        for rank in range(1, size):
            helper = subprocess.Popen(
                [sys.executable, "-c", HELPER, str(rank), str(size), address],
                stdout=subprocess.PIPE,
                env=os.environ
                | {"OMP_NUM_THREADS": str(share), "PYTHONPATH": os.pathsep.join(sys.path)},
            )
            helpers.append(stack.enter_context(helper))
            stack.callback(helper.kill)
        if not all(helper.stdout and helper.stdout.readline() for helper in helpers):
            raise OSError("A helper process could not start. Its error is above.")
        team = ProcessGroup(0, size, size)
        watch = _Watch(team, helpers)
        stack.callback(watch.ended.set)
        with _joined(team, address), watch.blaming_helpers():
            yield


class _Watch:
    """Turns the failure of a local helper into the leader's, with the helper's message."""

    def __init__(self, team: ProcessGroup, helpers: list[subprocess.Popen[bytes]]) -> None:
        self.team, self.helpers = team, helpers
        self.failures: SimpleQueue[str] = SimpleQueue()
        self.ended = threading.Event()
        for rank, helper in enumerate(helpers, 1):
            threading.Thread(target=self._follow, args=(rank, helper), daemon=True).start()

    @contextmanager
    def blaming_helpers(self) -> Iterator[None]:
        try:
            yield
        except RuntimeError:  # All that gloo knows is that a connection has closed.
            with suppress(Empty):
                raise ChildProcessError(self.failures.get(timeout=GRACE)) from None
            raise
        if not self.failures.empty():
            raise ChildProcessError(self.failures.get())

    def _follow(self, rank: int, helper: subprocess.Popen[bytes]) -> None:
        assert helper.stdout
        reason = helper.stdout.read().decode(errors="replace")
        if not (status := helper.wait()):
            return
        failure = f"Helper process {rank} failed: {reason or f'it ended with status {status}.'}"
        self.failures.put(failure)
        # NCCL, or a team still forming, would wait for it in a call that nothing can interrupt.
        stuck = torch.cuda.is_available() or self.team.orders is None
        if stuck and not self.ended.wait(GRACE):
            print(f"Error: {failure}", file=sys.stderr)
            for other in self.helpers:
                other.kill()
            os._exit(1)


def help_locally(rank: str, size: str, address: str) -> None:
    """Only "ready", and the reason for a failure, go down the pipe to the leader."""
    leader = os.fdopen(os.dup(sys.stdout.fileno()), "w", encoding="utf-8", errors="replace")
    os.dup2(sys.stderr.fileno(), sys.stdout.fileno())
    print("ready", file=leader, flush=True)
    team = ProcessGroup(int(rank), int(size), int(size))
    try:
        with suppress(KeyboardInterrupt), _joined(team, address):
            team.serve()
    except Exception as error:
        reason = error if isinstance(error, InputError | OSError) else traceback.format_exc()
        print(reason, end="", file=leader, flush=True)
        os._exit(1)  # An orderly exit would wait for the step that failed.
