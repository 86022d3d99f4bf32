"""The adapt button. The work is done by a process of its own, which alone needs torch."""

import json
import subprocess
import sys
from collections.abc import Collection
from contextlib import redirect_stdout, suppress
from datetime import datetime
from itertools import count
from pathlib import Path
from threading import Lock, Thread
from typing import Any, Self

from cervai.errors import InputError
from cervai.files import read_json


class Adapting:
    """Runs go beside the results, as `<out>-adapted/1` and so on. Any thread may ask."""

    def __init__(self, out: Path, trust: str | Collection[str] = ()) -> None:
        self._out, self._runs = out, out.with_name(f"{out.name}-adapted")
        self._trust = trust if isinstance(trust, str) else ",".join(trust)
        self._lock = Lock()
        self._process: subprocess.Popen[str] | None = None
        self._news: dict[str, Any] = {"running": False}

    def __enter__(self) -> Self:
        return self

    def __exit__(self, *_: object) -> None:
        if self._process:
            self._process.kill()

    def start(self, model: str) -> None:
        """Unless it is under way, as from another tab."""
        with self._lock:
            if self._news["running"]:
                return
            if not Path(model).exists():
                raise InputError(
                    f"The model is no longer in {model}. Start cervai review with --model."
                )
            run = next(path for n in count(1) if not (path := self._runs / str(n)).exists())
            arguments = [model, str(self._out), str(run), self._trust]
            self._process = subprocess.Popen(
                [sys.executable, "-m", __name__, *arguments], stdout=subprocess.PIPE, text=True
            )
            self._news = {"running": True, "step": "Starting", "share": 0}
            Thread(target=self._follow, args=[self._process], daemon=True).start()

    def _follow(self, process: subprocess.Popen[str]) -> None:
        with process:
            for line in process.stdout or ():
                with suppress(ValueError, TypeError):  # A library may print too.
                    self._news = self._news | json.loads(line)
        stopped = "Adapting stopped before its end. The terminal may say why."
        error = self._news.get("error", stopped) if process.returncode else ""
        self._news = {"running": False, "error": error}

    def state(self) -> dict[str, Any]:
        """With the latest `result`, even from before the server was started."""
        news = self._news
        finished = [p for p in self._runs.glob("*/metrics.json") if p.parent.name.isdecimal()]
        if news["running"] or not finished:
            return news
        latest = max(finished, key=lambda path: int(path.parent.name))
        when = datetime.fromtimestamp(latest.stat().st_mtime).isoformat(timespec="seconds")
        own = {"run": str(latest.parent), "when": when}
        return news | {"result": read_json(latest).get("adaptation", {}) | own}


def _work(model: str, labels: str, run: str, trust: str) -> int:
    from cervai.commands.adapt import adapt

    server = sys.stdout

    def tell(**news: Any) -> None:
        print(json.dumps(news), file=server, flush=True)

    try:
        with redirect_stdout(sys.stderr):
            adapt(
                model,
                labels,
                out=run,
                trust=trust or (),
                progress=lambda step, share: tell(step=step, share=share),
                quiet=True,
            )
    except (InputError, OSError) as error:
        tell(error=str(error))
        return 2
    return 0


if __name__ == "__main__":
    sys.exit(_work(*sys.argv[1:]))
