"""Whether a method ran at default settings that were chosen for another model."""

import tomllib
from functools import cache
from pathlib import Path
from typing import Any

from foveate.cells import Config

CONF = Path(__file__).parents[1] / "conf"
NOT_TUNING = ("stats", "directions", "noise_seed")  # settings that say nothing of a method's strength or layers


@cache
def _file() -> dict[str, Any]:
    return tomllib.loads((CONF / "tuned.toml").read_text(encoding="utf-8"))


def is_untuned(config: Config) -> bool:
    """Of the user's own methods and presets nothing is known, so they are never called untuned."""
    return any(_is_untuned(config, group) for group in ("method", "steer") if config.get(group))


def _is_untuned(config: Config, group: str) -> bool:
    preset, model = str(config[group]["name"]), config["model"]
    if not (CONF / "method" / f"{preset}.yaml").is_file():
        return False
    family = preset.partition("_")[0]
    tuned = {*_file()["tuned_for"].get(model["name"], ()), *(model.get("tuned") or ())}
    if preset in _file()["nothing_to_tune"] or {preset, family} & tuned:
        return False
    changed = [key for key in config.get("changed", ()) if key.rpartition(".")[2] not in NOT_TUNING]
    return not any(key.startswith((f"{group}.", f"model.{family}.")) for key in changed)
