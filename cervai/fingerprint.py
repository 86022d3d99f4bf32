"""A hash of a user's code and state, so that an edit never reuses a stale stage.

It is taken from the live objects, not from files: a notebook has no file, and a file may have
changed since it was imported.
"""

import hashlib
import site
import sys
import sysconfig
from collections.abc import Iterator, Mapping, Set
from functools import partial
from pathlib import Path, PurePath
from types import CodeType, FunctionType, MethodType, ModuleType
from typing import Any

PLAIN = (str, bytes, int, float, complex, bool, type(None), range, PurePath, type(...))
_LIBRARIES = (
    *(sysconfig.get_path(name) for name in ("stdlib", "purelib", "platlib")),
    *site.getsitepackages(),
    Path(__file__).parent,
)
# They differ between two runs of one script, and say nothing about behaviour.
_PASSING = ("__doc__", "__firstlineno__", "__slotnames__", "_abc_impl", "__builtins__")
_UNSEEDED = ("random_generator", "py_random")  # Of an albumentations transform.


def fingerprint(value: Any) -> str:
    content = hashlib.sha256()
    for part in _parts(value, {}):
        content.update(part if isinstance(part, bytes) else part.encode(errors="backslashreplace"))
    return content.hexdigest()[:20]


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


def _parts(value: Any, visited: dict[int, Any]) -> Iterator[str | bytes]:
    if isinstance(value, PLAIN):
        yield repr(value)
    elif id(value) not in visited:
        visited[id(value)] = value  # Kept alive, so that no other object gets its id.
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
        return [value.__code__, value.__defaults__, value.__kwdefaults__, used, *_closure(value)]
    if isinstance(value, CodeType):
        return [value.co_code, value.co_consts, value.co_names]
    if isinstance(value, partial):
        return [value.func, value.args, value.keywords]
    if isinstance(value, MethodType | staticmethod | classmethod):
        return [value.__func__, getattr(value, "__self__", None)]
    if isinstance(value, property):
        return [value.fget, value.fset]
    return _state(value)


def _state(value: Any) -> list[Any]:
    if isinstance(value, Mapping):
        return [pair for pair in value.items() if pair[0] not in (*_PASSING, *_UNSEEDED)]
    if isinstance(value, Set):
        return sorted(map(fingerprint, value))
    if isinstance(value, list | tuple):
        return [len(value), *value]
    if hasattr(type(value), "detach"):  # A tensor.
        value = value.detach().cpu().double().numpy()
    if hasattr(type(value), "tobytes"):
        return [getattr(value, "shape", None), value.tobytes()]
    # Of a library's objects, only layers and transforms have a state that shapes training.
    if _is_library(type(value).__module__) and not (callable(value) or _is_callback(value)):
        return [type(value)]
    return [type(value), getattr(value, "__name__", None), getattr(value, "__dict__", None)]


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


def _names(code: CodeType) -> list[str]:
    inner = (name for each in code.co_consts if isinstance(each, CodeType) for name in _names(each))
    return [*code.co_names, *inner]
