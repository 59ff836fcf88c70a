"""A misspelt hook would never run. So each public method of a user's steering is a hook, or its own code uses it."""

import difflib
import inspect
import sys
from collections.abc import Iterator
from types import CodeType

from foveate.errors import InputError
from foveate.methods.base import Method


def refuse_unused_methods(steering: Method) -> None:
    ours = [owner for owner in type(steering).__mro__ if owner.__module__.startswith("foveate.")]
    theirs = [owner for owner in type(steering).__mro__ if owner not in ours and issubclass(owner, Method)]
    hooks = {name for owner in ours for name in vars(owner) if not name.startswith("_")}
    for owner in theirs:
        for name, member in vars(owner).items():
            if name.startswith("_") or name in hooks or not inspect.isfunction(member):
                continue
            if not any(name in code.co_names and code.co_name != name for code in _code_around(type(steering))):
                likely = "".join(f"did you mean {hook}? " for hook in difflib.get_close_matches(name, hooks, n=1))
                raise InputError(
                    f"{owner.__name__}.{name} is no hook, and nothing in its file calls it: "
                    f"{likely}(a helper for other files needs a name that starts with _)"
                )


def _code_around(steering: type) -> Iterator[CodeType]:
    """Of the class, of its bases, and of whatever else their modules define."""
    for owner in steering.__mro__:
        yield from _code_in(owner)
        for value in list(getattr(sys.modules.get(owner.__module__), "__dict__", {}).values()):
            if (inspect.isfunction(value) or inspect.isclass(value)) and value.__module__ == owner.__module__:
                yield from _code_in(value)


def _code_in(value: object) -> Iterator[CodeType]:
    if inspect.isclass(value):
        for member in vars(value).values():
            if not inspect.isclass(member):
                yield from _code_in(member)
    elif isinstance(value, CodeType):
        yield value
        for constant in value.co_consts:
            yield from _code_in(constant)
    elif value is not None:
        for inner in ("__code__", "__wrapped__", "fget", "func"):  # functions, decorators and both kinds of property
            yield from _code_in(inspect.getattr_static(value, inner, None) and getattr(value, inner))
