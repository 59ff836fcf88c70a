"""Reads what release 0.2.0 wrote: a `v2` store, and a `run.json` of format 2."""

import re
from typing import Any

from foveate.cells import Config, Label
from foveate.models.checkpoint.description import locate
from foveate.models.checkpoint.folders import SMALL_FILES

RELEASE = "0.2.0"
RENAMED = {  # classes, as older runs name them
    "foveate.analysis.splits.Part": "foveate.analysis.tuning.splits.Part",
    "foveate.benchmarks.released.ReleasedCustom": "foveate.store.formats.v1_datasets.OldCustom",
    "foveate.benchmarks.released.ReleasedDemo": "foveate.store.formats.v1_datasets.OldDemo",
}
OLD_LABEL = "Label(model={!r}, method={!r}, variant={!r}, protocol={!r}, dataset={!r})"  # named a cell's failure


def upgrade_cell(description: Config) -> Config:
    """Format `v2` had two kinds of settings that no key has today."""
    settings = description["identity"]["settings"]
    for key in [key for key in settings if key == "sampled_on" or key.startswith("environment.")]:
        del settings[key]
    return description


def revision(path: str) -> str | None:
    """Both older formats knew a checkpoint by all small files in its folder, whether they are loaded or not."""
    checkpoint = locate(path, download=False, small_files=SMALL_FILES)
    return checkpoint.revision if checkpoint else None


def upgrade_run(saved: Config) -> Config:
    """Format 2 held each cell's label as five texts, and its `limit` and `subset` could cut a bundle."""
    failures = saved.get("failures", {})
    configs = renamed(saved["configs"])
    for config in configs:
        config["whole_bundles"] = False
        texts = config.pop("label")
        config["variant"] = _variant(texts[2], config)
        if OLD_LABEL.format(*texts) in failures:
            failures[str(Label.of(config))] = failures.pop(OLD_LABEL.format(*texts))
    return saved | {"format": 3, "configs": configs}


def renamed(value: Any) -> Any:
    if isinstance(value, dict):
        return {key: renamed(inner) for key, inner in value.items()}
    if isinstance(value, list):
        return list(map(renamed, value))
    return RENAMED.get(value, value) if isinstance(value, str) else value


def _variant(text: str, config: Config) -> dict[str, str]:
    settings = {}
    for word in filter(None, re.split(r" (?=[\w.]+=)", text)):
        key, value = word.split("=", 1) if "=" in word else ("", word)
        if key.partition(".")[0] in config.get("method", ()):
            key = f"method.{key}"
        elif isinstance(config.get(key), dict):
            key = f"{key}.name"
        settings[key] = value
    return settings
