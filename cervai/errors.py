"""The exception that means "your input needs mending"."""

from collections.abc import Collection, Iterable, Sequence


class InputError(ValueError):
    """Bad data or settings. The message names the cause and the remedy."""


class DamagedModelError(InputError):
    """No input is at fault, so no command goes on to its next one."""


def require_one_of(name: str, value: object, known: Collection[str]) -> None:
    if value not in known:
        raise InputError(f"{name} is {value!r}. Choose from: {', '.join(known)}.")


def listing(items: Iterable[object], most: int = 10) -> str:
    """Indented lines for an error message, cut short when there are many."""
    lines = [f"\n  {item}" for item in items]
    rest = f"\n  ... and {len(lines) - most} more" if len(lines) > most else ""
    return "".join(lines[:most]) + rest


def some_of(names: Sequence[object], most: int = 5) -> str:
    """The first few, within a sentence."""
    more = f" and {len(names) - most:,} more" if len(names) > most else ""
    return ", ".join(map(str, names[:most])) + more
