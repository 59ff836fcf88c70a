"""A method minus its reference on the same samples: an interval, a p-value and a verdict."""

import math
from collections.abc import Sequence
from dataclasses import dataclass

import numpy as np
from numpy.typing import NDArray

from foveate.report.inputs import ScoredCell
from foveate.report.metrics import metric
from foveate.report.statistics.counts import Counts, ImageSums, count_samples, sum_by_image
from foveate.report.statistics.intervals import (
    FEWEST_IMAGES,
    TAIL,
    TIE,
    UNBOUNDED,
    Estimate,
    bootstrap,
    interval,
    seeds_matter,
    supporting_images,
    weighted_sums,
    widened,
)
from foveate.report.statistics.seeds import p_value_over_seeds

LEVEL = 0.05
PERMUTATIONS = 10_000
FEWEST_CHANGED = 6  # with fewer images, not even a unanimous change has a p-value under LEVEL
# Why a difference can be too few to tell.
FEW_IMAGES = f"the metric rests on fewer than {FEWEST_IMAGES} images"
FEW_CHANGES = f"the interval excludes zero, but fewer than {FEWEST_CHANGED} images differ"
FEW_SEEDS = "the images alone would give a verdict, but the seeds are too few to rule out their own luck"


@dataclass
class Difference:
    """A method minus its reference in one metric, over the samples that both have scored."""

    metric: str
    estimate: Estimate
    reference: float  # the reference's own value on those samples
    changed_images: int  # those that bear on the difference
    p_value: float
    p_holm: float  # corrected for the other comparisons of its table
    p_images: float = 1.0  # of the images alone, as if these seeds were the only ones
    p_images_holm: float = 1.0

    @property
    def significant(self) -> bool:
        """Near the threshold the test and the interval can disagree. Both must hold."""
        return self.p_holm < LEVEL and self._excludes_zero

    @property
    def verdict(self) -> str:
        if self.significant:
            direction = metric(self.metric).better
            if direction:
                return "better" if direction * self.estimate.value > 0 else "worse"
            return "higher" if self.estimate.value > 0 else "lower"
        return "too few to tell" if self.shortage else "within noise"

    @property
    def shortage(self) -> str:
        """What there is too little of for a verdict. Empty if there is a verdict, or if the difference is noise."""
        if self.significant:
            return ""
        if self.estimate.low is None:
            return FEW_IMAGES
        if self._excludes_zero and self.changed_images < FEWEST_CHANGED:
            return FEW_CHANGES
        return FEW_SEEDS if self.p_images_holm < LEVEL and self.p_images < self.p_value else ""

    @property
    def _excludes_zero(self) -> bool:
        _, low, high, _ = self.estimate
        return low is not None and high is not None and not low <= 0 <= high

    @property
    def relative_gain(self) -> float | None:
        """In percent of the reference."""
        return 100 * self.estimate.value / self.reference if self.reference else None


def paired_difference(cell: ScoredCell, reference: ScoredCell) -> dict[str, Difference]:
    """`cell` minus `reference` for each metric, headline first, with verdicts corrected for the number of metrics."""
    differences = compare([(Counts.of(cell), Counts.of(reference))])
    correct(list(differences.values()))
    return differences


def compare(seeds: Sequence[tuple[Counts, Counts]]) -> dict[str, Difference]:
    """The mean difference over (method, reference) pairs, one pair a seed. The p-values are not yet corrected."""
    pairs = [_common_samples(*pair) for pair in seeds]
    pairs = [(ours, theirs) for ours, theirs in pairs if ours.ids]
    if not pairs:
        return {}
    counts = [each for pair in pairs for each in pair]
    cells = sum_by_image(counts)
    methods, references = cells[::2], cells[1::2]
    our_support, their_support = supporting_images(methods), supporting_images(references)
    samples = count_samples(ours for ours, _ in pairs)
    resampled = bootstrap(cells)
    swaps = _Swaps(methods, references, list(resampled))

    differences = {}
    for name, values in resampled.items():
        changes = values[::2] - values[1::2]
        images = min(our_support[name], their_support[name])
        estimate = interval(changes, images, samples)
        if metric(name).rate and estimate.low is not None and estimate.low == estimate.high:
            estimate = _unanimous(estimate, images)
        p_value = p_images = swaps.p_value(name)
        if seeds_matter(counts, changes):
            estimate = widened(estimate, changes, (-100, 100) if metric(name).rate else UNBOUNDED)
            p_value = max(p_images, p_value_over_seeds(changes, images))
        reference = float(values[1::2, 0].mean())
        changed = swaps.changed_images(name)
        differences[name] = Difference(name, estimate, reference, changed, p_value, p_value, p_images, p_images)
    return differences


def correct(family: Sequence[Difference]) -> None:
    """Set each `p_holm` by Holm's method, so that the chance of any false verdict among these is at most LEVEL."""
    p_holms = _holm([difference.p_value for difference in family])
    of_images = _holm([difference.p_images for difference in family])
    for difference, p_holm, p_images_holm in zip(family, p_holms, of_images, strict=True):
        difference.p_holm, difference.p_images_holm = p_holm, p_images_holm


def _holm(p_values: list[float]) -> list[float]:
    order = np.argsort(p_values)
    scaled = np.array(p_values)[order] * np.arange(len(order), 0, -1)
    corrected = np.empty(len(order))
    corrected[order] = np.maximum.accumulate(scaled).clip(max=1)
    return corrected.tolist()


class _Swaps:
    """A paired permutation test: were the two methods alike, swapping their answers on an image would not matter.

    An image is swapped in all seeds at once, so repeating a result under more seeds adds no evidence.
    """

    def __init__(self, methods: Sequence[ImageSums], references: Sequence[ImageSums], metrics: list[str]) -> None:
        names = sorted({name for cell in (*methods, *references) for name in cell.names})
        self._metrics = metrics
        self._pairs = [
            (ours.with_names(names), theirs.with_names(names)) for ours, theirs in zip(methods, references, strict=True)
        ]
        gaps = [ours.sums - theirs.sums for ours, theirs in self._pairs]
        unequal = np.any(gaps, axis=(0, 2))
        gaps = [gap[unequal] for gap in gaps]
        self._observed = self._differences([np.zeros((1, len(names))) for _ in gaps])
        self._one_swapped = self._differences(gaps)
        self._permuted = self._differences(weighted_sums(_coin_flips(int(unequal.sum())), gaps))

    def _differences(self, moved: Sequence[NDArray]) -> dict[str, NDArray]:
        """The mean differences after moving counts, [swaps, names] for each seed, from the method to the reference."""
        by_seed: dict[str, list[NDArray]] = {name: [] for name in self._metrics}
        for (ours, theirs), counts in zip(self._pairs, moved, strict=True):
            our_values = ours.evaluate(ours.sums.sum(axis=0) - counts)
            their_values = theirs.evaluate(theirs.sums.sum(axis=0) + counts)
            for name in self._metrics:
                by_seed[name].append(our_values[name] - their_values[name])
        return {name: np.mean(values, axis=0) for name, values in by_seed.items()}

    def changed_images(self, name: str) -> int:
        return int(np.sum(np.abs(self._one_swapped[name] - self._observed[name]) > TIE))

    def p_value(self, name: str) -> float:
        observed, permuted = abs(float(self._observed[name][0])), np.abs(self._permuted[name])
        as_large = PERMUTATIONS - int(np.sum(permuted < observed - TIE))  # an undefined value counts as large
        p_value = (1 + as_large) / (1 + PERMUTATIONS)
        if as_large == 0:
            # A large table needs smaller p-values than the permutations resolve. This is Hoeffding's bound.
            variance = max(float(np.mean(permuted**2)), TIE**2)
            p_value = min(p_value, 2 * math.exp(-(observed**2) / (2 * variance)))
        return max(p_value, min(1.0, 2.0 ** (1 - self.changed_images(name))))  # the least that so few images allow


def _coin_flips(images: int) -> NDArray[np.uint8]:
    """[PERMUTATIONS, images] of zeros and ones."""
    random_bytes = np.random.default_rng(0).integers(0, 256, (PERMUTATIONS, math.ceil(images / 8)), dtype=np.uint8)
    return np.unpackbits(random_bytes, axis=1)[:, :images]


def _common_samples(ours: Counts, theirs: Counts) -> tuple[Counts, Counts]:
    if ours.ids == theirs.ids and ours.images == theirs.images:
        return ours, theirs
    both = set(zip(ours.ids, ours.images, strict=True)) & set(zip(theirs.ids, theirs.images, strict=True))
    ids = {sample_id for sample_id, _ in both}
    return ours.only(ids), theirs.only(ids)


def _unanimous(change: Estimate, images: int) -> Estimate:
    """Where every image gives the same difference, allow for the share of contrary ones that could have been missed."""
    missed = 1 - TAIL ** (1 / images)
    low = change.value - missed * (100 + change.value)
    high = change.value + missed * (100 - change.value)
    return change._replace(low=low, high=high)
