"""What a user's code has replaced in the libraries that every cell runs on."""

import functools
import sys
from collections.abc import Iterator
from pathlib import Path
from types import FunctionType
from typing import Any

from foveate.errors import is_installed
from foveate.store import sources, syntax
from foveate.store.sources import Source

PATCHABLE = ("foveate.", "transformers.", "torch.nn.")  # the packages that a user might patch to change an answer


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
    modules = [(name, module) for name, module in list(sys.modules.items()) if f"{name}.".startswith(PATCHABLE)]
    authors = {name: _author(value) for module in modules for name, value in _members(*module)}
    return {name: author for name, author in authors.items() if is_users(author)}


def _members(module_name: str, module: object) -> Iterator[tuple[str, Any]]:
    for name, value in list(vars(module).items()):
        yield f"{module_name}.{name}", value
        if issubclass(type(value), type) and value.__module__ == module_name:
            yield from ((f"{module_name}.{name}.{key}", member) for key, member in vars(value).items())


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
    if module not in sys.modules or module.partition(".")[0] in ("foveate", "transformers", "torch"):
        return False
    file = vars(sys.modules[module]).get("__file__")
    return module == "__main__" or module in sources.users_modules() or bool(file and not is_installed(Path(file)))
