"""95% intervals from a bootstrap over images, widened for a mean over seeds by the spread between those."""

import math
from collections.abc import Sequence
from functools import lru_cache
from statistics import NormalDist
from typing import NamedTuple

import numpy as np
from numpy.typing import NDArray
from scipy.special import betaincinv, stdtrit

from foveate.report.metrics import metric
from foveate.report.statistics.counts import Counts, ImageSums, count_samples, sum_by_image
from foveate.report.statistics.seeds import seed_error, seed_margin

RESAMPLES = 4000
TAIL = 0.025
FEWEST_IMAGES = 5  # the resamples of fewer images span too little to cover 95%
TIE = 1e-9  # figures closer than this differ only by rounding
UNBOUNDED = (-math.inf, math.inf)
BLOCK_VALUES = 100_000  # converted to floats at a time, so that they stay in the processor's cache


class Estimate(NamedTuple):
    value: float
    low: float | None = None  # None: no interval, as for a measured time
    high: float | None = None
    n: int = 0  # samples


def estimate(seeds: Sequence[Counts], between_images: bool = False) -> dict[str, Estimate]:
    """Each metric with its interval, headline first. With several cells, the mean over these, which differ in seed.

    A metric rests on the images that define it alone. One that compares images, `between_images`, rests on them all.
    """
    seeds = [counts for counts in seeds if counts.ids]
    if not seeds:
        return {}
    cells = sum_by_image(seeds)
    support = supporting_images(cells)
    samples = count_samples(seeds)
    estimates = {}
    for name, values in bootstrap(cells).items():
        images = len(cells[0].sums) if between_images else support[name]
        found = interval(values, images, samples)
        if metric(name).rate and found.low == found.high:
            found = _binomial(found, images)
        if seeds_matter(seeds, values):
            found = widened(found, values, (0, 100) if metric(name).rate else UNBOUNDED)
        estimates[name] = found
    return estimates


def bootstrap(cells: Sequence[ImageSums]) -> dict[str, NDArray]:
    """[cells, 1 + RESAMPLES] for each metric that every cell defines. Column 0 is the data as it is."""
    draws = _image_draws(len(cells[0].sums))
    totals = weighted_sums(draws, [cell.sums for cell in cells])
    resampled = [cell.evaluate(its_totals) for cell, its_totals in zip(cells, totals, strict=True)]
    return {
        name: np.stack([metrics[name] for metrics in resampled])
        for name in resampled[0]
        if all(name in metrics and np.isfinite(metrics[name][0]) for metrics in resampled)
    }


def weighted_sums(weights: NDArray[np.uint8], matrices: Sequence[NDArray]) -> list[NDArray]:
    """`weights @ matrix` for each matrix, in one pass over the weights."""
    joined = np.concatenate(matrices, axis=1)
    rows = max(32, BLOCK_VALUES // max(len(joined), 1))
    blocks = [weights[start : start + rows].astype(float) @ joined for start in range(0, len(weights), rows)]
    ends = np.cumsum([matrix.shape[1] for matrix in matrices])
    return np.split(np.concatenate(blocks), ends[:-1], axis=1)


def supporting_images(cells: Sequence[ImageSums]) -> dict[str, int]:
    """How many images each metric rests on: recall, for one, only on those whose answer is yes."""
    defined: dict[str, NDArray] = {}
    for cell in cells:
        for name, values in cell.evaluate(cell.sums).items():
            defined[name] = defined.get(name, False) | np.isfinite(values)
    # What no image defines alone, such as a sum over tasks, rests on them all.
    return {name: int(images.sum()) or len(cells[0].sums) for name, images in defined.items()}


def interval(values: NDArray, images: int, samples: int) -> Estimate:
    """The expanded percentile interval (Hesterberg, 2015), since plain percentiles are too narrow for few images."""
    means = values.mean(axis=0)  # over the seeds
    if images < FEWEST_IMAGES:
        return Estimate(float(means[0]), n=samples)
    tail = NormalDist().cdf(math.sqrt(images / (images - 1)) * stdtrit(images - 1, TAIL))
    low, high = np.quantile(means[np.isfinite(means)], [tail, 1 - tail]).round(10)  # so that a tie is exactly 0
    return Estimate(float(means[0]), float(low), float(high), samples)


def seeds_matter(cells: Sequence[Counts], values: NDArray) -> bool:
    """Whether seeds changed the answers. One that only chose the samples is allowed for by resampling the images."""
    return any(cell.seeded for cell in cells) and seed_error(values) > TIE


def widened(found: Estimate, values: NDArray, limits: tuple[float, float]) -> Estimate:
    """An interval over images, with the margin of the seeds added."""
    if found.low is None or found.high is None:
        return found
    margin = seed_margin(values, TAIL)
    low = found.value - math.hypot(found.value - found.low, margin)
    high = found.value + math.hypot(found.high - found.value, margin)
    return found._replace(low=max(low, limits[0]), high=min(high, limits[1]))


@lru_cache(maxsize=16)
def _image_draws(images: int) -> NDArray[np.uint8]:
    """[1 + RESAMPLES, images]: how often each image is drawn. Row 0 has each image once."""
    rng = np.random.default_rng(0)
    draws = np.ones((1 + RESAMPLES, images), dtype=np.uint8)
    for row in draws[1:]:
        row[:] = np.bincount((rng.random(images) * images).astype(np.intp), minlength=images)
    return draws


def _binomial(rate: Estimate, images: int) -> Estimate:
    """Clopper and Pearson's interval with each image as one trial, for where resampling sees too little spread."""
    hits = images * rate.value / 100
    misses = images * (1 - rate.value / 100)
    low = betaincinv(hits, misses + 1, TAIL) if hits > 0 else 0
    high = betaincinv(hits + 1, misses, 1 - TAIL) if misses > 0 else 1
    return rate._replace(low=100 * float(low), high=100 * float(high))
