"""Reads what release 0.1.0 wrote: the `cell.json` of a `v1` store, and its `run.json`."""

import re
from functools import cache
from pathlib import Path
from typing import Any

import xxhash
from omegaconf import OmegaConf

from foveate import outputs
from foveate.cells import Config
from foveate.store.identity import Identity

RENAMED = {"foveate.analysis.splits.Part": "foveate.analysis.tuning.splits.Part"}  # classes, as saved runs name them
RELEASED_DATASETS = {
    "foveate.benchmarks.custom.Custom": "foveate.benchmarks.released.ReleasedCustom",
    "foveate.benchmarks.demo.Demo": "foveate.benchmarks.released.ReleasedDemo",
}
REPORT_SECONDS = 600  # a report's files were written within this time of its page


def identity_from_v1(description: Config) -> Identity:
    """The settings under today's keys. Format `v1` recorded no code, versions or device."""
    settings = {key: description[key] for key in ("checkpoint", "dtype")}
    settings["model.family"] = description["family"][0] if description["family"] else None
    settings |= {f"protocol.{key}": value for key, value in description["style"].items()}
    settings["decoding.repetition_penalty"] = description["repetition_penalty"]
    if description["sampling"]:
        settings |= dict(
            zip(("decoding.temperature", "decoding.top_p", "sampled_on"), description["sampling"], strict=True)
        )
    for group in ("method", "steer"):
        if not description[group]:
            continue
        arguments = dict(description[group])
        settings[group] = _renamed(arguments.pop("class"))
        if _is_code_hash(arguments["source"]):  # else a setting of that name took its place
            del arguments["source"]
        settings |= {f"{group}.{key}": value for key, value in arguments.items()}
    return Identity(settings)


def v1_sample_seed(seed: int, sample_id: str) -> int:
    """Part of the key of a sampled answer in format `v1`."""
    return xxhash.xxh3_64_intdigest(f"{seed}/{sample_id}".encode()) >> 1


def run_from_v1(saved: Config) -> Config:
    configs = _renamed(saved["configs"])
    for config in configs:
        if config.get("model"):
            config["model"].setdefault("tiles", False)
        config["dataset"] = as_released(config["dataset"])
        config["paper"] = _paper_settings(str(config["name"]))
    cells = [
        {"keys": [key] if key else [], "error": error, "seeded": config.get("seeded", False)}
        for key, error, config in zip(saved.get("keys", ()), saved.get("errors", ()), configs, strict=False)
    ]
    kept = {key: saved[key] for key in ("command", "versions", "folder", "python_path")}
    return kept | {"format": 1, "configs": configs, "cells": cells, "failures": saved.get("failures", {})}


def adopt_v1_output(folder: Path) -> None:
    """Release 0.1.0 kept no ledger. Its files are known by their names, and by being as old as the report's page."""
    outputs.adopt(folder / "run.json")
    page = folder / "report.html"
    if not page.is_file():
        return
    for path in [*(folder / name for name in outputs.REPORT_FILES), *folder.glob("pictures/*.png")]:
        if path.is_file() and abs(path.stat().st_mtime - page.stat().st_mtime) < REPORT_SECONDS:
            outputs.adopt(path)


def as_released(dataset: Config) -> Config:
    """A dataset's config, changed to give the samples that release 0.1.0 asked about."""
    # A part of a dataset holds the whole one's config.
    nested = {key: as_released(value) for key, value in dataset.items() if isinstance(value, dict)}
    if dataset.get("_target_") in RELEASED_DATASETS:
        return dataset | {"_target_": RELEASED_DATASETS[dataset["_target_"]]}
    return dataset | nested


@cache
def _paper_settings(experiment: str) -> Any:
    """Release 0.1.0 knew the layout of a paper's table by its experiment's name."""
    for path in (Path(__file__).parents[2] / "conf" / "experiment").glob("*.yaml"):
        if path.stem == experiment:
            preset: Any = OmegaConf.to_container(OmegaConf.load(path))
            return preset.get("paper")
    return None


def _is_code_hash(value: object) -> bool:
    return value is None or re.fullmatch(r"([0-9a-f]{32}){1,2}", str(value)) is not None


def _renamed(value: Any) -> Any:
    if isinstance(value, dict):
        return {key: _renamed(inner) for key, inner in value.items()}
    if isinstance(value, list):
        return list(map(_renamed, value))
    return RENAMED.get(value, value) if isinstance(value, str) else value
