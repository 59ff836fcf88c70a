"""A saved run, scored again from what the store holds now. This is `foveate report`."""

import sys
from collections.abc import Iterator, Sequence
from contextlib import chdir, contextmanager
from pathlib import Path

from foveate.benchmarks.judging.settings import JudgeSettings
from foveate.cells import Config, flatten
from foveate.config.settings import Run, ScoringSpec
from foveate.errors import InputError
from foveate.plan.cell import Cell
from foveate.plan.planner import Planner
from foveate.report.garbage import collecting_rarely
from foveate.report.inputs import Sweep
from foveate.runs.collect import collect, collect_files, preview_files
from foveate.runs.execute import make_sweep
from foveate.runs.judging import (
    JUDGE_KEYS,
    advise_on_judging,
    check_judges,
    describe_requests,
    judged_answers,
    with_judge,
)
from foveate.runs.relocate import LOCATION_KEYS, relocated
from foveate.runs.saved import SavedRun, read_run, run_id, save_run
from foveate.store.store import Store

MAY_DIFFER = ("logger", "pictures", "store", "reference", "label", "columns", "rows")  # from the saved run's


@contextmanager
def restored(folder: Path, asked: Sequence[Config], overridden: Sequence[str]) -> Iterator[Sweep]:
    """The run that was saved in a folder. Its relative paths hold for as long as the block.

    `asked` are the configs of the command line, which set the `overridden` keys.
    """
    folder = folder.resolve()
    saved = saved_run(folder)
    _apply_overrides(saved, asked, overridden, folder)
    with where_it_ran(saved):
        if saved.cells:
            cells, store = replan(saved, folder)
            check_judges(cells, store, tries=False)
            _save_judge(saved, folder)
            yield make_sweep(saved, collect(cells, store, saved.failures))
            advise_on_judging(cells, folder)
        else:
            files = collect_files([ScoringSpec.of(config) for config in saved.configs])
            _save_judge(saved, folder)
            yield make_sweep(saved, files)


def preview_saved(folder: Path, asked: Sequence[Config], overridden: Sequence[str]) -> list[str]:
    """How many requests a judge would get from a report on this run. Nothing is written."""
    folder = folder.resolve()
    saved = saved_run(folder)
    _apply_overrides(saved, asked, [key for key in overridden if key not in ("dry_run", "name")], folder)
    with where_it_ran(saved):
        if not saved.cells:
            return preview_files([ScoringSpec.of(config) for config in saved.configs])
        stored = [answers._replace(to_come=0) for answers in judged_answers(*replan(saved, folder))]
        return describe_requests(stored) or [f"no benchmark in {folder} needs a judge"]


def saved_run(folder: Path) -> SavedRun:
    saved = read_run(folder)
    if saved is None:
        raise InputError(f"{folder} holds no run.json: name the output folder of a run")
    return saved


@contextmanager
def where_it_ran(saved: SavedRun) -> Iterator[None]:
    """Find files and classes as the run did."""
    folder = saved.folder if Path(saved.folder).is_dir() else str(Path.cwd())  # the project may have moved
    paths = [path.replace(saved.folder, folder, 1) for path in saved.python_path]
    sys.path.extend(path for path in paths if path not in sys.path)
    with chdir(folder):
        yield


@collecting_rarely()
def replan(saved: SavedRun, folder: Path) -> tuple[list[Cell], Store]:
    """The run's cells under the keys that they had, which takes no model and none of the methods' files."""
    run = Run.of(saved.configs)
    planner = Planner(run.settings)
    cells = []
    for spec, state in zip(run.cells, saved.cells, strict=True):
        cell = Cell(spec, state.error, seeded=state.seeded, timed_on=state.timed_on)
        if state.keys:
            cell.key, *cell.borrowed = state.keys
        planner.plan_samples(cell)
        cells.append(cell)
    _refuse_if_answers_are_lost(saved, cells, planner, folder)
    _refuse_if_samples_were_added(saved, cells, planner.store, folder)
    return cells, planner.store


def _apply_overrides(saved: SavedRun, asked: Sequence[Config], overridden: Sequence[str], folder: Path) -> None:
    changes = {key: asked[0][key] for key in MAY_DIFFER if key in overridden or key == "logger"}
    if "store" in changes:
        changes["store"] = str(Path(str(changes["store"])).expanduser().resolve())
    saved.configs = [relocated(config, asked[0], overridden) | changes for config in saved.configs]
    saved.configs = [with_judge(config, asked, overridden) for config in saved.configs]
    for key in set(overridden) - {"output", *MAY_DIFFER, *LOCATION_KEYS, *JUDGE_KEYS}:
        if not values_of(asked, key) <= values_of(saved.configs, key):
            raise InputError(f"the run in {folder} had another {key}: use `foveate run`, which reuses the store")


def _save_judge(overridden: SavedRun, folder: Path) -> None:
    """A judge that the command line named becomes the run's, so that the next report does not lose its scores."""
    saved = saved_run(folder)
    judges = [config.get("judge") for config in overridden.configs]
    if judges != [config.get("judge") for config in saved.configs]:
        if any(map(JudgeSettings.from_config, saved.configs)):
            saved.id = run_id(overridden.configs, saved.id)  # the tables of the earlier judge are kept
        saved.configs = [config | {"judge": judge} for config, judge in zip(saved.configs, judges, strict=True)]
        save_run(saved, folder)


def values_of(configs: Sequence[Config], key: str) -> set[str]:
    """What a setting, or a group's choice, is in these cells."""
    return {repr(flat.get(f"{key}.name", flat.get(key))) for flat in map(flatten, configs)}


def _refuse_if_answers_are_lost(saved: SavedRun, cells: Sequence[Cell], planner: Planner, folder: Path) -> None:
    """A report never replaces tables by emptier ones."""
    now = [cell.count_stored(planner.store) for cell in cells]
    lost = sum(max(0, (state.answers or 0) - count) for state, count in zip(saved.cells, now, strict=True))
    if lost <= 0:
        return
    new_errors = [cell.error for cell, state in zip(cells, saved.cells, strict=True) if cell.error != state.error]
    unreadable = [reason for cell in cells for _, reason in cell.unreadable]
    elsewhere = f"they are not in {planner.store.folder.resolve()}, or their questions or images have changed"
    cause = next(iter(new_errors + unreadable), f"{elsewhere}; if the store has moved, set store=")
    raise InputError(f"{lost:,} answers of this run cannot be found ({cause}), so {folder} is left as it is")


def _refuse_if_samples_were_added(saved: SavedRun, cells: Sequence[Cell], store: Store, folder: Path) -> None:
    """A cell with unanswered samples has no scores, so its finished table would be lost."""
    for cell, state in zip(cells, saved.cells, strict=True):
        was_complete = bool(state.answers) and state.answers == state.samples
        if was_complete and cell.count_stored(store) < len(cell.samples):
            raise InputError(
                f"dataset {cell.label.dataset} has gained samples since this run, so {folder} is left as it is: "
                "use `foveate run`, which reuses the store"
            )
