"""A sweep from start to end: plan, generate what is missing, score.

`execute` and `score` are context managers. Inside the block the output folder is theirs alone, to write a report into.
"""

import logging
import sys
from collections import defaultdict
from collections.abc import Iterator, Sequence
from contextlib import ExitStack, contextmanager, suppress
from typing import TYPE_CHECKING, NamedTuple

from filelock import FileLock, Timeout

from foveate.benchmarks.base import some
from foveate.benchmarks.judging.settings import JudgeSettings
from foveate.cells import Config
from foveate.config.settings import Run, RunSettings, ScoringSpec, run_settings
from foveate.errors import InputError
from foveate.models.checkpoint.description import Checkpoint
from foveate.plan.cell import Cell, Failures, missing_work
from foveate.plan.gpus import LocalRank
from foveate.plan.planner import WHOLE, Planner
from foveate.plan.preflight import check_device, describe_downloads, preflight
from foveate.plan.reuse import name_cells, reuse_remark, why_regenerated
from foveate.report.garbage import collecting_rarely
from foveate.report.inputs import CellKind, LazyCell, ScoredCell, Sweep
from foveate.report.layout import check_layout
from foveate.report.paper import Paper
from foveate.report.places import Described, check_reference
from foveate.report.progress import Progress
from foveate.runs.collect import collect, collect_files, origin
from foveate.runs.judging import advise_on_judging, check_judges
from foveate.runs.resume import check_resumable, run_token, saying_how_to_resume
from foveate.runs.saved import SavedCell, SavedRun, check_output, holding, run_id, save_run
from foveate.store.identity import digest
from foveate.store.provenance import own_classes
from foveate.store.store import Store
from foveate.workers import cluster
from foveate.workers.processes import (
    Assignment,
    local_workers,
    progress_bar,
    work_here,
    work_in_processes,
    work_on_all_gpus,
)

if TYPE_CHECKING:
    from foveate.models.base import Model

MAX_REASONS = 10

log = logging.getLogger(__name__)


class Loaded(NamedTuple):
    """A model that the caller holds."""

    model: "Model"
    checkpoint: Checkpoint


@contextmanager
def execute(run: Run, loaded: Loaded | None = None, save: bool = True) -> Iterator[Sweep[LazyCell] | None]:
    """Gives None on the torchrun ranks that do not finish last. Without `save`, only the store is written to."""
    output = run.settings.output
    check_report(run.settings, run.cells)
    run = run.with_token(run.settings.token or run_token(run))
    planner = Planner(run.settings, loaded.checkpoint if loaded else None)
    if save:
        check_output(output)
    is_rank = cluster.under_torchrun() and not loaded
    cells = _plan_as_rank(run, planner) if is_rank else plan_checked(run, planner, needs_loading=not loaded)
    if save and cells:
        with holding(output):  # so that the run can be reported on meanwhile, and resumed
            save_run(_saved(run, cells, planner.store, {}), output)
        planner.store.note_output(output)
    if run.settings.reuse == "exact":
        for key in {key for cell in cells for key in cell.borrowed}:
            planner.store.open_to_any_run(key)

    with saying_how_to_resume(run):
        failures = cluster.work_as_rank(run, planner) if is_rank else _generate(run, cells, planner, loaded)
        if failures is None:
            yield None
            return
        if is_rank:
            cells = planner.plan(run.cells, download=True)
            _announce_errors(cells)
        saved = _saved(run, cells, planner.store, failures)
        saved.versions |= _origin(cells, planner.store)
        sweep = make_sweep(saved, collect(cells, planner.store, failures))
        if not save:
            yield sweep
            return
        with holding(output):
            save_run(saved, output)
            yield sweep
    advise_on_judging(cells, output)


@contextmanager
def score(configs: Sequence[Config], command: str) -> Iterator[Sweep[ScoredCell]]:
    output = run_settings(configs).output
    check_output(output)
    cells = collect_files([ScoringSpec.of(config) for config in configs])
    check_report(run_settings(configs), cells)
    saved = SavedRun(id=run_id(configs, [cell.identity for cell in cells]), command=command, configs=list(configs))
    with holding(output):
        save_run(saved, output)
        yield make_sweep(saved, cells)


def check_report(settings: RunSettings, cells: Sequence[Described]) -> None:
    """Refuse now the settings that would otherwise fail only once everything has been generated."""
    check_reference(cells, settings.reference)
    check_layout(cells, settings.columns, settings.rows)
    Paper.from_config(settings.paper)
    for cell in cells:
        JudgeSettings.from_config(cell.config)


@collecting_rarely()
def plan_checked(run: Run, planner: Planner, needs_loading: bool = True) -> list[Cell]:
    """Plan a run. Whatever can be seen to fail does so before anything is downloaded."""
    surveyed = planner.plan(run.cells, download=False)
    waiting = [cell for cell in surveyed if cell.downloads and not cell.error]
    unfinished = [*missing_work(surveyed, planner.store).cells, *waiting]
    if unfinished:
        planner.store.check_writable()
    if unfinished and needs_loading:
        print(*_check_hardware(run, unfinished), sep="\n", file=sys.stderr)
    _stop_if_all_fail(surveyed)
    check_judges(surveyed, planner.store)
    cells = [cell if cell.error else planner.plan([cell.spec], download=True)[0] for cell in surveyed]
    check_resumable(run, cells, planner.store)
    _announce_errors(cells)
    return cells


def load_checked(run: Run) -> tuple[Loaded, list[Cell]]:
    """Load the model that a run's cells share, for single questions. Bad settings are refused before that."""
    planner = Planner(run.settings)
    surveyed = [planner.plan_method(spec, download=False) for spec in run.cells]
    lines = _check_hardware(run, surveyed)
    _stop_if_all_fail(surveyed)
    if any(cell.downloads for cell in surveyed):
        print(*lines, sep="\n", file=sys.stderr)
    cells = [planner.plan_method(spec) for spec in run.cells]
    from foveate.workers.worker import load_model  # imports torch

    assert cells[0].checkpoint is not None
    return Loaded(load_model(cells[0], run.settings, LocalRank()), cells[0].checkpoint), cells


def make_sweep(saved: SavedRun, cells: Sequence[CellKind]) -> Sweep[CellKind]:
    settings = run_settings(saved.configs)
    note = " ".join(filter(None, [ScoringSpec.of(saved.configs[0]).note, saved.remark]))
    layout = settings.reference, settings.paper, settings.columns, settings.rows
    return Sweep(settings.name, saved.command, cells, note, saved.versions, *layout)


def explain(sweep: Sweep[ScoredCell]) -> bool:
    return explain_progress([Progress.of(cell) for cell in sweep.cells])


def explain_progress(cells: Sequence[Progress]) -> bool:
    """Say why cells are incomplete, each reason once. Returns whether all are complete."""
    ids_by_reason: dict[str, dict[str, None]] = defaultdict(dict)
    for cell in cells:
        for sample_id, reason in cell.failures:
            ids_by_reason[reason][sample_id] = None
        if cell.error:
            ids_by_reason.setdefault(cell.error, {})
    for reason, ids in list(ids_by_reason.items())[:MAX_REASONS]:
        log.error("%s", f"{reason} (id {some(ids, MAX_REASONS)})" if ids else reason)
    if len(ids_by_reason) > MAX_REASONS:
        log.error("%d more failures are listed in samples.jsonl", len(ids_by_reason) - MAX_REASONS)
    return all(cell.complete for cell in cells)


def _plan_as_rank(run: Run, planner: Planner) -> list[Cell]:
    """Under torchrun each rank checks its own node, and a model that does not fit there ends the run.

    If resuming will need the run's token, the first rank gets the whole run's cells, to save. The others get none.
    """
    shard = cluster.own_shard()
    surveyed = [cell for cell in planner.plan(run.cells, download=False, shard=shard) if not cell.error]
    lines = _check_hardware(run, surveyed)
    for cell in surveyed:
        if cell.error:
            raise InputError(cell.error)
    check_judges(surveyed, planner.store, tries=shard.number == 0)
    check_resumable(run, surveyed, planner.store)
    if shard.number > 0:
        return []
    print(*lines, *why_regenerated(missing_work(surveyed, planner.store), planner), sep="\n", file=sys.stderr)
    return planner.plan(run.cells, download=True) if any(map(own_classes, run.cells)) else []


def _check_hardware(run: Run, cells: Sequence[Cell]) -> list[str]:
    """Fail the cells whose model does not fit. Returns what to tell the user of the device and the downloads."""
    if not run.settings.launcher:
        check_device(run.settings.device)
    checked = preflight(run.settings, cells)
    for cell, reason in checked.too_large.items():
        cell.error = reason
    return checked.lines + describe_downloads(cells)


def _stop_if_all_fail(cells: Sequence[Cell]) -> None:
    if all(cell.error for cell in cells):
        raise InputError("; ".join(dict.fromkeys(str(cell.error) for cell in cells)))


def _announce_errors(cells: Sequence[Cell]) -> None:
    _stop_if_all_fail(cells)
    for problem in dict.fromkeys(cell.error for cell in cells if cell.error):
        log.error("%s, so %s will not run", problem, name_cells([cell for cell in cells if cell.error == problem]))


def _generate(run: Run, cells: Sequence[Cell], planner: Planner, loaded: Loaded | None) -> Failures:
    """A run waits for another one that has the same cells, and then takes its answers. No answer rests on this lock."""
    if not missing_work(cells, planner.store).cells:
        return {}
    name = digest(sorted((cell.key, repr(cell.spec.dataset), cell.spec.seed) for cell in cells))
    lock = FileLock(planner.store.folder / "locks" / name)
    with ExitStack() as held:
        with suppress(OSError, NotImplementedError):  # a file system without locks
            try:
                held.enter_context(lock.acquire(blocking=False))
            except Timeout:
                log.warning("waiting for another run, which is generating the same answers")
                held.enter_context(lock)
        return _generate_missing(run, cells, planner, loaded)


def _generate_missing(run: Run, cells: Sequence[Cell], planner: Planner, loaded: Loaded | None) -> Failures:
    settings, work = run.settings, missing_work(cells, planner.store)
    if not work.cells:
        return {}
    for line in why_regenerated(work, planner):
        log.warning("%s", line)
    if loaded:
        return work_here(work, settings, LocalRank(), model=loaded.model)
    if settings.launcher:
        return cluster.work_through_launcher(run, cells)
    if all(local_workers(settings, cell) == 1 for cell in work.cells):
        return work_here(work, settings, LocalRank())
    assignment = Assignment.of(cells, settings.token)
    with progress_bar(len(work.todo)) as bar:
        if settings.workers:
            return work_in_processes(assignment, WHOLE, settings.workers, bar.update)
        return work_on_all_gpus(assignment, WHOLE, bar.update)


def _saved(run: Run, cells: Sequence[Cell], store: Store, failures: Failures) -> SavedRun:
    samples = {id(cell.items): cell.items for cell in cells}.values()  # cells on one dataset share their list
    contents = [[(item.key, item.sample.answers) for item in items] for items in samples]
    return SavedRun(
        id=run_id(run.configs, [[cell.key for cell in cells], contents]),
        token=run.settings.token,
        command=run.command,
        remark=reuse_remark(cells, store),
        cells=[SavedCell.of(cell, store) for cell in cells],
        failures=failures,
        configs=run.configs,
    )


def _origin(cells: Sequence[Cell], store: Store) -> dict[str, str]:
    """The versions and hardware that made the answers, which need not be those of this process."""
    values: dict[str, dict[str, None]] = defaultdict(dict)
    for cell in cells:
        made_with = origin(cell, store)
        for name, found in (made_with.versions | {"hardware": made_with.hardware}).items():
            values[name] |= dict.fromkeys(found)
    return {name: " and ".join(found) for name, found in values.items() if found}
