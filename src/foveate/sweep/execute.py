"""A sweep from start to end: plan, generate what is missing, score."""

import json
import logging
import sys
from collections import defaultdict
from collections.abc import Iterator, Sequence
from contextlib import chdir, contextmanager
from dataclasses import dataclass, field
from importlib.metadata import version
from pathlib import Path
from typing import TYPE_CHECKING, Any

from foveate.config import flatten
from foveate.errors import InputError
from foveate.files import replacing
from foveate.models.checkpoint import Checkpoint
from foveate.report.inputs import ScoredCell, Sweep
from foveate.sweep import cluster
from foveate.sweep.collect import collect, collect_files
from foveate.sweep.hardware import gpu_count
from foveate.sweep.pending import Failures, pending, untimed
from foveate.sweep.plan import Cell, Planner, Shard
from foveate.sweep.processes import Seat, progress_bar, work_here, work_in_processes
from foveate.sweep.settings import Config
from foveate.sweep.store import Store

if TYPE_CHECKING:
    from foveate.models.base import Model

LIBRARIES = ("foveate", "torch", "transformers", "numpy", "pillow", "nltk")
MAX_REASONS = 10

log = logging.getLogger(__name__)


@dataclass
class Run:
    """What was asked for. It is saved as `run.json`, from which `foveate report` starts."""

    configs: list[Config]
    command: str
    hydra_arguments: list[str] = field(default_factory=list)  # those that a launcher needs

    @property
    def settings(self) -> Config:
        """Any cell's config holds the settings of the whole run."""
        return self.configs[0]

    @property
    def output(self) -> Path:
        return Path(self.settings["output"])


def execute(run: Run) -> Sweep | None:
    """Returns None on the torchrun ranks that are not the last to finish."""
    failures: Failures | None = {}
    if cluster.under_torchrun() and (failures := cluster.work_as_rank(run.configs)) is None:
        return None
    cells = _announced(Planner(download=True).plan(run.configs))
    store = Store(Path(run.settings["store"]))
    saved = {"keys": [cell.key for cell in cells], "errors": [cell.error for cell in cells]}
    _save(run, saved | {"failures": {}})
    if not cluster.under_torchrun():
        failures = _generate(run, cells, store)
    if failures:
        _save(run, saved | {"failures": failures})
    return _sweep(run, collect(cells, store, failures or {}))


def execute_loaded(run: Run, model: "Model", checkpoint: Checkpoint) -> Sweep:
    """The same on a model that the caller holds, writing nothing but the store."""
    cells = _announced(Planner(download=True, checkpoint=checkpoint).plan(run.configs))
    store = Store(Path(run.settings["store"]))
    todo = pending(cells, store)
    with progress_bar(len(todo)) as bar:
        failures = work_here(todo, untimed(cells, store), bar.update, Seat(), model)
    return _sweep(run, collect(cells, store, failures))


def _announced(cells: list[Cell]) -> list[Cell]:
    """Say at once which cells cannot run. If that is all of them, stop."""
    problems = list(dict.fromkeys(cell.error for cell in cells if cell.error))
    if all(cell.error for cell in cells):
        raise InputError("; ".join(problems))
    for problem in problems:
        names = [" ".join(filter(None, cell.label)) for cell in cells if cell.error == problem]
        log.error("%s, so %s will not run", problem, names[0] if len(names) == 1 else f"{len(names)} cells")
    return cells


def _generate(run: Run, cells: Sequence[Cell], store: Store) -> Failures:
    settings = run.settings
    todo, to_time = pending(cells, store), untimed(cells, store)
    if not todo and not to_time:
        return {}
    if settings["launcher"]:
        return cluster.work_through_launcher(run.configs, run.hydra_arguments)
    workers = settings["workers"] or (gpu_count() if settings["device"] == "cuda" else 1)
    with progress_bar(len(todo)) as bar:
        if workers <= 1:
            return work_here(todo, to_time, bar.update, Seat())
        return work_in_processes(run.configs, Shard(), workers, bar.update)


def score(run: Run) -> Sweep:
    cells = collect_files(run.configs)
    _save(run, {})
    return _sweep(run, cells)


@contextmanager
def restored(asked: Run, overridden: Sequence[str]) -> Iterator[Sweep]:
    """A saved run, scored again from what the store holds now. Its relative paths hold for as long as the block."""
    try:
        saved = json.loads((asked.output / "run.json").read_bytes())
    except (OSError, ValueError) as error:
        raise InputError(f"{asked.output} holds no run.json: set output= to the folder of a run") from error
    changes = {key: asked.settings[key] for key in ("logger", "pictures") if key == "logger" or key in overridden}
    changes |= {"store": str(Path(asked.settings["store"]).resolve())} if "store" in overridden else {}
    run = Run([config | changes for config in saved["configs"]], saved["command"])
    for key in set(overridden) - {"output", "store"}:
        if not _values(asked.configs, key) <= _values(run.configs, key):
            raise InputError(f"the run in {asked.output} had another {key}: use `foveate run`, which reuses the store")
    with chdir(saved["folder"] if Path(saved["folder"]).is_dir() else "."):
        sys.path.extend(saved["python_path"])
        if "keys" in saved:
            planned = Planner(download=True).replan(run.configs, saved["keys"], saved["errors"])
            cells = collect(planned, Store(Path(run.settings["store"])), saved["failures"])
        else:
            cells = collect_files(run.configs)
        yield _sweep(run, cells, saved["versions"])


def _values(configs: Sequence[Config], key: str) -> set[str]:
    """What a setting, or a group's choice, is in these cells."""
    return {repr(flat.get(f"{key}.name", flat.get(key))) for flat in map(flatten, configs)}


def explain(sweep: Sweep) -> bool:
    """Say why cells are incomplete, each reason once. Returns whether all are complete."""
    reasons: dict[str, dict[str, None]] = defaultdict(dict)
    for cell in sweep.cells:
        for sample, reason in cell.failures:
            reasons[reason][sample.id] = None
        if cell.error:
            reasons.setdefault(cell.error, {})
    for reason, ids in list(reasons.items())[:MAX_REASONS]:
        named = ", ".join(list(ids)[:MAX_REASONS]) + (f" and {len(ids) - MAX_REASONS} more" * (len(ids) > MAX_REASONS))
        log.error("%s%s", reason, f" (id {named})" if ids else "")
    if len(reasons) > MAX_REASONS:
        log.error("%d more failures are listed in samples.jsonl", len(reasons) - MAX_REASONS)
    return all(cell.complete for cell in sweep.cells)


def _save(run: Run, state: dict[str, Any]) -> None:
    place = {"folder": str(Path.cwd()), "python_path": sys.path}
    contents = {"command": run.command, "versions": _versions(), **place, **state, "configs": run.configs}
    try:
        with replacing(run.output / "run.json") as scratch:
            scratch.write_text(json.dumps(contents))
    except OSError as error:
        raise InputError(f"cannot write to output={run.output}: {error.strerror}") from error


def _versions() -> dict[str, str]:
    return {"python": sys.version.split()[0]} | {name: version(name) for name in LIBRARIES}


def _sweep(run: Run, cells: list[ScoredCell], versions: dict[str, str] | None = None) -> Sweep:
    return Sweep(run.settings["name"], run.command, cells, run.settings["note"], versions or _versions())
