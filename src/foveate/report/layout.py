"""The user's choice of the main table's columns, and of the order of its rows."""

from collections.abc import Sequence
from typing import NamedTuple

from foveate.errors import InputError
from foveate.report.metrics import Measure
from foveate.report.places import DEFAULT_REFERENCES, Contender, Described, Place, find_places, rows_named


class ChosenColumn(NamedTuple):
    """Written METRIC, DATASET/METRIC or DATASET/SPLIT/METRIC."""

    text: str
    dataset: str  # empty for every one that has the metric
    measure: Measure

    @classmethod
    def parse(cls, text: str) -> "ChosenColumn":
        where, _, name = text.rpartition("/")
        dataset, _, split = where.partition("/")
        return cls(text, dataset, Measure(name, split))

    def applies_to(self, cell: Described, place: Place) -> bool:
        return self.dataset.lower() in ("", cell.label.dataset.lower(), place.benchmark.lower())


def ordered_rows(contenders: Sequence[Contender], rows: Sequence[str]) -> list[Contender]:
    """Those that `rows` names come first. The others follow as they were run, with the baseline at their head."""
    usual = sorted(contenders, key=lambda contender: contender.method not in DEFAULT_REFERENCES)
    return list(dict.fromkeys([*rows_named(contenders, rows, "rows"), *usual]))


def check_layout(cells: Sequence[Described], columns: Sequence[str], rows: Sequence[str]) -> None:
    """Raise InputError for whatever can be seen to be wrong before anything is scored."""
    places = find_places(cells)
    rows_named([place.contender for place in places], rows, "rows")
    for column in map(ChosenColumn.parse, columns):
        if not any(map(column.applies_to, cells, places)):
            datasets = ", ".join(dict.fromkeys(cell.label.dataset for cell in cells))
            raise InputError(f"columns: {column.text} does not start with one of the datasets: {datasets}")
