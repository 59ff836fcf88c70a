"""What the sweep and the report both know about a cell: one model, method, protocol and dataset."""

from collections.abc import Mapping
from typing import Any, NamedTuple

Config = dict[str, Any]  # a cell's settings as Hydra resolved them


class Label(NamedTuple):
    """The columns that name a cell. Unique within a sweep."""

    model: str
    method: str  # "carve", "carve+pai" with `steer`, or a prediction file's name
    variant: str  # the settings that tell otherwise equal cells apart, such as "steps=end layers=[20,25]"
    protocol: str
    dataset: str

    def __str__(self) -> str:
        return " ".join(filter(None, self))


def flatten(config: Mapping[str, Any], prefix: str = "") -> dict[str, Any]:
    """A config's settings by their dotted keys."""
    flat: dict[str, Any] = {}
    for key, value in config.items():
        if isinstance(value, dict):
            flat |= flatten(value, f"{prefix}{key}.")
        else:
            flat[f"{prefix}{key}"] = value
    return flat
