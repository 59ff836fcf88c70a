"""Overrides to cells, each a plain resolved config. Hydra parses the overrides and composes the presets."""

import copy
import functools
import itertools
import math
import os
import re
import sys
from collections.abc import Callable, Iterator, Sequence
from contextlib import contextmanager
from pathlib import Path
from typing import Any

import hydra
from hydra.core.global_hydra import GlobalHydra
from hydra.core.override_parser.overrides_parser import OverridesParser
from hydra.core.override_parser.types import Override, OverrideType
from hydra.errors import HydraException, MissingConfigException
from omegaconf import DictConfig, OmegaConf
from omegaconf.errors import OmegaConfBaseException

from foveate.config import flatten
from foveate.errors import InputError
from foveate.sweep.labels import label
from foveate.sweep.overrides import normalise
from foveate.sweep.settings import Config, settle

CONF = Path(__file__).parents[1] / "conf"
GROUPS = ("model", "method", "dataset", "protocol", "decoding", "logger", "experiment", "analysis")
INTERNAL = ("name", "_target_", "launcher", "grid", "cells")
MAX_CELLS = 10_000


def compose(command: str, overrides: Sequence[str], config_dir: Path | None = None) -> list[Config]:
    """The distinct cells of a command, in order. Overrides win over an experiment's own."""
    with _hydra(config_dir) as composer:
        given = dict(map(composer.axis, overrides))
        lines = [line | given for line in composer.experiment_lines(command, given)]
        if sum(math.prod(map(len, line.values())) for line in lines) > MAX_CELLS:
            raise InputError(f"the sweep is larger than the limit of {MAX_CELLS} cells")
        cells = [composer.cell(command, choice) for line in lines for choice in itertools.product(*line.values())]
        for key, message in composer.unknown.items():
            # An experiment's setting may lose its method to an override, but a user's must be used somewhere.
            if key not in composer.used and (key in given or key.partition(".")[0] not in given):
                raise InputError(message)
    distinct = {repr(flatten({**cell, "changed": None})): cell for cell in cells}
    return label(settle(list(distinct.values())), composer.used)


def run_hydra(command: str, arguments: Sequence[str], task: Callable[[DictConfig], None]) -> None:
    """Run Hydra's own command line, for its launchers and for flags such as --cfg."""
    argv, sys.argv = sys.argv, [f"foveate {command}", *arguments]
    os.environ["HYDRA_FULL_ERROR"] = "1"  # raise, rather than print and exit
    try:
        with _one_line_errors():
            hydra.main(str(CONF), command, version_base="1.3")(task)()
    finally:
        sys.argv = argv


class _Composer:
    """Composes each set of presets once, which takes most of the time, and sets plain values on copies of it."""

    def __init__(self, search_path: list[str]) -> None:
        self._search_path = search_path
        parser = OverridesParser.create(GlobalHydra.instance().config_loader())
        self._parse = functools.cache(lambda text: parser.parse_overrides([text])[0])
        self._presets = functools.cache(self._compose)
        self.used: set[str] = set()
        self.unknown: dict[str, str] = {}

    def axis(self, text: str) -> tuple[str, list[str]]:
        """An override's key, and the override once for each of its values."""
        override = self._parse(text := normalise(text))
        if not override.is_sweep_override():
            return override.get_key_element().lstrip("+~"), [text]
        if not override.is_discrete_sweep():
            raise InputError(f"{text}: list the values to sweep, or use range()")
        key = override.get_key_element()
        values = itertools.islice(override.sweep_string_iterator(), MAX_CELLS + 1)
        return key.lstrip("+"), [f"{key}={value}" for value in values]

    def experiment_lines(self, command: str, given: dict[str, list[str]]) -> list[dict[str, list[str]]]:
        if "experiment" not in given and command not in ("analyze", "tune"):
            return [{}]
        choices = [given.get(group, []) for group in ("experiment", "analysis")]
        if any(len(choice) > 1 for choice in choices):
            raise InputError("run one experiment or analysis at a time")
        preset, _ = self._presets(command, tuple(itertools.chain(*choices)))
        grid, lines = _plain(preset.grid), _plain(preset.cells) or [{}]
        return [dict(self.axis(f"{key}={value}") for key, value in (grid | line).items()) for line in lines]

    def cell(self, command: str, overrides: Sequence[str]) -> Config:
        parsed = [self._parse(text) for text in overrides if not re.fullmatch("method@steer=(null|none)", text)]
        for override in parsed:
            if _is_group(override) and not isinstance(override.value(), str):
                raise InputError(f"{override.input_line}: expected the name of a {override.key_or_group}")
        preset, defaults = self._presets(command, tuple(sorted(str(o.input_line) for o in parsed if not _is_value(o))))
        self.used.update(o.key_or_group for o in parsed if not _is_value(o))
        config, keys = copy.deepcopy(preset), []
        for override in filter(_is_value, parsed):
            parent, _, name = (key := override.key_or_group).rpartition(".")
            node = OmegaConf.select(config, parent)
            known = [str(name) for name in node] if isinstance(node, DictConfig) else []
            if name in known:
                inner = OmegaConf.select(config, key)
                if isinstance(inner, DictConfig) and not isinstance(override.value(), dict):
                    raise InputError(f"{key} is a group of settings: set one of {', '.join(map(str, inner))} in it")
                OmegaConf.update(config, key, override.value())
                keys.append(key)
            else:
                owner = f"{parent}={node.name}" if "name" in known and parent else parent or f"`foveate {command}`"
                options = ", ".join(name for name in known if name not in INTERNAL) or "none"
                self.unknown[key] = f"unknown option {key}; {owner} has {options}"
        self.used.update(keys)
        cell = _plain(config)
        changed = [key for key, value in flatten(cell).items() if key in keys and value != defaults.get(key)]
        return {"steer": None} | cell | {"changed": changed, "grid": None, "cells": None}

    def _compose(self, command: str, overrides: tuple[str, ...]) -> tuple[DictConfig, dict[str, Any]]:
        config = hydra.compose(command, [*self._search_path, *overrides], return_hydra_config=True)
        OmegaConf.set_struct(config, False)
        framework = config.pop("hydra")
        if not framework.sweeper._target_.endswith("BasicSweeper") or framework.sweeper.params:
            raise InputError("foveate expands sweeps itself: use an experiment's `grid`, or `foveate tune`")
        for group, choice in framework.runtime.choices.items():
            group = group.rpartition("@")[2]
            if choice and group in (*GROUPS, "steer") and group in config and "name" not in config[group]:
                config[group].name = choice
        launcher = OmegaConf.to_container(framework.launcher)
        config.launcher = None if framework.runtime.choices["hydra/launcher"] == "basic" else _resources(launcher)
        OmegaConf.set_struct(config, True)
        return config, flatten(_plain(config))


def _is_group(override: Override) -> bool:
    return override.key_or_group in GROUPS


def _is_value(override: Override) -> bool:
    structural = _is_group(override) or re.search(r"^hydra\.|/", override.key_or_group)
    return override.type is OverrideType.CHANGE and not structural


def _resources(launcher: Any) -> dict[str, Any]:
    """The launcher's settings that decide how work is split."""
    return {key: launcher.get(key) for key in ("gpus_per_node", "gres", "gpus_per_task", "nodes", "tasks_per_node")}


def _plain(node: Any) -> Any:
    return OmegaConf.to_container(node, resolve=True, throw_on_missing=True)


@contextmanager
def _hydra(config_dir: Path | None) -> Iterator[_Composer]:
    if config_dir is not None and not config_dir.is_dir():
        raise InputError(f"--config-dir {config_dir} is not a folder")
    if config_dir is not None and str(config_dir.resolve()) not in sys.path:
        sys.path.append(str(config_dir.resolve()))
    search_path = [f"hydra.searchpath=['file://{config_dir.resolve()}']"] if config_dir else []
    outer = GlobalHydra.instance().hydra  # a program that calls foveate may be a Hydra app itself
    GlobalHydra.instance().clear()
    try:
        with _one_line_errors(), hydra.initialize_config_dir(str(CONF), version_base="1.3"):
            yield _Composer(search_path)
    finally:
        GlobalHydra.instance().hydra = outer


@contextmanager
def _one_line_errors() -> Iterator[None]:
    try:
        yield
    except MissingConfigException as error:
        group, _, name = str(error.missing_cfg_file).partition("/")
        known = error.options or sorted(path.stem for path in (CONF / group).glob("*.yaml"))
        hint = "; a hub id or folder goes in model.path=" * (group == "model")
        raise InputError(f"unknown {group} {name!r}; there are {', '.join(known)}{hint}") from error
    except (HydraException, OmegaConfBaseException) as error:
        where = getattr(error, "full_key", None)
        raise InputError(f"{where}: " * bool(where) + str(error).strip().splitlines()[0]) from error
