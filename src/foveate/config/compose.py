"""Overrides to one resolved config per cell. Hydra parses the overrides and composes the presets."""

import copy
import functools
import itertools
import math
import os
import re
import sys
from collections.abc import Callable, Collection, Iterator, Sequence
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
from yaml import YAMLError

from foveate.cells import Config, flatten
from foveate.config.labels import labelled
from foveate.config.overrides import normalise
from foveate.config.search_path import CONF, SearchPath
from foveate.config.searches import with_fair_searches
from foveate.config.settings import Launcher
from foveate.errors import InputError
from foveate.hardware import default_device, gpu_without_bfloat16

GROUPS = ("model", "method", "dataset", "protocol", "decoding", "logger", "experiment", "analysis")
INTERNAL = ("name", "_target_", "launcher", "grid", "cells")
MAX_CELLS = 10_000
RESOLUTION = ("protocol.max_pixels", "protocol.snap")  # only for models that take an image at its own size


def compose(command: str, overrides: Sequence[str], config_dirs: Sequence[Path] = ()) -> list[Config]:
    """The distinct cells of a command, in order. Overrides win over an experiment's own."""
    with _hydra(SearchPath.of(config_dirs)) as composer:
        given = dict(map(composer.axis, overrides))
        lines = [line | given for line in composer.experiment_lines(command, given)]
        if sum(math.prod(map(len, line.values())) for line in lines) > MAX_CELLS:
            raise InputError(f"the sweep is larger than the limit of {MAX_CELLS} cells")
        cells = []
        for line in lines:
            cells += [composer.cell(command, choice) for choice in itertools.product(*line.values())]
        composer.refuse_unused(given)
    fair = with_fair_searches(cells)
    overridden = composer.used if fair == cells else composer.used | {"decoding"}
    distinct = {repr(flatten({**cell, "changed": None})): cell for cell in fair}
    return labelled([_with_hardware(cell) for cell in distinct.values()], overridden)


def run_hydra(command: str, arguments: Sequence[str], task: Callable[[DictConfig], None]) -> None:
    """Run Hydra's own command line, for its launchers and for flags such as --cfg."""
    argv, sys.argv = sys.argv, [f"foveate {command}", *map(_for_hydra, arguments)]
    os.environ["HYDRA_FULL_ERROR"] = "1"  # raise, rather than print and exit
    try:
        with _one_line_errors(SearchPath.of()):
            hydra.main(str(CONF), command, version_base="1.3")(task)()
    finally:
        sys.argv = argv


class _Composer:
    """Composes each set of presets once, which takes most of the time, and sets plain values on copies of it."""

    def __init__(self, search_path: SearchPath) -> None:
        self._search_path = search_path
        parser = OverridesParser.create(GlobalHydra.instance().config_loader())
        self._parse = functools.cache(lambda text: parser.parse_overrides([text])[0])
        self._presets = functools.cache(self._compose)
        self.used: set[str] = set()
        self.unknown: dict[str, str] = {}

    def axis(self, text: str) -> tuple[str, list[str]]:
        """An override's key, and the override once for each of its values."""
        text = normalise(text)
        override = self._parse(text)
        if not override.is_sweep_override():
            return override.get_key_element().lstrip("+~"), [text]
        if not override.is_discrete_sweep():
            raise InputError(f"{text}: list the values to sweep, or use range()")
        key = override.get_key_element()
        values = itertools.islice(override.sweep_string_iterator(), MAX_CELLS + 1)
        return key.lstrip("+"), [f"{key}={value}" for value in values]

    def experiment_lines(self, command: str, given: dict[str, list[str]]) -> list[dict[str, list[str]]]:
        """The axes of each line of an experiment's `cells`. Without an experiment, there is one empty line."""
        if "experiment" not in given and command not in ("analyze", "tune"):
            return [{}]
        choices = [given.get(group, []) for group in ("experiment", "analysis")]
        if any(len(choice) > 1 for choice in choices):
            raise InputError("run one experiment or analysis at a time")
        experiment, analysis = choices
        preset, _ = self._presets(command, (*experiment, *analysis))
        if experiment:
            plain, _ = self._presets(command, tuple(analysis))
            _check_experiment(experiment[0], preset, plain)
        lines = []
        for line in _plain(preset.cells) or [{}]:
            settings = _plain(preset.grid) | line
            lines.append(dict(self.axis(f"{key}={value}") for key, value in settings.items()))
        return lines

    def cell(self, command: str, overrides: Sequence[str]) -> Config:
        """One cell's config. A setting that this cell lacks is left out, and noted in `unknown`."""
        parsed = [self._parse(text) for text in overrides if not re.fullmatch("method@steer=(null|none)", text)]
        for override in parsed:
            if _is_group(override) and not isinstance(override.value(), str):
                raise InputError(f"{override.input_line}: expected the name of a {override.key_or_group}")
        structural = sorted(str(override.input_line) for override in parsed if not _is_value(override))
        preset, defaults = self._presets(command, tuple(structural))
        config, applied = copy.deepcopy(preset), set()
        # The dataset's settings go first, since they decide whether the protocol's have an effect.
        for override in sorted(parsed, key=lambda each: not each.key_or_group.startswith("dataset.")):
            key = override.key_or_group
            obstacle = _why_ineffective(override, config)
            if obstacle:
                self.unknown[key] = obstacle
                continue
            self.used.add(key)
            if _is_value(override):
                _set(config, key, override.value())
                applied.add(key)
        cell = _plain(config)
        changed = [key for key, value in flatten(cell).items() if key in applied and value != defaults.get(key)]
        return {"steer": None} | cell | {"changed": changed, "grid": None, "cells": None}

    def refuse_unused(self, given: Collection[str]) -> None:
        """A user's setting must apply to some cell. An experiment's may have lost its method to an override."""
        for key, message in self.unknown.items():
            group_was_replaced = key not in given and key.partition(".")[0] in given
            if key not in self.used and not group_was_replaced:
                raise InputError(message)

    def _compose(self, command: str, overrides: tuple[str, ...]) -> tuple[DictConfig, dict[str, Any]]:
        arguments = [*self._search_path.overrides, *map(_for_hydra, overrides)]
        config = hydra.compose(command, arguments, return_hydra_config=True)
        OmegaConf.set_struct(config, False)
        framework = config.pop("hydra")
        if not framework.sweeper._target_.endswith("BasicSweeper") or framework.sweeper.params:
            raise InputError("foveate expands sweeps itself: use an experiment's `grid`, or `foveate tune`")
        for key, choice in framework.runtime.choices.items():
            group, _, package = key.partition("@")
            package = package or group
            if not choice or group not in GROUPS:
                continue
            self._search_path.refuse_ambiguous(group, choice)
            if isinstance(config.get(package), DictConfig) and "name" not in config[package]:
                config[package].name = choice
            if key == "dataset" and "_target_" not in (config.get("dataset") or ()):
                raise InputError(f"dataset/{choice}.yaml needs `defaults: [table, _self_]`, or a class in `_target_`")
        launcher = framework.runtime.choices["hydra/launcher"]
        config.launcher = None if launcher == "basic" else _resources(framework.launcher) | {"name": launcher}
        OmegaConf.set_struct(config, True)
        return config, flatten(_plain(config))


def _for_hydra(argument: str) -> str:
    """An experiment's settings are the run's own, whether or not its file starts with `# @package _global_`."""
    return re.sub(r"^experiment=", "experiment@_global_=", argument)


def _check_experiment(override: str, preset: DictConfig, plain: DictConfig) -> None:
    """Refuse an experiment that would run the defaults in place of what its author meant."""
    written: Any = OmegaConf.to_container(preset)
    defaults: Any = OmegaConf.to_container(plain)
    for key, value in written.items():
        if key in GROUPS and not isinstance(value, dict):
            raise InputError(f"{override}: choose the {key} in its grid, as in `grid: {{{key}: {value}}}`")
        is_variable = f"${{{key}" in str(written)
        if key not in defaults and key not in GROUPS and key != "steer" and not is_variable:
            raise InputError(f"{override} sets {key}, which is no setting; an experiment has a `grid` and `cells`")
    changed = {key for key, value in written.items() if value != defaults.get(key)}
    if changed <= {"name", "note"}:
        raise InputError(f"{override} sets nothing: give it a `grid` or `cells`")


def _why_ineffective(override: Override, config: DictConfig) -> str | None:
    """Why an override could change nothing in this cell, if that is so."""
    key = override.key_or_group
    parent, _, name = key.rpartition(".")
    if parent == "model.authors":
        protocol = OmegaConf.to_container(config.protocol)
        read = re.findall(r"model\.authors\.(\w+)", str(protocol))
        if name not in read:
            return f"{key} has no effect: protocol={config.protocol.name} reads {', '.join(read) or 'none of these'}"
    if key.startswith("protocol.suffix") and _has_own_prompt(config):
        return f"{key} has no effect on {config.dataset.name}, which has a prompt of its own: set dataset.prompt="
    if key in RESOLUTION and override.value() and "model" in config and not _takes_any_size(config.model):
        return f"{key} has no effect on {config.model.name}, which resizes every image in its own way"
    if not _is_value(override):
        return None
    node = OmegaConf.select(config, parent)
    known = [str(name) for name in node] if isinstance(node, DictConfig) else []
    if name in known:
        return None
    if not parent:
        owner = "this command"
    elif "name" in known:
        owner = f"{parent}={node.name}"
    else:
        owner = parent
    options = ", ".join(name for name in known if name not in INTERNAL) or "none"
    return f"unknown option {key}; {owner} has {options}"


def _has_own_prompt(config: DictConfig) -> bool:
    is_table = OmegaConf.select(config, "dataset._target_") == "foveate.benchmarks.table.Table"
    return is_table and bool(OmegaConf.select(config, "dataset.prompt"))


def _takes_any_size(model: DictConfig) -> bool:
    return str(model.type).startswith("qwen") or bool(model.get("family"))


def _set(config: DictConfig, key: str, value: Any) -> None:
    present = OmegaConf.select(config, key)
    if isinstance(present, DictConfig) and not isinstance(value, dict):
        raise InputError(f"{key} is a group of settings: set one of {', '.join(map(str, present))} in it")
    OmegaConf.update(config, key, value)


def _with_hardware(config: Config) -> Config:
    """Decide `device=auto` and `dtype=auto`. A launcher's jobs get a GPU if they ask for one."""
    if "device" not in config:  # `foveate score` runs no model
        return config
    device, dtype = config["device"], config["dtype"]
    if device == "auto" and config["launcher"]:
        device = "cuda" if Launcher.parse(config["launcher"]).asks_for_gpus else "cpu"
    elif device == "auto":
        device = default_device()
    if dtype == "auto" and device == "cuda":
        dtype = config["protocol"].get("gpu_dtype") or config["model"]["gpu_dtype"]
        if dtype == "bfloat16" and not config["launcher"] and gpu_without_bfloat16():
            dtype = "float16"
    elif dtype == "auto":
        dtype = "float32"
    return config | {"device": device, "dtype": dtype}


def _is_group(override: Override) -> bool:
    return override.key_or_group in GROUPS


def _is_value(override: Override) -> bool:
    structural = _is_group(override) or re.search(r"^hydra\.|/", override.key_or_group)
    return override.type is OverrideType.CHANGE and not structural


def _resources(launcher: DictConfig) -> Config:
    settings: Any = OmegaConf.to_container(launcher)
    return {key: settings.get(key) for key in Launcher.model_fields}


def _plain(node: Any) -> Any:
    return OmegaConf.to_container(node, resolve=True, throw_on_missing=True)


@contextmanager
def _hydra(search_path: SearchPath) -> Iterator[_Composer]:
    outer = GlobalHydra.instance().hydra  # a program that calls foveate may be a Hydra app itself
    GlobalHydra.instance().clear()
    try:
        with _one_line_errors(search_path), hydra.initialize_config_dir(str(CONF), version_base="1.3"):
            yield _Composer(search_path)
    finally:
        GlobalHydra.instance().hydra = outer


@contextmanager
def _one_line_errors(search_path: SearchPath) -> Iterator[None]:
    try:
        yield
    except MissingConfigException as error:
        group, _, name = str(error.missing_cfg_file).partition("/")
        known = error.options or search_path.choices(group)
        hint = "; a hub id or folder goes in model.path=" if group == "model" else ""
        raise InputError(f"unknown {group} {name!r}; there are {', '.join(known)}{hint}") from error
    except YAMLError as error:
        raise InputError(f"{' '.join(str(error).split())}; put a text with braces or a colon in quotes") from error
    except (HydraException, OmegaConfBaseException) as error:
        key, reason = getattr(error, "full_key", None), str(error).strip().splitlines()[0]
        raise InputError(f"{key}: {reason}" if key else reason) from error
