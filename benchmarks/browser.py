"""The review page in headless Chromium, for its benchmark and its tests."""

import os
import shutil
import subprocess
import sys
from collections.abc import Iterator
from contextlib import contextmanager
from pathlib import Path

from playwright.sync_api import BrowserContext, sync_playwright

LAPTOP = (1366, 680)  # What a browser leaves of a small laptop's screen.


def chromium() -> str | None:
    names = ("chromium", "chromium-browser", "google-chrome")
    return next(filter(None, map(shutil.which, names)), None)


@contextmanager
def browsing() -> Iterator[BrowserContext]:
    with sync_playwright() as playwright:
        browser = playwright.chromium.launch(executable_path=chromium())
        yield browser.new_context(viewport={"width": LAPTOP[0], "height": LAPTOP[1]})
        browser.close()


@contextmanager
def serving(out: Path, *flags: str) -> Iterator[tuple[str, subprocess.Popen[str]]]:
    """`cervai review`, with the address that it prints. It is stopped as by `kill`."""
    command = [sys.executable, "-m", "cervai", "review", os.fspath(out), *flags]
    with subprocess.Popen(command, stdout=subprocess.PIPE, text=True) as server:
        try:
            lines = (line.strip() for line in server.stdout or ())
            yield next(line for line in lines if line.startswith("http")), server
        finally:
            server.terminate()
