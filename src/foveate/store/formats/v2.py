"""Reads what release 0.2.0 wrote: a `v2` store, and a `run.json` of format 2."""

import re

from foveate.cells import Config, Label

OLD_LABEL = "Label(model={!r}, method={!r}, variant={!r}, protocol={!r}, dataset={!r})"  # named a cell's failure


def upgrade_run(saved: Config) -> Config:
    """Format 2 held each cell's label as five texts."""
    failures = saved.get("failures", {})
    for config in saved["configs"]:
        texts = config.pop("label")
        config["variant"] = _variant(texts[2], config)
        if OLD_LABEL.format(*texts) in failures:
            failures[str(Label.of(config))] = failures.pop(OLD_LABEL.format(*texts))
    return saved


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
