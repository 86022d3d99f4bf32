"""Jobs side by side, each in a process of its own, so that one's failure leaves the rest."""

import multiprocessing
import os
import pkgutil
import sys
import time
from collections.abc import Generator, Mapping
from multiprocessing.connection import wait
from typing import Any

from cervai.console import say
from cervai.errors import InputError
from cervai.files import write_json
from reproduce.plan import FINISHED, Job


def _work(job: Job) -> None:
    job.log.parent.mkdir(parents=True, exist_ok=True)
    with job.log.open("a") as log:
        for stream in (sys.stdout, sys.stderr):
            os.dup2(log.fileno(), stream.fileno())
    from cervai import hardware

    wall, cpu = time.monotonic(), time.process_time()
    try:
        pkgutil.resolve_name(f"reproduce.work.{job.work}")(job, **job.arguments)
    except InputError as error:
        sys.exit(f"Error: {error}")
    record = {
        "hardware": hardware.describe(),
        "minutes": (time.monotonic() - wall) / 60,
        "cpu_minutes": (time.process_time() - cpu) / 60,
    }
    write_json(job.folder / FINISHED, record)


def _context() -> Any:
    """Where it can, a server imports torch and Lightning once for all jobs."""
    if "forkserver" not in multiprocessing.get_all_start_methods():
        return multiprocessing.get_context("spawn")
    context = multiprocessing.get_context("forkserver")
    context.set_forkserver_preload(["cervai.commands.train"])
    return context


def run_all(jobs: Mapping[Job, Job | None], at_once: int) -> Generator[Job, None, None]:
    """Yields each job as it ends. They start in order, each after the one that it maps to."""
    if at_once > 1:  # One-thread processes get more from the cores than threads do.
        os.environ["OMP_NUM_THREADS"] = "1"
    context, waiting, running = _context(), list(jobs), dict[Job, Any]()
    try:
        while waiting or running:
            ready = [job for job in waiting if jobs[job] not in (*waiting, *running)]
            for job in ready[: at_once - len(running)]:
                say(f"{time.strftime('%H:%M')} Starting {job.folder.name}")
                waiting.remove(job)
                process = context.Process(target=_work, args=(job,))
                process.start()
                running[job] = process
            ended = wait([process.sentinel for process in running.values()])
            for job in [job for job, process in running.items() if process.sentinel in ended]:
                running.pop(job).join()
                yield job
    finally:
        for process in running.values():
            process.terminate()
            process.join()
