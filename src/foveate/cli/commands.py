"""What each command does. Each returns whether it fully succeeded."""

from collections.abc import Callable, Iterator, Sequence
from contextlib import contextmanager
from dataclasses import dataclass, replace
from pathlib import Path

from rich.console import Console
from rich.table import Column, Table
from rich.text import Text

from foveate import outputs
from foveate.cells import Config
from foveate.config.building import build, build_methods
from foveate.config.overrides import key_of, refuse_ineffective
from foveate.config.search_path import SearchPath
from foveate.config.settings import BASELINE, Run, RunSettings, ScoringSpec, run_settings
from foveate.errors import InputError
from foveate.images import ImageFile, load_image
from foveate.models.checkpoint.description import locate
from foveate.report.inputs import Sweep
from foveate.report.layout import check_layout
from foveate.runs import execute
from foveate.runs.collect import preview_files
from foveate.runs.combine import combined
from foveate.runs.judging import prepare_judging
from foveate.runs.preview import preview
from foveate.runs.restore import preview_saved, restored, saved_run
from foveate.runs.saved import holding
from foveate.store.identity import digest


@dataclass(frozen=True)
class Invocation:
    """A command line, with its overrides composed into one config per cell."""

    text: str
    overrides: Sequence[str]
    configs: Sequence[Config]
    config_dirs: Sequence[Path]
    operands: Sequence[str]  # such as the image and the question of `ask`

    @property
    def run(self) -> Run:
        for_launcher = [text for text in self.overrides if key_of(text).startswith(("hydra", "experiment"))]
        for_launcher += SearchPath.of(self.config_dirs).overrides
        return Run.of(self.configs, self.text, for_launcher)


def run(invocation: Invocation) -> bool:
    def generate_and_report(asked: Run) -> bool:
        with execute.execute(asked) as sweep:
            return sweep is None or _report(sweep, asked.settings.output)

    return _unless_dry(invocation.run, generate_and_report, lambda asked: asked)


def calibrate(invocation: Invocation) -> bool:
    from foveate.analysis.calibration import calibrate, captioning_run
    from foveate.analysis.vti_calibration import calibrate_vti, is_for_vti

    if is_for_vti(invocation.run):
        return calibrate_vti(invocation.run)
    return _unless_dry(invocation.run, calibrate, captioning_run)


def analyze(invocation: Invocation) -> bool:
    from foveate.analysis.figures.analyze import analyze, measuring_run

    return _unless_dry(invocation.run, analyze, measuring_run)


def tune(invocation: Invocation) -> bool:
    from foveate.analysis.tuning.search import search_run, tune

    return _unless_dry(invocation.run, tune, search_run)


def score(invocation: Invocation) -> bool:
    settings = run_settings(invocation.configs)
    if settings.dry_run:
        print(*preview_files([ScoringSpec.of(config) for config in invocation.configs]), sep="\n")
        return True
    _check_logger(settings)
    with execute.score(invocation.configs, invocation.text) as sweep:
        return _report(sweep, settings.output)


def report(invocation: Invocation) -> bool:
    settings, keys = run_settings(invocation.configs), list(map(key_of, invocation.overrides))
    if settings.dry_run:
        for name in invocation.operands or [str(settings.output)]:
            print(*preview_saved(Path(name).expanduser(), invocation.configs, keys), sep="\n")
        return True
    _check_logger(settings)
    with _saved_sweep(invocation, keys) as (sweep, output):
        return _report(sweep, output)


def figure(invocation: Invocation) -> bool:
    from foveate.cli.figure import OWN_KEYS, draw_figures

    refuse_ineffective(invocation.overrides, ("reference", "columns", "pictures", "logger"), "on `foveate figure`")
    keys = list(map(key_of, invocation.overrides))
    here = Path.cwd()
    with _saved_sweep(invocation, [key for key in keys if key not in OWN_KEYS]) as (sweep, output):
        draw_figures(sweep, invocation.configs, keys, here, output)
    return True


@contextmanager
def _saved_sweep(invocation: Invocation, keys: list[str]) -> Iterator[tuple[Sweep, Path]]:
    """The run in one folder, or those of several combined, and the held folder to write into."""
    settings = run_settings(invocation.configs)
    folders = list(dict.fromkeys(Path(name).expanduser() for name in invocation.operands)) or [settings.output]
    rebuilds_one = not invocation.operands or (len(folders) == 1 and "output" not in keys)
    if rebuilds_one:
        saved_run(folders[0])  # before anything is written there
        output = folders[0].resolve()
        with holding(output), restored(output, invocation.configs, keys) as sweep:
            check_layout(sweep.cells, sweep.columns, sweep.rows)
            yield sweep, output
        return

    if (settings.output / "run.json").exists():
        raise InputError(f"{settings.output} holds a run of its own: set output= to a new folder for the joint report")
    sweep = combined(folders, invocation.configs, keys, invocation.text)
    execute.check_report(settings, sweep.cells)
    with holding(settings.output):
        yield sweep, settings.output


def ask(invocation: Invocation) -> bool:
    from foveate.api.asking import NOT_FOR_QUESTIONS, Query, answer_all

    refuse_ineffective(
        invocation.overrides, (*NOT_FOR_QUESTIONS, "judge", "workers", "hydra", "dry_run"), "on `foveate ask`"
    )
    asked = invocation.run
    spec = asked.only_cell("`foveate ask` takes one setting of one method")
    *paths, question = invocation.operands
    images = tuple(load_image(ImageFile(Path(path))) for path in paths)
    specs = {"baseline": spec.with_method(BASELINE, steer=None), spec.label.method: spec}
    loaded, cells = execute.load_checked(replace(asked, cells=list(specs.values())))
    answers = answer_all(loaded.model, [Query(images, question, cell) for cell in cells], asked.settings)
    replies = dict(zip(specs, answers, strict=True))

    table = Table(*(Column(Text(name)) for name in replies), box=None, pad_edge=False, padding=(0, 2))
    table.add_row(*(Text(reply.text) for reply in replies.values()))
    Console().print(table)
    for name, reply in replies.items():
        if reply.inactive:
            print(f"{name} could not act: {reply.inactive}")
    if not images:
        return True
    caption = "\n".join([question, *(f"{name}: {reply.text}" for name, reply in replies.items())])
    stem = f"{Path(paths[0]).stem}-{spec.label.method}-{digest([caption, spec.config, *paths[1:]])[:6]}"
    picture = asked.settings.output / f"{stem}.png"
    with outputs.writing(picture) as scratch:
        replies[spec.label.method].picture(caption).save(scratch)
    print(f"picture: {picture}")
    return True


def check(invocation: Invocation) -> bool:
    for key in map(key_of, invocation.overrides):
        if key.partition(".")[0] not in ("model", "dtype", "device", "gpus_per_worker"):
            raise InputError(f"{key} has no effect on `foveate check`, which takes a model, its dtype and its device")
    asked = invocation.run
    spec = asked.only_cell("`foveate check` takes one model")
    loaded, _ = execute.load_checked(asked)
    from foveate.api.adapter_check import check_adapter  # imports torch

    differences = check_adapter(loaded.model)
    verdict = "differs from" if differences else "agrees with"
    print(f"{spec.label.model} in {spec.dtype} {verdict} transformers' generate", *differences, sep="\n  ")
    return not differences


def prepare(invocation: Invocation) -> bool:
    asked = invocation.run
    if asked.settings.dry_run:
        return preview(asked)
    for spec in {repr(spec.dataset): spec for spec in asked.cells}.values():
        benchmark = build(spec.dataset)
        benchmark.prepare()
        benchmark.check()
        prepare_judging(spec, benchmark)
        print(f"{spec.dataset.name}: {len(benchmark.samples()):,} samples are ready")
    if any(key_of(text).partition(".")[0] in ("model", "experiment") for text in invocation.overrides):
        for path in dict.fromkeys(spec.model.path for spec in asked.cells):
            locate(path, download=True)
            print(f"{path} is ready")
    for spec in asked.cells:
        for method in filter(None, build_methods(spec)):
            method.prepare()
    return True


def _unless_dry(asked: Run, action: Callable[[Run], bool], first_sweep: Callable[[Run], Run]) -> bool:
    if asked.settings.dry_run:
        planned = first_sweep(asked)
        execute.check_report(planned.settings, planned.cells)
        return not planned.cells or preview(planned)
    _check_logger(asked.settings)
    return action(asked)


def _check_logger(settings: RunSettings) -> None:
    if settings.logs_to_wandb:
        from foveate.report.wandb.runs import check_logger

        check_logger(settings.logger)


def _report(sweep: Sweep, output: Path) -> bool:
    from foveate.report.write import write_report  # not before bad input has had its answer

    findings = write_report(sweep, output)
    print(f"In {output}: report.html, table.md, table.tex, table.csv and more")
    return execute.explain_progress([cell.progress for cell in findings.cells])
