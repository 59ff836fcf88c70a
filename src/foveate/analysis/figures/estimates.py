"""Any statistic of sums, with the reports' interval: a bootstrap over images."""

from collections.abc import Callable, Iterable, Mapping

import numpy as np
from numpy.typing import NDArray

from foveate.benchmarks.base import Judgement
from foveate.report import statistics
from foveate.report.inputs import Scored
from foveate.report.statistics import Counts, Estimate

Sums = Mapping[str, NDArray]
Terms = Iterable[tuple[Scored, Mapping[str, float]]]


def estimate(terms: Terms, statistic: Callable[[Sums], NDArray], between_images: bool = False) -> Estimate:
    """`statistic` of the summed terms, each from some sample. NaN where it is undefined.

    It rests on the images that define it alone or, if it compares one image with another, on all.
    """
    rows = [row._replace(judgement=Judgement(counts)) for row, counts in terms]
    counts = Counts.of_rows(rows, lambda sums: {"": statistic(sums)})
    return statistics.estimate([counts], between_images).get("", Estimate(np.nan, n=len(rows)))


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

    return estimate(((row, moments(x, y)) for row, x, y in pairs), pearson, between_images=True)


def show(found: Estimate) -> str:
    if np.isnan(found.value):
        return "undefined"
    return f"{found.value:.2f}" + (f" [{found.low:.2f}, {found.high:.2f}]" if found.low is not None else "")
