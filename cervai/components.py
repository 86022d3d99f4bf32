"""A user's own part: a network, loss, optimiser, transform, callback or logger."""

import importlib
import inspect
import json
import os
import pkgutil
import sys
import traceback
from collections.abc import Collection, Iterator
from contextlib import contextmanager
from functools import cached_property, partial
from pathlib import Path
from typing import Any

from pydantic import BaseModel, ConfigDict, Field, model_serializer, model_validator

from cervai.errors import InputError
from cervai.fingerprint import content_digest, fingerprint

AS_OBJECT = "given as an object"


def import_object(path: str) -> Any:
    """`module.Name`. Modules are looked for in the working folder too."""
    if (folder := str(Path.cwd())) not in sys.path:
        sys.path.append(folder)
    importlib.invalidate_caches()
    with users_code(f"{path} cannot be imported"):
        return pkgutil.resolve_name(path)


def require_trust(paths: Collection[str], trust: Collection[str]) -> None:
    """Importing a module runs it, so a model folder's word is not enough."""
    trusted = tuple(f"{name}." for name in trust)
    if strangers := [
        path for path in paths if not f"{path.replace(':', '.')}.".startswith(trusted)
    ]:
        modules = sorted({path.replace(":", ".").partition(".")[0] for path in strangers})
        raise InputError(
            f"This model needs code of its own: {', '.join(sorted(strangers))}. If you trust it, "
            f"add --trust {','.join(modules)} (in Python: trust={modules!r}). "
            "An exported model needs no code."
        )


@contextmanager
def users_code(what: str) -> Iterator[None]:
    """A fault in a user's code becomes a message that names its line."""
    try:
        yield
    except InputError:
        raise
    except Exception as error:
        frames = traceback.extract_tb(error.__traceback__)
        foreign = (str(Path(__file__).parent), sys.prefix, sys.base_prefix, "<frozen")
        own = [frame for frame in frames if not frame.filename.startswith(foreign)]
        place = f" ({own[-1].filename}, line {own[-1].lineno})" if own else ""
        raise InputError(f"{what}: {type(error).__name__}: {error}{place}") from error


class Component(BaseModel):
    """Named by `class_path`, or `given` in Python as a class, a function or an instance."""

    model_config = ConfigDict(extra="forbid", frozen=True)

    class_path: str = Field(pattern=r"^[\w.]+[.:][\w.<>]+$")
    init_args: dict[str, Any] = {}
    given: Any = None

    @model_validator(mode="before")
    @classmethod
    def _from_anything(cls, value: Any) -> Any:
        if isinstance(value, str):
            return {"class_path": value}
        if isinstance(value, dict):
            if value.get("given") == AS_OBJECT:
                raise ValueError("it was a Python object, which no file can name. Give it again")
            return value
        arguments = {}
        if isinstance(value, partial) and not value.args and _is_json(value.keywords):
            value, arguments = value.func, value.keywords
        inner = value.func if isinstance(value, partial) else value
        named = inner if inspect.isclass(inner) or inspect.isroutine(inner) else type(inner)
        path = f"{named.__module__}.{named.__qualname__}"
        return {"class_path": path, "init_args": arguments, "given": value}

    @model_serializer
    def _as_written(self) -> dict[str, Any]:
        written: dict[str, Any] = {"class_path": self.class_path, "init_args": self.init_args}
        return written if self.has_name else written | {"given": AS_OBJECT}

    @property
    def has_name(self) -> bool:
        """Whether `class_path` and `init_args` alone can make it again."""
        named = inspect.isclass(self.given) or inspect.isroutine(self.given)
        return self.given is None or (named and "<" not in self.class_path)

    @property
    def paths(self) -> list[str]:
        """All that making it imports."""
        return [self.class_path, *(path for each in _nested(self.init_args) for path in each.paths)]

    @property
    def files(self) -> list[Path]:
        """The files and folders that its arguments name, such as weights to start from."""
        texts = (text for text in _texts(self.init_args) if {".", "/", os.sep} & set(text))
        return [Path(text) for text in texts if os.path.exists(text)]  # noqa: PTH110 (never raises)

    @cached_property
    def code(self) -> str:
        """Changes with its code and arguments, and with its state when it was first asked."""
        inner = [each.code for each in _nested(self.init_args)]
        return fingerprint([self.target, self.init_args, inner])

    @cached_property
    def code_and_files(self) -> str:
        """Not for a callback, which may write the files that it names."""
        files = [content_digest(path) for path in self.files if path.is_file()]
        return fingerprint([self.code, files])

    @property
    def target(self) -> Any:
        return import_object(self.class_path) if self.given is None else self.given

    def factory(self) -> Any:
        """The class or function with its `init_args`, for the caller to add its own."""
        if not callable(self.target):
            raise InputError(f"{self.class_path} is already made. Give its class, or a partial.")
        return partial(self.target, **_built(self.init_args))

    def instance(self) -> Any:
        """A class, or a function that needs no more arguments, is called. All else is itself."""
        target = self.target
        if not (inspect.isclass(target) or inspect.isroutine(target) or type(target) is partial):
            return target
        make = self.factory()
        if not inspect.isclass(make.func) and _needs_arguments(make):
            return make
        with users_code(f"{self.class_path} cannot be made"):
            return make()


def _needs_arguments(function: Any) -> bool:
    try:
        parameters = inspect.signature(function).parameters.values()
    except ValueError:  # Written in C.
        return True
    return any(each.default is each.empty for each in parameters)


def _is_json(value: Any) -> bool:
    try:
        json.dumps(value, allow_nan=False)
    except (TypeError, ValueError):
        return False
    return True


def _nested(value: Any) -> Iterator[Component]:
    if isinstance(value, dict) and "class_path" in value:
        yield Component.model_validate(value)
    elif isinstance(value, dict | list):
        for member in value.values() if isinstance(value, dict) else value:
            yield from _nested(member)


def _texts(value: Any) -> Iterator[str]:
    if isinstance(value, dict | list):
        for member in value.values() if isinstance(value, dict) else value:
            yield from _texts(member)
    elif isinstance(value, str):
        yield value


def _built(value: Any) -> Any:
    if isinstance(value, dict) and "class_path" in value:
        return Component.model_validate(value).instance()
    if isinstance(value, dict):
        return {name: _built(member) for name, member in value.items()}
    return list(map(_built, value)) if isinstance(value, list) else value
