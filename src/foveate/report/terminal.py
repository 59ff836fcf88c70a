"""The tables in a terminal. A table too wide for it is printed in pieces, so that no figure is cut."""

from rich import box
from rich.console import Console
from rich.table import Table as RichTable
from rich.text import Text

from foveate.report.markup import printable
from foveate.report.metrics import CAPTION_METRICS, metric
from foveate.report.results import Result, names
from foveate.report.tables import Entry, Table

STYLES = {"good": "green", "bad": "red", "warn": "yellow", "": ""}
NAME_WIDTH = 16  # characters always left for a row's name, which wraps


class Terminal:
    def __init__(self) -> None:
        self.console = Console(highlight=False)
        self.console.width = max(self.console.width, 48)
        self.said: set[str] = set()

    def text(self, text: str, style: str = "") -> Text:
        encoding = self.console.encoding
        if not encoding.startswith("utf"):
            text = text.translate(str.maketrans("↑↓†", "+-*"))
        return Text(printable(text).encode(encoding, "replace").decode(encoding), style)

    def say(self, text: str, style: str = "") -> None:
        """Print a line, unless it was printed before. The terminal wraps it, so that it can be searched when piped."""
        if text and text not in self.said:
            self.said.add(text)
            self.console.print(self.text(text, style), soft_wrap=True)

    def entry(self, entry: Entry) -> Text:
        style = STYLES[entry.tone]
        lines = [self.text(entry.text, style), *(self.text(line, style or "dim") for line in entry.details)]
        return Text("\n").join(lines)

    def table(self, table: Table) -> None:
        self.console.print()
        self.console.print(self.text(table.title, "bold"))
        for piece in table.within(self.console.width - NAME_WIDTH):
            grid = RichTable(box=box.SIMPLE_HEAD, show_edge=False, pad_edge=False, padding=(0, 0, 0, 1))
            room = self.console.width - sum(width + 2 for width in piece.widths())
            grid.add_column(self.text(", ".join(piece.keys)), overflow="fold", max_width=room)
            for column, width in zip(piece.columns, piece.widths(), strict=True):
                grid.add_column(self.text(column), justify="right", width=width)
            for keys, entries in piece.rows:
                grid.add_row(self.text(" ".join(filter(None, keys))), *map(self.entry, entries))
            self.console.print(grid)
        for note in table.notes:
            self.say(note, "dim")


def print_tables(tables: list[Table], results: list[Result], note: str) -> None:
    terminal = Terminal()
    paper = any(table.kind == "paper" for table in tables)
    for table in tables:
        judged = any(entry.tone in ("good", "bad") for _, entries in table.rows for entry in entries)
        if table.kind != "details" and (table.kind != "published" or paper or judged):
            terminal.table(table)
    captions = [result for result in results if set(CAPTION_METRICS) <= result.estimates.keys()]
    if captions and not captions[0].settings:  # scored files, in the form that papers quote
        terminal.console.print()
        terminal.say(" / ".join(metric(name).title for name in CAPTION_METRICS), "bold")
        for result, name in names(captions).items():
            figures = " / ".join(metric(each).show(result.estimates[each].value) for each in CAPTION_METRICS)
            terminal.say(f"{figures} for {name} {result.mark and f'({result.mark})'}".strip())
    if note:
        terminal.console.print()
        terminal.say(note, "italic")
