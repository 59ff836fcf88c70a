"""`foveate calibrate`: AdaIAT's statistics, from a model's own captions."""

import logging
import re
import shlex
from dataclasses import replace
from pathlib import Path

import numpy as np
from pydantic import PositiveInt

from foveate.analysis.mentions import head_means
from foveate.config.settings import CellSpec, Folder, Run, Settings
from foveate.errors import InputError
from foveate.methods.adaiat_statistics import PUBLISHED, Statistics, read_statistics
from foveate.models.checkpoint.description import locate
from foveate.report.inputs import ScoredCell
from foveate.report.write import write_report
from foveate.runs.execute import execute, explain

MAX_FAILED_SHARE = 0.01  # of the images. The statistics are means, which so few cannot move far

log = logging.getLogger(__name__)


class Calibration(Settings):
    statistics: Folder
    min_mentions: PositiveInt
    skip_published: bool


def calibrate(run: Run) -> bool:
    run = captioning_run(run)
    if not run.cells:
        return True
    with execute(run) as stored:
        if stored is None:
            return True
        sweep = stored.in_memory()
        if run.settings.logs_to_wandb:
            write_report(sweep, run.settings.output)
        explain(sweep)
        written = [_write(spec, cell, run.command) for spec, cell in zip(run.cells, sweep.cells, strict=True)]
    return all(written)


def captioning_run(run: Run) -> Run:
    """The run without the models that need no statistics."""
    for spec in run.cells:
        if spec.steer or spec.method.arguments.keys() != {"dataset"}:
            raise InputError(
                "calibration measures the model as it is: leave out method= and steer=, or give method=vti"
            )
    if len(set(map(_file, run.cells))) < len(run.cells):
        raise InputError("a model has one file of statistics, so `foveate calibrate` sweeps over models only")
    needed = []
    for spec in run.cells:
        default_statistics = spec.config["model"].get("adaiat", {}).get("stats")
        if Calibration.parse(spec.config).skip_published and default_statistics in PUBLISHED:
            print(f"{spec.model.name}: skipped, as its authors' statistics are published")
        else:
            _check_replaceable(_file(spec))
            needed.append(spec)
    return replace(run, cells=needed)


def measure(spec: CellSpec, cell: ScoredCell, command: str) -> Statistics:
    captioned = f"only {len(cell.rows):,} of {cell.expected:,} images were captioned"
    failed = cell.expected - len(cell.rows)
    if cell.error or failed > MAX_FAILED_SHARE * cell.expected:
        raise InputError(captioned)
    if failed:
        log.warning("%s, so the statistics of %s leave the others out", captioned, cell.label.model)
    counts, (real, hallucinated) = head_means(cell, "text")
    fewest = Calibration.parse(spec.config).min_mentions
    if min(counts.values()) < fewest:
        raise InputError(
            f"{counts['real']:,} real and {counts['hallucinated']:,} hallucinated mentions are too few; "
            f"caption more images, or lower min_mentions={fewest}"
        )
    checkpoint = locate(spec.model.path, download=False)
    assert checkpoint is not None
    provenance = {
        "model": cell.label.model,
        "model_type": checkpoint.shape.model_type,
        "weights": checkpoint.shape.weights,
        "revision": checkpoint.revision,
        "dtype": spec.dtype,
        "protocol": cell.label.protocol,
        "dataset": " ".join(filter(None, (cell.label.dataset, spec.dataset.arguments.get("split")))),
        "counts": {"images": len(cell.rows), **counts},
        "command": _portable(command),
    }
    with np.errstate(divide="ignore", invalid="ignore"):  # AdaIAT refuses a ratio that is not finite where it acts
        return Statistics(real, hallucinated, real / hallucinated, real.sum(1), hallucinated.sum(1), provenance)


def _file(spec: CellSpec) -> Path:
    return Calibration.parse(spec.config).statistics / f"{spec.model.name}.json"


def _check_replaceable(path: Path) -> None:
    """Only an earlier calibration, which names its command, may be replaced."""
    if not path.exists():
        return
    try:
        is_own = "command" in read_statistics(str(path)).provenance
    except InputError:
        is_own = False
    if not is_own:
        raise InputError(f"{path} was not written by `foveate calibrate`: move it, or set another statistics=")


def _write(spec: CellSpec, cell: ScoredCell, command: str) -> bool:
    try:
        statistics = measure(spec, cell, command)
    except InputError as error:
        log.error("no statistics were written for %s: %s", cell.label.model, error)
        return False
    statistics.write(_file(spec))
    counts = statistics.provenance["counts"]
    ratio = statistics.layer_real.sum() / statistics.layer_hallucinated.sum()
    print(
        f"{cell.label.model}: {counts['real']:,} real and {counts['hallucinated']:,} hallucinated mentions in "
        f"{counts['images']:,} captions; real ones attend {ratio:.2f} times as much to a generated token\n"
        f"wrote {_file(spec)}"
    )
    return True


def _portable(command: str) -> str:
    """Statistics get passed around, so an absolute path keeps only its last part."""
    absolute_folder = re.compile(r"(^|=['\"]?)[/~](.*/(?=.))?")
    return shlex.join(absolute_folder.sub(r"\1.../", word) for word in shlex.split(command))
