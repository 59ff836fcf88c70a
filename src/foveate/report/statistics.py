"""95% intervals and paired differences, from a bootstrap over images that recomputes every metric in each resample."""

import math
from collections.abc import Sequence
from dataclasses import dataclass
from functools import cached_property, lru_cache
from statistics import NormalDist
from typing import NamedTuple

import numpy as np
from numpy.typing import NDArray
from scipy.special import betaincinv, stdtrit

from foveate.benchmarks.base import Benchmark
from foveate.report.inputs import Scored, ScoredCell
from foveate.report.metrics import metric

RESAMPLES = 4000
BLOCK = 32  # resamples at a time, which stay in the processor's cache
TAIL = 0.025
FEWEST_IMAGES = 5  # the resamples of fewer images span too little to cover 95%
FEWEST_CHANGED = 6  # with fewer images, not even a unanimous change passes a sign test at 5%


class Estimate(NamedTuple):
    value: float
    low: float | None = None  # None: no interval, as for a measured time
    high: float | None = None
    n: int = 0  # samples


class Difference(NamedTuple):
    """A cell minus a reference, over the samples that both have scored."""

    estimate: Estimate
    reference: float  # the reference's own value on those samples
    verdict: str  # better, worse, higher, lower, within noise, or too few to tell

    @property
    def relative_gain(self) -> float | None:
        """In percent of the reference, as CARVE's tables give it."""
        return 100 * self.estimate.value / self.reference if self.reference else None


@lru_cache(maxsize=16)
def _multiplicities(images: int) -> NDArray[np.uint8]:
    """[1 + RESAMPLES, images]: how often each image is drawn. Row 0 is the data as it is."""
    rng = np.random.default_rng(0)
    drawn = np.ones((1 + RESAMPLES, images), dtype=np.uint8)
    for row in drawn[1:]:
        row[:] = np.bincount((rng.random(images) * images).astype(np.intp), minlength=images)
    return drawn


@dataclass
class Counts:
    """Scored samples as arrays. Two of these over the same samples are resampled alike, which pairs them."""

    benchmark: Benchmark
    rows: list[Scored]

    @classmethod
    def of(cls, cell: ScoredCell) -> "Counts":
        # In id order, so that an interval does not depend on the order in which samples finished.
        scored = (row for row in cell.rows if row.judgement.counts)
        return cls(cell.benchmark, sorted(scored, key=lambda row: row.sample.id))

    @cached_property
    def ids(self) -> list[str]:
        return [row.sample.id for row in self.rows]

    @cached_property
    def by_image(self) -> dict[str, NDArray]:
        """[images] for each count. A sample adds nothing to a count that it lacks."""
        numbers: dict[object, int] = {}
        image = np.array([numbers.setdefault(row.sample.image, len(numbers)) for row in self.rows])
        counts = [row.judgement.counts for row in self.rows]
        return {key: np.bincount(image, [each.get(key, 0) for each in counts]) for key in sorted(set().union(*counts))}

    @property
    def images(self) -> int:
        return len(next(iter(self.by_image.values()), ()))

    @cached_property
    def resampled(self) -> dict[str, NDArray]:
        """[1 + RESAMPLES] for each metric that is defined on these samples."""
        if not self.rows:
            return {}
        drawn, sums = _multiplicities(self.images), np.stack(list(self.by_image.values()), axis=1)
        totals = np.concatenate([drawn[at : at + BLOCK].astype(float) @ sums for at in range(0, len(drawn), BLOCK)])
        with np.errstate(divide="ignore", invalid="ignore"):
            metrics = self.benchmark.metrics(dict(zip(self.by_image, totals.T, strict=True)))
        return {name: values for name, values in metrics.items() if np.isfinite(values[0])}

    @cached_property
    def support(self) -> dict[str, int]:
        """The images that each metric rests on: recall, for one, only on those whose answer is yes."""
        with np.errstate(divide="ignore", invalid="ignore"):
            alone = self.benchmark.metrics(self.by_image)
        # What no image defines alone, such as a correlation, rests on them all.
        return {name: int(np.isfinite(values).sum()) or self.images for name, values in alone.items()}

    def splits(self) -> dict[str, "Counts"]:
        names = sorted({row.sample.split for row in self.rows} - {""})
        return {name: Counts(self.benchmark, [row for row in self.rows if row.sample.split == name]) for name in names}

    def estimates(self) -> dict[str, Estimate]:
        found = {name: self._interval(values, self.support[name]) for name, values in self.resampled.items()}
        for name, estimate in found.items():
            if metric(name).rate and estimate.low == estimate.high:
                found[name] = _binomial(estimate, self.support[name])
        return found

    def minus(self, reference: "Counts") -> dict[str, Difference]:
        if self.ids != reference.ids:
            both = set(self.ids) & set(reference.ids)
            return self._only(both)._minus(reference._only(both))
        return self._minus(reference)

    def _only(self, ids: set[str]) -> "Counts":
        return Counts(self.benchmark, [row for row in self.rows if row.sample.id in ids])

    def _minus(self, reference: "Counts") -> dict[str, Difference]:
        unequal = [sums != reference.by_image.get(key, 0) for key, sums in self.by_image.items()]
        changed = int(np.any(unequal, axis=0).sum())
        found = {}
        for name, values in self.resampled.items():
            if (theirs := reference.resampled.get(name)) is not None:
                images = min(self.support[name], reference.support[name])
                estimate = self._interval(values - theirs, images)
                if metric(name).rate and estimate.low is not None and estimate.low == estimate.high:
                    estimate = _unanimous(estimate, images)
                found[name] = difference(name, estimate, float(theirs[0]), changed >= FEWEST_CHANGED)
        return found

    def _interval(self, values: NDArray, images: int) -> Estimate:
        """The expanded percentile interval (Hesterberg, 2015): plain percentiles are too narrow for few images."""
        if images < FEWEST_IMAGES:
            return Estimate(float(values[0]), n=len(self.rows))
        tail = NormalDist().cdf(math.sqrt(images / (images - 1)) * stdtrit(images - 1, TAIL))
        low, high = np.quantile(values[np.isfinite(values)], [tail, 1 - tail]).round(10)  # so that a tie is 0
        return Estimate(float(values[0]), float(low), float(high), len(self.rows))


def _binomial(rate: Estimate, images: int) -> Estimate:
    """Clopper and Pearson's interval with each image as one trial, for where resampling sees too little spread."""
    hits, misses = images * rate.value / 100, images * (1 - rate.value / 100)
    low = betaincinv(hits, misses + 1, TAIL) if hits > 0 else 0
    high = betaincinv(hits + 1, misses, 1 - TAIL) if misses > 0 else 1
    return rate._replace(low=100 * float(low), high=100 * float(high))


def _unanimous(gain: Estimate, images: int) -> Estimate:
    """Where every image gives the same difference, allow for the share of contrary ones that could have been missed."""
    missed = 1 - TAIL ** (1 / images)
    return gain._replace(low=gain.value - missed * (100 + gain.value), high=gain.value + missed * (100 - gain.value))


def difference(name: str, estimate: Estimate, reference: float, enough: bool = True) -> Difference:
    if estimate.low is not None and estimate.high is not None and estimate.low <= 0 <= estimate.high:
        verdict = "within noise"
    elif estimate.low is None or not enough:
        verdict = "too few to tell"
    elif better := metric(name).better:
        verdict = "better" if better * estimate.value > 0 else "worse"
    else:
        verdict = "higher" if estimate.value > 0 else "lower"
    return Difference(estimate, reference, verdict)


def paired_difference(cell: ScoredCell, reference: ScoredCell) -> dict[str, Difference]:
    """`cell` minus `reference` for each metric, headline first. Empty if they have no scored sample in common."""
    return Counts.of(cell).minus(Counts.of(reference))


def mean_of(trials: Sequence[Estimate]) -> Estimate:
    """The mean of repeated trials, with Student's interval."""
    values, samples = np.array([trial.value for trial in trials]), sum(trial.n for trial in trials)
    if not np.ptp(values):  # the seed changed nothing, which is no reason to be sure
        return trials[0]
    mean = float(values.mean())
    reach = float(-stdtrit(len(values) - 1, TAIL) * values.std(ddof=1) / math.sqrt(len(values)))
    return Estimate(mean, mean - reach, mean + reach, samples)
