"""Plots, drawn with matplotlib at the width of a paper's column: as SVG for the page, and as PDF."""

import io
import textwrap
import warnings
from itertools import cycle
from typing import Any, NamedTuple

import matplotlib
import numpy as np
from matplotlib import ticker
from matplotlib.axes import Axes
from matplotlib.figure import Figure
from matplotlib.layout_engine import ConstrainedLayoutEngine

from foveate.report.metrics import metric
from foveate.report.plots import Curves, Forest, HeatMap, Plot, Point, Scatter
from foveate.report.render.markup import printable
from foveate.report.statistics import Estimate

STYLE: Any = {
    "text.parse_math": False,  # names may hold `$`
    "text.usetex": False,
    "font.family": "STIXGeneral",  # like the Times of most papers, and part of matplotlib
    "font.size": 9,
    "axes.spines.top": False,
    "axes.spines.right": False,
    "axes.linewidth": 0.6,
    "legend.frameon": False,
    "legend.fontsize": 8.5,
    "pdf.fonttype": 42,  # publishers refuse the default, Type 3
    "svg.fonttype": "path",
    "svg.hashsalt": "foveate",
}
WIDTH, HEIGHT, LINE = 3.6, 2.4, 0.16  # inches; LINE is the height of a line of text
COLOURS = ("#0072b2", "#d55e00", "#009e73", "#cc79a7", "#e69f00", "#7059c8", "#56b4e9", "#444444")
MARKERS = "os^Dv<>PXph"
VERDICT_COLOURS = {"better": "#0b7a4b", "worse": "#c22f3d", "higher": "#0072b2", "lower": "#0072b2"}
NO_VERDICT = "#8a8f98"


class Drawing(NamedTuple):
    svg: bytes
    pdf: bytes


def draw(plot: Plot) -> Drawing:
    with matplotlib.rc_context(STYLE), warnings.catch_warnings():
        warnings.filterwarnings("ignore", "Glyph .* missing")  # a name in a script that the font lacks
        figure = make_figure(plot)
        ConstrainedLayoutEngine().execute(figure)
        figure.set_layout_engine(None)  # or `savefig` would lay it out and draw it once more for each file
        svg, pdf = io.BytesIO(), io.BytesIO()
        figure.savefig(svg, format="svg", metadata=dict.fromkeys(("Creator", "Date", "Format", "Type")))
        figure.savefig(pdf, format="pdf", metadata={"Title": printable(plot.title), "CreationDate": None})
    return Drawing(svg.getvalue(), pdf.getvalue())


def make_figure(plot: Plot) -> Figure:
    figure = Figure((WIDTH, HEIGHT), layout="constrained")
    axes = figure.subplots()
    axes.set_xlabel(_short(plot.x_title, 50))
    match plot:
        case Forest():
            _forest(figure, axes, plot)
        case Scatter():
            _scatter(figure, axes, plot)
        case Curves():
            _curves(figure, axes, plot)
        case HeatMap():
            _heat_map(axes, plot)
    return figure


def _short(text: str, width: int, lines: int = 2) -> str:
    return textwrap.fill(printable(text), width, max_lines=lines, placeholder="…")


def _reach(estimates: list[Estimate]) -> list[list[float]]:
    """How far each interval reaches below and above its value, as `errorbar` takes it."""
    below = [0.0 if each.low is None else max(each.value - each.low, 0.0) for each in estimates]
    above = [0.0 if each.high is None else max(each.high - each.value, 0.0) for each in estimates]
    return [below, above]


def _forest(figure: Figure, axes: Axes, plot: Forest) -> None:
    """A difference with a verdict is filled and coloured. One without is hollow and grey."""
    names = [_short(name, 28, 3) for name in plot.differences]
    row_height = LINE * (0.6 + max(name.count("\n") + 1 for name in names))
    figure.set_figheight(0.6 + row_height * len(names))
    axes.axvline(0, color="black", linewidth=0.6)
    for row, difference in enumerate(plot.differences.values()):
        colour = VERDICT_COLOURS.get(difference.verdict, NO_VERDICT)
        fill = colour if difference.significant else "white"
        change = difference.estimate
        axes.errorbar(change.value, row, xerr=_reach([change]), fmt="o", ms=4.5, lw=1.2, color=colour, mfc=fill)
        beside = axes.get_yaxis_transform()
        axes.text(1.03, row, difference.verdict, color=colour, fontsize=8, va="center", transform=beside)
    axes.set_yticks(range(len(names)), names)
    axes.set_ylim(len(names) - 0.5, -0.5)
    axes.xaxis.set_major_locator(ticker.MaxNLocator(5, steps=[1, 2, 5, 10]))
    axes.tick_params(axis="y", length=0)
    axes.spines["left"].set_visible(False)


def _series(axes: Axes, series: dict[str, list[Point]], joined: bool) -> dict[str, Any]:
    """Points with their 95% intervals. Returns the legend's entries."""
    entries = {}
    for number, (name, colour, marker) in enumerate(zip(series, cycle(COLOURS), cycle(MARKERS))):
        xs, ys = [point.x for point in series[name]], [point.y for point in series[name]]
        shift = 0.05 * (number - (len(series) - 1) / 2) if joined else 0  # or whiskers would hide each other
        at = [x.value + shift for x in xs], [y.value for y in ys]
        axes.errorbar(*at, yerr=_reach(ys), xerr=_reach(xs), fmt="none", color=colour, lw=0.8, alpha=0.45)
        # Unfilled, so that a point does not hide another in the same place.
        style: Any = {"ls": "-", "ms": 3.5} if joined else {"ls": "", "ms": 6, "mfc": "none", "mew": 1.3}
        (entries[name],) = axes.plot(*at, marker=marker, color=colour, lw=1.2, **style)
    axes.grid(axis="y", color="0.92", linewidth=0.6)
    axes.yaxis.set_major_locator(ticker.MaxNLocator(6, steps=[1, 2, 5, 10]))
    return entries


def _legend(figure: Figure, entries: dict[str, Any]) -> None:
    named = {name: artist for name, artist in entries.items() if name}
    if not named:
        return
    names = [_short(name, 52) for name in named]
    columns = max(1, min(4, 64 // (max(map(len, names)) + 7)))
    lines = sum(name.count("\n") + 1 for name in names)
    figure.set_figheight(HEIGHT + LINE * np.ceil(lines / columns))
    figure.legend(
        list(named.values()), names, loc="outside lower center", ncols=columns, columnspacing=1.2, handletextpad=0.3
    )


def _scatter(figure: Figure, axes: Axes, plot: Scatter) -> None:
    axes.set_ylabel(_short(plot.y_title, 36))
    _legend(figure, _series(axes, plot.series, joined=False))
    if plot.logarithmic:
        xs = [point.x.value for points in plot.series.values() for point in points]
        axes.set_xscale("log")
        axes.set_xlabel(_short(f"{plot.x_title}, logarithmic scale", 60))
        axes.set_xlim(min(xs) / 1.6, max(xs) * 1.6)
        axes.xaxis.set_major_locator(ticker.LogLocator(subs=(1, 2, 5) if max(xs) < 200 * min(xs) else (1,)))
        axes.xaxis.set_major_formatter(ticker.StrMethodFormatter("{x:g}"))
        axes.xaxis.set_minor_locator(ticker.NullLocator())


def _curves(figure: Figure, axes: Axes, plot: Curves) -> None:
    axes.set_ylabel(_short(plot.y_title, 36))
    axes.set_xticks(range(len(plot.levels)), _level_names(plot.levels))
    if sum(map(len, plot.levels)) > 40:
        axes.tick_params(axis="x", labelrotation=45)
    entries = _series(axes, plot.series, joined=True)
    if plot.reference:
        name, value = plot.reference
        entries[name] = axes.axhline(value, color="0.4", linestyle="--", linewidth=0.9)
    _legend(figure, entries)


def _heat_map(axes: Axes, plot: HeatMap) -> None:
    values = np.array(list(plot.rows.values()), dtype=float)
    low, high = np.nanmin(values), np.nanmax(values)
    span = high - low or 1.0
    # Light enough for black figures on every square.
    axes.pcolormesh(values, cmap="Blues", vmin=low - 0.1 * span, vmax=high + 0.7 * span, edgecolors="white")
    for (row, column), value in np.ndenumerate(values):
        if not np.isnan(value):
            axes.text(column + 0.5, row + 0.5, metric(plot.metric).show(value), ha="center", va="center")
    axes.set_xticks(np.arange(len(plot.columns)) + 0.5, _level_names(plot.columns))
    axes.set_yticks(np.arange(len(plot.rows)) + 0.5, _level_names(list(plot.rows)))
    axes.set_ylabel(_short(plot.y_title, 36))
    axes.invert_yaxis()
    axes.tick_params(length=0)
    axes.spines[:].set_visible(False)


def _level_names(levels: list[str]) -> list[str]:
    return [_short(level.replace(", ", ","), 14) for level in levels]
