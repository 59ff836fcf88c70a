"""Several saved runs as one sweep. This is `foveate report FOLDER FOLDER`."""

from collections import Counter
from collections.abc import Sequence
from dataclasses import replace
from functools import partial
from pathlib import Path
from typing import Any, NamedTuple

from foveate.cells import Config, Label
from foveate.config.labels import labelled
from foveate.config.settings import ScoringSpec, run_settings
from foveate.errors import InputError
from foveate.report.inputs import LazyCell, ScoredCell, Sweep
from foveate.report.places import BENCHMARK_SETTINGS, BLOCK_SETTINGS, is_scored_file
from foveate.runs.collect import collect, collect_files
from foveate.runs.judging import with_judge, with_own_judge
from foveate.runs.relocate import DATASET_LOCATIONS, LOCATION_KEYS, relocated
from foveate.runs.restore import replan, saved_run, where_it_ran
from foveate.runs.saved import SavedRun

LAYOUT = ("reference", "columns", "rows")  # taken from the runs if they agree, and the command line sets none
MAY_BE_SET = ("output", "name", "note", "label", *LAYOUT, "store", "pictures", "logger", "dataset", *LOCATION_KEYS)
CELL_SETTINGS = ("method", "steer", "seed", *BLOCK_SETTINGS, *BENCHMARK_SETTINGS)


class Member(NamedTuple):
    """A cell of one of the runs."""

    cell: LazyCell | ScoredCell
    saved: SavedRun
    folder: Path
    source: str  # equal for cells that hold the same answers
    answers: int


def combined(folders: Sequence[Path], asked: Sequence[Config], overridden: Sequence[str], command: str) -> Sweep:
    """`asked` are the configs of the command line, which set the `overridden` keys."""
    for key in overridden:
        if key not in MAY_BE_SET and not key.startswith(("logger.", "judge.")):
            raise InputError(f"{key} cannot change when runs are combined; {', '.join(MAY_BE_SET)} can")
    settings = run_settings(asked)
    changes = {key: asked[0][key] for key in ("logger", "pictures")}
    if "dataset" in overridden and not any(key.startswith("dataset.") for key in overridden):
        raise InputError("when runs are combined, dataset= only says whose dataset.path= or dataset.images= follows")
    if "label" in overridden:
        changes["label"] = ScoringSpec.of(asked[0]).row_label
    if "store" in overridden:
        changes["store"] = str(settings.store.resolve())

    runs = {folder: saved_run(folder) for folder in folders}
    for saved in runs.values():
        saved.configs = [relocated(config, asked[0], overridden) for config in saved.configs]
        saved.configs = [with_judge(config, asked, overridden) for config in saved.configs]
    members = [member for folder, saved in runs.items() for member in _members(saved, folder, changes)]
    cells = [
        LazyCell(label, member.cell.config, partial(_score, member, label))
        for label, member in _distinct(members).items()
    ]
    notes = [str(saved.configs[0].get("note") or "") for saved in runs.values()]
    if "note" in overridden:
        notes = [ScoringSpec.of(asked[0]).note or ""]
    note = " ".join(dict.fromkeys(filter(None, [*notes, *(saved.remark for saved in runs.values())])))
    agreed = {key: _common(runs, key) for key in LAYOUT if key not in overridden}
    layout = run_settings([asked[0] | agreed])
    paper = _common(runs, "paper")
    return Sweep(settings.name, command, cells, note, {}, layout.reference, paper, layout.columns, layout.rows)


def _common(runs: dict[Path, SavedRun], key: str) -> Any:
    """A setting's value if all the runs agree on it."""
    first, *others = (saved.configs[0].get(key) for saved in runs.values())
    return first if all(other == first for other in others) else None


def _members(saved: SavedRun, folder: Path, changes: Config) -> list[Member]:
    with where_it_ran(saved):
        saved.configs = [_with_absolute_paths(config) | changes for config in saved.configs]
        saved.configs = [with_own_judge(config) for config in saved.configs]
        if not saved.cells:
            files = collect_files([ScoringSpec.of(config) for config in saved.configs])
            return [Member(cell, saved, folder, cell.identity, len(cell.rows)) for cell in files]
        planned, store = replan(saved, folder)
    cells = collect(planned, store, saved.failures)
    return [
        Member(cell, saved, folder, "".join(state.keys), state.answers or 0)
        for cell, state in zip(cells, saved.cells, strict=True)
    ]


def _with_absolute_paths(config: Config) -> Config:
    """Runs from different working folders may give one file two names, or two files one name."""
    dataset = dict(config["dataset"])
    for key in DATASET_LOCATIONS:
        if isinstance(dataset.get(key), str) and Path(dataset[key]).expanduser().exists():
            dataset[key] = str(Path(dataset[key]).expanduser().absolute())
    return config | {"dataset": dataset}


def _distinct(members: list[Member]) -> dict[Label, Member]:
    """The cells under labels that hold across all the runs. One that several runs share counts once."""
    fullest: dict[tuple[Label, str], Member] = {}
    for member, label in zip(members, _labels(members), strict=True):
        earlier = fullest.get((label, member.source))
        if earlier is None or member.answers > earlier.answers:
            fullest[label, member.source] = member
    answered = {label for (label, _), member in fullest.items() if member.answers}
    kept = [(label, member) for (label, _), member in fullest.items() if member.answers or label not in answered]

    # The same settings can have two sets of answers, as after an edit to the method. Both are shown.
    times = Counter(label for label, _ in kept)
    distinct = {}
    for label, member in kept:
        variant = label.variant.plus("run", member.folder) if times[label] > 1 else label.variant
        distinct[label._replace(variant=variant)] = member
    return distinct


def _labels(members: list[Member]) -> list[Label]:
    generated = [member.cell.config for member in members if not is_scored_file(member.cell)]
    overridden = {key for config in generated for key in config.get("changed", ())} | set(CELL_SETTINGS)
    renamed = iter(labelled([{key: config.get(key) for key in CELL_SETTINGS} for config in generated], overridden))
    return [member.cell.label if is_scored_file(member.cell) else Label.of(next(renamed)) for member in members]


def _score(member: Member, label: Label) -> ScoredCell:
    with where_it_ran(member.saved):
        return replace(member.cell.score(), label=label)
