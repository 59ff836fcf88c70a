"""Naming cells, so that each row of a table says how it differs from its neighbours."""

from collections import defaultdict
from collections.abc import Collection, Sequence
from typing import Any

from foveate.cells import Config, Label, flatten

NOT_SETTINGS = ("changed", "predictions", "label")


def labelled(configs: Sequence[Config], overridden: Collection[str]) -> list[Config]:
    """The configs, each with a `label`."""
    settings = [flatten({key: value for key, value in each.items() if key not in NOT_SETTINGS}) for each in configs]
    labels = [_without_variant(config) for config in configs]
    peers = defaultdict(list)
    for label, own in zip(labels, settings, strict=True):
        peers[label].append(own)
    keys = {label: _telling_keys(group, overridden) for label, group in peers.items()}
    return [
        config | {"label": list(label._replace(variant=variant(own, keys[label])))}
        for config, label, own in zip(configs, labels, settings, strict=True)
    ]


def variant(settings: Config, keys: Sequence[str]) -> str:
    words = []
    for key in keys:
        if key in settings and (key, settings[key]) != ("decoding.name", "greedy"):
            name = key.removeprefix("method.").removesuffix(".name")
            words.append(f"{name}={as_override(settings[key])}")
    return " ".join(words)


def as_override(value: Any) -> str:
    """A value as it is typed on the command line."""
    if isinstance(value, list | tuple):
        return f"[{','.join(map(as_override, value))}]"
    if value is None:
        return "null"
    return str(value).lower() if isinstance(value, bool) else str(value)


def _without_variant(config: Config) -> Label:
    def name(group: str) -> str:
        return str((config.get(group) or {}).get("name", ""))

    method = f"{name('method')}+{name('steer')}" if name("steer") else name("method")
    return Label(name("model"), method, "", name("protocol"), name("dataset"))


def _telling_keys(group: list[Config], overridden: Collection[str]) -> list[str]:
    """The keys that tell cells of equal names apart: those that the user set, if they suffice."""
    all_keys = dict.fromkeys(key for settings in group for key in settings)
    differing = [key for key in all_keys if len({repr(settings.get(key)) for settings in group}) > 1]
    chosen = [key for key in differing if key.removesuffix(".name") in overridden]
    if len({variant(settings, chosen) for settings in group}) < len(set(map(repr, group))):
        chosen = differing
    return list(dict.fromkeys(["decoding.name", *chosen]))
