"""A dry run: what would be done, without loading a model or downloading anything."""

from collections.abc import Sequence
from pathlib import Path

from rich.console import Console
from rich.table import Table
from rich.text import Text

from foveate.config import Label
from foveate.sweep.plan import Cell, Planner
from foveate.sweep.settings import Config
from foveate.sweep.store import Store


def preview(configs: Sequence[Config]) -> bool:
    """Print the plan. Returns whether everything in it could run."""
    cells = Planner(download=False).plan(configs)
    store = Store(Path(configs[0]["store"]))
    table = Table(*Label._fields, "stored", "state", box=None, pad_edge=False)
    for cell in cells:
        table.add_row(*map(Text, (*cell.label, *_progress(cell, store))))
    console = Console(markup=False, highlight=False, emoji=False, width=1000)
    console.print(table)
    console.print(f"{len(cells)} cell{'s' * (len(cells) > 1)} in {configs[0]['dtype']} on {configs[0]['device']}")
    for download in dict.fromkeys(download for cell in cells for download in cell.downloads):
        console.print(f"to download: {download}")
    problems = dict.fromkeys(filter(None, map(_problem, cells)))
    for problem in problems:
        console.print(f"would fail: {problem}")
    return not problems


def _problem(cell: Cell) -> str | None:
    if cell.unreadable and not cell.error:
        return f"{len(cell.unreadable)} samples of {cell.label.dataset}, the first with: {cell.unreadable[0][1]}"
    return cell.error


def _progress(cell: Cell, store: Store) -> tuple[str, str]:
    keys = store.keys(cell.key) if cell.key else set()
    stored = sum(item.key in keys for item in cell.items)
    waiting = "needs a download" if cell.downloads else "to run" if stored < len(cell.samples) else "done"
    return f"{stored}/{len(cell.samples) or '?'}", "would fail" if _problem(cell) else waiting
