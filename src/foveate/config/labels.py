"""Giving cells their variants, so that each row of a table says how it differs from its neighbours."""

from collections import defaultdict
from collections.abc import Collection, Sequence

from foveate.cells import Config, Label, flatten, telling_keys

NOT_SETTINGS = ("changed", "predictions", "variant", "label")


def labelled(configs: Sequence[Config], overridden: Collection[str]) -> list[Config]:
    """The configs, each with a `variant`. It shows every key in `overridden` that differs among equal names."""
    plain = [{key: value for key, value in config.items() if key not in NOT_SETTINGS} for config in configs]
    peers = defaultdict(list)
    for config in plain:
        peers[Label.of(config)].append(flatten(config))
    keys = {label: telling_keys(group, overridden) for label, group in peers.items()}
    variants = [_variant(flatten(config), keys[Label.of(config)]) for config in plain]
    return [config | {"variant": variant} for config, variant in zip(configs, variants, strict=True)]


def _variant(settings: Config, keys: Sequence[str]) -> Config:
    """Any decoding but the greedy one is always named."""
    variant = {key: settings[key] for key in ("decoding.name", *keys) if key in settings}
    if variant.get("decoding.name") == "greedy":
        del variant["decoding.name"]
    return variant
