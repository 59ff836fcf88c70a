"""Tells the user why stored results are not used, or what was accepted with `reuse=any`."""

from collections import Counter
from collections.abc import Sequence

from foveate.plan.cell import Cell, Work
from foveate.plan.planner import Planner
from foveate.store.store import Store, StoredCell

MOST_REASONS = 4
OWN_CODE = (
    "foveate cannot know what your own code reads. To keep its answers, "
    "set `reusable = True` on the class, or continue a run with resume=true"
)


def why_regenerated(work: Work, planner: Planner) -> list[str]:
    """One line for each reason why cells are generated although the store has answers to the same request."""
    reasons: dict[str, list[Cell]] = {}
    answers: Counter[str] = Counter()
    for cell in dict.fromkeys(todo.cell for todo in work.todo):
        earlier, count = _earlier_results(cell, planner)
        if earlier:
            reason = _listed(_differences(cell, earlier))
            if planner.asks_the_same(cell, earlier):
                reason += " (reuse=any would accept the stored results)"
            reasons.setdefault(reason, []).append(cell)
            answers[reason] += count
    return [
        f"generating {name_cells(cells)} again, though {answers[reason]:,} answers are stored: {reason}"
        for reason, cells in reasons.items()
    ]


def reuse_remark(cells: Sequence[Cell], store: Store) -> str:
    """What a report says when some of its answers come from other code, versions, devices or runs."""
    total = 0
    differences: list[str] = []
    for cell in (cell for cell in cells if cell.borrowed):
        used = Counter(place for place in cell.locate(store) if place and place != cell.key)
        for stored in filter(None, map(store.describe, used)):
            found = _differences(cell, stored, own_code="an earlier run of the user's own code made them")
            differences += found
            total += used[stored.key] if found else 0
    if not total:
        return ""
    return f"With reuse=any, {total:,} of these answers come from other code or versions ({_listed(differences)})."


def name_cells(cells: Sequence[Cell]) -> str:
    return str(cells[0].label) if len(cells) == 1 else f"{len(cells)} cells"


def _earlier_results(cell: Cell, planner: Planner) -> tuple[StoredCell | None, int]:
    """The latest stored cell that was asked for in the same way, and how many answers it holds that this one lacks."""
    request = cell.request
    for stored in planner.stored_cells:
        if stored.key in cell.keys or not (stored.request == request or planner.asks_the_same(cell, stored)):
            continue
        pairs = zip(cell.locate(planner.store, [stored.key]), cell.locate(planner.store), strict=True)
        count = sum(1 for theirs, ours in pairs if theirs and not ours)
        if count:
            return stored, count
    return None, 0


def _differences(cell: Cell, stored: StoredCell, own_code: str = OWN_CODE) -> list[str]:
    identity = cell.provenance.identity
    if "session" in identity.settings | stored.identity.settings:
        return ["code that was made or changed in a Python session is never reused"]
    if stored.release:
        return [f"foveate {stored.release} made them"]
    is_other_run = identity.run and identity.run != stored.identity.run
    return ([own_code] if is_other_run else []) + identity.differences(stored.identity)


def _listed(reasons: list[str]) -> str:
    reasons = list(dict.fromkeys(reasons))
    shown = "; ".join(reasons[:MOST_REASONS])
    return f"{shown}; and {len(reasons) - MOST_REASONS} more" if len(reasons) > MOST_REASONS else shown
