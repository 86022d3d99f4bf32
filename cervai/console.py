"""The terminal. Markup is off, so that names such as `[red]` print as they are."""

from collections import Counter
from collections.abc import Iterable, Iterator
from contextlib import contextmanager

from rich.console import Console
from rich.progress import BarColumn, Progress, TextColumn, TimeElapsedColumn, TimeRemainingColumn

console = Console(markup=False, highlight=False, emoji=False, soft_wrap=True)


def say(text: str = "") -> None:
    encoding = console.encoding  # Windows gives a log file an old code page.
    console.print(text.encode(encoding, "backslashreplace").decode(encoding))


def say_counts(values: Iterable[str]) -> None:
    for name, count in Counter(values).most_common():
        say(f"{count:>8,}  {name}")


@contextmanager
def quietly(quiet: bool) -> Iterator[None]:
    before, console.quiet = console.quiet, console.quiet or quiet
    try:
        yield
    finally:
        console.quiet = before


def progress_bar() -> Progress:
    return Progress(
        TextColumn("{task.description}", markup=False),
        BarColumn(),
        TimeElapsedColumn(),
        TimeRemainingColumn(),
        console=console,
        transient=True,
        disable=console.quiet or not console.is_terminal,
        refresh_per_second=2,
    )
