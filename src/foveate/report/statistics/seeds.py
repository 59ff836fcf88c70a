"""What the spread between seeds adds to an interval and to a p-value.

A seed can help or harm a method on all images at once, and only other seeds can show that. So the margins of images and
of seeds are each taken at their own degrees of freedom, and added in squares. That is Banerjee's solution to the
Behrens-Fisher problem, which holds its level whichever of the two is larger.
"""

import math
from functools import lru_cache

import numpy as np
from numpy.typing import NDArray
from scipy.special import stdtrit

LEVELS = np.geomspace(1, 1e-12, 1201)  # the p-values between which one is interpolated


def seed_error(values: NDArray) -> float:
    """The standard error of the mean over seeds, from `bootstrap`'s values, which are [seeds, 1 + resamples].

    A few seeds can agree by luck, so it is never less than their disagreement on single images implies.
    """
    seeds = len(values)
    if seeds == 1:
        return 0.0
    deviations = values - values.mean(axis=0)
    observed = np.sum(deviations[:, 0] ** 2)
    implied = np.nanvar(deviations, axis=1).sum()
    return math.sqrt(max(observed, implied) / (seeds - 1) / seeds)


def seed_margin(values: NDArray, tail: float) -> float:
    """How far an interval reaches to each side on account of the seeds alone."""
    return seed_error(values) * float(stdtrit(len(values) - 1, 1 - tail))


def p_value_over_seeds(changes: NDArray, images: int) -> float:
    """The level at which the margins of images and seeds together just reach the mean difference.

    The seeds' margin is taken at half that level: Student's t assumes normal seeds, and rates near 0 or 100 are not.
    """
    of_images = float(np.nanstd(changes.mean(axis=0))) * _critical_values(max(images - 1, 1), 1)
    of_seeds = seed_error(changes) * _critical_values(len(changes) - 1, 0.5)
    return float(np.interp(abs(changes[:, 0].mean()), np.hypot(of_images, of_seeds), LEVELS))


@lru_cache(maxsize=64)
def _critical_values(degrees: int, share: float) -> NDArray:
    """Student's t for this share of each two-sided level in LEVELS."""
    return np.abs(stdtrit(degrees, share * LEVELS / 2))
