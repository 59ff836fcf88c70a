"""`foveate tune`: search a method's settings on some images, and test the winner on the others."""

import logging
import re
from dataclasses import replace
from pathlib import Path
from typing import Any

from omegaconf import OmegaConf

from foveate.analysis.cells import only, with_method
from foveate.analysis.plates import save_rows
from foveate.analysis.space import candidates
from foveate.analysis.splits import part_of
from foveate.errors import InputError, check, is_number
from foveate.files import replacing
from foveate.methods.base import Steering
from foveate.report.inputs import ScoredCell, Sweep
from foveate.report.metrics import metric, tabled
from foveate.report.statistics import Counts, paired_difference
from foveate.report.tables import interval
from foveate.report.write import write_report
from foveate.sweep.cluster import under_torchrun
from foveate.sweep.execute import Run, execute, explain
from foveate.sweep.labels import variant
from foveate.sweep.plan import Planner, build_methods
from foveate.sweep.settings import BASELINE, Config

GUARDED = ("f1", "distinct_1")  # steering can avoid hallucinations by saying less, or by repeating itself

log = logging.getLogger(__name__)


def tune(run: Run) -> bool:
    searched, config = cells(run), run.settings
    file = run.output / "conf" / "method" / f"{config['method']['name']}_tuned.yaml"
    for earlier in (file, run.output / "held_out.csv"):
        earlier.unlink(missing_ok=True)

    baseline, *tried = (search := _stage(run, "search", searched)).cells
    if not explain(search):
        log.error("the search is incomplete, so no winner is chosen")
        return False
    winner = choose(baseline, tried)

    part = part_of(config, held_out=True)
    finalists = [_baseline(part), with_method(part, config["method"], "defaults")]
    finalists += [with_method(part, winner.config["method"], "tuned")] if winner else []
    if not explain(held_out := _stage(run, "held_out", finalists)):
        return False
    _compare(held_out.cells, run.output / "held_out.csv")
    if winner is None:
        log.error("every setting lowered F1 or Distinct-1, so none is written: widen the search, or raise max_fall")
        return False
    _write_method(winner, file)
    print(f"\nthe winner of {len(tried)} is {winner.label.variant}" + ", the defaults" * (winner is tried[0]))
    print(f"use it with: --config-dir {file.parents[1]} method={file.stem}")
    return True


def cells(run: Run) -> list[Config]:
    """The search: the baseline, the defaults, then the other candidates."""
    config = only(run.configs, "tune one model, dataset and method, and list values as in search.p=[0.1,0.2]")
    if under_torchrun():
        raise InputError("tuning has two stages, which torchrun cannot join: use workers= or a launcher")
    share, fall = config["held_out"], config["max_fall"]
    check(is_number(share) and 0 < share < 1, "held_out", share, "a share between 0 and 1")
    check(is_number(fall, 0, 1), "max_fall", fall, "a share from 0 to 1")
    part = part_of(config, held_out=False)
    (planned,) = Planner(download=not config["dry_run"]).plan([part | {"limit": 1}])
    if planned.error:
        raise InputError(planned.error)
    shape = None if planned.downloads else planned.checkpoint.shape
    tried = [
        with_method(part, config["method"] | settings, variant(settings, list(settings)))
        for settings in candidates(config, shape.layers if shape else config["model"]["depth"])
    ]
    for candidate in tried:
        method, _ = build_methods(candidate)
        if shape:
            method.check(shape)
    return [_baseline(part), *tried]


def choose(baseline: ScoredCell, tried: list[ScoredCell]) -> ScoredCell | None:
    """The best by the headline metric, and the earliest of equals. None if steering does harm at every setting."""
    plain, *scores = (
        {name: found.value for name, found in Counts.of(cell).estimates().items()} for cell in (baseline, *tried)
    )
    config, headline = baseline.config, next(iter(plain))
    steered = any(isinstance(method, Steering) for method in build_methods(tried[0].config))
    floors = {name: plain[name] * (1 - config["max_fall"]) for name in GUARDED if steered and name in plain}
    allowed = [
        (score[headline] * (metric(headline).better or 1), cell)
        for score, cell in zip(scores, tried, strict=True)
        if headline in score and all(score.get(name, 0) >= floor for name, floor in floors.items())
    ]
    return max(allowed, key=lambda pair: pair[0])[1] if allowed else None


def _baseline(config: Config) -> Config:
    return with_method(config, BASELINE, steer=None)


def _stage(run: Run, name: str, configs: list[Config]) -> Sweep:
    """A sweep with its own report."""
    place = {"name": f"{run.settings['name']}_{name}", "output": str(run.output / name)}
    sweep = execute(replace(run, configs=[config | place for config in configs]))
    assert sweep is not None
    write_report(sweep, run.output / name)
    return sweep


def _compare(finalists: list[ScoredCell], path: Path) -> None:
    """Print and save the paired differences, the winner's first."""
    names = [cell.label.variant or "baseline" for cell in finalists]
    images = Counts.of(finalists[0]).images
    print(f"\nHeld out: {images:,} image{'s' * (images != 1)}; differences with 95% intervals")
    rows = []
    for ours, theirs in [(2, 1), (2, 0), (1, 0)] if len(finalists) == 3 else [(1, 0)]:
        differences = paired_difference(finalists[ours], finalists[theirs])
        for name, (change, reference, verdict) in differences.items():
            value = reference + change.value
            rows.append(
                {"cell": names[ours], "against": names[theirs], "metric": name, "value": value, "reference": reference}
                | dict(zip(("difference", "low", "high", "n"), change, strict=True), verdict=verdict)
            )
            if name in tabled(differences):
                show = metric(name).show
                print(
                    f"  {metric(name).title}: {names[ours]} {show(value)}, {names[theirs]} {show(reference)}: "
                    f"{show(change.value, '+')} {interval(name, change, '+')} {verdict}"
                )
    save_rows(rows, path)


def _write_method(winner: ScoredCell, path: Path) -> None:
    settings = {key: _literal(value) for key, value in winner.config["method"].items() if key != "name"}
    model, _, _, protocol, dataset = (" ".join(name.split()) for name in winner.label)
    origin = f"# Tuned for {model}, protocol {protocol}, on {len(winner.rows):,} samples of {dataset}.\n"
    with replacing(path) as scratch:
        scratch.write_bytes((origin + OmegaConf.to_yaml(settings)).encode())


def _literal(value: Any) -> Any:
    """Escape what OmegaConf would read as an interpolation."""
    return re.sub(r"(\\*)\$\{", r"\1\1\\${", value) if isinstance(value, str) else value
