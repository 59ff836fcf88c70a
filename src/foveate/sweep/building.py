"""Objects from configs. Unlike Hydra's `instantiate`, this never reads `${...}` in a resolved text a second time."""

import importlib
import inspect
from typing import Any

from foveate.errors import InputError, describe
from foveate.sweep.settings import Config


def find_class(path: str) -> Any:
    module, _, name = str(path).rpartition(".")
    try:
        return getattr(importlib.import_module(module), name)
    except Exception as error:  # a user's module can fail in any way
        raise InputError(f"cannot import {path} ({describe(error)})") from error


def settings_of(config: Config) -> Config:
    return {key: _frozen(value) for key, value in config.items() if key not in ("name", "_target_")}


def build(config: Config) -> Any:
    if "_target_" not in config:
        raise InputError(f"the config of {config['name']} needs a `_target_`: its class")
    cls, settings = find_class(config["_target_"]), settings_of(config)
    try:
        inspect.signature(cls).bind(**settings)
    except TypeError as error:
        raise InputError(f"the settings do not suit {cls.__name__}: {error}") from error
    return cls(**settings)


def _frozen(value: Any) -> Any:
    return tuple(map(_frozen, value)) if isinstance(value, list) else value
