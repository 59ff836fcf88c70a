"""What a user's code has replaced in the libraries that every cell runs on."""

import functools
import operator
import re
import sys
from collections.abc import Iterator, Mapping
from itertools import chain
from pathlib import Path
from types import FunctionType
from typing import Any

from foveate.errors import InputError, is_installed
from foveate.store import sources, syntax
from foveate.store.sources import Source

PATCHABLE = re.compile(r"(foveate|transformers|torch\.nn|PIL)(\..*)?|torch")  # the modules that are looked at
LIBRARIES = ("foveate", "transformers", "torch", "PIL", "peft", "ultralytics")  # these patch each other in any run


class Watch:
    """Notices a patch that is made from now on."""

    def __init__(self) -> None:
        self._before = _members()
        self._remember()

    def _remember(self) -> None:
        self._imported = len(sys.modules)
        self._views = [table.values() for _, table in _tables()]
        self._values = list(chain.from_iterable(self._views))

    def check(self) -> None:
        """Raise InputError while a patch is in place. It is quick unless something was assigned or imported."""
        values = chain.from_iterable(self._views)
        if len(sys.modules) == self._imported and all(map(operator.is_, values, self._values)):
            return
        self._remember()
        for name, value in _members().items():
            if value is not self._before.get(name) and self._is_patch(name, value):
                self._imported = 0  # so that the next check looks again
                raise InputError(f"a method replaces {name} for every cell: give each of its cells a run of its own")

    def _is_patch(self, name: str, value: object) -> bool:
        if name not in self._before:
            return _is_users(_author(value))
        is_constant = sources.is_builtin(name) and name.rpartition(".")[2].isupper()
        return is_constant or (_is_code(self._before[name]) and _author(value).partition(".")[0] not in LIBRARIES)


def changed_constants(source: Source) -> dict[str, str]:
    """The constants of one of foveate's modules that no longer have the value that its file gives them."""
    if not source.is_loaded or not sources.is_builtin(source.module):
        return {}
    now = vars(sys.modules[source.module])
    return {
        name: repr(now.get(name)) for name, value in syntax.literal_constants(source.tree) if now.get(name) != value
    }


def replaced_functions() -> dict[str, str]:
    """The functions and classes that a user has replaced, each with the user's module."""
    is_users = functools.cache(_is_users)
    authors = {name: _author(value) for name, value in _members().items()}
    return {name: author for name, author in authors.items() if is_users(author)}


def _members() -> dict[str, Any]:
    return {f"{name}.{key}": value for name, table in _tables() for key, value in list(table.items())}


def _tables() -> Iterator[tuple[str, Mapping[str, Any]]]:
    """The attributes of each patchable module, and of each class that it defines."""
    for name in filter(PATCHABLE.fullmatch, list(sys.modules)):
        table = getattr(sys.modules.get(name), "__dict__", {})
        yield name, table
        for key, value in list(table.items()):
            if issubclass(type(value), type) and value.__module__ == name:
                yield f"{name}.{key}", vars(value)


def _is_code(value: object) -> bool:
    return callable(value) or type(value) is classmethod


def _author(value: Any) -> str:
    """The module that defined a function or a class. `functools.wraps` disguises a function's `__module__`."""
    if type(value) in (staticmethod, classmethod):
        return _author(value.__func__)
    if type(value) in (functools.partial, functools.partialmethod):
        return _author(value.func)
    if type(value) is FunctionType:
        return value.__globals__.get("__name__", "")
    return str(value.__module__) if issubclass(type(value), type) else ""


def _is_users(module: str) -> bool:
    if module not in sys.modules or module.partition(".")[0] in LIBRARIES:
        return False
    file = vars(sys.modules[module]).get("__file__")
    return module == "__main__" or module in sources.users_modules() or bool(file and not is_installed(Path(file)))
