"""The two stages of tuning: the search, and the test of its winner on the held-out images."""

import logging
import re
from collections.abc import Sequence
from dataclasses import replace
from pathlib import Path
from typing import Annotated, Any, Literal

from omegaconf import OmegaConf
from pydantic import Field

from foveate import outputs
from foveate.analysis.rows import save_rows
from foveate.analysis.tuning.space import candidates
from foveate.analysis.tuning.splits import part_of
from foveate.cells import Config, flatten
from foveate.config.building import build_methods
from foveate.config.settings import BASELINE, CellSpec, Run, Settings, Share
from foveate.errors import InputError
from foveate.methods.base import Steering
from foveate.plan.planner import Planner
from foveate.report.inputs import ScoredCell, Sweep
from foveate.report.metrics import main_metrics, metric
from foveate.report.statistics import Counts, estimate
from foveate.report.statistics.differences import compare, correct
from foveate.report.tables.table import counted, interval_text
from foveate.report.write import write_report
from foveate.runs.execute import execute, explain, plan_checked
from foveate.runs.resume import run_token
from foveate.workers.cluster import under_torchrun

GUARDED = ("f1", "distinct_1")  # steering can avoid hallucinations by saying less, or by repeating itself

log = logging.getLogger(__name__)


class Tuning(Settings):
    search: Config
    held_out: Annotated[float, Field(gt=0, lt=1)]
    max_fall: Share
    metric: Literal["target_kept", "magnification"] | None
    min_magnification: Annotated[float, Field(ge=1)]
    min_target_kept: Annotated[float, Field(ge=0, le=100)]

    def part(self, spec: CellSpec, held_out: bool) -> CellSpec:
        return part_of(spec, self.held_out, held_out, targets=self.metric is not None)


def tune(run: Run) -> bool:
    searching = search_run(run)
    spec, output = run.cells[0], run.settings.output
    tuning = Tuning.parse(spec.config)
    method_file = output / "conf" / "method" / f"{spec.method.name}_tuned.yaml"
    results = [method_file, output / "held_out.csv"]
    outputs.check_free(results)
    earlier = [file for file in results if file.exists()]
    if earlier:
        outputs.set_aside(earlier, output)

    searching = _staged(searching, "search")
    token = run_token(searching)  # the two stages are one run
    search = _run_stage(searching.with_token(token))
    if not explain(search):
        log.error("the search is incomplete, so no winner is chosen")
        return False
    if tuning.metric:
        tried = list(search.cells)
        winner: ScoredCell | None = choose_crop(tried, tuning)
    else:
        baseline, *tried = search.cells
        steers = any(isinstance(method, Steering) for method in build_methods(spec))
        winner = choose(baseline, tried, tuning.max_fall if steers else None)

    part = tuning.part(spec, held_out=True)
    finalists = [_baseline(part), part.with_method(spec.config["method"], {"": "defaults"})]
    if winner:
        finalists.append(part.with_method(winner.config["method"], {"": "tuned"}))
    held_out = _run_stage(_staged(replace(run, cells=finalists), "held_out").with_token(token))
    if not explain(held_out):
        return False
    _compare(held_out.cells, output / "held_out.csv")
    if winner is None:
        log.error("every setting lowered F1 or Distinct-1, so none is written: widen the search, or raise max_fall")
        return False
    _write_method(winner, method_file)
    remark = ", the defaults" if winner is tried[0] else ""
    print(f"\nthe winner of {len(tried)} is {winner.label.variant}{remark}")
    print(f"use it with: --config-dir {output / 'conf'} method={method_file.stem}")
    return True


def search_run(run: Run) -> Run:
    """The first stage: the baseline, the defaults, then the other candidates."""
    spec = run.only_cell("tune one model, dataset and method, and list values as in search.p=[0.1,0.2]")
    if under_torchrun():
        raise InputError("tuning has two stages, which torchrun cannot join: use workers= or a launcher")
    tuning = Tuning.parse(spec.config)
    if tuning.metric and isinstance(build_methods(spec)[0], Steering):
        raise InputError(f"metric={tuning.metric} needs a method that crops, and {spec.method.name} only steers")
    part = tuning.part(spec, held_out=False)
    planner, first_sample = Planner(run.settings), replace(run, cells=[part.changed(limit=1)])
    (planned,) = planner.plan(first_sample.cells, download=False)
    if planned.error:
        raise InputError(planned.error)
    if planned.downloads and not run.settings.dry_run:  # the candidates depend on the checkpoint's depth
        (planned,) = plan_checked(first_sample, planner)
    depth = planned.checkpoint.shape.layers if planned.checkpoint else spec.model.depth
    tried = [
        part.with_method(spec.config["method"] | settings, flatten({"method": settings}))
        for settings in candidates(spec, tuning.search, depth)
    ]
    for candidate in tried:
        planner.plan_method(candidate, download=False)
    if tuning.metric:  # the baseline makes no crop
        return replace(run, cells=tried)
    return replace(run, cells=[_baseline(part), *tried])


def choose(baseline: ScoredCell, tried: list[ScoredCell], max_fall: float | None) -> ScoredCell | None:
    """The best by the headline metric, and the earliest of equals.

    With `max_fall`, a candidate must keep the guarded metrics that close to the baseline's. None if none does.
    """
    plain = _scores(baseline)
    headline = next(iter(plain))
    floors = {}
    if max_fall is not None:
        floors = {name: plain[name] * (1 - max_fall) for name in GUARDED if name in plain}
    allowed = []
    for cell in tried:
        scores = _scores(cell)
        if headline in scores and all(scores.get(name, 0) >= floor for name, floor in floors.items()):
            allowed.append((scores[headline] * (metric(headline).better or 1), cell))
    return max(allowed, key=lambda pair: pair[0])[1] if allowed else None


def choose_crop(tried: list[ScoredCell], tuning: Tuning) -> ScoredCell:
    """The best by one target metric, among those that reach the minimum of the other. Ties go to the earliest."""
    if tuning.metric == "target_kept":
        goal, other, minimum = "target_kept", "magnification", tuning.min_magnification
    else:
        goal, other, minimum = "magnification", "target_kept", tuning.min_target_kept
    scored = [(_scores(cell), cell) for cell in tried]
    if any(goal not in scores for scores, _ in scored):
        raise InputError(f"metric={goal} needs a method that crops, and {tried[0].label.method} gave no box")
    allowed = [(scores[goal], cell) for scores, cell in scored if scores[other] >= minimum]
    if not allowed:
        best = max(scores[other] for scores, _ in scored)
        raise InputError(f"no setting reaches min_{other}={minimum:g} (the best is {best:.1f}): widen the search")
    return max(allowed, key=lambda pair: pair[0])[1]


def _scores(cell: ScoredCell) -> dict[str, float]:
    return {name: found.value for name, found in estimate([Counts.of(cell)]).items()}


def _baseline(spec: CellSpec) -> CellSpec:
    return spec.with_method(BASELINE, steer=None)


def _staged(run: Run, name: str) -> Run:
    """A sweep with its own report, in a folder of that name."""
    place = {"name": f"{run.settings.name}_{name}", "output": str(run.settings.output / name)}
    return Run.of([config | place for config in run.configs], run.command, run.launcher_arguments)


def _run_stage(stage: Run) -> Sweep[ScoredCell]:
    with execute(stage) as stored:
        assert stored is not None
        sweep = stored.in_memory()
        write_report(sweep, stage.settings.output)
    return sweep


def _compare(finalists: Sequence[ScoredCell], path: Path) -> None:
    """Print and save the paired differences, the winner's first."""
    names = [str(cell.label.variant) or "baseline" for cell in finalists]
    counts = [Counts.of(cell) for cell in finalists]
    pairs = [(2, 1), (2, 0), (1, 0)] if len(finalists) == 3 else [(1, 0)]
    compared = {(ours, theirs): compare([(counts[ours], counts[theirs])]) for ours, theirs in pairs}
    # As in a report, the printed comparisons are corrected for each other, and the rest for all.
    correct([difference for found in compared.values() for difference in found.values()])
    correct([found[name] for found in compared.values() for name in main_metrics(found)])

    print(f"\nHeld out: {counted(len(set(counts[0].images)), 'image')}; differences with 95% intervals")
    rows = []
    for (ours, theirs), differences in compared.items():
        for name, difference in differences.items():
            change, reference = difference.estimate, difference.reference
            value = reference + change.value
            rows.append(
                {"cell": names[ours], "against": names[theirs], "metric": name, "value": value, "reference": reference}
                | dict(zip(("difference", "low", "high", "n"), change, strict=True))
                | {"verdict": difference.verdict, "p_value": difference.p_value, "p_holm": difference.p_holm}
            )
            if name in main_metrics(differences):
                shown = metric(name)
                print(
                    f"  {shown.title}: {names[ours]} {shown.show(value)}, {names[theirs]} {shown.show(reference)}: "
                    f"{shown.show_change(change.value)} {interval_text(name, change, signed=True)} {difference.verdict}"
                )
    save_rows(rows, path)


def _write_method(winner: ScoredCell, path: Path) -> None:
    settings = {key: _literal(value) for key, value in winner.config["method"].items() if key != "name"}
    model, _, _, protocol, dataset = (" ".join(name.split()) for name in winner.label.texts.values())
    origin = f"# Tuned for {model}, protocol {protocol}, on {len(winner.rows):,} samples of {dataset}.\n"
    with outputs.writing(path) as scratch:
        scratch.write_bytes((origin + OmegaConf.to_yaml(settings)).encode())


def _literal(value: Any) -> Any:
    """Escape what OmegaConf would read as an interpolation."""
    return re.sub(r"(\\*)\$\{", r"\1\1\\${", value) if isinstance(value, str) else value
