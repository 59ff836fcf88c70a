"""Python arguments to configs."""

from __future__ import annotations

import copy
import dataclasses
import functools
import re
from collections.abc import Iterable, Sequence
from pathlib import Path
from typing import Any

import numpy as np

from foveate.errors import InputError
from foveate.methods.base import Method
from foveate.sweep.compose import compose
from foveate.sweep.settings import Config


@dataclasses.dataclass(frozen=True)
class Presets:
    overrides: tuple[str, ...]
    folder: Path | str | None

    def config(self, overrides: Iterable[str]) -> Config:
        configs = _compose((*self.overrides, *overrides), Path(self.folder).resolve() if self.folder else None)
        if len(configs) != 1:
            raise InputError("overrides cannot sweep here: pass a list of methods or images")
        return copy.deepcopy(configs[0])

    def with_method(self, method: str | Method, overrides: Sequence[str], settings: dict[str, Any]) -> Config:
        for text in overrides:
            if re.match(r"[+~]*(model|model\.(name|path|family|type)|dtype|device)(=|$)", text):
                raise InputError(f"{text}: the model is loaded already, so pass this to foveate.load")
        if isinstance(method, str):
            config = self.config([f"method={method}", *overrides])
        elif isinstance(method, Method) and dataclasses.is_dataclass(method):
            config, cls = self.config(overrides), type(method)
            fields = {field.name: getattr(method, field.name) for field in dataclasses.fields(method)}
            config["method"] = {"name": cls.__name__, "_target_": f"{cls.__module__}.{cls.__qualname__}", **fields}
        else:
            raise InputError("a method is a preset's name, or one object of a dataclass derived from foveate.Method")
        for key, value in settings.items():
            if not isinstance(method, str) or key not in config["method"]:
                hint = f'pass the string "{key}={value}"' if key in config else "see `foveate ask --cfg job`"
                raise InputError(f"method {config['method']['name']} takes no setting {key} here: {hint}")
            config["method"][key] = value.tolist() if isinstance(value, np.generic | np.ndarray) else value
        return config


def _compose(overrides: tuple[str, ...], folder: Path | None) -> list[Config]:
    """The packaged presets never change, so they are composed once. A user's are read again each time."""
    return compose("ask", ("method=baseline", *overrides), folder) if folder else _compose_packaged(overrides)


@functools.lru_cache(256)
def _compose_packaged(overrides: tuple[str, ...]) -> list[Config]:
    return compose("ask", ("method=baseline", *overrides))
