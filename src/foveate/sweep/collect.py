"""Records to scored cells."""

from collections import Counter, defaultdict
from collections.abc import Iterable, Sequence
from dataclasses import replace
from pathlib import Path
from typing import Any

from foveate.benchmarks.base import Benchmark, Sample, Scorer, select
from foveate.benchmarks.formats.known_formats import Fields
from foveate.benchmarks.formats.predictions import read_predictions
from foveate.benchmarks.scoring.targets import with_target_counts
from foveate.errors import InputError
from foveate.records import Record
from foveate.report.inputs import Scored, ScoredCell
from foveate.sweep.building import build
from foveate.sweep.cell import Cell, Failures, Found
from foveate.sweep.identity import digest
from foveate.sweep.settings import ScoringSpec
from foveate.sweep.store import Store


def collect(cells: Sequence[Cell], store: Store, failures: Failures) -> list[ScoredCell]:
    uses: dict[str, Counter[str]] = defaultdict(Counter)  # how many samples each record serves
    for cell in cells:
        uses[cell.key].update(_record_keys(cell, store))
    return [_from_store(cell, store, uses[cell.key], failures) for cell in cells]


def _record_keys(cell: Cell, store: Store) -> list[str]:
    if cell.key and store.is_v1(cell.key):
        return [item.v1_key for item in cell.items]
    return [item.key for item in cell.items]


def _from_store(cell: Cell, store: Store, uses: Counter[str], failures: Failures) -> ScoredCell:
    spec, found = cell.spec, cell.find(store)
    answered, images, failed = [], [], list(cell.unreadable)
    for item, key, stored in zip(cell.items, _record_keys(cell, store), found, strict=True):
        if stored:
            record = stored.record
            if uses[key] > 1 and record.seconds:  # made once, so paid for once
                record = replace(record, seconds=record.seconds / uses[key])
            answered.append((item.sample, record))
            images.append(item.image_digest)
        elif f"{cell.key}/{key}" in failures:
            failed.append((item.sample, failures[f"{cell.key}/{key}"]))
    rows: list[Scored] = []
    with cell.guarded():
        judged = _judge(cell.benchmark, answered, spec.scorer) if answered else []
        rows = [row._replace(image_digest=image) for row, image in zip(judged, images, strict=True)]
    timing = cell.find_latency(store)
    untimed = None if timing else failures.get(f"{cell.key}/{cell.latency_key}")
    benchmark: Any = getattr(cell, "benchmark", None)  # a cell that failed early has none, and no rows either
    scored = ScoredCell(
        cell.label,
        spec.config,
        digest([cell.key, cell.label, spec.scorer, *_record_keys(cell, store)]),
        benchmark,
        len(cell.samples),
        rows,
        failed,
        cell.error or failures.get(repr(cell.label)) or untimed,
        timing.seconds if timing else None,
    )
    _note_origin(scored, cell, [stored for stored in found if stored], store)
    return scored


def _note_origin(scored: ScoredCell, cell: Cell, found: Sequence[Found], store: Store) -> None:
    """Fill in the versions, the hardware and the device that really made a cell's records."""
    described = map(store.describe, dict.fromkeys(stored.cell_key for stored in found))
    identities = [stored.identity for stored in described if stored]
    names = dict.fromkeys(name for identity in identities for name in identity.versions)
    scored.versions = {name: _distinct(each.versions.get(name) for each in identities) for name in names}
    scored.hardware = _distinct(stored.record.hardware for stored in found)
    devices = {identity.device for identity in identities}
    if cell.key and store.is_v1(cell.key):  # a run saved by release 0.1.0, whose store did not record its device
        devices = {cell.spec.config["device"]}
    scored.device = devices.pop() if len(devices) == 1 else None


def _distinct(values: Iterable[str | None]) -> list[str]:
    return [value for value in dict.fromkeys(values) if value]


def collect_files(specs: Sequence[ScoringSpec]) -> list[ScoredCell]:
    """Score other tools' predictions: a cell for each file."""
    files = [(spec, path) for spec in specs for path in _prediction_files(spec)]
    stems = Counter(path.stem for path in {path for _, path in files})
    datasets: dict[str, tuple[Benchmark, list[Sample]]] = {}
    cells = []
    for spec, path in files:
        if repr(spec.dataset) not in datasets:
            benchmark = build(spec.dataset).without_images()
            benchmark.check()
            datasets[repr(spec.dataset)] = benchmark, benchmark.samples()
        benchmark, everything = datasets[repr(spec.dataset)]
        predictions, notes = read_predictions(path, benchmark, everything, Fields(spec.id_field, spec.reply_field))
        samples = select(everything, spec.limit)
        found = [(sample, Record(predictions[sample.id])) for sample in samples if sample.id in predictions]
        reason = "; ".join(filter(None, [f"no prediction in {path}", benchmark.advice(path)]))
        missing = [(sample, reason) for sample in samples if sample.id not in predictions]
        label = spec.label._replace(method=path.stem if stems[path.stem] == 1 else str(path))
        name = digest([label, spec.scorer, predictions])
        rows = _judge(benchmark, found, spec.scorer)
        cells.append(ScoredCell(label, spec.config, name, benchmark, len(samples), rows, missing, notes=notes))
    return cells


def _prediction_files(spec: ScoringSpec) -> list[Path]:
    if not spec.predictions:
        raise InputError("name the files to score: predictions=FILE, or predictions=FILE,FILE")
    names = spec.predictions if isinstance(spec.predictions, list) else [spec.predictions]
    return [Path(str(name)).expanduser() for name in names]


def _judge(benchmark: Benchmark, found: Sequence[tuple[Sample, Record]], scorer: Scorer) -> list[Scored]:
    samples = [sample for sample, _ in found]
    judgements = benchmark.judge(samples, [record.prediction for _, record in found], scorer)
    return [
        Scored(sample, record, with_target_counts(judgement, sample, record))
        for (sample, record), judgement in zip(found, judgements, strict=True)
    ]
