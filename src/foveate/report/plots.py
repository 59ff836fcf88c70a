"""Which plots a sweep gets, and their numbers. `templates/plots.html` draws them."""

import math
from collections import defaultdict
from collections.abc import Callable, Hashable, Iterator
from dataclasses import dataclass, field
from itertools import combinations
from typing import Any, NamedTuple

from foveate.report.layouts import heading
from foveate.report.metrics import metric
from foveate.report.results import Result, names, over_seeds
from foveate.report.statistics import Estimate
from foveate.report.tables import TONES, interval, time_title


@dataclass
class Axis:
    title: str
    low: float
    high: float
    ticks: list[tuple[float, str]]

    @classmethod
    def around(cls, title: str, estimates: list[Estimate]) -> "Axis":
        """With round ticks, covering the values and their intervals."""
        ends = [end for estimate in estimates for end in estimate[:3] if end is not None]
        low, high = min(ends), max(ends)
        margin = 0.08 * (high - low) or 0.1 * abs(high) or 1
        low, high = low - margin, high + margin
        power = 10 ** math.floor(math.log10((high - low) / 6))
        step = next(power * times for times in (1, 2, 5, 10) if (high - low) / (power * times) <= 6)
        numbers = range(math.ceil(low / step), math.floor(high / step) + 1)
        return cls(title, low, high, [(number * step, f"{number * step:g}") for number in numbers])

    def at(self, value: float, start: float, end: float) -> float:
        return round(start + (end - start) * (value - self.low) / (self.high - self.low), 1)


class Point(NamedTuple):
    name: str
    x: Estimate
    y: Estimate
    text: str  # its figures
    tone: str = ""


@dataclass
class Plot:
    kind: str  # forest, scatter or curves
    title: str
    x: Axis
    y: Axis | None
    series: dict[str, list[Point]]
    baseline: float | None = None


@dataclass
class HeatMap:
    title: str
    keys: tuple[str, str]
    columns: list[str]
    rows: dict[str, list[tuple[str, str, float]]] = field(default_factory=dict)  # figure, interval, shade from 0 to 1
    kind: str = "heat"


def _grouped(results: list[Result], key: Callable[[Result], Hashable]) -> list[list[Result]]:
    groups = defaultdict(list)
    for result in results:
        groups[key(result)].append(result)
    return list(groups.values())


def _text(name: str, estimate: Estimate, sign: str = "") -> str:
    return f"{metric(name).show(estimate.value, sign)} {interval(name, estimate, sign)}".strip()


def _gains(results: list[Result], name: str) -> Iterator[Plot]:
    label = names(results)
    points = [
        Point(
            label[result] + f" − {other.label.method}" * (other.label.method != "baseline"),
            gain.estimate,
            Estimate(0),
            _text(name, gain.estimate, "+"),
            TONES.get(gain.verdict, ""),
        )
        for result in results
        for other, differences in result.differences.items()
        if not other.mark and (gain := differences.get(name))
    ]
    if points:
        axis = Axis.around(f"Difference in {metric(name).title}", [Estimate(0), *(point.x for point in points)])
        yield Plot("forest", f"Paired differences: {heading(results)}", axis, None, {"": points})


def _scatter(results: list[Result], x_name: str, x_title: str, y_name: str) -> Iterator[Plot]:
    points = [
        Point(label, x, y, f"{metric(y_name).title} {_text(y_name, y)}; {x_title} {_text(x_name, x)}")
        for result, label in names(results).items()
        if (x := result.figure(x_name)) and (y := result.figure(y_name))
    ]
    if len(points) > 1:
        x_axis = Axis.around(x_title, [point.x for point in points])
        y_axis = Axis.around(metric(y_name).title, [point.y for point in points])
        title = f"{y_axis.title} against {x_title}: {heading(results)}"
        yield Plot("scatter", title, x_axis, y_axis, {point.name: [point] for point in points})


def _swept(results: list[Result]) -> dict[Result, dict[str, Any]]:
    """Each result's values of the settings that vary among these."""
    settings = {
        result: {
            key if group == "method" else f"{group}.{key}": value
            for group in ("method", "steer", "protocol", "decoding")
            for key, value in (result.config.get(group) or {}).items()
        }
        for result in results
    }
    keys = dict.fromkeys(key for each in settings.values() for key in each)
    varying = [key for key in keys if len({str(each.get(key)) for each in settings.values()}) > 1]
    return {result: {key: each.get(key) for key in varying} for result, each in settings.items()}


def _levels(swept: dict[Result, dict[str, Any]], key: str) -> list[str]:
    values = [each[key] for each in swept.values()]
    numeric = all(isinstance(value, int | float) for value in values)
    return list(dict.fromkeys(map(str, sorted(values) if numeric else values)))


def _curves(swept: dict[Result, dict[str, Any]], key: str, name: str) -> Iterator[Plot]:
    """One line for each combination of the other settings at which `key` was varied."""
    if any(isinstance(each[key], str) for each in swept.values()):  # words have no order to draw a line along
        return
    others = {r: " ".join(f"{k}={value}" for k, value in each.items() if k != key) for r, each in swept.items()}
    lines = [line for line in _grouped(list(swept), others.get) if len({str(swept[r][key]) for r in line}) > 1]
    if not lines:
        return
    drawn = [result for line in lines for result in line]
    levels = _levels({result: swept[result] for result in drawn}, key)

    def point(result: Result) -> Point:
        level, estimate = str(swept[result][key]), result.estimates[name]
        return Point(f"{key}={level}", Estimate(levels.index(level)), estimate, _text(name, estimate))

    baselines = {result.baseline for result in drawn}
    baseline = baselines.pop() if len(baselines) == 1 else None
    level = baseline.figure(name) if baseline and not baseline.mark else None
    x = Axis(key, -0.4, len(levels) - 0.6, [(at, text.replace(" ", "")) for at, text in enumerate(levels)])
    y = Axis.around(metric(name).title, [r.estimates[name] for r in drawn] + ([Estimate(level.value)] if level else []))
    series = {others[line[0]]: sorted(map(point, line), key=lambda each: each.x.value) for line in lines}
    title = f"{drawn[0].label.method} over {key}: {heading(drawn)}"
    yield Plot("curves", title, x, y, series, level.value if level else None)


def _heat_map(swept: dict[Result, dict[str, Any]], down: str, across: str, name: str) -> Iterator[HeatMap]:
    """Only where each place holds at most one result, and the sweep is a grid rather than a cross."""
    rows, columns = _levels(swept, down), _levels(swept, across)
    found = {(str(each[down]), str(each[across])): result.estimates[name] for result, each in swept.items()}
    if len(found) < len(swept) or len(found) < len(rows) + len(columns):
        return
    values, results = [estimate.value for estimate in found.values()], list(swept)
    low, span = min(values), max(values) - min(values) or 1

    def shaded(estimate: Estimate | None) -> tuple[str, str, float]:
        if estimate is None:
            return "-", "", 0
        return metric(name).show(estimate.value), interval(name, estimate), round((estimate.value - low) / span, 3)

    title = f"{metric(name).title} of {results[0].label.method}: {heading(results)}"
    yield HeatMap(title, (down, across), columns, {r: [shaded(found.get((r, c))) for c in columns] for r in rows})


def make_plots(results: list[Result]) -> list[Plot | HeatMap]:
    """Incomplete results are left out: a point cannot carry their mark."""
    plots: list[Plot | HeatMap] = []
    whole = [result for result in over_seeds(results) if result.estimates and not result.mark]
    for group in _grouped(whole, lambda result: (result.label.dataset, result.label.model, result.headline)):
        name = group[0].headline or ""
        plots += _gains(group, name)
        plots += _scatter(group, "distinct_1", "Distinct-1", "chair_s")
        plots += _scatter(group, "gpu_seconds", f"total {time_title(group)}", name)
        plots += _scatter(group, "latency_seconds", "latency at batch 1 (s)", name)
        for method in _grouped(group, lambda result: result.label.method):
            swept = _swept(method)
            keys = list(swept[method[0]])
            curved = (name, "f1", "distinct_1") if name == "chair_s" else (name,)  # steering trades these off
            plots += [plot for key in keys for each in curved for plot in _curves(swept, key, each)]
            plots += [plot for down, across in combinations(keys, 2) for plot in _heat_map(swept, down, across, name)]
    return plots
