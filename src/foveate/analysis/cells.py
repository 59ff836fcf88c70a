"""Cells made from the one that the user asked for."""

from typing import Any

from foveate.config import Label
from foveate.errors import InputError
from foveate.sweep.settings import Config


def with_method(config: Config, method: Config, variant: str = "", **settings: Any) -> Config:
    """The same cell with another method, and with whatever other `settings`."""
    config = config | {"method": method} | settings
    name = "+".join(config[group]["name"] for group in ("method", "steer") if config[group])
    label = Label(*config["label"])._replace(method=name, variant=variant, dataset=config["dataset"]["name"])
    return config | {"label": list(label)}


def probe(name: str, cls: type, **settings: Any) -> Config:
    return settings | {"name": name, "_target_": f"{cls.__module__}.{cls.__name__}"}


def only(configs: list[Config], advice: str) -> Config:
    if len(configs) > 1:
        raise InputError(f"these overrides give {len(configs)} cells: {advice}")
    return configs[0]
