"""`foveate calibrate`: AdaIAT's statistics, from a model's own captions."""

import logging
import re
import shlex
from dataclasses import replace
from pathlib import Path

import numpy as np

from foveate.analysis.mentions import head_means
from foveate.errors import InputError, check, is_whole
from foveate.methods.statistics import PUBLISHED, Statistics
from foveate.models.checkpoint import locate
from foveate.report.inputs import ScoredCell
from foveate.sweep.execute import Run, execute, explain
from foveate.sweep.settings import Config

log = logging.getLogger(__name__)


def calibrate(run: Run) -> bool:
    configs = cells(run)
    sweep = execute(replace(run, configs=configs)) if configs else None
    if sweep is None:
        return True
    explain(sweep)
    written = [_write(cell, run.command) for cell in sweep.cells]
    return all(written)


def cells(run: Run) -> list[Config]:
    for config in run.configs:
        if config["steer"] or config["method"].keys() != {"name", "_target_", "dataset"}:
            raise InputError("calibration measures the model as it is: leave out method= and steer=")
        check(is_whole(config["min_mentions"], 1), "min_mentions", config["min_mentions"], "a whole number from 1 up")
    if len(set(map(_file, run.configs))) < len(run.configs):
        raise InputError("a model has one file of statistics, so `foveate calibrate` sweeps over models only")
    return list(filter(_needed, run.configs))


def _needed(config: Config) -> bool:
    model = config["model"]
    if published := config["skip_published"] and model.get("adaiat", {}).get("stats") in PUBLISHED:
        print(f"{model['name']}: skipped, as its authors' statistics are published")
    return not published


def _file(config: Config) -> Path:
    return Path(str(config["statistics"]), f"{config['model']['name']}.json").expanduser()


def _write(cell: ScoredCell, command: str) -> bool:
    try:
        statistics = measure(cell, command)
    except InputError as error:
        log.error("no statistics were written for %s: %s", cell.label.model, error)
        return False
    statistics.write(_file(cell.config))
    counts, ratio = statistics.provenance["counts"], statistics.layer_real.sum() / statistics.layer_hallucinated.sum()
    print(
        f"{cell.label.model}: {counts['real']:,} real and {counts['hallucinated']:,} hallucinated mentions in "
        f"{counts['images']:,} captions; real ones attend {ratio:.2f} times as much to a generated token\n"
        f"wrote {_file(cell.config)}"
    )
    return True


def measure(cell: ScoredCell, command: str) -> Statistics:
    config = cell.config
    if not cell.complete:
        raise InputError(f"only {len(cell.rows):,} of {cell.expected:,} images were captioned")
    counts, (real, hallucinated) = head_means(cell, "text")
    if min(counts.values()) < config["min_mentions"]:
        raise InputError(
            f"{counts['real']:,} real and {counts['hallucinated']:,} hallucinated mentions are too few; "
            f"caption more images, or lower min_mentions={config['min_mentions']}"
        )
    checkpoint = locate(str(config["model"]["path"]), download=False)
    assert checkpoint is not None
    provenance = {
        "model": cell.label.model,
        "model_type": checkpoint.shape.model_type,
        "weights": checkpoint.shape.weights,
        "revision": checkpoint.revision,
        "dtype": config["dtype"],
        "protocol": cell.label.protocol,
        "dataset": " ".join(filter(None, (cell.label.dataset, config["dataset"].get("split")))),
        "counts": {"images": len(cell.rows), **counts},
        "command": _portable(command),
    }
    with np.errstate(divide="ignore", invalid="ignore"):  # AdaIAT refuses a ratio that is not finite where it acts
        return Statistics(real, hallucinated, real / hallucinated, real.sum(1), hallucinated.sum(1), provenance)


def _portable(command: str) -> str:
    """Statistics get passed around, so an absolute path keeps only its last part."""
    return shlex.join(re.sub(r"(^|=['\"]?)[/~](.*/(?=.))?", r"\1.../", word) for word in shlex.split(command))
