"""Objects from settings. Unlike Hydra's `instantiate`, this never reads `${...}` in a resolved text a second time."""

import importlib
import inspect
from typing import Any

from foveate.config.hooks import refuse_unused_methods
from foveate.config.settings import CellSpec, Component
from foveate.engine.edits import HOOKS, overrides
from foveate.errors import InputError, describe
from foveate.methods.base import Method, Steering


def find_class(path: str) -> Any:
    module, _, name = path.rpartition(".")
    try:
        return getattr(importlib.import_module(module), name)
    except (Exception, SystemExit) as error:  # a user's module can fail in any way
        raise InputError(f"cannot import {path} ({describe(error)})") from error


def build(component: Component) -> Any:
    factory = find_class(component.target)
    arguments = {key: _frozen(value) for key, value in component.arguments.items()}
    try:
        inspect.signature(factory).bind(**arguments)
    except TypeError as error:
        hint = "; the class lacks its @dataclass line" if _lacks_dataclass(factory) else ""
        raise InputError(f"the settings do not suit {factory.__name__}: {error}{hint}") from error
    return factory(**arguments)


def build_methods(spec: CellSpec) -> tuple[Method, Steering | None]:
    """A cell's method, and the steering that `steer=` adds to it."""
    method = spec.method_object or _build_method(spec.method, "method")
    if spec.method_object and isinstance(method, Steering):
        refuse_unused_methods(method)
    if spec.steer is None:
        return method, None
    steer = _build_method(spec.steer, "steer")
    if not isinstance(steer, Steering):
        raise InputError(f"steer={spec.steer.name} is not a steering method")
    if type(steer).__call__ is not Steering.__call__:
        raise InputError(f"steer={spec.steer.name} has a `__call__` of its own, which only method= runs")
    return method, steer


def _build_method(component: Component, group: str) -> Method:
    try:
        method = build(component)
    except InputError as error:
        raise InputError(f"{group} {component.name}: {error}") from error
    if not isinstance(method, Method):
        raise InputError(f"{component.target} must derive from foveate.Method or foveate.Steering")
    if isinstance(method, Steering) and not _can_act(method):
        raise InputError(f"{component.target} would do nothing: it uses none of {', '.join(HOOKS)}")
    if isinstance(method, Steering):
        refuse_unused_methods(method)
    return method


def _can_act(steering: Steering) -> bool:
    has_own_call = type(steering).__call__ is not Steering.__call__
    return has_own_call or any(overrides(steering, hook) for hook in (*HOOKS, "prepared_for"))


def _lacks_dataclass(factory: Any) -> bool:
    """Whether a class declares settings, but has no `__init__` of its own to take them."""
    return inspect.isclass(factory) and bool(inspect.get_annotations(factory)) and "__init__" not in vars(factory)


def _frozen(value: Any) -> Any:
    """Lists become tuples, so that a frozen dataclass can be hashed."""
    return tuple(map(_frozen, value)) if isinstance(value, list) else value
