"""Keeping `labels.csv`, the GeoJSON and the report in step with the log, in the background."""

import time
from pathlib import Path
from threading import Event, Thread
from typing import Self

from cervai.commands.review import outputs_lock, write_decided
from cervai.console import say
from cervai.inference.catalogue import Catalogue
from cervai.inference.decisions import Decisions
from cervai.inference.screened import Screened

PAUSE = 0.3  # Seconds.
RESTS = 10  # It rests so many times as long as it worked, to leave the machine to the page.
LONGEST_REST = 30


class Scribe:
    """It reads the log for itself, so it never holds up the page. `fault` says why it is behind."""

    def __init__(self, out: Path) -> None:
        self.fault = ""
        self._out, self._decisions, self._written = out, Decisions(Screened(out)), 0
        self._stop = Event()
        self._thread = Thread(target=self._keep_up, daemon=True)

    def __enter__(self) -> Self:
        self._thread.start()
        return self

    def __exit__(self, *_: object) -> None:
        self._stop.set()
        self._thread.join()
        self._write()
        if self.fault:
            say(self.fault)

    def _keep_up(self) -> None:
        rest = 0.0
        while not self._stop.wait(rest):
            start = time.thread_time()
            self._write()
            worked = time.thread_time() - start
            rest = min(max(PAUSE, RESTS * worked, 5 * bool(self.fault)), LONGEST_REST)

    def _write(self) -> None:
        decisions = self._decisions
        try:
            decisions.refresh()
            if decisions.revision != self._written:
                with outputs_lock(decisions.results):
                    decisions.refresh()
                    write_decided(Catalogue.open(self._out), decisions)
            self._written, self.fault = decisions.revision, ""
        except Exception as error:  # Whatever it was, the page must show it.
            self.fault = f"Decisions are saved, but labels.csv or the GeoJSON lacks some: {error}"
