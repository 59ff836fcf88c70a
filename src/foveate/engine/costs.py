"""Who pays for which second of device time.

Work is named by what it makes: an image's features, a prefix, a prompt, a generation's tokens, a call's value. The
jobs that use a piece of work divide its seconds twice: among all of them, and among those of each cell, as if no other
cell had run. Decode steps would have been other steps then, so `solo` prices them anew.
"""

from collections import defaultdict
from collections.abc import Hashable, Iterable, Iterator, Mapping, Sequence
from contextlib import AbstractContextManager, contextmanager
from dataclasses import dataclass, field
from typing import NamedTuple

import numpy as np
import torch
from numpy.typing import NDArray

from foveate.engine.clock import Span, dividing
from foveate.engine.generations import Generation
from foveate.engine.solo import Prices, Timetable

EVERYONE = object()
PROBE_SPACING = 1.6  # each probe comes after this many times as many steps as the last


class Cost(NamedTuple):
    seconds: float  # with shared work divided among all its users
    solo_seconds: float  # in a run of the job's cell alone


class Use(NamedTuple):
    work: Hashable
    tokens: int = 1  # for a generation: the most that this user needs of it


class Capacity(NamedTuple):
    """What a decode step can hold."""

    rows: int
    keys: int


class _Tally(NamedTuple):
    """The measures of a piece of work, which are kept as an array."""

    seconds: float = 0.0  # its share of the run's time
    kept_seconds: float = 0.0  # the part of that share which a run of its cell alone would spend too
    prefills: float = 0.0  # its share of the forward passes that read prompts
    # Sums over decode steps:
    own_seconds: float = 0.0  # of the work that no other rows needed
    cell_steps: float = 0.0  # its rows, as a share of its cell's
    rows: float = 0.0
    keys: float = 0.0  # with each prefix divided among its readers in one cell
    room: float = 0.0  # the share of a step's capacity


def _nothing() -> NDArray:
    return np.array(_Tally())


@dataclass
class _Account:
    """The jobs that share the bill for one piece of work."""

    unpaid: list[int] = field(default_factory=list)  # the tokens of each use that has yet to be paid for
    most_tokens: int = 0
    paid: NDArray = field(default_factory=_nothing)


@dataclass
class _Expense:
    cell: Hashable  # the first that asked for it
    tally: NDArray = field(default_factory=_nothing)
    accounts: defaultdict[Hashable, _Account] = field(default_factory=lambda: defaultdict(_Account))
    was_done: bool = False
    # For a generation:
    tokens: int = 1  # how many it has produced
    steps: int = 0
    later_seconds: float = 0.0  # of its steps after the first

    def pay(self, name: Hashable, tokens: int) -> NDArray:
        """An account owes for as much of the work as any of its jobs needed. They pay in proportion to their needs."""
        account = self.accounts[name]
        owed = self.tally * self.fraction(account.most_tokens) - account.paid
        share = owed * self.fraction(tokens) / sum(self.fraction(unpaid) for unpaid in account.unpaid)
        account.unpaid.remove(tokens)
        account.paid += share
        return share

    def fraction(self, tokens: int) -> float:
        return min(1.0, tokens / self.tokens)


@dataclass
class _Cell:
    own_prices: Prices = field(default_factory=lambda: Prices(1))  # of the work that only its rows need
    timetable: Timetable = field(default_factory=Timetable)
    unpaid_uses: int = 0
    unpaid_steps: float = 0.0  # those of its timetable, whose fixed part the open jobs share


class Ledger:
    def __init__(self, device: torch.device) -> None:
        self._device = device
        self._expenses: dict[Hashable, _Expense] = {}
        self._cells: dict[Hashable, _Cell] = defaultdict(_Cell)
        self._spans: list[tuple[Span, int]] = []  # not yet booked, each with its number of prefills
        self._prices = Prices(2)  # of what all rows need alike, by rows and keys
        self._steps = 0
        self._probes = 0
        self._next_probe = 1

    def note(self, cell: Hashable, use: Use) -> None:
        """Say that one job of `cell` needs a piece of work, and will pay for it."""
        self._cells[cell].unpaid_uses += 1
        if use.work not in self._expenses:
            self._expenses[use.work] = _Expense(cell)
        for name in (EVERYONE, cell):
            account = self._expenses[use.work].accounts[name]
            account.unpaid.append(use.tokens)
            account.most_tokens = max(account.most_tokens, use.tokens)

    def note_length(self, generation: Hashable, tokens: int) -> None:
        self._expenses[generation].tokens = max(1, tokens)

    def forget(self, works: Iterable[Hashable]) -> None:
        for work in works:
            if work in self._expenses and not self._expenses[work].accounts[EVERYONE].unpaid:
                del self._expenses[work]

    @contextmanager
    def timing(self, sizes: Mapping[Hashable, float], prefills: int = 0) -> Iterator[None]:
        """Divide the block's device time among pieces of work, by their sizes. This does not wait for the device."""
        span = Span(self._device, sizes)
        try:
            with self._dividing(span):
                yield
        finally:
            span.stop()
            self._spans.append((span, prefills))

    def book(self) -> None:
        """Turn the timings so far into seconds. This waits for the device."""
        for span, prefills in self._spans:
            common, own = _split(span)
            for work, share in _shares(1, span.sizes).items():
                if work in self._expenses:
                    expense = self._expenses[work]
                    # A prompt is read again for each cell that is admitted later, but alone a cell reads it once.
                    kept = 0 if expense.was_done else share
                    expense.tally += _Tally(share * common, kept * common, kept * prefills)
                    expense.was_done = True
            for work, seconds in own.items():
                if work in self._expenses:
                    self._expenses[work].tally += _Tally(seconds, seconds)
        self._spans = []

    def next_to_step(self, running: Sequence[Generation]) -> Sequence[Generation]:
        """All of them, but for rare probes: a step of one generation or of one cell shows what smaller steps cost."""
        if self._steps < self._next_probe or len(self._cells) < 2:
            return running
        self._probes += 1
        self._next_probe = int(PROBE_SPACING * self._steps) + 2
        smallest = min(running, key=lambda generation: generation.rows)
        if self._probes % 2:
            return [smallest]
        return [generation for generation in running if self._cell_of(generation) == self._cell_of(smallest)]

    @contextmanager
    def stepping(self, generations: Sequence[Generation], capacity: Capacity) -> Iterator[None]:
        """Time a decode step, and book it. The step has waited for the device by then."""
        rows = np.array([len(generation.branches) * len(generation.contexts) for generation in generations])
        expenses = [self._expenses.get(generation) or _Expense(None) for generation in generations]
        have_begun = [bool(generation.branches[0].steps) for generation in generations]
        span = Span(self._device, {})
        with self._dividing(span):
            yield
        span.stop()
        self.book()

        common, own_by_work = _split(span)
        own = np.array([own_by_work.get(generation, 0.0) for generation in generations])
        seconds = common * rows / rows.sum() + own
        tallies = np.zeros((len(generations), len(_Tally._fields)))
        tallies[:, :2] = seconds[:, None]
        if len(self._cells) > 1:
            numbers: dict[Hashable, int] = {}
            cells = np.array([numbers.setdefault(expense.cell, len(numbers)) for expense in expenses])
            all_keys, keys = _keys_read(generations, cells.tolist())
            cell_rows, cell_seconds = np.bincount(cells, rows), np.bincount(cells, own)
            self._prices.observe([rows.sum(), all_keys], common)
            for cell, number in numbers.items():
                self._cells[cell].own_prices.observe([cell_rows[number]], cell_seconds[number])
            room = np.maximum(rows / capacity.rows, keys / max(1, capacity.keys)).clip(max=1)
            none = np.zeros_like(seconds)
            tallies = np.column_stack([seconds, none, none, own, rows / cell_rows[cells], rows, keys, room])

        self._steps += 1
        for expense, tally, later_seconds in zip(expenses, tallies, (seconds * have_begun).tolist(), strict=True):
            expense.tally += tally
            expense.later_seconds += later_seconds
            expense.steps += 1

    def later_seconds(self, generation: Generation) -> float:
        """What its steps after the first have cost."""
        return self._expenses[generation].later_seconds

    def settle(self, cell: Hashable, uses: Mapping[Use, int]) -> Cost:
        """One job's bill. Each use comes with its round: the job waited for one round before it asked for the next."""
        in_sweep, alone = _nothing(), _nothing()
        first_prefills = 0.0
        steps_by_round: dict[int, float] = defaultdict(float)
        for (work, tokens), round_ in uses.items():
            expense = self._expenses[work]
            in_sweep += expense.pay(EVERYONE, tokens)
            paid = expense.pay(cell, tokens)
            alone += paid
            first_prefills += _Tally(*paid.tolist()).prefills if round_ == 1 else 0
            steps_by_round[round_] = max(steps_by_round[round_], expense.steps * expense.fraction(tokens))
        tally = _Tally(*alone.tolist())
        solo_seconds = tally.seconds
        if uses and len(self._cells) > 1:
            share = len(uses) / self._cells[cell].unpaid_uses
            steps = sum(steps_by_round.values())
            solo_seconds = tally.kept_seconds + self._steps_alone(self._cells[cell], tally, steps, share)
            if self._cells[cell].timetable.all_begin_at_once:  # then they share the prefills in its timetable
                solo_seconds -= min(tally.kept_seconds, first_prefills * float(self._prices.fitted[0]))
        self._cells[cell].unpaid_uses -= len(uses)
        return Cost(_Tally(*in_sweep.tolist()).seconds, solo_seconds)

    def _steps_alone(self, cell: _Cell, tally: _Tally, steps: float, share: float) -> float:
        """The seconds of a job's decode steps in a run of its cell, with its `share` of their fixed parts."""
        if steps:
            cell.unpaid_steps += cell.timetable.add(steps, tally.room / steps)
        paid_steps = share * cell.unpaid_steps
        cell.unpaid_steps -= paid_steps
        per_step, per_row, per_key = self._prices.fitted.tolist()
        own_per_step, _ = cell.own_prices.fitted.tolist()
        own = max(0.0, tally.own_seconds - own_per_step * tally.cell_steps)
        return own + per_row * tally.rows + per_key * tally.keys + (per_step + own_per_step) * paid_steps

    def _cell_of(self, generation: Generation) -> Hashable:
        expense = self._expenses.get(generation)
        return expense.cell if expense else None

    def _dividing(self, span: Span) -> AbstractContextManager[None]:
        """A cell that runs alone pays for everything, so its hooks need no timing."""
        return dividing(span if len(self._cells) > 1 else None)


def _keys_read(generations: Sequence[Generation], cells: Sequence[int]) -> tuple[float, NDArray]:
    """The keys that a step reads, and each generation's share of those that a step of its cell alone would read."""
    prefixes: dict[Hashable, int] = {}  # their lengths
    readers = defaultdict(list)
    keys = [0.0] * len(generations)
    for index, generation in enumerate(generations):
        for context in generation.contexts:
            prefix = context.prefix_key
            if prefix not in prefixes:
                prefixes[prefix] = context.shared_prefix
            keys[index] += context.length - prefixes[prefix] + len(generation.branches[0].steps)
            readers[cells[index], prefix].append(index)
    all_keys = sum(keys) + sum(prefixes.values())
    for (_, prefix), indices in readers.items():
        for index in indices:
            keys[index] += prefixes[prefix] / len(indices)
    return all_keys, np.array(keys)


def _split(span: Span) -> tuple[float, dict[Hashable, float]]:
    """The seconds that all of a span's work needed, and those that each piece needed for itself."""
    by_sizes: dict[int, float] = defaultdict(float)  # a group's hooks all name the same sizes
    for part in span.parts:
        by_sizes[id(part.sizes)] += part.seconds()
    own: dict[Hashable, float] = defaultdict(float)
    for sizes in {id(part.sizes): part.sizes for part in span.parts}.values():
        for work, seconds in _shares(by_sizes[id(sizes)], sizes).items():
            own[work] += seconds
    return span.seconds() - sum(own.values()), own


def _shares(seconds: float, sizes: Mapping[Hashable, float]) -> dict[Hashable, float]:
    total = sum(sizes.values())
    return {work: seconds * size / total for work, size in sizes.items()}
