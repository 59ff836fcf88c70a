"""Naming cells, so that each row of a table says how it differs from its neighbours."""

from collections import defaultdict
from collections.abc import Collection
from typing import Any

from foveate.config import flatten
from foveate.sweep.settings import Config


def label(cells: list[Config], overridden: Collection[str]) -> list[Config]:
    """Give each cell a `label`: model, method, variant, protocol and dataset."""
    peers = defaultdict(list)
    for cell in cells:
        model, method, steer, protocol, dataset = (
            (cell.get(group) or {}).get("name", "") for group in ("model", "method", "steer", "protocol", "dataset")
        )
        peers[model, f"{method}+{steer}" if steer else method, protocol, dataset].append(cell)
    for (model, method, protocol, dataset), group in peers.items():
        flat = [flatten({**cell, "changed": None, "predictions": None}) for cell in group]
        keys = [key for key in dict.fromkeys(k for f in flat for k in f) if len({repr(f.get(key)) for f in flat}) > 1]
        chosen = [key for key in keys if key.removesuffix(".name") in overridden]
        if len({variant(settings, chosen) for settings in flat}) < len({repr(settings) for settings in flat}):
            chosen = keys
        for cell, settings in zip(group, flat, strict=True):
            sampled = ["decoding.name"] if "decoding.name" in settings else []
            cell["label"] = [model, method, variant(settings, [*dict.fromkeys(sampled + chosen)]), protocol, dataset]
    return cells


def variant(settings: dict[str, Any], keys: list[str]) -> str:
    shown = [key for key in keys if key in settings and (key, settings[key]) != ("decoding.name", "greedy")]
    return " ".join(f"{key.removeprefix('method.').removesuffix('.name')}={_text(settings[key])}" for key in shown)


def _text(value: Any) -> str:
    if isinstance(value, list):
        return f"[{','.join(map(_text, value))}]"
    return "null" if value is None else str(value).lower() if isinstance(value, bool) else str(value)
