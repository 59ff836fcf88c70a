"""The cells that each analysis needs, and what is drawn from them."""

import logging
from collections.abc import Sequence
from dataclasses import replace
from pathlib import Path
from typing import Annotated, Any

from pydantic import Field

from foveate.analysis.figures.adaiat_attention import Mentions, distinct_1
from foveate.analysis.figures.carve_entropy import Entropies
from foveate.analysis.figures.carve_examples import example_plates
from foveate.analysis.figures.plates import Plates, save_plates
from foveate.analysis.probes import AttentionEntropy, MentionAttention, ProgressiveMasking
from foveate.cells import Config
from foveate.config.building import build_methods
from foveate.config.settings import BASELINE, CellSpec, Run, Settings
from foveate.errors import InputError
from foveate.methods.base import as_window
from foveate.methods.carve import Carve
from foveate.report.inputs import ScoredCell, Sweep
from foveate.report.write import write_report
from foveate.runs.execute import execute, explain

MAX_EXAMPLES = 12
OF_THE_METHOD = ("method", "steer", "variant", "changed")

log = logging.getLogger(__name__)


class Analysis(Settings):
    name: str
    examples: Annotated[int, Field(ge=0, le=MAX_EXAMPLES)] = 0
    shares: Annotated[list[Annotated[float, Field(gt=0, le=1)]], Field(min_length=1)] = Field([1.0])


class AnalysisSettings(Settings):
    analysis: Analysis


def analyze(run: Run) -> bool:
    output = run.settings.output
    with execute(measuring_run(run)) as stored:
        if stored is None:
            return True
        sweep = stored.in_memory()
        complete = explain(sweep)
        measured = sweep.cells[0]
        if not measured.complete:
            log.error("only %d of %d samples were measured, so nothing is drawn", len(measured.rows), measured.expected)
            return False
        if _analysis(run).name != "carve":
            return _draw_adaiat(sweep, output) and complete
        if run.settings.logs_to_wandb:
            write_report(sweep, output)
        _save(_carve_plates(*sweep.cells), measured, output)
        return complete


def measuring_run(run: Run) -> Run:
    """The cell that measures every sample comes first."""
    analysis = _analysis(run)
    if analysis.name == "carve":
        return replace(
            run, cells=_carve_cells(run.only_cell("analysis=carve takes one model, dataset and method"), analysis)
        )
    return replace(run, cells=_adaiat_cells(run.cells))


def _analysis(run: Run) -> Analysis:
    return AnalysisSettings.parse(run.configs[0]).analysis


def _carve_cells(spec: CellSpec, analysis: Analysis) -> list[CellSpec]:
    method, steer = build_methods(spec)
    if type(method) is not Carve or steer:
        raise InputError("analysis=carve takes method=carve, carve_released or carve_paper, and no steer=")
    cells = [spec.with_method(_probe("entropy", AttentionEntropy, layers=spec.method.arguments["layers"]))]
    if analysis.examples:
        masking = _probe("masking", ProgressiveMasking, shares=analysis.shares, **spec.method.arguments)
        cells.append(spec.with_method(masking, limit=min(analysis.examples, spec.limit or analysis.examples)))
    return cells


def _carve_plates(entropy: ScoredCell, masking: ScoredCell | None = None) -> Plates:
    layers = as_window(entropy.config["method"]["layers"])
    return {**example_plates(masking), **Entropies(entropy, layers).plates()}


def _adaiat_cells(specs: Sequence[CellSpec]) -> list[CellSpec]:
    conditions = {repr(spec.config | dict.fromkeys(OF_THE_METHOD)) for spec in specs}
    if len(conditions) > 1:
        raise InputError(f"these overrides give {len(conditions)} cells: analysis=adaiat sweeps over methods only")
    # The probe answers as the baseline does, so it stands in for it.
    probe = _probe("baseline", MentionAttention, dataset=specs[0].config["dataset"])
    steered = [spec for spec in specs if spec.steer or spec.method.target != BASELINE["_target_"]]
    return [specs[0].with_method(probe, steer=None), *steered]


def _probe(name: str, cls: type, **arguments: Any) -> Config:
    return arguments | {"name": name, "_target_": f"{cls.__module__}.{cls.__name__}"}


def _draw_adaiat(sweep: Sweep[ScoredCell], output: Path) -> bool:
    write_report(sweep, output)
    mentions = Mentions(sweep.cells[0])
    complete = [cell for cell in sweep.cells if cell.complete]
    _save({**mentions.plates(), "distinct_1.png": lambda: distinct_1(complete)}, mentions.cell, output)
    has_both_labels = all(mentions.counts.values())
    if not has_both_labels:
        log.error("attention cannot be compared between %s: caption more images", mentions.counted)
    return has_both_labels


def _save(plates: Plates, cell: ScoredCell, output: Path) -> None:
    label = cell.label
    images = len({row.sample.image for row in cell.rows})
    samples = f"{label.dataset}: {len(cell.rows):,} samples of {images:,} images"
    save_plates(plates, output, f"{label.model}, protocol {label.protocol}; {samples}")
