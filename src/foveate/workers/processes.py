"""One shard of a sweep on one machine: in this process, or split among a process for each device."""

import logging
import multiprocessing
import os
import signal
import sys
import threading
from collections.abc import Callable, Sequence
from multiprocessing.connection import Connection, wait
from typing import TYPE_CHECKING, Any, NamedTuple, Self

from tqdm import tqdm

from foveate.cells import Config
from foveate.config.settings import Run, RunSettings, run_settings
from foveate.errors import InputError
from foveate.host import usable_cores
from foveate.plan.cell import Cell, Failures, Work, failure_reason, missing_work
from foveate.plan.gpus import LocalRank, default_workers
from foveate.plan.planner import Planner, Shard

if TYPE_CHECKING:
    from foveate.models.base import Model

Advance = Callable[[int], object]  # told how many samples have just ended

tqdm.set_lock(threading.RLock())  # its default is a named semaphore, which a killed worker would leave behind


class Assignment(NamedTuple):
    """What another process is told, as plain JSON. It plans for itself, and must find what the first process found."""

    configs: list[Config]
    keys: list[list[str]]  # of each cell, its own first
    weight_bytes: list[int]  # of each cell's model

    @classmethod
    def of(cls, cells: Sequence[Cell], token: str) -> Self:
        planned = [cell for cell in cells if cell.key and not cell.error]
        sizes = [cell.weight_bytes or 0 for cell in planned]
        configs = [cell.spec.config | {"token": token} for cell in planned]
        return cls(configs, [cell.keys for cell in planned], sizes)

    def by_workers(self) -> dict[int, "Assignment"]:
        """Split by how many workers this machine has room for. A model that takes two GPUs gets half as many."""
        settings = run_settings(self.configs)
        parts: dict[int, Assignment] = {}
        for config, keys, size in zip(*self, strict=True):
            part = parts.setdefault(default_workers(settings, size), Assignment([], [], []))
            part.configs.append(config)
            part.keys.append(keys)
            part.weight_bytes.append(size)
        return parts

    def plan(self, planner: Planner, run: Run, shard: Shard) -> list[Cell]:
        cells = planner.plan(run.cells, download=True, shard=shard)
        for cell, keys in zip(cells, self.keys, strict=True):
            if not cell.error and cell.key != keys[0]:
                cell.error = "a worker found other code, files or versions than the run started with: run again"
            cell.key, *cell.borrowed = keys
        return cells


def progress_bar(total: int) -> tqdm:
    interval = 0.2 if sys.stderr.isatty() else 10  # a log file gets a line now and then
    return tqdm(total=total, unit="sample", smoothing=0, mininterval=interval, disable=not total)


def local_workers(settings: RunSettings, cell: Cell) -> int:
    return settings.workers or default_workers(settings, cell.weight_bytes or 0)


def work_here(
    work: Work, settings: RunSettings, rank: LocalRank, advance: Advance | None = None, model: "Model | None" = None
) -> Failures:
    """Without `advance`, this shows its own progress."""
    if not work.cells:
        return {}
    from foveate.workers.worker import Worker  # imports torch

    with progress_bar(0 if advance else len(work.todo)) as bar:
        return Worker(settings, rank, advance or bar.update, model).run(work)


def work_on_shard(
    plan: Callable[[Shard], list[Cell]], planner: Planner, shard: Shard, rank: LocalRank, advance: Advance | None = None
) -> Failures:
    """Plan a shard and run it. The first shard also measures the latencies, which are of the whole cell."""
    cells = plan(shard)
    to_time = []
    if shard.number == 0 and any(cell.spec.latency for cell in cells):
        to_time = missing_work(plan(Shard()), planner.store).to_time
    work = Work(missing_work(cells, planner.store).todo, to_time)
    failures = work_here(work, planner.settings, rank, advance)
    return failures | {str(cell.label): cell.error for cell in cells if cell.error}


def work_on_assignment(
    assignment: Assignment, shard: Shard, rank: LocalRank, advance: Advance | None = None
) -> Failures:
    run = Run.of(assignment.configs)
    planner = Planner(run.settings)
    return work_on_shard(lambda part: assignment.plan(planner, run, part), planner, shard, rank, advance)


def work_on_all_gpus(assignment: Assignment, shard: Shard, advance: Advance) -> Failures:
    failures: Failures = {}
    for workers, part in assignment.by_workers().items():
        failures |= work_in_processes(part, shard, workers, advance)
    return failures


def work_in_processes(assignment: Assignment, shard: Shard, workers: int, advance: Advance) -> Failures:
    """Workers share nothing but the store. If one dies, the others are stopped and the run ends."""
    context = multiprocessing.get_context("spawn")
    running: dict[Any, tuple[int, Any]] = {}  # each worker's number and process, by the pipe that it writes to
    failures: Failures = {}
    try:
        for number, part in enumerate(shard.split(workers)):
            inbox, outbox = context.Pipe(duplex=False)
            process = context.Process(target=_child, args=(assignment, part, LocalRank(number, workers), outbox))
            process.start()
            outbox.close()
            running[inbox] = number, process
        while running:
            for ready in wait(list(running)):
                number, process = running[ready]
                match _receive(ready, process):
                    case int(samples):
                        advance(samples)
                    case dict(its_failures):
                        failures |= its_failures
                        process.join()
                        del running[ready]
                    case reason:
                        raise InputError(f"worker {number} failed ({reason}); finished samples are stored")
    finally:
        for _, process in running.values():
            process.kill()
            process.join()
    return failures


def _receive(inbox: Any, process: Any) -> int | Failures | str:
    """A worker's progress, its failures when it is done, or why it died."""
    try:
        return inbox.recv()
    except (EOFError, OSError):
        process.join()
        return f"ended with exit code {process.exitcode}"


def _child(assignment: Assignment, shard: Shard, rank: LocalRank, outbox: Connection) -> None:
    logging.basicConfig(format="foveate: %(message)s")
    signal.signal(signal.SIGINT, signal.SIG_IGN)  # the parent stops its workers
    threading.Thread(target=_die_with_parent, daemon=True).start()
    os.environ.setdefault("OMP_NUM_THREADS", str(max(1, usable_cores() // rank.of)))
    try:
        outbox.send(work_on_assignment(assignment, shard, rank, outbox.send))
    except Exception as error:
        outbox.send(failure_reason(error))


def _die_with_parent() -> None:
    parent = multiprocessing.parent_process()
    assert parent is not None
    parent.join()
    os._exit(1)
