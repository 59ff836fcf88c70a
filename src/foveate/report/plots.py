"""Which plots a sweep gets, and their numbers. `drawing.py` draws them."""

from collections import defaultdict
from collections.abc import Callable, Hashable, Iterable, Iterator
from dataclasses import dataclass
from itertools import combinations
from typing import Any, NamedTuple

from foveate.cells import Variant
from foveate.report.metrics import Measure, metric
from foveate.report.places import checkpoint_name
from foveate.report.statistics import Difference, Estimate
from foveate.report.summaries import Findings, Summary
from foveate.report.tables.details import time_title

SWEPT_GROUPS = ("method", "steer", "protocol", "decoding")
MOST_NAMED_POINTS = 12  # beyond this, a legend names methods only


class Point(NamedTuple):
    x: Estimate
    y: Estimate


@dataclass
class Forest:
    """Paired differences, one above the other."""

    title: str
    x_title: str
    differences: dict[str, Difference]


@dataclass
class Scatter:
    title: str
    x_title: str
    y_title: str
    series: dict[str, list[Point]]
    logarithmic: bool = False


@dataclass
class Curves:
    """A metric over one swept setting. A point's x is the number of its level."""

    title: str
    x_title: str
    y_title: str
    levels: list[str]
    series: dict[str, list[Point]]
    reference: tuple[str, float] | None  # its name and figure


@dataclass
class HeatMap:
    title: str
    x_title: str
    y_title: str
    metric: str
    columns: list[str]
    rows: dict[str, list[float | None]]


Plot = Forest | Scatter | Curves | HeatMap
Swept = dict[Summary, dict[str, Any]]  # each one's values of the settings that vary


def make_plots(findings: Findings) -> list[Plot]:
    """Incomplete cells are left out, since a point cannot carry their mark."""
    plots: list[Plot] = []
    complete = [summary for summary in findings.placed if summary.estimates and not summary.incomplete]
    for benchmark in _grouped(complete, lambda summary: summary.place.benchmark):
        headline = benchmark[0].headline or ""
        benchmark = [summary for summary in benchmark if headline in summary.estimates]
        benchmark.sort(key=lambda summary: findings.rows.index(summary.place.contender))
        plots += _forest(benchmark, headline)
        for model in _grouped(benchmark, checkpoint_name):
            plots += _trade_offs(model, headline)
            for method in _grouped(model, lambda summary: summary.label.method):
                plots += _sweeps(method, headline)
    return plots


def _grouped(summaries: Iterable[Summary], key: Callable[[Summary], Hashable]) -> list[list[Summary]]:
    groups = defaultdict(list)
    for summary in summaries:
        groups[key(summary)].append(summary)
    return list(groups.values())


def _where(summaries: list[Summary]) -> str:
    models = set(map(checkpoint_name, summaries))
    return ", ".join(filter(None, [summaries[0].place.benchmark, models.pop() if len(models) == 1 else ""]))


def _names(summaries: list[Summary]) -> dict[Summary, str]:
    """Each one's row in the main table, and as much of its block's heading as is not common to them all."""
    headings = {summary: summary.place.block.split(", ") for summary in summaries}
    common = set.intersection(*map(set, headings.values()))
    names = {}
    for summary, heading in headings.items():
        own = ", ".join(part for part in heading if part not in common)
        names[summary] = summary.place.contender.title + (f" ({own})" if own else "")
    return names


def _axis_title(name: str) -> str:
    return f"{metric(name).title} {metric(name).arrow}".strip()


def _forest(summaries: list[Summary], name: str) -> Iterator[Forest]:
    references = {summary: summary.reference for summary in summaries if Measure(name) in summary.gains}
    compared = {summary: other for summary, other in references.items() if other and not other.incomplete}
    if not compared:
        return
    reference = next(iter(compared.values())).place.contender.title
    differences = {text: summary.gains[Measure(name)] for summary, text in _names(list(compared)).items()}
    yield Forest(
        f"Differences from {reference}: {_where(summaries)}", f"Difference in {_axis_title(name)}", differences
    )


def _trade_offs(summaries: list[Summary], headline: str) -> Iterator[Scatter]:
    if headline == "chair_s":
        yield from _scatter(
            summaries, headline, "Distinct-1", "Distinct-1 ↑", lambda each: each.estimates.get("distinct_1")
        )
    if len({(summary.device, *summary.hardware) for summary in summaries}) > 1:
        return  # times from different hardware say nothing about the methods
    time = f"{time_title(summaries)} per sample (s)"
    yield from _scatter(summaries, headline, "cost", time, _solo_seconds_a_sample, logarithmic=True)
    latency = "Latency at batch size 1 (s)"
    yield from _scatter(summaries, headline, "latency", latency, lambda each: each.costs.get("latency_seconds"), True)


def _solo_seconds_a_sample(summary: Summary) -> Estimate | None:
    total = summary.costs.get("solo_seconds")
    return Estimate(total.value / total.n) if total and total.value > 0 else None


def _scatter(
    summaries: list[Summary],
    name: str,
    x_name: str,
    x_title: str,
    x_of: Callable[[Summary], Estimate | None],
    logarithmic: bool = False,
) -> Iterator[Scatter]:
    series = defaultdict(list)
    for summary, text in _names(summaries).items():
        x = x_of(summary)
        if x is not None and (x.value > 0 or not logarithmic):
            key = (
                text
                if len(summaries) <= MOST_NAMED_POINTS
                else summary.place.contender._replace(variant=Variant()).title
            )
            series[key].append(Point(x, summary.estimates[name]))
    if sum(map(len, series.values())) > 1:
        title = f"{metric(name).title} against {x_name}: {_where(summaries)}"
        yield Scatter(title, x_title, _axis_title(name), series, logarithmic)


def _sweeps(summaries: list[Summary], headline: str) -> Iterator[Curves | HeatMap]:
    """The plots of one method's swept settings."""
    swept = _swept(summaries)
    keys = list(swept[summaries[0]])
    names = (headline, "f1", "distinct_1") if headline == "chair_s" else (headline,)  # steering trades these off
    for key in keys:
        for name in names:
            yield from _curves({each: values for each, values in swept.items() if name in each.estimates}, key, name)
    for down, across in combinations(keys, 2):
        yield from _heat_map(swept, down, across, headline)


def _swept(summaries: list[Summary]) -> Swept:
    settings: Swept = {summary: {} for summary in summaries}
    for summary in summaries:
        for group in SWEPT_GROUPS:
            for key, value in (summary.config.get(group) or {}).items():
                settings[summary][key if group == "method" else f"{group}.{key}"] = value
    keys = dict.fromkeys(key for each in settings.values() for key in each)
    varying = [key for key in keys if len({str(each.get(key)) for each in settings.values()}) > 1]
    return {summary: {key: each.get(key) for key in varying} for summary, each in settings.items()}


def _levels(values: list[Any]) -> list[str]:
    if all(isinstance(value, int | float) for value in values):
        values = sorted(values)
    return list(dict.fromkeys(map(str, values)))


def _curves(swept: Swept, key: str, name: str) -> Iterator[Curves]:
    """One line for each combination of the other settings at which `key` was varied."""
    if any(isinstance(values[key], str | None) for values in swept.values()):  # words have no order to draw along
        return

    def other_settings(summary: Summary) -> str:
        return " ".join(f"{other}={value}" for other, value in swept[summary].items() if other != key)

    lines = [line for line in _grouped(swept, other_settings) if len({str(swept[each][key]) for each in line}) > 1]
    drawn = [summary for line in lines for summary in line]
    if not drawn:
        return
    levels = _levels([swept[summary][key] for summary in drawn])
    series = {}
    for line in lines:
        points = [Point(Estimate(levels.index(str(swept[each][key]))), each.estimates[name]) for each in line]
        series[other_settings(line[0])] = sorted(points, key=lambda point: point.x.value)
    title = f"{metric(name).title} of {drawn[0].label.method} over {key}: {_where(drawn)}"
    yield Curves(title, key, _axis_title(name), levels, series, _common_reference(drawn, name))


def _common_reference(summaries: list[Summary], name: str) -> tuple[str, float] | None:
    reference, *others = {summary.reference for summary in summaries}
    if others or reference is None or reference.incomplete or name not in reference.estimates:
        return None
    return reference.place.contender.title, reference.estimates[name].value


def _heat_map(swept: Swept, down: str, across: str, name: str) -> Iterator[HeatMap]:
    """Only where each square holds at most one figure, and the sweep is a grid rather than a cross."""
    rows = _levels([values[down] for values in swept.values()])
    columns = _levels([values[across] for values in swept.values()])
    figures = {(str(values[down]), str(values[across])): each.estimates[name].value for each, values in swept.items()}
    if len(figures) < len(swept) or len(figures) < len(rows) + len(columns):
        return
    summaries = list(swept)
    title = f"{metric(name).title} of {summaries[0].label.method} over {down} and {across}: {_where(summaries)}"
    squares = {row: [figures.get((row, column)) for column in columns] for row in rows}
    yield HeatMap(title, across, down, name, columns, squares)
