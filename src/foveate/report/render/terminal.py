"""The main table in a terminal, and whichever others still fit on the screen. No figure is ever cut."""

import textwrap
from collections import Counter

from rich.console import Console
from rich.text import Text

from foveate.report.published import NOT_COMPARABLE
from foveate.report.render.markup import printable
from foveate.report.tables import Tables
from foveate.report.tables.table import COLUMN_GAP, Table, TableEntry

STYLES = {"good": "green", "bad": "red", "warn": "yellow", "": ""}
ASCII = str.maketrans("↑↓†‡–─±", "^v+!--~")
NARROWEST = 48
NAME_WIDTH = 24  # characters that a row's name may claim before the table is cut into pieces; a longer one wraps
MOST_TROUBLES = 4
RESERVED_LINES = 4  # for the command, the list of files and the next prompt
SAID_ELSEWHERE = ("p", "Holm p", "Unparsed", "Failed", "Inactive")  # columns that the verdicts and alerts sum up
GAP = " " * COLUMN_GAP


def print_tables(tables: Tables) -> None:
    screen = Screen()
    by_kind = {table.kind: table for table in tables.evidence}
    lines = screen.table(tables.main) + screen.notes(tables.main.notes)

    alerts = by_kind["samples"].notes if "samples" in by_kind else []
    if len(alerts) > MOST_TROUBLES:
        alerts = [*alerts[:MOST_TROUBLES], f"{len(alerts) - MOST_TROUBLES} more such notes are in table.md."]
    closing = screen.notes(alerts, "yellow")
    if "published" in by_kind:
        closing += screen.notes(_published_verdicts(by_kind["published"], always=bool(tables.paper)))

    for table in (_brief(by_kind[kind]) for kind in ("differences", "samples", "intervals") if kind in by_kind):
        extra = screen.table(table)
        says_something = table.kind != "samples" or len(table.columns) > 1  # more than the heading's counts
        if says_something and len(screen.pieces(table)) == 1 and screen.fits([*lines, *extra, *closing]):
            lines += extra
    screen.print([*lines, *closing])


def _brief(table: Table) -> Table:
    return table.with_columns([at for at, column in enumerate(table.columns) if column.title not in SAID_ELSEWHERE])


def _published_verdicts(table: Table, always: bool) -> list[str]:
    verdicts = Counter(row.entries[-1].text for row in table.rows)
    if not always and set(verdicts) == {NOT_COMPARABLE}:
        return []
    counts = ", ".join(f"{count} {verdict}" for verdict, count in verdicts.items())
    return [f"Against the published figures: {counts}. They stand beside ours in table.md."]


class Screen:
    def __init__(self) -> None:
        self._console = Console(highlight=False)
        self._width = max(self._console.width, NARROWEST)

    def fits(self, lines: list[Text]) -> bool:
        height = sum(1 + max(line.cell_len - 1, 0) // self._width for line in lines)
        return height + RESERVED_LINES <= self._console.height

    def print(self, lines: list[Text]) -> None:
        """The terminal wraps long notes itself, so that they can be searched when piped."""
        encoding = self._console.encoding
        for line in lines:
            if not encoding.startswith("utf"):
                line.plain = line.plain.translate(ASCII).encode(encoding, "replace").decode(encoding)
            line.rstrip()
            self._console.print(line, soft_wrap=True)

    def notes(self, notes: list[str], style: str = "dim") -> list[Text]:
        return [Text(printable(note), style) for note in notes]

    def pieces(self, table: Table) -> list[Table]:
        """More than one if the table is too wide for the screen."""
        names = _aligned([tuple(table.keys), *(row.keys for row in table.rows)], self._width)
        name_width = min(max(map(len, names.values())), NAME_WIDTH * len(table.keys))
        marked = any(entry.mark for row in table.rows for entry in row.entries)
        return table.within(self._width - name_width - (len(table.columns) if marked else 0))

    def table(self, table: Table) -> list[Text]:
        lines = [Text(), Text(printable(table.title), "bold")]
        for piece in self.pieces(table):
            lines += self._piece(piece)
        return lines

    def _piece(self, table: Table) -> list[Text]:
        marked = any(entry.mark for row in table.rows for entry in row.entries)
        widths = table.widths(lambda entry: _entry(entry, marked).plain)
        room = max(self._width - sum(width + COLUMN_GAP for width in widths), 8)
        names = _aligned([tuple(table.keys), *(row.keys for row in table.rows)], room)
        name_width = min(max(map(len, names.values())), room)

        def line(name: str, cells: list[Text]) -> list[Text]:
            first, *rest = textwrap.wrap(name, name_width) or [""]
            for cell, width in zip(cells, widths, strict=True):
                cell.align("right", width)
            return [Text(GAP).join([Text(first.ljust(name_width)), *cells]), *map(Text, rest)]

        lines = []
        if any(column.group for column in table.columns):
            spans = [" " * name_width]
            for group, numbers in table.groups():
                span = sum(widths[number] + COLUMN_GAP for number in numbers) - COLUMN_GAP
                title = printable(group)
                spans.append(f" {title} ".center(span, "─") if len(title) + 4 <= span else title.center(span))
            lines.append(Text(GAP.join(spans)))
        lines += line(names[tuple(table.keys)], [Text(printable(column.title)) for column in table.columns])
        for heading in lines:
            heading.stylize("bold")
        for block, rows in table.blocks():
            if block:
                lines.append(Text(printable(block), "italic cyan"))
            for row in rows:
                lines += line(names[row.keys], [_entry(entry, marked) for entry in row.entries])
        return lines


def _aligned(rows: list[tuple[str, ...]], room: int) -> dict[tuple[str, ...], str]:
    """Each row's name on one line, in columns if there is room for them."""
    texts = [[printable(key) for key in keys] for keys in rows]
    widths = [max(map(len, column)) for column in zip(*texts, strict=True)]
    if sum(widths) + COLUMN_GAP * (len(widths) - 1) > room:
        widths = [0] * len(widths)
    return {keys: GAP.join(map(str.ljust, text, widths)).rstrip() for keys, text in zip(rows, texts, strict=True)}


def _entry(entry: TableEntry, marked: bool) -> Text:
    """In a table with marks, every figure leaves room for one, so that the digits line up."""
    padding = " " if marked and not entry.mark else ""
    style = f"bold {STYLES[entry.tone]}" if entry.best else STYLES[entry.tone]
    return Text.assemble((printable(entry.line), style.strip()), padding)
