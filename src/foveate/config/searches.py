"""OPERA is a beam search whatever `decoding` says. Its cell has to say so, or it would be compared with greedy's."""

from collections.abc import Sequence

from foveate.cells import Config

OPERA = "foveate.methods.opera.Opera"
BASELINE = "foveate.methods.baseline.Baseline"
BEAM_SETTINGS = ("beams", "length_penalty", "count_prompt")
MAY_DIFFER = (
    "method",
    "steer",
    "decoding",
    "changed",
    "label",
    "variant",
)  # between a method's cell and its baseline's


def with_fair_searches(configs: Sequence[Config]) -> list[Config]:
    """Give each cell of OPERA the decoding that it runs. If there is a baseline, add one with that decoding too."""
    fair = [_with_own_decoding(config) for config in configs]
    searches = [config for config in fair if _target(config) == OPERA and config["decoding"]["name"] == "beam"]
    for search in searches:
        peers = [config for config in fair if _is_baseline_of(config, search)]
        if peers and not any(peer["decoding"] == search["decoding"] for peer in peers):
            fair.append(peers[0] | {"decoding": search["decoding"]})
    return fair


def _with_own_decoding(config: Config) -> Config:
    if _target(config) != OPERA or config["decoding"]["temperature"]:  # the planner refuses to let it sample
        return config
    own = {key: config["method"][key] for key in BEAM_SETTINGS if key in config["method"]}
    others = {key: config["decoding"][key] for key in ("temperature", "top_p")}
    return config | {"decoding": {"name": "beam", **own, **others}}


def _is_baseline_of(config: Config, search: Config) -> bool:
    is_plain = _target(config) == BASELINE and not config.get("steer")
    return is_plain and all(value == search.get(key) for key, value in config.items() if key not in MAY_DIFFER)


def _target(config: Config) -> str | None:
    return (config.get("method") or {}).get("_target_")
