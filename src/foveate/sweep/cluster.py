"""Shards on several machines, which share nothing but the file system."""

import json
import os
import sys
from collections.abc import Sequence
from pathlib import Path

from omegaconf import DictConfig

from foveate.errors import InputError, describe
from foveate.files import replacing
from foveate.sweep import identity
from foveate.sweep.compose import run_hydra
from foveate.sweep.hardware import gpu_count
from foveate.sweep.pending import Failures
from foveate.sweep.plan import Shard
from foveate.sweep.processes import Seat, work_in_processes, work_on_shard
from foveate.sweep.settings import Config


def under_torchrun() -> bool:
    return "TORCHELASTIC_RUN_ID" in os.environ and int(os.environ["WORLD_SIZE"]) > 1


def work_as_rank(configs: Sequence[Config]) -> Failures | None:
    """Run this process's shard. The last to finish gets everyone's failures, and reports; the others get None."""
    rank, world, local_rank, local_world = (
        int(os.environ[name]) for name in ("RANK", "WORLD_SIZE", "LOCAL_RANK", "LOCAL_WORLD_SIZE")
    )
    run = identity.digest([configs, os.environ["TORCHELASTIC_RUN_ID"], world])
    markers = [Path(configs[0]["output"], ".shards", f"{run}-{number}.json") for number in range(world)]
    markers[rank].unlink(missing_ok=True)
    failures = work_on_shard(configs, Shard(rank, world), Seat(local_rank, local_world))
    with replacing(markers[rank]) as scratch:
        scratch.write_text(json.dumps(failures))
    if not set(markers[rank].parent.iterdir()).issuperset(markers):  # a listing also refreshes an NFS client's view
        return None
    try:
        everyone = [json.loads(marker.read_text()) for marker in markers]
        for marker in markers:
            marker.unlink()
    except FileNotFoundError:  # another rank finished at the same moment, and took the first marker
        return None
    return {key: reason for part in everyone for key, reason in part.items()}


def work_through_launcher(configs: Sequence[Config], hydra_arguments: Sequence[str]) -> Failures:
    """Hand Hydra's launcher a job for each shard, rather than for each cell, so that work stays shared."""
    jobs = configs[0]["workers"] or 1
    folder = Path(configs[0]["output"], "jobs", os.urandom(4).hex()).resolve()
    with replacing(folder / "cells.json") as scratch:
        scratch.write_text(json.dumps({"configs": configs, "jobs": jobs, "cwd": str(Path.cwd()), "path": sys.path}))
    arguments = [
        "-m",
        *hydra_arguments,
        f"+job=range({jobs})",
        f"+jobs_folder='{folder}'",
        f"hydra.sweep.dir='{folder}'",
    ]
    try:
        run_hydra("run", arguments, _job)
    except Exception as error:
        reason = (str(error).strip().splitlines() or [describe(error)])[0]
        raise InputError(f"a job failed ({reason}); its log is in {folder}, and finished samples are stored") from error
    parts = [json.loads((folder / f"failures-{job}.json").read_text()) for job in range(jobs)]
    return {key: reason for part in parts for key, reason in part.items()}


def _job(config: DictConfig) -> None:
    folder = Path(config.jobs_folder)
    run = json.loads((folder / "cells.json").read_text())
    os.chdir(run["cwd"])
    sys.path.extend(run["path"])
    configs, shard = run["configs"], Shard(config.job, run["jobs"])
    if configs[0]["device"] == "cuda" and gpu_count() > 1:
        failures = work_in_processes(configs, shard, gpu_count(), lambda samples: None)
    else:
        failures = work_on_shard(configs, shard, Seat(0, 1 if configs[0]["device"] == "cuda" else run["jobs"]))
    with replacing(folder / f"failures-{config.job}.json") as scratch:
        scratch.write_text(json.dumps(failures))
