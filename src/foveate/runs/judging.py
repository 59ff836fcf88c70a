"""A run's judges: checked before the model loads, asked while cells are scored, and counted for a dry run."""

import logging
import shlex
from collections import defaultdict
from collections.abc import Sequence
from dataclasses import fields
from typing import NamedTuple

from foveate.benchmarks.base import Benchmark, Judgement, Sample
from foveate.benchmarks.formats.entries import as_path
from foveate.benchmarks.judging import JudgedBenchmark
from foveate.benchmarks.judging.judge import Judge, Request
from foveate.benchmarks.judging.prompts import PinnedPrompt
from foveate.benchmarks.judging.scoring import judge_all, load_template, requests_for
from foveate.benchmarks.judging.settings import HOW_TO_NAME, JudgeSettings
from foveate.benchmarks.sources.question_set import QuestionSet
from foveate.cells import Config
from foveate.config.building import build
from foveate.config.settings import ScoringSpec
from foveate.errors import InputError
from foveate.plan.cell import Cell, missing_work
from foveate.records import Record
from foveate.store.store import Store

JUDGE_KEYS = tuple(f"judge.{field.name}" for field in fields(JudgeSettings))
NOT_JUDGED = "not judged, since no judge was named"

log = logging.getLogger(__name__)


class Answers(NamedTuple):
    """What a cell has for its judge."""

    spec: ScoringSpec
    benchmark: Benchmark
    samples: Sequence[Sample]
    predictions: Sequence[str]
    to_come: int | None = 0  # answers that are yet to be generated; None if not even their number is known

    @classmethod
    def of(cls, spec: ScoringSpec, benchmark: Benchmark, found: Sequence[tuple[Sample, Record]]) -> "Answers":
        return cls(spec, benchmark, [sample for sample, _ in found], [record.prediction for _, record in found])


class Judges:
    """Cells that name the same judge share it, so that equal prompts are asked once and a failure is met once."""

    def __init__(self) -> None:
        self._judges: dict[JudgeSettings, Judge] = {}

    def score(self, answers: Answers) -> list[Judgement]:
        """The judgements of any benchmark. One that needs a judge and has none is left unscored."""
        spec, benchmark, samples, predictions, _ = answers
        if not isinstance(benchmark, JudgedBenchmark):
            return benchmark.judge(samples, predictions, spec.scorer)
        settings = JudgeSettings.from_config(spec.config)
        if settings is None:
            return [Judgement({}, reason=NOT_JUDGED)] * len(samples)
        if settings not in self._judges:
            self._judges[settings] = Judge(settings)
        title = f"judging {spec.label.dataset}"
        return judge_all(benchmark, self._judges[settings], samples, predictions, spec.scorer, title)


def lacks_judge(spec: ScoringSpec, benchmark: Benchmark | None) -> bool:
    return isinstance(benchmark, JudgedBenchmark) and JudgeSettings.from_config(spec.config) is None


def judge_identity(spec: ScoringSpec, benchmark: Benchmark | None) -> list[str]:
    """The settings that decide a cell's verdicts. Empty if it has none."""
    settings = JudgeSettings.from_config(spec.config)
    if settings is None or not isinstance(benchmark, JudgedBenchmark):
        return []
    return [str(each) for each in (settings.url, settings.model, settings.prompt, settings.temperature)]


def with_judge(saved: Config, asked: Sequence[Config], overridden: Sequence[str]) -> Config:
    """A saved cell's config, with the judge's settings that a command line set."""
    names = [key.removeprefix("judge.") for key in overridden if key in JUDGE_KEYS]
    if not names:
        return saved
    judge = asked[0]["judge"]
    if any(config["judge"] != judge for config in asked):
        raise InputError("`foveate report` takes one judge: sweep over several with `foveate run -m`")
    changes = {name: judge[name] for name in names}
    for name in ("prompt", "folder"):  # the run's own paths start from another folder
        if changes.get(name) is not None:
            changes[name] = str(as_path(changes[name]))
    return saved | {"judge": (saved.get("judge") or judge) | changes}


def with_own_judge(saved: Config) -> Config:
    """For a cell that joins other runs: a judge tells it from theirs only if its benchmark has one."""
    judge = saved.get("judge")
    if not judge or JudgeSettings.from_config(saved) is None:
        return saved | {"judge": None}
    if not isinstance(build(ScoringSpec.of(saved).dataset), JudgedBenchmark):
        return saved | {"judge": None}
    prompt = JudgeSettings.prompt_file(saved)
    return saved | {"judge": judge | {"prompt": prompt and str(prompt)}}


def prepare_judging(spec: ScoringSpec, benchmark: Benchmark) -> None:
    """Download and check all that judging needs but the judge itself."""
    if isinstance(benchmark, JudgedBenchmark):
        load_template(benchmark, JudgeSettings.prompt_file(spec.config))
        benchmark.prepare_judging()


def check_judges(cells: Sequence[Cell], store: Store, tries: bool = True) -> None:
    """Raise InputError now if the answers could not be judged. Each judge is tried if a model is about to load."""
    sound = [cell for cell in cells if not cell.error]
    _refuse_idle_judge_of(cells)
    named = []
    for cell in sound:
        settings = JudgeSettings.from_config(cell.spec.config)
        if settings and isinstance(cell.benchmark, JudgedBenchmark):
            prepare_judging(cell.spec, cell.benchmark)
            named.append(settings)
    if named and tries and (any(cell.downloads for cell in sound) or missing_work(cells, store).cells):
        for settings in dict.fromkeys(named):
            try:
                Judge(settings).try_once()
            except InputError as error:
                raise InputError(f"{error}; without judge.url and judge.model, a run only stores its answers") from None


def _refuse_idle_judge_of(cells: Sequence[Cell]) -> None:
    if not any(cell.error for cell in cells):  # one that failed may have no benchmark
        refuse_idle_judge([(cell.spec, cell.benchmark) for cell in cells])


def refuse_idle_judge(cells: Sequence[tuple[ScoringSpec, Benchmark]]) -> None:
    if any(isinstance(benchmark, JudgedBenchmark) for _, benchmark in cells):
        return
    for spec, _ in cells:
        if JudgeSettings.from_config(spec.config):
            raise InputError(f"judge.url has no effect: dataset {spec.label.dataset} is scored without a judge")


def advise_on_judging(cells: Sequence[Cell], folder: object) -> None:
    """Say how answers that had no judge can be judged later."""
    waiting = dict.fromkeys(
        cell.label.dataset for cell in cells if not cell.error and lacks_judge(cell.spec, cell.benchmark)
    )
    if waiting:
        command = f"foveate report {shlex.quote(str(folder))} {HOW_TO_NAME}"
        log.warning("the answers to %s are stored, but not judged. This needs no GPU: %s", ", ".join(waiting), command)


def judged_answers(cells: Sequence[Cell], store: Store) -> list[Answers]:
    """What the store holds for the cells that need a judge."""
    _refuse_idle_judge_of(cells)
    judged = [cell for cell in cells if not cell.error and isinstance(cell.benchmark, JudgedBenchmark)]
    return [_stored_answers(cell, store) for cell in judged]


def _stored_answers(cell: Cell, store: Store) -> Answers:
    found = [(item.sample, record) for item, record in zip(cell.items, cell.find(store), strict=True) if record]
    to_come = len(cell.samples) - len(found) if cell.samples else _size_before_download(cell)
    return Answers.of(cell.spec, cell.benchmark, found)._replace(to_come=to_come)


def _size_before_download(cell: Cell) -> int | None:
    if not isinstance(cell.benchmark, QuestionSet):
        return None
    return min(filter(None, (cell.benchmark.layout.questions, cell.spec.limit, cell.spec.subset)))


def describe_requests(cells: Sequence[Answers]) -> list[str]:
    """How many requests each judge would get. Nothing is sent or downloaded."""
    by_judge = defaultdict(list)
    for cell in cells:
        if isinstance(cell.benchmark, JudgedBenchmark):
            by_judge[JudgeSettings.from_config(cell.spec.config)].append(cell)
    named = [cell for settings, own in by_judge.items() if settings for cell in own]
    downloads = dict.fromkeys(what for cell in named for what in _missing(cell.spec, cell.benchmark))
    lines = [f"to download: {what}" for what in downloads]
    return lines + [_describe(settings, own) for settings, own in by_judge.items()]


def _describe(settings: JudgeSettings | None, cells: Sequence[Answers]) -> str:
    known: set[Request] = set()
    estimated, unknown = 0.0, []
    for spec, benchmark, samples, predictions, to_come in cells:
        assert isinstance(benchmark, JudgedBenchmark)
        if to_come is None:
            unknown.append(spec.label.dataset)
        estimated += benchmark.requests_per_reply * (to_come or 0)
        if settings is None or _missing(spec, benchmark):
            estimated += benchmark.requests_per_reply * len(samples)
        elif samples:
            template = load_template(benchmark, settings.prompt)
            known.update(*requests_for(benchmark, template, samples, predictions, spec.scorer))
        else:
            load_template(benchmark, settings.prompt)
    new = len(Judge(settings).unasked(known)) if settings else 0
    count = new + round(estimated)
    requests = f"{'about ' if estimated else ''}{count:,} {'request' if count == 1 else 'requests'}"
    if settings is None:
        line = f"no judge is named, so nothing would be sent; one would get {requests} ({HOW_TO_NAME})"
    else:
        line = f"judge {settings.model} would get {requests}; verdicts on disk: {len(known) - new:,}"
    if unknown:
        line += f"; those for {', '.join(dict.fromkeys(unknown))} can be counted once it is downloaded"
    return line


def _missing(spec: ScoringSpec, benchmark: Benchmark) -> list[str]:
    assert isinstance(benchmark, JudgedBenchmark)
    prompt = getattr(benchmark, "prompt", None)
    lacking = benchmark.missing_for_judging()
    if isinstance(prompt, PinnedPrompt) and not JudgeSettings.prompt_file(spec.config) and not prompt.file.is_file():
        return [*lacking, prompt.url]
    return lacking
