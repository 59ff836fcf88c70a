"""Python arguments to configs."""

from __future__ import annotations

import copy
import dataclasses
import functools
from collections.abc import Iterable, Sequence
from pathlib import Path
from typing import Any

import numpy as np

from foveate.cells import Config
from foveate.config.compose import compose
from foveate.errors import InputError
from foveate.methods.base import Method


@dataclasses.dataclass(frozen=True)
class Presets:
    """The overrides and the config folder that a model was loaded with. They hold for every call."""

    overrides: tuple[str, ...]
    folder: Path | str | None

    def config(self, overrides: Iterable[str] = ()) -> Config:
        everything = ("method=baseline", "name=evaluate", *self.overrides, *overrides)
        # The packaged presets never change, so they are composed once. A user's are read again each time.
        configs = compose("ask", everything, [Path(self.folder)]) if self.folder else _compose_packaged(everything)
        if len(configs) != 1:
            raise InputError("overrides cannot sweep here: pass a list of methods or images")
        return copy.deepcopy(configs[0])

    def with_method(self, method: str | Method, overrides: Sequence[str], settings: dict[str, Any]) -> Config:
        if isinstance(method, str):
            config = self.config([f"method={method}", *overrides])
        elif isinstance(method, Method) and dataclasses.is_dataclass(method):
            config = self.config(overrides) | {"method": _describe(method)}
        else:
            raise InputError("a method is a preset's name, or one object of a dataclass derived from foveate.Method")
        for key, value in settings.items():
            if not isinstance(method, str) or key not in config["method"]:
                hint = f'pass the string "{key}={value}"' if key in config else "see `foveate ask --cfg job`"
                raise InputError(f"method {config['method']['name']} takes no setting {key} here: {hint}")
            config["method"][key] = value.tolist() if isinstance(value, np.generic | np.ndarray) else value
        return config


def _describe(method: Any) -> Config:
    """An object's class and settings, with any that a subclass keeps outside the dataclass's fields."""
    cls = type(method)
    settings = {field.name: getattr(method, field.name) for field in dataclasses.fields(method)}
    for name, value in vars(method).items():
        is_cache = name.startswith("_") or isinstance(getattr(cls, name, None), functools.cached_property)
        if not is_cache:
            settings[name] = value
    for name in settings.keys() & {"name", "_target_"}:
        settings[f"{name}_"] = settings.pop(name)
    return {"name": cls.__name__, "_target_": f"{cls.__module__}.{cls.__name__}", **settings}


@functools.lru_cache(256)
def _compose_packaged(overrides: tuple[str, ...]) -> list[Config]:
    return compose("ask", overrides)
