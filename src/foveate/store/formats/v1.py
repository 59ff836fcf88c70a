"""Reads what release 0.1.0 wrote: a `v1` store, and an output folder with a `run.json` of format 1."""

import json
import re
from collections import Counter
from functools import cache
from pathlib import Path
from typing import Any

import xxhash
from omegaconf import OmegaConf

from foveate import outputs
from foveate.cells import Config, Label
from foveate.config.search_path import CONF
from foveate.methods.protocol import Wording
from foveate.store import identity
from foveate.store.formats import v2

RELEASE = "0.1.0"
DATASETS = {
    "foveate.benchmarks.custom.Custom": "foveate.store.formats.v1_datasets.OldCustom",
    "foveate.benchmarks.demo.Demo": "foveate.store.formats.v1_datasets.OldDemo",
}
REPORT_SECONDS = 600  # a report's files were written within this time of its page


def upgrade_cell(description: Config) -> Config:
    """The settings under today's keys. Format `v1` recorded no code, versions or device."""
    settings = {key: description[key] for key in ("checkpoint", "dtype")}
    settings["model.family"] = description["family"][0] if description["family"] else None
    settings |= {f"protocol.{key}": value for key, value in description["style"].items()}
    settings["decoding.repetition_penalty"] = description["repetition_penalty"]
    if description["sampling"]:
        settings["decoding.temperature"], settings["decoding.top_p"], _ = description["sampling"]
    for group in ("method", "steer"):
        if not description[group]:
            continue
        arguments = dict(description[group])
        settings[group] = v2.renamed(arguments.pop("class"))
        if _is_code_hash(arguments["source"]):  # else a setting of that name took its place
            del arguments["source"]
        settings |= {f"{group}.{key}": value for key, value in arguments.items()}
    classes = filter(None, map(settings.get, ("method", "steer")))
    method = "+".join(path.rpartition(".")[2].lower() for path in classes)  # no names were kept
    return {"identity": {"settings": settings}, "model": settings["checkpoint"][:8], "method": method}


def sampled_key(image_digest: str, wording: Wording, seed: int, sample_id: str) -> str:
    """The key of an answer that draws on the seed. Other answers have the keys that they have today."""
    return identity.sample_key(image_digest, wording, xxhash.xxh3_64_intdigest(f"{seed}/{sample_id}".encode()) >> 1)


def upgrade_run(saved: Config, folder: Path) -> Config:
    answers = _reported_answers(folder)
    configs = saved["configs"]
    for config in configs:
        if config.get("model"):
            config["model"].setdefault("tiles", False)
        config["dataset"] = dataset_as_it_was(config["dataset"])
        config["paper"] = _paper_settings(str(config["name"]))
    cells = []
    for key, error, config in zip(saved.get("keys", ()), saved.get("errors", ()), configs, strict=False):
        cell = {"keys": [key] if key else [], "error": error, "seeded": config.get("seeded", False)}
        cells.append(cell | {"answers": answers[tuple(config["label"])]})
    kept = {key: saved[key] for key in ("command", "versions", "folder", "python_path")}
    failures = saved.get("failures", {})
    return v2.upgrade_run(kept | {"configs": configs, "cells": cells, "failures": failures})


def wrote(folder: Path) -> bool:
    """Whether an output folder is still as release 0.1.0 left it."""
    if (folder / outputs.MANIFEST).exists():
        return False
    try:
        saved = json.loads((folder / "run.json").read_bytes())
        return "python_path" in saved and "format" not in saved
    except (OSError, ValueError, TypeError):
        return False


def adopt_output(folder: Path) -> None:
    """Release 0.1.0 kept no manifest. Its files are known by their names, and by being as old as the report's page."""
    outputs.adopt(folder / "run.json")
    page = folder / "report.html"
    if not page.is_file():
        return
    for path in [*(folder / name for name in outputs.REPORT_FILES), *folder.glob("pictures/*.png")]:
        if path.is_file() and abs(path.stat().st_mtime - page.stat().st_mtime) < REPORT_SECONDS:
            outputs.adopt(path)


def dataset_as_it_was(dataset: Config) -> Config:
    """A dataset's config, changed to give the samples that release 0.1.0 asked about."""
    # A part of a dataset holds the whole one's config.
    nested = {key: dataset_as_it_was(value) for key, value in dataset.items() if isinstance(value, dict)}
    if dataset.get("_target_") in DATASETS:
        return dataset | {"_target_": DATASETS[dataset["_target_"]]}
    return dataset | nested


def _reported_answers(folder: Path) -> Counter[tuple[str, ...]]:
    """By label. `run.json` did not count them."""
    samples = folder / "samples.jsonl"
    lines = map(json.loads, samples.read_bytes().splitlines()) if samples.is_file() else ()
    return Counter(tuple(map(line.get, Label._fields)) for line in lines if line.get("prediction") is not None)


@cache
def _paper_settings(experiment: str) -> Any:
    """Release 0.1.0 knew the layout of a paper's table by its experiment's name."""
    for path in (CONF / "experiment").glob("*.yaml"):
        if path.stem == experiment:
            preset: Any = OmegaConf.to_container(OmegaConf.load(path))
            return preset.get("paper")
    return None


def _is_code_hash(value: object) -> bool:
    return value is None or re.fullmatch(r"([0-9a-f]{32}){1,2}", str(value)) is not None
