"""Tells the user why stored results are not used, or what was accepted with `reuse=any`."""

import logging
from collections import Counter
from collections.abc import Sequence
from dataclasses import replace

from foveate.config.settings import CellSpec, Run
from foveate.plan.cell import Cell, Work
from foveate.plan.planner import Planner
from foveate.store.formats.v1 import as_released
from foveate.store.store import Store, StoredCell

MOST_REASONS = 4

log = logging.getLogger(__name__)


def with_released_samples(run: Run, planner: Planner) -> Run:
    """With `reuse=any`, read a dataset as release 0.1.0 did if the store holds more answers for that reading.

    All cells on one dataset get the same reading, so that they stay comparable.
    """
    if run.settings.reuse != "any" or not any(planner.store.is_v1(stored.key) for stored in planner.stored_cells):
        return run
    specs = list(run.cells)
    for dataset in {repr(spec.dataset): spec.dataset for spec in specs}.values():
        present = {index: spec for index, spec in enumerate(specs) if spec.dataset == dataset}
        released = {index: spec.changed(dataset=as_released(spec.config["dataset"])) for index, spec in present.items()}
        if _count_stored(list(released.values()), planner) > _count_stored(list(present.values()), planner):
            log.warning("reading dataset %s as foveate 0.1.0 did, since the stored answers are for that", dataset.name)
            specs = [released.get(index, spec) for index, spec in enumerate(specs)]
    return replace(run, cells=specs)


def why_regenerated(work: Work, planner: Planner) -> list[str]:
    """One line for each reason why cells are generated although the store has answers to the same request."""
    reasons: dict[str, list[Cell]] = {}
    for cell in dict.fromkeys(todo.cell for todo in work.todo):
        earlier = _earlier_results(cell, planner)
        if earlier:
            reasons.setdefault(_reason(cell, earlier, planner), []).append(cell)
    return [f"generating {name_cells(cells)} again: {reason}" for reason, cells in reasons.items()]


def reuse_remark(cells: Sequence[Cell], store: Store) -> str:
    """What a report says when some of its answers come from other code, versions or devices."""
    counts: Counter[str] = Counter()
    differences: dict[str, None] = {}
    for cell in cells:
        if not cell.borrowed:
            continue
        used = Counter(place for place in cell.locate(store) if place and place != cell.key)
        counts += used
        for stored in filter(None, map(store.describe, used)):
            differences |= dict.fromkeys(cell.provenance.identity.differences(stored.identity))
    if not counts:
        return ""
    reasons = _listed(list(differences))
    return f"With reuse=any, {counts.total():,} of these answers come from other code or versions ({reasons})."


def name_cells(cells: Sequence[Cell]) -> str:
    return str(cells[0].label) if len(cells) == 1 else f"{len(cells)} cells"


def _count_stored(specs: Sequence[CellSpec], planner: Planner) -> int:
    return sum(cell.count_stored(planner.store) for cell in planner.plan(specs, download=False))


def _earlier_results(cell: Cell, planner: Planner) -> StoredCell | None:
    """The latest stored cell that was asked for in the same way, and holds answers that this one lacks."""
    request = cell.request
    for stored in planner.stored_cells:
        is_alike = stored.request == request or cell.provenance.asks_the_same(stored.identity)
        if stored.key in cell.keys or not is_alike:
            continue
        pairs = zip(cell.locate(planner.store, [stored.key]), cell.locate(planner.store), strict=True)
        if any(theirs and not ours for theirs, ours in pairs):
            return stored
    return None


def _reason(cell: Cell, earlier: StoredCell, planner: Planner) -> str:
    changed_files = [f"the file {path} changed" for path in planner.changed_files(earlier.key)]
    differences = cell.provenance.identity.differences(earlier.identity) + changed_files
    reason = _listed(differences) or "a file that its code reads changed"
    if cell.provenance.asks_the_same(earlier.identity) and not changed_files:
        reason += " (reuse=any would accept the stored results)"
    return reason


def _listed(reasons: list[str]) -> str:
    shown = "; ".join(reasons[:MOST_REASONS])
    return f"{shown}; and {len(reasons) - MOST_REASONS} more" if len(reasons) > MOST_REASONS else shown
