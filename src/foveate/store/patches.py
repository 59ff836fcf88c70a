"""How the code in memory differs from its files: variables that were set, and functions that were replaced."""

import ast
import dataclasses
import functools
import sys
from argparse import Namespace
from collections.abc import Iterator
from contextlib import suppress
from pathlib import Path
from types import FunctionType, SimpleNamespace
from typing import Any

import xxhash

from foveate.errors import is_installed
from foveate.store import syntax

PATCHABLE = ("foveate", "transformers", "torch.nn")  # the packages that a user might patch to change an answer
DATA = (type(None), bool, int, float, str, bytes, tuple, list, dict, set, frozenset)
DEEPEST = 8  # levels of containers that are compared, since one may hold itself

_as_imported: dict[str, dict[str, str]] = {}  # the variables of each module that foveate imported for the user


def note_import(module: str, tree: ast.Module) -> None:
    _as_imported[module] = _variables(module, tree)


def changed_variables(module: str, tree: ast.Module) -> dict[str, str]:
    """The variables of a loaded module that are not known to have the value that its file gives them."""
    expected = _as_imported.get(module, {}) | _literals(tree)
    return {name: value for name, value in _variables(module, tree).items() if value != expected.get(name)}


def replaced_definitions(module: str, tree: ast.Module) -> Iterator[str]:
    """The functions of a loaded module that are no longer those of its file."""
    for name, node in _definitions(tree).items():
        if not isinstance(node, ast.FunctionDef) or node.decorator_list:
            continue
        if node.name.startswith("__") and node.name != "__call__":  # Python renames, wraps or rewrites some of these
            continue
        function = _look_up(module, name)
        is_own = isinstance(function, FunctionType) and function.__globals__ is vars(sys.modules[module])
        if not is_own or function.__code__.co_qualname != name:
            yield f"{module}.{name}"


def foreign_functions() -> dict[str, str]:
    """The functions of foveate, transformers and torch.nn that a user has replaced, each with the user's module."""
    found = {}
    for module_name, module in list(sys.modules.items()):
        if not _is_patchable(module_name):
            continue
        for name, value in _members(module_name, module):
            author = value.__globals__.get("__name__", "") if type(value) is FunctionType else ""
            if author and _is_users(author):
                found[f"{module_name}.{name}"] = author
    return found


def _members(module_name: str, module: object) -> Iterator[tuple[str, Any]]:
    for name, value in list(vars(module).items()):
        yield name, value
        if issubclass(type(value), type) and value.__module__ == module_name:
            yield from ((f"{name}.{key}", member) for key, member in vars(value).items())


def _is_patchable(module: str) -> bool:
    return any(module == package or module.startswith(f"{package}.") for package in PATCHABLE)


@functools.cache
def _is_users(module: str) -> bool:
    if module not in sys.modules or module.partition(".")[0] in ("foveate", "transformers", "torch"):
        return False
    file = vars(sys.modules[module]).get("__file__")
    return not is_installed(Path(file)) if file else module == "__main__"


def _variables(module: str, tree: ast.Module) -> dict[str, str]:
    """A description of each variable that holds data and can bear on an answer."""
    if module.partition(".")[0] == "foveate":
        names = {name for name in _literals(tree) if not name.startswith("_")}  # the others are caches
    else:
        names = syntax.names_that_functions_read(tree) & vars(sys.modules[module]).keys()
        names |= {name for name in _definitions(tree) if "." in name}
    values = {name: _look_up(module, name) for name in sorted(names) if not name.startswith("__")}
    return {name: _describe(value) for name, value in values.items() if _is_data(value)}


@functools.lru_cache(1024)
def _definitions(tree: ast.Module) -> dict[str, ast.AST]:
    return dict(syntax.definitions(tree))


@functools.lru_cache(1024)
def _literals(tree: ast.Module) -> dict[str, str]:
    literals = {}
    for name, node in _definitions(tree).items():
        with suppress(ValueError):
            literals[name] = _describe(syntax.literal_value(node))
    return literals


def _look_up(module: str, dotted_name: str) -> Any:
    value: Any = sys.modules[module]
    for name in dotted_name.split("."):
        value = getattr(value, name, NotImplemented)
    return value


def _is_data(value: object) -> bool:
    return type(value) in DATA or isinstance(value, dict | Path) or _is_array(value) or _is_record(value)


def _is_array(value: object) -> bool:
    return hasattr(type(value), "tolist") and hasattr(type(value), "dtype")


def _is_record(value: object) -> bool:
    is_dataclass = dataclasses.is_dataclass(type(value)) and hasattr(value, "__dict__")
    return is_dataclass or isinstance(value, Namespace | SimpleNamespace)


def _describe(value: Any, depth: int = 0) -> str:
    """Equal for equal data. Any other object is known by its name or its type alone."""
    if not _is_data(value) or depth > DEEPEST:
        return getattr(value, "__qualname__", type(value).__qualname__)
    if _is_array(value):
        return xxhash.xxh3_64_hexdigest(repr(value.tolist()).encode())
    if _is_record(value):
        return _describe(vars(value), depth + 1)
    if isinstance(value, dict):
        return _describe(list(value.items()), depth)
    if isinstance(value, list | tuple):
        return f"[{','.join(_describe(inner, depth + 1) for inner in value)}]"
    if isinstance(value, set | frozenset):
        return f"{{{','.join(sorted(_describe(inner, depth + 1) for inner in value))}}}"
    return repr(value)
