"""Records to scored cells."""

import functools
from collections import Counter
from collections.abc import Sequence
from dataclasses import replace
from pathlib import Path
from typing import Any

from foveate.benchmarks.base import Benchmark, Sample, select
from foveate.benchmarks.formats.predictions import read_predictions
from foveate.benchmarks.scoring.targets import with_target_counts
from foveate.config import Label
from foveate.errors import InputError
from foveate.records import Record
from foveate.report.inputs import Scored, ScoredCell
from foveate.sweep import identity
from foveate.sweep.building import build
from foveate.sweep.pending import Failures
from foveate.sweep.plan import Cell
from foveate.sweep.settings import Config
from foveate.sweep.store import Store


def collect(cells: Sequence[Cell], store: Store, failures: Failures) -> list[ScoredCell]:
    read = functools.cache(store.read)
    uses: dict[str, Counter[str]] = {cell.key: Counter() for cell in cells}
    for cell in cells:
        uses[cell.key].update(item.key for item in cell.items)
    return [_from_store(cell, read(cell.key) if cell.key else {}, uses[cell.key], failures) for cell in cells]


def _from_store(cell: Cell, records: dict[str, Record], uses: Counter[str], failures: Failures) -> ScoredCell:
    found, failed = [], list(cell.unreadable)
    for item in cell.items:
        if record := records.get(item.key):
            if uses[item.key] > 1 and record.seconds:  # made once, so paid for once
                record = replace(record, seconds=record.seconds / uses[item.key])
            found.append((item.sample, record))
        elif reason := failures.get(f"{cell.key}/{item.key}"):
            failed.append((item.sample, reason))
    rows: list[Scored] = []
    with cell.guarded():
        rows = _judge(cell.benchmark, found, cell.config) if found else []
    timing = records.get(cell.latency_key) if cell.config["latency"] else None
    untimed = None if timing else failures.get(f"{cell.key}/{cell.latency_key}")
    error = cell.error or failures.get(repr(cell.label)) or untimed
    name = identity.digest([cell.key, cell.label, cell.config["protocol"]["scorer"], *(i.key for i in cell.items)])
    benchmark: Any = getattr(cell, "benchmark", None)  # a cell that failed early has none, and no rows either
    latency = timing.seconds if timing else None
    return ScoredCell(cell.label, cell.config, name, benchmark, len(cell.samples), rows, failed, error, latency)


def collect_files(configs: Sequence[Config]) -> list[ScoredCell]:
    """Score other tools' predictions: a cell for each file."""
    files = [(config, Path(str(file)).expanduser()) for config in configs for file in _listed(config["predictions"])]
    stems = Counter(path.stem for path in {path for _, path in files})
    datasets: dict[str, tuple[Benchmark, list[Sample]]] = {}
    cells = []
    for config, path in files:
        if (key := repr(config["dataset"])) not in datasets:
            benchmark = build(config["dataset"])
            benchmark.check()
            datasets[key] = benchmark, benchmark.samples()
        benchmark, everything = datasets[key]
        predictions = read_predictions(path, everything)
        samples = select(everything, config["limit"])
        found = [(sample, Record(predictions[sample.id])) for sample in samples if sample.id in predictions]
        missing = [(sample, f"no prediction in {path}") for sample in samples if sample.id not in predictions]
        label = Label(*config["label"])._replace(method=path.stem if stems[path.stem] == 1 else str(path))
        name = identity.digest([label, config["protocol"]["scorer"], predictions])
        cells.append(
            ScoredCell(label, config, name, benchmark, len(samples), _judge(benchmark, found, config), missing)
        )
    return cells


def _listed(predictions: object) -> list[object]:
    if not predictions:
        raise InputError("name the files to score: predictions=FILE, or predictions=FILE,FILE")
    return predictions if isinstance(predictions, list) else [predictions]


def _judge(benchmark: Benchmark, found: Sequence[tuple[Sample, Record]], config: Config) -> list[Scored]:
    samples, predictions = [sample for sample, _ in found], [record.prediction for _, record in found]
    judgements = benchmark.judge(samples, predictions, config["protocol"]["scorer"])
    return [
        Scored(sample, record, with_target_counts(judgement, sample, record))
        for (sample, record), judgement in zip(found, judgements, strict=True)
    ]
