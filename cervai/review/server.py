"""Starting and stopping the page's server, which only this machine can reach."""

import logging
import secrets
import signal
import socket
import sys
from collections.abc import Collection
from pathlib import Path

import waitress

from cervai.commands.review import relocate
from cervai.console import say
from cervai.errors import InputError
from cervai.inference.catalogue import Catalogue
from cervai.review.adapting import Adapting
from cervai.review.app import LARGEST_REQUEST, make_app
from cervai.review.desk import Desk
from cervai.review.scribe import Scribe

LOOPBACK = "127.0.0.1"
THREADS = 7  # One more than a browser's connections. Each holds on to some memory.


def serve(
    results: Path,
    *,
    port: int = 0,
    images: Path | None = None,
    model: Path | None = None,
    trust: str | Collection[str] = (),
) -> None:
    """Serve the page for the `results` of `screen` or `predict`, until the process is stopped."""
    out = Path(results).expanduser().resolve()
    relocate(Catalogue.open(out), images, model)
    desk, token = Desk(out), secrets.token_urlsafe(24)
    if not Path(folder := desk.catalogue.results.origin.images).exists():
        say(f"The images are no longer in {folder}. To see them, start again with --images.")
    logging.getLogger("waitress.queue").setLevel(logging.ERROR)
    with _listening(port) as listener, Scribe(out) as scribe, Adapting(out, trust) as adapting:
        server = waitress.create_server(
            make_app(desk, scribe, adapting, token),
            sockets=[listener],
            threads=THREADS,
            max_request_body_size=LARGEST_REQUEST,
        )
        signal.signal(signal.SIGTERM, lambda *_: sys.exit())
        # Printed, since starting a browser would show the token to all who can list processes.
        say("Open this address in your browser. Ctrl+C stops the page.")
        say(f"http://{LOOPBACK}:{listener.getsockname()[1]}/{token}/")
        server.run()  # It returns on Ctrl+C, and on an exit.


def _listening(port: int) -> socket.socket:
    try:
        return socket.create_server((LOOPBACK, port))
    except OSError as error:
        raise InputError(
            f"Port {port} cannot be used ({error.strerror}). Give another --port, or none."
        ) from error
