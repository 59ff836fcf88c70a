"""One shard of a sweep on one machine: in this process, or split among a process for each device."""

import multiprocessing
import os
import signal
import sys
import threading
from collections.abc import Callable, Sequence
from multiprocessing.connection import Connection, wait
from pathlib import Path
from typing import TYPE_CHECKING, Any, NamedTuple

from tqdm import tqdm

from foveate.errors import InputError, describe
from foveate.sweep.hardware import gpu_count
from foveate.sweep.pending import Failures, Todo, pending, untimed
from foveate.sweep.plan import Cell, Planner, Shard
from foveate.sweep.settings import Config
from foveate.sweep.store import Store

if TYPE_CHECKING:
    from foveate.models.base import Model

Advance = Callable[[int], object]  # told how many samples have just ended

tqdm.set_lock(threading.RLock())  # its default is a named semaphore, which a killed worker would leave behind


class Seat(NamedTuple):
    """A worker's place among those of its machine."""

    number: int = 0
    of: int = 1


def progress_bar(total: int) -> tqdm:
    interval = 0.2 if sys.stderr.isatty() else 10  # a log file gets a line now and then
    return tqdm(total=total, unit="sample", smoothing=0, mininterval=interval, disable=not total)


def work_here(
    todo: Sequence[Todo], to_time: Sequence[Cell], advance: Advance, seat: Seat, model: "Model | None" = None
) -> Failures:
    if not todo and not to_time:
        return {}
    from foveate.sweep.worker import Worker  # imports torch

    config = (todo[0].cell if todo else to_time[0]).config
    devices = max(1, gpu_count()) if config["device"] == "cuda" else 1
    device = f"cuda:{seat.number % devices}" if config["device"] == "cuda" else "cpu"
    worker = Worker(Store(Path(config["store"])), device, config["batch_size"], advance, -(-seat.of // devices), model)
    return worker.run(todo, to_time)


def work_on_shard(configs: Sequence[Config], shard: Shard, seat: Seat, advance: Advance | None = None) -> Failures:
    """Plan a shard and run it. The first shard also measures the latencies."""
    store = Store(Path(configs[0]["store"]))
    cells = Planner(download=True, shard=shard).plan(configs)
    todo = pending(cells, store)
    timed = [config for config in configs if config["latency"] and shard.number == 0]
    with progress_bar(0 if advance else len(todo)) as bar:
        failures = work_here(todo, untimed(Planner(download=True).plan(timed), store), advance or bar.update, seat)
    return failures | {repr(cell.label): cell.error for cell in cells if cell.error}


def work_in_processes(configs: Sequence[Config], shard: Shard, workers: int, advance: Advance) -> Failures:
    """Workers share nothing but the store. If one dies, the others are stopped and the run ends."""
    context = multiprocessing.get_context("spawn")
    running: dict[Any, tuple[int, Any]] = {}  # by the pipe that each worker writes to
    failures: Failures = {}
    try:
        for number, part in enumerate(shard.split(workers)):
            pipe, outbox = context.Pipe(duplex=False)
            process = context.Process(target=_child, args=(configs, part, Seat(number, workers), outbox))
            process.start()
            outbox.close()
            running[pipe] = number, process
        while running:
            ready: list[Any] = wait(list(running))
            for inbox in ready:
                number, process = running[inbox]
                try:
                    message = inbox.recv()
                except (EOFError, OSError):
                    process.join()
                    message = f"ended with exit code {process.exitcode}"
                if isinstance(message, int):
                    advance(message)
                elif isinstance(message, dict):
                    failures |= message
                    running.pop(inbox)[1].join()
                else:
                    raise InputError(f"worker {number} failed ({message}); finished samples are stored: run again")
    finally:
        for _, process in running.values():
            process.kill()
            process.join()
    return failures


def _child(configs: Sequence[Config], shard: Shard, seat: Seat, outbox: Connection) -> None:
    signal.signal(signal.SIGINT, signal.SIG_IGN)  # the parent stops its workers
    threading.Thread(target=_die_with_parent, daemon=True).start()
    cores = len(os.sched_getaffinity(0)) if hasattr(os, "sched_getaffinity") else os.cpu_count() or 1
    os.environ.setdefault("OMP_NUM_THREADS", str(max(1, cores // seat.of)))
    try:
        outbox.send(work_on_shard(configs, shard, seat, outbox.send))
    except Exception as error:
        outbox.send(describe(error))


def _die_with_parent() -> None:
    parent = multiprocessing.parent_process()
    assert parent is not None
    parent.join()
    os._exit(1)
