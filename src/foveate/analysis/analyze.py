"""`foveate analyze`: the papers' analyses for one model and dataset, as figures with their data."""

import logging
from dataclasses import replace

from foveate.analysis.adaiat_attention import Mentions, distinct_1
from foveate.analysis.carve_entropy import Entropies
from foveate.analysis.carve_examples import example_plates
from foveate.analysis.cells import only, probe, with_method
from foveate.analysis.plates import Plates, save_plates
from foveate.analysis.probes import AttentionEntropy, MentionAttention, ProgressiveMasking
from foveate.errors import InputError, check, is_number, is_whole
from foveate.methods.base import as_window
from foveate.methods.carve import Carve
from foveate.report.inputs import ScoredCell, Sweep
from foveate.report.write import write_report
from foveate.sweep.execute import Run, execute, explain
from foveate.sweep.plan import build_methods
from foveate.sweep.settings import BASELINE, Config

MAX_EXAMPLES = 12
OF_THE_METHOD = dict.fromkeys(("method", "steer", "label", "changed"))

log = logging.getLogger(__name__)


def analyze(run: Run) -> bool:
    sweep = execute(replace(run, configs=cells(run)))
    if sweep is None:
        return True
    complete, measured = explain(sweep), sweep.cells[0]
    if not measured.complete:
        log.error("only %d of %d samples were measured, so nothing is drawn", len(measured.rows), measured.expected)
        return False
    if run.settings["analysis"]["name"] == "carve":
        _save(_carve_plates(*sweep.cells), measured, run)
        return complete
    return _draw_adaiat(sweep, run) and complete


def cells(run: Run) -> list[Config]:
    """The cell that measures every sample comes first."""
    return _carve_cells(run.configs) if run.settings["analysis"]["name"] == "carve" else _adaiat_cells(run.configs)


def _carve_cells(configs: list[Config]) -> list[Config]:
    config = only(configs, "analysis=carve takes one model, dataset and method")
    if type(build_methods(config)[0]) is not Carve or config["steer"]:
        raise InputError("analysis=carve takes method=carve, carve_released or carve_paper, and no steer=")
    examples, shares = config["analysis"]["examples"], config["analysis"]["shares"]
    check(is_whole(examples) and examples <= MAX_EXAMPLES, "analysis.examples", examples, f"0 to {MAX_EXAMPLES}")
    sound = isinstance(shares, list) and len(shares) > 0 and all(is_number(p, 0, 1) and p > 0 for p in shares)
    check(sound, "analysis.shares", shares, "a list of shares above 0, up to 1")
    entropy = with_method(config, probe("entropy", AttentionEntropy, layers=config["method"]["layers"]))
    masking = config["method"] | probe("masking", ProgressiveMasking, shares=shares)
    return [entropy, with_method(config, masking, limit=min(examples, config["limit"] or examples))][
        : 1 + bool(examples)
    ]


def _carve_plates(entropy: ScoredCell, masking: ScoredCell | None = None) -> Plates:
    return {**example_plates(masking), **Entropies(entropy, as_window(entropy.config["method"]["layers"])).plates()}


def _adaiat_cells(configs: list[Config]) -> list[Config]:
    conditions = {repr(config | OF_THE_METHOD): config for config in configs}
    config = only(list(conditions.values()), "analysis=adaiat sweeps over methods only")
    # The probe answers as the baseline does, so it stands in for it.
    baseline = with_method(config, probe("baseline", MentionAttention, dataset=config["dataset"]), steer=None)
    return [baseline, *(config for config in configs if config["method"] != BASELINE or config["steer"])]


def _draw_adaiat(sweep: Sweep, run: Run) -> bool:
    write_report(sweep, run.output)
    mentions = Mentions(sweep.cells[0])
    complete = [cell for cell in sweep.cells if cell.complete]
    _save({**mentions.plates(), "distinct_1.png": lambda: distinct_1(complete)}, mentions.cell, run)
    if not (both := all(mentions.counts.values())):
        log.error("attention cannot be compared between %s: caption more images", mentions.counted)
    return both


def _save(plates: Plates, cell: ScoredCell, run: Run) -> None:
    model, _, _, protocol, dataset = cell.label
    images = len({row.sample.image for row in cell.rows})
    source = f"{model}, protocol {protocol}; {dataset}: {len(cell.rows):,} samples of {images:,} images"
    save_plates(plates, run.output, source)
