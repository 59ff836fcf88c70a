"""The tables as Markdown. Whatever a user or a model wrote stays text."""

import re
from collections.abc import Iterable

from foveate.report.tables.table import Table, TableEntry


def printable(text: str) -> str:
    """One line without control characters."""
    return "".join(each if each.isprintable() else "\ufffd" for each in " ".join(text.split()))


def escape_markdown(text: str) -> str:
    # Brackets and underscores inside words mean nothing alone; left bare, they keep the source readable.
    text = re.sub(r"[\\`*|$~#]|(?<=\])[(:]|(?<![^\W_])_|_(?![^\W_])", r"\\\g<0>", printable(text))
    return text.replace("&", "&amp;").replace("<", "&lt;").replace(">", "&gt;")


def markdown_file(tables: list[Table], title: str) -> str:
    return "\n\n".join([f"# {escape_markdown(title)}", *map(as_markdown, tables)]) + "\n"


def as_markdown(table: Table) -> str:
    titles = [*table.keys, *(column.full_title for column in table.columns)]
    lines = [_line(map(escape_markdown, titles)), _line(["---"] * len(table.keys) + ["---:"] * len(table.columns))]
    for block, rows in table.blocks():
        if block:
            lines.append(_line([f"*{escape_markdown(block)}*", *[""] * (len(titles) - 1)]))
        lines += [_line([*map(escape_markdown, row.keys), *map(_entry, row.entries)]) for row in rows]
    parts = [f"## {escape_markdown(table.title)}", "\n".join(lines), " ".join(map(escape_markdown, table.fine_print))]
    return "\n\n".join(filter(None, [*parts, *map(escape_markdown, [*table.notes, table.advice])]))


def _line(cells: Iterable[str]) -> str:
    return f"| {' | '.join(cells)} |"


def _entry(entry: TableEntry) -> str:
    if entry.best:
        return f"**{escape_markdown(entry.text)}**{escape_markdown(entry.plus_minus + entry.mark)}"
    return escape_markdown(entry.line)
