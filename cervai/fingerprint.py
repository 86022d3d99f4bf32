"""A hash of a user's code and state, so that an edit never reuses a stale stage.

It is taken from the live objects, not from files: a notebook has no file, and a file may have
changed since it was imported.
"""

import dis
import hashlib
import site
import sys
import sysconfig
from collections import deque
from collections.abc import Iterator, Mapping, Set
from contextlib import suppress
from enum import Enum
from functools import cache, cached_property, partial
from pathlib import Path, PurePath
from types import CodeType, FunctionType, MethodType, ModuleType
from typing import Any

PLAIN = (str, bytes, int, float, complex, bool, type(None), range, PurePath, type(...))
_LIBRARIES = (
    *(sysconfig.get_path(name) for name in ("stdlib", "purelib", "platlib")),
    *site.getsitepackages(),
    str(Path(__file__).parent),
)
# They differ between two runs of one script, and say nothing about behaviour.
_PASSING = ("__doc__", "__firstlineno__", "__slotnames__", "_abc_impl", "__builtins__")
_ALBUMENTATIONS_OWN = ("params", "_key2func", "_available_keys", "random_generator", "py_random")


def fingerprint(value: Any) -> str:
    content = hashlib.sha256()
    for part in _parts(value, {}):
        content.update(f"{part}\n".encode(errors="backslashreplace"))
    return content.hexdigest()[:20]


def content_digest(path: Path) -> str:
    """A large file is read once, as long as it stays the same."""
    stat = path.stat()
    return _digest(path.absolute(), stat.st_size, stat.st_mtime_ns, stat.st_ctime_ns)


@cache
def _digest(path: Path, *version: int) -> str:
    return sha256_of(path)


def sha256_of(path: Path) -> str:
    with path.open("rb") as file:
        return hashlib.file_digest(file, "sha256").hexdigest()


def _is_library(module_name: str | None) -> bool:
    """Installed code changes with its version, and is not followed."""
    module = sys.modules.get(module_name or "")
    if module is None or module_name == "__main__":
        return False
    file = getattr(module, "__file__", None)
    return file is None or any(Path(file).is_relative_to(folder) for folder in _LIBRARIES)


def _name(value: Any, module_name: str) -> str:
    package = sys.modules.get(module_name.partition(".")[0])
    version = vars(package).get("__version__", "") if package else ""
    return f"{module_name}.{getattr(value, '__qualname__', '')} {version}"


def _parts(value: Any, visited: dict[int, tuple[int, Any]]) -> Iterator[str]:
    if isinstance(value, PLAIN):
        yield repr(value)
    elif id(value) in visited:
        yield f"as number {visited[id(value)][0]}"
    else:
        if not isinstance(value, tuple | frozenset | CodeType):  # Python shares these at will.
            visited[id(value)] = len(visited), value  # Kept alive, so that its id stays its own.
        for member in _members(value):
            yield from _parts(member, visited)


def _members(value: Any) -> list[Any]:
    """What a value's behaviour depends on."""
    if isinstance(value, ModuleType):
        library = _is_library(value.__name__)
        return [value.__name__] if library else [_without_dunders(vars(value))]
    if isinstance(value, type | FunctionType) and _is_library(value.__module__):
        return [_name(value, value.__module__), *_closure(value)]
    if isinstance(value, type):
        return [value.__bases__, dict(vars(value))]
    if isinstance(value, FunctionType):
        used = {n: value.__globals__[n] for n in _names(value.__code__) if n in value.__globals__}
        defaults = [value.__defaults__, value.__kwdefaults__]
        return [value.__code__, defaults, used, *_closure(value), *_imported(value)]
    if isinstance(value, CodeType):
        return [value.co_code, value.co_consts, value.co_names]
    if isinstance(value, partial):
        return [value.func, value.args, value.keywords]
    if isinstance(value, MethodType | staticmethod | classmethod):
        return [value.__func__, getattr(value, "__self__", None)]
    if isinstance(value, property):
        return [value.fget, value.fset]
    if isinstance(value, cached_property):
        return [value.func]
    return _state(value)


def _state(value: Any) -> list[Any]:
    kind = type(value)
    if hasattr(kind, "to_dict_private"):  # From albumentations, whose dicts have no order.
        own = {} if _is_library(kind.__module__) else vars(value)
        own = {name: member for name, member in own.items() if name not in _ALBUMENTATIONS_OWN}
        return [kind, repr(value), getattr(value, "transforms", None), own]
    if isinstance(value, Mapping):
        return [pair for pair in value.items() if pair[0] not in _PASSING]
    if isinstance(value, Set):
        return sorted(map(fingerprint, value))
    if isinstance(value, list | tuple | deque):
        return [len(value), *value]
    if hasattr(kind, "detach") and hasattr(kind, "shape"):  # A tensor.
        value = value.detach().cpu().double().numpy()
    if hasattr(kind, "to_numpy"):  # From pandas.
        return [value.to_numpy().tolist(), list(map(list, getattr(value, "axes", ())))]
    if hasattr(type(value), "tobytes"):
        objects = str(getattr(value, "dtype", "")) == "object"  # Their bytes are addresses.
        content = repr(value.tolist()).encode() if objects else value.tobytes()
        return [getattr(value, "shape", None), hashlib.sha256(content).hexdigest()]
    if not _is_library(kind.__module__) or callable(value) or _is_callback(value):
        return [kind, getattr(value, "__name__", None), getattr(value, "__dict__", None)]
    # Of a library's other objects, those that compare by value hold data. A file or lock does not.
    if isinstance(value, Enum) or kind.__eq__ is not object.__eq__:
        return [kind, getattr(value, "__dict__", None) or repr(value)]
    return [kind]


def _is_callback(value: Any) -> bool:
    return hasattr(type(value), "on_train_start")


def _without_dunders(names: Mapping[str, Any]) -> dict[str, Any]:
    return {name: value for name, value in names.items() if not name.startswith("__")}


def _closure(function: Any) -> list[Any]:
    found = []
    for cell in getattr(function, "__closure__", None) or ():
        try:
            found.append(cell.cell_contents)
        except ValueError:  # Not assigned yet.
            continue
    return found


def _bodies(code: CodeType) -> Iterator[CodeType]:
    yield code
    for constant in code.co_consts:
        if isinstance(constant, CodeType):
            yield from _bodies(constant)


def _names(code: CodeType) -> list[str]:
    return [name for body in _bodies(code) for name in body.co_names]


def _imported(function: FunctionType) -> Iterator[ModuleType]:
    """The modules that it imports only when it runs."""
    for body in _bodies(function.__code__):
        steps = [each for each in dis.get_instructions(body) if each.opname != "EXTENDED_ARG"]
        for level, names, step in zip(steps, steps[1:], steps[2:], strict=False):
            if step.opname == "IMPORT_NAME":
                with suppress(ImportError):
                    yield __import__(
                        step.argval, function.__globals__, {}, names.argval, level.argval
                    )
