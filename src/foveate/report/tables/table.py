"""A table, whatever the format."""

from collections.abc import Callable, Iterable
from dataclasses import dataclass, field, replace
from itertools import groupby
from typing import NamedTuple

from foveate.report.metrics import metric
from foveate.report.statistics import Estimate

TONES = {"better": "good", "consistent": "good", "worse": "bad", "differs": "bad"}
COLUMN_GAP = 2


class TableEntry(NamedTuple):
    text: str
    details: tuple[str, ...] = ()  # in smaller print
    tone: str = ""  # good, bad or warn
    best: bool = False
    mark: str = ""  # a superscript, which a note explains
    spread: str = ""  # the standard deviation over seeds

    @property
    def line(self) -> str:
        """All of it on one line."""
        details = (f" {detail}" if detail[0] in "[(" else f", {detail}" for detail in self.details)
        return "".join([self.text, self.plus_minus, self.mark, *details])

    @property
    def plus_minus(self) -> str:
        return f"±{self.spread}" if self.spread else ""


BLANK = TableEntry("–")


class Column(NamedTuple):
    title: str
    group: str = ""  # the heading above neighbouring columns

    @property
    def full_title(self) -> str:
        return f"{self.group} {self.title}".strip()


class TableRow(NamedTuple):
    keys: tuple[str, ...]  # what names the row
    entries: list[TableEntry]
    block: str = ""  # the heading above neighbouring rows


@dataclass
class Table:
    kind: str  # main, efficiency, paper, differences, intervals, published, samples or details
    title: str
    keys: list[str]  # the headings of the columns that name a row
    columns: list[Column]
    rows: list[TableRow]
    notes: list[str] = field(default_factory=list)  # what a reader cannot do without
    fine_print: list[str] = field(default_factory=list)  # left out of the terminal
    advice: str = ""  # to whoever ran it, so no part of a paper's caption
    label: str = ""  # for LaTeX

    @property
    def caption(self) -> list[str]:
        return [*self.fine_print, *self.notes]

    def groups(self) -> list[tuple[str, list[int]]]:
        """Each group's heading, and the numbers of its columns."""
        numbers = range(len(self.columns))
        return [(group, list(its)) for group, its in groupby(numbers, lambda number: self.columns[number].group)]

    def blocks(self) -> list[tuple[str, list[TableRow]]]:
        return [(block, list(rows)) for block, rows in groupby(self.rows, lambda row: row.block)]

    def widths(self, text: Callable[[TableEntry], str] = lambda entry: entry.line) -> list[int]:
        """Of each column, in characters. A group's last column is widened if its heading needs it."""
        widths = [
            max([len(column.title), *(len(text(row.entries[number])) for row in self.rows)])
            for number, column in enumerate(self.columns)
        ]
        for group, numbers in self.groups():
            span = sum(widths[number] + COLUMN_GAP for number in numbers) - COLUMN_GAP
            widths[numbers[-1]] += max(0, len(group) - span)
        return widths

    def within(self, room: int, text: Callable[[TableEntry], str] = lambda entry: entry.line) -> list["Table"]:
        """The table in pieces whose columns take at most `room` characters. Groups stay whole if they can."""
        widths = [width + COLUMN_GAP for width in self.widths(text)]
        units: list[list[int]] = []
        for group, numbers in self.groups():
            fits = group and sum(widths[number] for number in numbers) <= room
            units += [numbers] if fits else [[number] for number in numbers]
        pieces: list[list[int]] = [[]]
        for unit in units:
            if pieces[-1] and sum(widths[number] for number in pieces[-1] + unit) > room:
                pieces.append([])
            pieces[-1] += unit
        return [self.with_columns(piece) for piece in pieces]

    def with_columns(self, numbers: list[int]) -> "Table":
        rows = [row._replace(entries=[row.entries[number] for number in numbers]) for row in self.rows]
        if len(numbers) < len(self.columns):
            rows = [row for row in rows if any(entry != BLANK for entry in row.entries)]
        return replace(self, columns=[self.columns[number] for number in numbers], rows=rows)


class Position(NamedTuple):
    block: str
    keys: tuple[str, ...]
    column: Column


def pivot(kind: str, title: str, keys: list[str], entries: dict[Position, TableEntry]) -> Table:
    """A table of these entries. Blocks, rows and columns come in the order of their first entry."""
    columns = _kept_together((position.column for position in entries), lambda column: column.group)
    names = _kept_together(((position.block, position.keys) for position in entries), lambda name: name[0])
    rows = [
        TableRow(row_keys, [entries.get(Position(block, row_keys, column), BLANK) for column in columns], block)
        for block, row_keys in names
    ]
    return Table(kind, title, keys, columns, rows)


def _kept_together(items: Iterable, heading: Callable) -> list:
    distinct = list(dict.fromkeys(items))
    headings = list(dict.fromkeys(map(heading, distinct)))
    return sorted(distinct, key=lambda item: headings.index(heading(item)))


def interval_text(name: str, estimate: Estimate, signed: bool = False) -> str:
    if estimate.low is None or estimate.high is None:
        return ""
    show = metric(name).show_change if signed else metric(name).show
    return f"[{show(estimate.low)}, {show(estimate.high)}]"


def figure_entry(text: str, interval: str, incomplete: str) -> TableEntry:
    return TableEntry(text, tuple(filter(None, (interval, incomplete))), "warn" if incomplete else "")


def counted(number: int, noun: str) -> str:
    return f"{number:,} {noun}" if number == 1 else f"{number:,} {noun}s"


def listed(names: Iterable[str]) -> str:
    """The distinct names, as in "a, b and c"."""
    *others, last = dict.fromkeys(names)
    return f"{', '.join(others)} and {last}" if others else last
