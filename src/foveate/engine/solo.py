"""What a cell's decode steps would cost in a run of its own.

A step's time has a fixed part, chiefly the reading of the weights, which a sweep pays once and each run of its own
would pay again. So the run's steps are fitted as a fixed part, a part for each row and a part for each key that is
read, and the fixed part is charged for as many steps as the cell would take alone.
"""

import heapq
from collections.abc import Sequence

import numpy as np
from numpy.typing import NDArray

FIRST_PREFILLS = 2  # of the prefixes and of the rest; each has a step's fixed part
TIE_BREAK = 1e-9  # where the steps so far cannot tell the parts apart, this gives the time to the rows


class Prices:
    """The seconds that a step takes in itself, for each row, and for each unit of any further count."""

    def __init__(self, counts: int) -> None:
        self._moments = np.zeros((counts + 1, counts + 1))
        self._targets = np.zeros(counts + 1)
        self._total_counts = np.zeros(counts + 1)
        self._total_seconds = 0.0
        self._fitted: NDArray | None = None

    def observe(self, counts: Sequence[float], seconds: float) -> None:
        """`counts` begins with the rows. Errors count relative to `seconds`, so one stalled step weighs little."""
        step = np.array([1, *counts])
        self._total_counts += step
        self._total_seconds += seconds
        if seconds > 0:
            relative = step / seconds
            self._moments += np.outer(relative, relative)
            self._targets += relative
        self._fitted = None

    @property
    def fitted(self) -> NDArray:
        """By least squares without negative prices, scaled so that they add up to the time that was measured."""
        if self._fitted is None:
            self._fitted = self._fit() if self._targets.any() else np.zeros_like(self._targets)
        return self._fitted

    def _fit(self) -> NDArray:
        from scipy.optimize import nnls  # only a sweep of several cells needs it

        ridge = TIE_BREAK * self._moments.diagonal()
        ridge[1] /= 1000
        root = np.linalg.cholesky(self._moments + np.diag(ridge))
        prices, _ = nnls(root.T, np.linalg.solve(root, self._targets))
        return prices * self._total_seconds / (prices @ self._total_counts)


class Timetable:
    """One cell's jobs in a batch of their own, each beginning as soon as there is room for it."""

    def __init__(self) -> None:
        self._running: list[tuple[float, float]] = []  # a heap: the step at which each job ends, and its room
        self._free = 1.0
        self._now: float = FIRST_PREFILLS
        self._end = 0.0

    @property
    def all_begin_at_once(self) -> bool:
        return self._now == FIRST_PREFILLS

    def add(self, steps: float, room: float) -> float:
        """Place a job that takes `room`, a share of the batch, for `steps`. Returns the steps that the run gains."""
        if room > 1:
            steps, room = steps * room, 1
        while self._running and room > self._free + TIE_BREAK:
            self._now, freed = heapq.heappop(self._running)
            self._free += freed
        heapq.heappush(self._running, (self._now + steps, room))
        self._free -= room
        gained = max(0.0, self._now + steps - self._end)
        self._end += gained
        return gained
