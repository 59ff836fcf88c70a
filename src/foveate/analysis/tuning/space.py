"""The settings that `foveate tune` tries."""

import itertools
import math
from typing import Any

import numpy as np

from foveate.cells import Config
from foveate.config.compose import MAX_CELLS
from foveate.config.settings import CellSpec
from foveate.errors import InputError, check
from foveate.methods.base import as_window

BUILT_IN = ("layers", "alpha", "beta", "lam", "p", "k", "side")  # each is searched for the methods that have it
WINDOWS = 4
STRENGTHS = (1 / 3, 2 / 3, 1, 4 / 3)  # of the default


def candidates(spec: CellSpec, search: Config, depth: int) -> list[Config]:
    """The values of the searched settings: the defaults, then every other combination."""
    defaults, axes = spec.method.arguments, {}
    for key, values in search.items():
        if values is None:
            continue
        if key in defaults:
            axes[key] = _values(key, values, defaults[key], depth)
        elif key not in BUILT_IN or f"search.{key}" in spec.config["changed"]:
            raise InputError(f"search.{key}: method {spec.method.name} has no such setting")
    if math.prod(map(len, axes.values())) > MAX_CELLS:
        raise InputError(f"the search is larger than the limit of {MAX_CELLS} cells")
    tried = [{key: defaults[key] for key in axes}]
    for values in itertools.product(*axes.values()):
        settings = dict(zip(axes, values, strict=True))
        if settings not in tried:
            tried.append(settings)
    if len(tried) == 1:
        raise InputError(f"there is nothing to search for method {spec.method.name}: add +search.KEY=[...]")
    return tried


def _values(key: str, values: Any, default: Any, depth: int) -> list[Any]:
    if (key, values) == ("alpha", "auto"):
        return [default if factor == 1 else float(f"{default * factor:.3g}") for factor in STRENGTHS]
    if (key, values) == ("layers", "auto"):
        first, last = as_window(default)
        starts = np.linspace(0, depth - 1 - (last - first), WINDOWS).round().astype(int).tolist()
        return [default, *([start, start + last - first] for start in starts if start != first)]
    check(values != [], f"search.{key}", values, "at least one value, or null")
    return values if isinstance(values, list) else [values]
