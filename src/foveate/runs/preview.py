"""A dry run: what would be done, without loading a model or downloading anything."""

from collections import defaultdict
from collections.abc import Sequence
from statistics import fmean

from rich.console import Console
from rich.table import Table
from rich.text import Text

from foveate.cells import Label
from foveate.config.settings import Run
from foveate.errors import InputError
from foveate.plan.cell import Cell, missing_work
from foveate.plan.planner import Planner
from foveate.plan.preflight import check_device, describe_downloads, preflight
from foveate.plan.reuse import why_regenerated
from foveate.runs.judging import describe_requests, judged_answers
from foveate.runs.resume import check_resumable, run_token
from foveate.runs.saved import check_output
from foveate.store.store import Store
from foveate.workers.processes import local_workers

FEWEST_TIMED = 3  # stored samples from which a cell's time is projected


def preview(run: Run) -> bool:
    """Print the plan. Returns whether everything in it could run."""
    run = run.with_token(run_token(run))
    settings, planner = run.settings, Planner(run.settings)
    cells = planner.plan(run.cells, download=False)
    check_resumable(run, cells, planner.store)
    work = missing_work(cells, planner.store)
    unfinished = [*work.cells, *(cell for cell in cells if cell.downloads and not cell.error)]
    checked = preflight(settings, unfinished)
    # A dry run without a GPU is often made on a laptop or a login node, for a run that will be made elsewhere.
    is_final_device = settings.device == "cuda"
    if is_final_device:
        for cell, reason in checked.too_large.items():
            cell.error = reason

    table = Table(*Label._fields, "stored", "state", box=None, pad_edge=False)
    for cell in cells:
        stored = cell.count_stored(planner.store)
        state = "too large" if cell in checked.too_large else _state(cell, stored)
        table.add_row(*map(Text, (*cell.label.texts.values(), f"{stored}/{len(cell.samples) or '?'}", state)))
    console = Console(markup=False, highlight=False, emoji=False, width=1000)
    console.print(table)
    dtypes = " and ".join(dict.fromkeys(spec.dtype for spec in run.cells))
    console.print(f"{len(cells)} {'cell' if len(cells) == 1 else 'cells'} in {dtypes} on {settings.device}")
    downloads = describe_downloads(unfinished)
    requests = describe_requests(judged_answers(cells, planner.store))
    projection = _projection(run, cells, unfinished, planner.store)
    for line in [*checked.lines, *downloads, *why_regenerated(work, planner), *projection, *requests]:
        console.print(line)
    if not is_final_device:
        for reason in dict.fromkeys(checked.too_large.values()):
            console.print(f"too large for this machine: {reason}")
    problems = dict.fromkeys(filter(None, [*map(_problem, cells), _run_problem(run, bool(unfinished))]))
    for problem in problems:
        console.print(f"would fail: {problem}")
    return not problems


def _run_problem(run: Run, needs_device: bool) -> str | None:
    try:
        check_output(run.settings.output)
        if needs_device:
            Store(run.settings.store).check_writable()
        if needs_device and not run.settings.launcher:
            check_device(run.settings.device)
    except InputError as error:
        return str(error)
    return None


def _problem(cell: Cell) -> str | None:
    if cell.unreadable and not cell.error:
        return f"{len(cell.unreadable)} samples of {cell.label.dataset}, the first with: {cell.unreadable[0][1]}"
    return cell.error


def _state(cell: Cell, stored: int) -> str:
    if _problem(cell):
        return "would fail"
    if cell.downloads:
        return "needs a download"
    return "to run" if stored < len(cell.samples) else "done"


def _projection(run: Run, cells: Sequence[Cell], unfinished: Sequence[Cell], store: Store) -> list[str]:
    """The time left, from each cell's stored samples or else from all those of its model."""
    by_model: dict[str, list[float]] = defaultdict(list)
    seconds = {}
    unfinished_models = {cell.label.model for cell in unfinished}
    for cell in cells:
        if cell.label.model in unfinished_models:
            seconds[cell] = [record.seconds or 0 for record in cell.find(store) if record]
            by_model[cell.label.model] += seconds[cell]
    remaining, projected = 0.0, 0
    counts = set()  # of workers
    for cell in unfinished:
        times = seconds[cell] if len(seconds[cell]) >= FEWEST_TIMED else by_model[cell.label.model]
        if len(times) >= FEWEST_TIMED and cell.items:
            workers = local_workers(run.settings, cell)
            counts.add(workers)
            remaining += fmean(times) * (len(cell.items) - len(seconds[cell])) / workers
            projected += 1
    if not projected:
        return []
    line = f"remaining time: about {_duration(remaining)} of device time"
    if counts != {1}:
        line += f" on each of {' or '.join(map(str, sorted(counts)))} workers"
    if projected < len(unfinished):
        line += f", for the {projected} of {len(unfinished)} unfinished cells whose model has stored samples"
    return [line]


def _duration(seconds: float) -> str:
    if seconds < 120:
        return f"{seconds:.0f} s"
    return f"{seconds / 60:.0f} min" if seconds < 7200 else f"{seconds / 3600:.1f} h"
