"""Who pays for which second of device time.

Work is named by what it makes: an image's features, a prefix, a prompt, a generation's tokens, a call's value. The
jobs that use a piece of work divide its seconds twice: among all of them, and among those of each cell, as if no other
cell had run.
"""

import time
from collections import defaultdict
from collections.abc import Hashable, Iterable, Iterator, Mapping
from contextlib import contextmanager
from dataclasses import dataclass, field
from typing import Any, NamedTuple

import torch

EVERYONE = object()


class Cost(NamedTuple):
    seconds: float  # with shared work divided among all its users
    solo_seconds: float  # with shared work divided only among the users in one cell


class Use(NamedTuple):
    work: Hashable
    tokens: int = 1  # for a generation: the most that this user needs of it


@dataclass
class _Account:
    """The jobs that share the bill for one piece of work."""

    unpaid: list[int] = field(default_factory=list)  # the tokens of each use that has yet to be paid for
    most_tokens: int = 0
    paid_seconds: float = 0.0


@dataclass
class _Expense:
    seconds: float = 0.0
    tokens: int = 1  # for a generation: how many it has produced
    accounts: defaultdict[Hashable, _Account] = field(default_factory=lambda: defaultdict(_Account))

    def pay(self, name: Hashable, tokens: int) -> float:
        """An account owes for as much of the work as any of its jobs needed. They pay in proportion to their needs."""
        account = self.accounts[name]
        owed = self.seconds * self._fraction(account.most_tokens) - account.paid_seconds
        share = owed * self._fraction(tokens) / sum(self._fraction(unpaid) for unpaid in account.unpaid)
        account.unpaid.remove(tokens)
        account.paid_seconds += share
        return share

    def _fraction(self, tokens: int) -> float:
        return min(1.0, tokens / self.tokens)


class Ledger:
    def __init__(self, device: torch.device) -> None:
        self._device = device
        self._expenses: dict[Hashable, _Expense] = {}
        self._timings: list[tuple[Any, Any, Mapping[Hashable, float]]] = []  # start, end, and the sizes of the work

    @contextmanager
    def timing(self, sizes: Mapping[Hashable, float]) -> Iterator[None]:
        """Divide the block's device time among pieces of work, by their sizes. This does not wait for the device."""
        start = self._now()
        try:
            yield
        finally:
            self._timings.append((start, self._now(), sizes))

    def note(self, cell: Hashable, use: Use) -> None:
        """Say that one job of `cell` needs a piece of work, and will pay for it."""
        expense = self._expenses.setdefault(use.work, _Expense())
        for name in (EVERYONE, cell):
            account = expense.accounts[name]
            account.unpaid.append(use.tokens)
            account.most_tokens = max(account.most_tokens, use.tokens)

    def note_length(self, generation: Hashable, tokens: int) -> None:
        self._expenses[generation].tokens = max(1, tokens)

    def settle(self, cell: Hashable, uses: Iterable[Use]) -> Cost:
        """One job's bill."""
        seconds = solo_seconds = 0.0
        for work, tokens in uses:
            seconds += self._expenses[work].pay(EVERYONE, tokens)
            solo_seconds += self._expenses[work].pay(cell, tokens)
        return Cost(seconds, solo_seconds)

    def forget(self, works: Iterable[Hashable]) -> None:
        for work in works:
            if work in self._expenses and not self._expenses[work].accounts[EVERYONE].unpaid:
                del self._expenses[work]

    def book(self) -> None:
        """Turn the timings so far into seconds. This waits for the device."""
        for start, end, sizes in self._timings:
            seconds_per_size = self._elapsed(start, end) / sum(sizes.values())
            for work, size in sizes.items():
                if work in self._expenses:
                    self._expenses[work].seconds += seconds_per_size * size
        self._timings = []

    def _now(self) -> Any:
        if self._device.type != "cuda":
            return time.perf_counter()
        event = torch.cuda.Event(enable_timing=True)
        event.record(torch.cuda.current_stream(self._device))
        return event

    def _elapsed(self, start: Any, end: Any) -> float:
        if self._device.type != "cuda":
            return end - start
        end.synchronize()
        return start.elapsed_time(end) / 1000
