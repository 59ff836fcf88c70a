"""Records to scored cells."""

from collections import Counter, defaultdict
from collections.abc import Iterable, Sequence
from contextlib import suppress
from dataclasses import replace
from functools import partial
from itertools import chain
from pathlib import Path
from typing import Any, NamedTuple

from foveate.benchmarks.base import Benchmark, Sample, select
from foveate.benchmarks.formats.known_formats import Fields
from foveate.benchmarks.formats.predictions import read_predictions
from foveate.benchmarks.judging.settings import HOW_TO_NAME
from foveate.benchmarks.scoring.targets import with_target_counts
from foveate.config.building import build
from foveate.config.settings import ScoringSpec
from foveate.errors import InputError
from foveate.images import ImageFile, ImageSource
from foveate.plan.cell import Cell, Failures
from foveate.plan.planner import image_digest
from foveate.records import Record
from foveate.report.inputs import LazyCell, Scored, ScoredCell
from foveate.runs.judging import (
    NOT_JUDGED,
    Answers,
    Judges,
    describe_requests,
    judge_identity,
    lacks_judge,
    prepare_judging,
    refuse_idle_judge,
)
from foveate.store.identity import digest
from foveate.store.store import Store


class Origin(NamedTuple):
    """What really made a cell's records, as far as the store recorded it."""

    versions: dict[str, list[str]]
    hardware: list[str]
    device: str | None


def collect(cells: Sequence[Cell], store: Store, failures: Failures) -> list[LazyCell]:
    """Each cell is read and scored when it is asked for, and not kept."""
    by_key = defaultdict(list)
    for cell in cells:
        by_key[cell.key].append(cell)
    judges = Judges()
    return [
        LazyCell(cell.label, cell.spec.config, partial(_from_store, cell, by_key[cell.key], store, failures, judges))
        for cell in cells
    ]


def _from_store(cell: Cell, sharers: Sequence[Cell], store: Store, failures: Failures, judges: Judges) -> ScoredCell:
    """`sharers` are all cells with this one's key, whose samples may be served by the same records."""
    keys = cell.sample_keys(store, cell.key)
    own_uses = Counter(keys)
    all_uses = Counter(chain.from_iterable(sharer.sample_keys(store, cell.key) for sharer in sharers))
    answered, image_digests, failed = [], [], list(cell.unreadable)
    for item, key, record in zip(cell.items, keys, cell.find(store), strict=True):
        if record:
            answered.append((item.sample, _paid_once(record, own_uses[key], all_uses[key])))
            image_digests.append(item.image_digest)
        elif f"{cell.key}/{key}" in failures:
            failed.append((item.sample, failures[f"{cell.key}/{key}"]))
    rows: list[Scored] = []
    if answered:
        with cell.guarded():
            rows = _judge(judges, cell.spec, cell.benchmark, answered, image_digests)
    timing = cell.find_latency(store)
    untimed = None if timing else failures.get(f"{cell.key}/{cell.latency_key}")
    benchmark: Any = getattr(cell, "benchmark", None)  # a cell that failed early has none, and no rows either
    return ScoredCell(
        cell.label,
        cell.spec.config,
        digest([cell.key, str(cell.label), cell.spec.scorer, *keys, *judge_identity(cell.spec, benchmark)]),
        benchmark,
        len(cell.samples),
        rows,
        failed,
        cell.error or failures.get(str(cell.label)) or untimed,
        timing,
        *origin(cell, store),
        notes=[f"{NOT_JUDGED}: set {HOW_TO_NAME}"] if lacks_judge(cell.spec, benchmark) else [],
        seeded=cell.seeded,
    )


def _paid_once(record: Record, own_uses: int, all_uses: int) -> Record:
    """A record's time, divided among the samples that it serves: in the whole sweep and, for solo time, in its cell."""
    if all_uses == 1:
        return record
    seconds, solo_seconds = record.seconds, record.solo_seconds
    return replace(
        record, seconds=seconds and seconds / all_uses, solo_seconds=solo_seconds and solo_seconds / own_uses
    )


def origin(cell: Cell, store: Store) -> Origin:
    """Takes only the store's index, so no record is read."""
    places = cell.locate(store)
    used = _distinct(places)
    hardware = []
    for key in used:
        index = store.index(key)
        located = zip(cell.sample_keys(store, key), places, strict=True)
        hardware += [index[sample_key] for sample_key, place in located if place == key]
    identities = [stored.identity for stored in map(store.describe, used) if stored]
    names = dict.fromkeys(name for identity in identities for name in identity.versions)
    devices = {identity.device for identity in identities}
    return Origin(
        versions={name: _distinct(each.versions.get(name) for each in identities) for name in names},
        hardware=_distinct(hardware),
        device=devices.pop() if len(devices) == 1 else None,
    )


def _distinct(values: Iterable[str | None]) -> list[str]:
    return [value for value in dict.fromkeys(values) if value]


def collect_files(specs: Sequence[ScoringSpec]) -> list[ScoredCell]:
    """Score other tools' predictions: a cell for each file. All are read before a judge is paid for any."""
    files = _read_files(specs)
    for file in files:
        if lacks_judge(file.spec, file.cell.benchmark):
            raise InputError(f"dataset {file.spec.label.dataset} needs a judge: set {HOW_TO_NAME}")
        prepare_judging(file.spec, file.cell.benchmark)
    judges = Judges()
    return [replace(cell, rows=_judge(judges, spec, cell.benchmark, found)) for spec, cell, found in files]


def preview_files(specs: Sequence[ScoringSpec]) -> list[str]:
    """What scoring would take, in words."""
    files = _read_files(specs)
    lines = [f"{cell.label}: {len(found):,} of {cell.expected:,} samples are answered" for _, cell, found in files]
    return lines + describe_requests([Answers.of(spec, cell.benchmark, found) for spec, cell, found in files])


class _ReadFile(NamedTuple):
    spec: ScoringSpec
    cell: ScoredCell  # without its rows
    found: list[tuple[Sample, Record]]


def _read_files(specs: Sequence[ScoringSpec]) -> list[_ReadFile]:
    files = [(spec, path) for spec in specs for path in _prediction_files(spec)]
    names = Counter(_row_name(path) for path in {path for _, path in files})
    datasets: dict[str, tuple[Benchmark, list[Sample]]] = {}
    cells = []
    for spec, path in files:
        if repr(spec.dataset) not in datasets:
            benchmark = build(spec.dataset).without_images()
            benchmark.check()
            datasets[repr(spec.dataset)] = benchmark, benchmark.samples()
        benchmark, everything = datasets[repr(spec.dataset)]
        predictions, notes = read_predictions(path, benchmark, everything, Fields(spec.id_field, spec.reply_field))
        benchmark, note = benchmark.as_answered(predictions)
        if note:
            everything, notes = benchmark.samples(), [*notes, note]
        samples = select(everything, spec.limit, whole_bundles=spec.whole_bundles)
        found = [(sample, Record(predictions[sample.id])) for sample in samples if sample.id in predictions]
        reason = "; ".join(filter(None, [f"no prediction in {path}", benchmark.advice(path)]))
        missing = [(sample, reason) for sample in samples if sample.id not in predictions]
        label = spec.label._replace(method=_row_name(path) if names[_row_name(path)] == 1 else str(path))
        name = digest([str(label), spec.scorer, predictions, *judge_identity(spec, benchmark)])
        cell = ScoredCell(label, spec.config, name, benchmark, len(samples), [], missing, notes=notes)
        cells.append(_ReadFile(spec, cell, found))
    refuse_idle_judge([(file.spec, file.cell.benchmark) for file in cells])
    return cells


def _row_name(path: Path) -> str:
    """A folder has no suffix, even if it is called `llava-v1.5-7b`."""
    return path.resolve().name if path.is_dir() else path.stem


def _prediction_files(spec: ScoringSpec) -> list[Path]:
    if not spec.predictions:
        raise InputError("name the files to score: predictions=FILE, or predictions=FILE,FILE")
    names = spec.predictions if isinstance(spec.predictions, list) else [spec.predictions]
    return [Path(str(name)).expanduser() for name in names]


def _judge(
    judges: Judges,
    spec: ScoringSpec,
    benchmark: Benchmark,
    found: Sequence[tuple[Sample, Record]],
    image_digests: Sequence[str] = (),
) -> list[Scored]:
    samples = [sample for sample, _ in found]
    judgements = judges.score(Answers.of(spec, benchmark, found))
    digests = image_digests or _digests_of_copies(samples)
    return [
        Scored(sample, record, with_target_counts(judgement, sample, record), image)
        for (sample, record), judgement, image in zip(found, judgements, digests, strict=True)
    ]


def _digests_of_copies(samples: Sequence[Sample]) -> list[str]:
    """Scoring needs no image, so a file is read only if it has another's size, to see if it is a copy."""
    by_size = defaultdict(list)
    for image in {sample.image for sample in samples}:
        if isinstance(image, ImageFile):
            with suppress(OSError):
                by_size[image.path.stat().st_size].append(image)
    digests: dict[ImageSource | None, str] = {}
    for image in (image for images in by_size.values() if len(images) > 1 for image in images):
        with suppress(InputError):
            digests[image] = image_digest(image.read())
    return [digests.get(sample.image, "") for sample in samples]
