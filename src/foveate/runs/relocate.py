"""A saved run whose data lies elsewhere now, as on a co-author's machine."""

from collections.abc import Collection
from pathlib import Path
from typing import Any

from foveate.cells import Config
from foveate.errors import InputError

DATASET_LOCATIONS = ("root", "path", "images", "truth", "ids", "vocabulary")
LOCATION_KEYS = ("data", *(f"dataset.{key}" for key in DATASET_LOCATIONS))


def relocated(config: Config, asked: Config, overridden: Collection[str]) -> Config:
    """A saved config with the command line's `data`, and with its places for the dataset that it names."""
    dataset = dict(config["dataset"])
    if "data" in overridden:
        old, new = config.get("data"), _existing("data", asked["data"])
        dataset = {key: _moved(value, old, new) for key, value in dataset.items()}
        if "root" in dataset and dataset["root"] is None:
            dataset["root"] = new
        config = config | {"data": new}
    if dataset["name"] == asked["dataset"]["name"]:
        for key in DATASET_LOCATIONS:
            if f"dataset.{key}" in overridden:
                dataset[key] = _existing(f"dataset.{key}", asked["dataset"][key])
    return config | {"dataset": dataset}


def _existing(key: str, value: object) -> str | None:
    """As an absolute path, since the run's own relative paths start from another folder."""
    if value is None:
        return None
    path = Path(str(value)).expanduser()
    if not path.exists():
        raise InputError(f"{key}={value} does not exist")
    return str(path.absolute())


def _moved(value: Any, old: object, new: str | None) -> Any:
    """Whatever lay in the old `data` folder lies at the same place in the new one."""
    if old is None or not isinstance(value, str) or not Path(value).is_relative_to(str(old)):
        return value
    return new and str(new / Path(value).relative_to(str(old)))
