"""The papers' figures, and whether ours agree with them."""

import math
import tomllib
from functools import cache
from pathlib import Path
from typing import Any, NamedTuple

from foveate.report.metrics import metric
from foveate.report.results import Result

FULL_SIZE = {"aokvqa": 1145, "pope": 9000, "vstar": 191, "textvqa": 5000, "chair": 500}
LAST_CHAIR_ID = 7108  # AdaIAT's images are the 500 lowest ids of COCO val2014
PRESETS = {  # our name: the paper's
    **dict.fromkeys(("carve_released", "carve_paper"), "carve"),
    **dict.fromkeys(("adaiat_released", "adaiat_paper"), "adaiat"),
    "greedy": "baseline",
}
STAND_IN = "llava-1.5-7b"  # shown, as not comparable, beside a model that the papers did not run
SETTINGS = ("method.", "protocol.", "decoding.", "dataset.", "max_new_tokens")
LOCATIONS = {f"dataset.{key}" for key in ("root", "path", "images", "truth", "ids", "vocabulary")}


class Figure(NamedTuple):
    table: str
    model: str
    method: str
    decoding: str
    settings: dict[str, Any]
    dataset: str
    metric: str
    value: float

    @property
    def source(self) -> str:
        return tables()[self.table]["title"]


class Comparison(NamedTuple):
    figure: Figure
    ours: float
    verdict: str  # consistent, differs, or not comparable
    reasons: list[str]  # why it is not comparable


@cache
def tables() -> dict[str, Any]:
    return tomllib.loads(Path(__file__).with_name("published.toml").read_text(encoding="utf-8"))


@cache
def figures() -> list[Figure]:
    found = []
    for name, table in tables().items():
        for model, rows in table["models"].items():
            for row in rows:
                settings = {key: value for key, value in row.items() if key not in ("method", "decoding", "values")}
                setup = name, model, row["method"], row.get("decoding", "greedy"), settings
                for column, value in zip(table["columns"], row["values"], strict=True):
                    dataset, measure = column.split()
                    found.append(Figure(*setup, dataset, measure, value))
    return found


def compare(result: Result, name: str, experiment: str) -> list[Comparison]:
    """Our figure beside the published one, then beside any other that the paper gives for the same setting."""
    ours = result.figure(name)
    if ours is None:
        return []
    comparisons = []
    for figure in _counterparts(result, name, experiment):
        reasons = _obstacles(result, figure, experiment)
        if reasons or ours.low is None or ours.high is None:
            verdict, reasons = "not comparable", reasons or ["no interval"]
        else:
            slack = 0.5 * 10 ** -metric(name).digits + _own_noise(figure)  # the paper rounds
            verdict = "consistent" if ours.low - slack <= figure.value <= ours.high + slack else "differs"
        comparisons.append(Comparison(figure, ours.value, verdict, reasons))
    return comparisons


def _counterparts(result: Result, name: str, experiment: str) -> list[Figure]:
    method = result.label.method.lower()
    wanted = PRESETS.get(method, method), _decoding(result), result.label.dataset, name
    found = [
        figure
        for figure in figures()
        if (figure.method, figure.decoding, figure.dataset, figure.metric) == wanted
        and all(_same(result.settings.get(key), value) for key, value in figure.settings.items())
        # Table 4 gives means over seeds, so it is the counterpart of those only.
        and (figure.table == "carve_table4") == (experiment == "carve_table4")
    ]
    if experiment == "carve_table4" and result.label.variant.count("seed="):
        return []
    models = [figure.model for figure in found]
    model = next((each for each in (result.label.model, STAND_IN, *models) if each in models), None)
    found = [figure for figure in found if figure.model == model]
    found.sort(key=lambda figure: figure.table != experiment)
    distinct: dict[float, Figure] = {}
    for figure in found:
        if figure.settings.keys() == found[0].settings.keys():  # Table 3 does not state CARVE's settings
            distinct.setdefault(figure.value, figure)
    return list(distinct.values())


def _decoding(result: Result) -> str:
    return (result.config.get("decoding") or {}).get("name", "greedy")


def _same(ours: Any, theirs: Any) -> bool:
    return (list(ours) if isinstance(ours, tuple) else ours) == theirs


def _obstacles(result: Result, figure: Figure, experiment: str) -> list[str]:
    config, label, table = result.config, result.label, tables()[figure.table]
    model = config.get("model") or {}
    # The tables cover every `steps`; the experiment calibrates the models whose statistics were not released.
    stated = {"method.steps", *(f"method.{key}" for key in figure.settings), *LOCATIONS}
    stated |= {"method.stats"} if experiment == figure.table else set()
    changed = [key for key in config.get("changed", ()) if key.startswith(SETTINGS) and key not in stated]
    preset = "method" in config and figure.method in ("carve", "adaiat") and f"{figure.method}_released"
    checks = {
        f"another model (published for {figure.model})": label.model and label.model != figure.model,
        f"no model named (published for {figure.model})": not label.model,
        "another checkpoint": model.get("path") != model.get("hub_id"),
        f"another protocol (published under {table['protocol']})": label.protocol != table["protocol"],
        f"another preset (published for {preset})": preset and label.method != preset,
        f"other settings ({', '.join(changed)})": changed,
        "a subset or other samples": not _same_samples(result, figure),
        "incomplete": result.mark,
        "other hardware (published for an RTX A6000)": figure.metric == "latency_seconds",
    }
    return [reason for reason, holds in checks.items() if holds]


def _same_samples(result: Result, figure: Figure) -> bool:
    table = tables()[figure.table]
    if figure.dataset == "chair":
        ids = [row.sample.id for row in result.cell.rows]
        if not all(each.isdecimal() and int(each) <= LAST_CHAIR_ID for each in ids):
            return False
    return all(cell.expected == table.get("subset", FULL_SIZE[figure.dataset]) for cell in result.cells)


def _own_noise(figure: Figure) -> float:
    """The 95% margin of a published mean over random subsets, which were not our subsets."""
    trials = tables()[figure.table].get("trials")
    if not trials:
        return 0.0
    twin = figure._replace(metric=f"{figure.metric}_std", value=0)
    return next(1.96 * each.value / math.sqrt(trials) for each in figures() if each._replace(value=0) == twin)
