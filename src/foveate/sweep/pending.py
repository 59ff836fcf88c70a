"""What the store lacks, and what came of trying."""

from collections.abc import Sequence
from typing import NamedTuple

from foveate.sweep.plan import Cell, Item
from foveate.sweep.store import Store

Failures = dict[str, str]  # by "cell key/sample key", or by its label for a whole cell


class Todo(NamedTuple):
    cell: Cell
    item: Item

    @property
    def key(self) -> str:
        return f"{self.cell.key}/{self.item.key}"


def pending(cells: Sequence[Cell], store: Store) -> list[Todo]:
    """Each missing record once, however many cells and samples it serves."""
    known: dict[str, set[str]] = {}
    todo = []
    for cell in cells:
        if cell.key and not cell.error:
            if cell.key not in known:
                known[cell.key] = store.keys(cell.key)
            for item in cell.items:
                if item.key not in known[cell.key]:
                    known[cell.key].add(item.key)
                    todo.append(Todo(cell, item))
    return todo


def untimed(cells: Sequence[Cell], store: Store) -> list[Cell]:
    """The cells whose latency is asked for and has not been measured."""
    asked = [cell for cell in cells if cell.config["latency"] and cell.key and cell.items and not cell.error]
    return [cell for cell in asked if cell.latency_key not in store.keys(cell.key)]
