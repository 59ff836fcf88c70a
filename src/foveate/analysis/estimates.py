"""Any statistic of sums, with the reports' interval: a bootstrap over images."""

from collections.abc import Callable, Iterable, Mapping
from types import SimpleNamespace
from typing import cast

import numpy as np
from numpy.typing import NDArray

from foveate.benchmarks.base import Benchmark, Judgement
from foveate.report.inputs import Scored
from foveate.report.statistics import FEWEST_IMAGES, Counts, Estimate

Sums = Mapping[str, NDArray]


def estimate(terms: Iterable[tuple[Scored, Mapping[str, float]]], statistic: Callable[[Sums], NDArray]) -> Estimate:
    """`statistic` of the summed terms, each from some sample. NaN where it is undefined."""
    rows = [row._replace(judgement=Judgement(counts)) for row, counts in terms]
    counts = Counts(cast(Benchmark, SimpleNamespace(metrics=lambda sums: {"": statistic(sums)})), rows)
    found = counts.estimates().get("", Estimate(np.nan, n=len(rows)))
    return found if counts.images >= FEWEST_IMAGES else found._replace(low=None, high=None)


def mean(values: Iterable[tuple[Scored, float]]) -> Estimate:
    return estimate(((row, {"n": 1, "x": x}) for row, x in values), lambda sums: sums["x"] / sums["n"])


def moments(x: float, y: float) -> dict[str, float]:
    return {"n": 1, "x": x, "y": y, "xx": x * x, "xy": x * y, "yy": y * y}


def scatter(sums: Sums, pair: str) -> NDArray:
    """From summed `moments`, the sum of products of deviations: "xx", "xy" or "yy". Rounding noise becomes 0."""
    spread = sums[pair] - sums[pair[0]] * sums[pair[1]] / sums["n"]
    return np.where(abs(spread) > 1e-12 * abs(sums[pair]), spread, 0)


def correlation(pairs: Iterable[tuple[Scored, float, float]]) -> Estimate:
    def pearson(sums: Sums) -> NDArray:
        return scatter(sums, "xy") / np.sqrt(scatter(sums, "xx") * scatter(sums, "yy"))

    return estimate(((row, moments(x, y)) for row, x, y in pairs), pearson)


def show(found: Estimate) -> str:
    if np.isnan(found.value):
        return "undefined"
    return f"{found.value:.2f}" + (f" [{found.low:.2f}, {found.high:.2f}]" if found.low is not None else "")
