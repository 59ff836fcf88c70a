"""Shards on several machines, which share nothing but the file system."""

import importlib.util
import json
import logging
import os
import signal
import sys
from collections.abc import Iterator, Sequence
from contextlib import contextmanager
from functools import cache, partial
from pathlib import Path
from typing import Any

from omegaconf import DictConfig

from foveate.config.compose import run_hydra
from foveate.config.settings import Launcher, Run, run_settings
from foveate.errors import InputError, describe
from foveate.files import replacing
from foveate.hardware import gpu_count
from foveate.plan.cell import Cell, Failures
from foveate.plan.gpus import LocalRank
from foveate.plan.planner import Planner, Shard
from foveate.plan.preflight import check_device
from foveate.store.identity import digest
from foveate.workers.processes import Assignment, work_on_all_gpus, work_on_assignment, work_on_shard

CPUS_PER_GPU = 8  # images are decoded and masked on the host, beside the GPU
MEMORY_GB_PER_GPU = 64  # a checkpoint passes through host memory

log = logging.getLogger(__name__)


class _Preempted(KeyboardInterrupt):
    """Carries a launcher's own exception past the handlers that keep one sample's failure from ending a run."""


def under_torchrun() -> bool:
    return "TORCHELASTIC_RUN_ID" in os.environ and int(os.environ["WORLD_SIZE"]) > 1


def own_shard() -> Shard:
    return Shard(int(os.environ["RANK"]), int(os.environ["WORLD_SIZE"]))


def agree_on(token: str) -> str:
    """The token that the first of torchrun's ranks proposed."""
    meeting, rank = _meeting_point(), own_shard().number
    # A script may start several runs, and torchrun may start the script again.
    number = meeting.add(f"foveate/runs/{os.environ.get('TORCHELASTIC_RESTART_COUNT')}/{rank}", 1)
    return meeting.compare_set(f"foveate/token/{number}", "", token).decode()


@cache
def _meeting_point() -> Any:
    """torchrun's own key-value store. It is kept open, since this process may be its host."""
    from torch.distributed import rendezvous

    return next(rendezvous("env://"))[0]


def work_as_rank(run: Run, planner: Planner) -> Failures | None:
    """Run this process's shard. The last to finish gets everyone's failures, and reports; the others get None."""
    shard = own_shard()
    rank = LocalRank(int(os.environ["LOCAL_RANK"]), int(os.environ["LOCAL_WORLD_SIZE"]))
    folder = run.settings.output / ".shards"
    name = digest([run.configs, os.environ["TORCHELASTIC_RUN_ID"], shard.of])
    markers = [folder / f"{name}-{number}.json" for number in range(shard.of)]
    markers[shard.number].unlink(missing_ok=True)
    failures = work_on_shard(partial(planner.plan, run.cells, True), planner, shard, rank)
    with replacing(markers[shard.number]) as scratch:
        scratch.write_text(json.dumps(failures))
    if not set(folder.iterdir()).issuperset(markers):  # a listing also refreshes an NFS client's view
        return None
    try:
        failures = _merged(markers)
        for marker in markers:
            marker.unlink()
    except FileNotFoundError:  # another rank finished at the same moment, and took the first marker
        return None
    return failures


def work_through_launcher(run: Run, cells: Sequence[Cell]) -> Failures:
    """Hand Hydra's launcher a job for each shard, rather than for each cell, so that work stays shared."""
    assert run.settings.launcher is not None
    jobs = run.settings.workers or 1
    folder = (run.settings.output / "jobs" / os.urandom(4).hex()).resolve()
    task = {
        "assignment": Assignment.of(cells, run.settings.token),
        "jobs": jobs,
        "cwd": str(Path.cwd()),
        "path": sys.path,
    }
    with replacing(folder / "cells.json") as scratch:
        scratch.write_text(json.dumps(task))
    arguments = [
        "-m",
        *run.launcher_arguments,
        *default_resources(run.settings.launcher),
        f"+job=range({jobs})",
        f"+jobs_folder='{folder}'",
        f"hydra.sweep.dir='{folder}'",
    ]
    try:
        with _cancelling_on_interrupt():
            run_hydra("run", arguments, _job)
    except Exception as error:
        reason = str(error).strip().partition("\n")[0] or describe(error)
        raise InputError(f"a job failed ({reason}); its log is in {folder}, and finished samples are stored") from error
    return _merged([folder / f"failures-{job}.json" for job in range(jobs)])


def default_resources(launcher: Launcher) -> list[str]:
    """Unless it is asked for more, SLURM gives a job one core and little memory."""
    if launcher.name != "submitit_slurm":
        return []
    asked = launcher.gpus_per_node or launcher.gpus_per_task or launcher.gres
    count = str(asked).rpartition(":")[2]  # as in 4, a100:4 or gpu:a100:4
    gpus = int(count) if count.isdigit() else 1
    overrides = []
    if not (launcher.cpus_per_task or launcher.cpus_per_gpu):
        overrides.append(f"hydra.launcher.cpus_per_task={CPUS_PER_GPU * gpus}")
    if launcher.mem_gb is None and not (launcher.mem_per_gpu or launcher.mem_per_cpu):
        overrides.append(f"hydra.launcher.mem_gb={MEMORY_GB_PER_GPU * gpus}")
    return overrides


@contextmanager
def _cancelling_on_interrupt() -> Iterator[None]:
    """Hydra's launcher keeps submitit's jobs to itself, so they are noted as it submits them."""
    if importlib.util.find_spec("submitit") is None:
        yield
        return
    from submitit import Executor

    jobs: list[Any] = []
    submit = Executor.map_array

    def submit_and_note(*arguments: Any) -> Any:
        submitted = submit(*arguments)
        jobs.extend(submitted)
        return submitted

    Executor.map_array = submit_and_note  # type: ignore[method-assign, assignment]
    try:
        yield
    except KeyboardInterrupt:
        for job in jobs:
            job.cancel(check=False)
        log.warning("cancelled the jobs %s", ", ".join(job.job_id for job in jobs))
        raise
    finally:
        Executor.map_array = submit  # type: ignore[method-assign]


@contextmanager
def _letting_the_launcher_interrupt() -> Iterator[None]:
    """At a timeout or a preemption, submitit's signal handler raises in whatever code happens to be running."""
    handler = signal.getsignal(signal.SIGUSR2)

    def interrupt(*arguments: Any) -> None:
        assert callable(handler)
        try:
            handler(*arguments)
        except (Exception, SystemExit) as error:
            raise _Preempted(error) from error

    if callable(handler):
        signal.signal(signal.SIGUSR2, interrupt)
    try:
        yield
    except _Preempted as preempted:
        raise preempted.args[0] from None


def _job(config: DictConfig) -> None:
    folder = Path(config.jobs_folder)
    task = json.loads((folder / "cells.json").read_text())
    os.chdir(task["cwd"])
    sys.path.extend(task["path"])
    assignment, shard = Assignment(*task["assignment"]), Shard(config.job, task["jobs"])
    device = run_settings(assignment.configs).device
    check_device(device)
    with _letting_the_launcher_interrupt():
        if device == "cpu":
            failures = work_on_assignment(assignment, shard, LocalRank(0, shard.of))
        elif gpu_count() == 1:
            failures = work_on_assignment(assignment, shard, LocalRank())
        else:
            failures = work_on_all_gpus(assignment, shard, lambda samples: None)
    with replacing(folder / f"failures-{config.job}.json") as scratch:
        scratch.write_text(json.dumps(failures))


def _merged(files: Sequence[Path]) -> Failures:
    failures: Failures = {}
    for file in files:
        failures |= json.loads(file.read_text())
    return failures
