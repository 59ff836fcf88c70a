"""What each command does. Each returns whether it fully succeeded."""

import re
from argparse import Namespace
from collections.abc import Callable
from pathlib import Path

from foveate.models.checkpoint import locate
from foveate.report.inputs import Sweep
from foveate.report.write import write_report
from foveate.sweep import execute
from foveate.sweep.building import build
from foveate.sweep.execute import Run
from foveate.sweep.plan import build_methods
from foveate.sweep.preview import preview


def run(options: Namespace) -> bool:
    def generate_and_report(asked: Run) -> bool:
        sweep = execute.execute(asked)
        return sweep is None or _report(sweep, asked.output)

    return _unless_dry(_run(options), generate_and_report)


def calibrate(options: Namespace) -> bool:
    from foveate.analysis.calibration import calibrate

    return _unless_dry(_run(options), calibrate)


def analyze(options: Namespace) -> bool:
    from foveate.analysis.analyze import analyze

    return _unless_dry(_run(options), analyze)


def tune(options: Namespace) -> bool:
    from foveate.analysis.tuning import tune

    return _unless_dry(_run(options), tune)


def score(options: Namespace) -> bool:
    asked = _run(options)
    _check_logger(asked)
    return _report(execute.score(asked), asked.output)


def report(options: Namespace) -> bool:
    asked = _run(options)
    _check_logger(asked)
    output = asked.output.resolve()
    with execute.restored(output, asked.settings["logger"]) as sweep:
        return _report(sweep, output)


def prepare(options: Namespace) -> bool:
    with_model = any(re.match(r"model[=.]|experiment=", text) for text in options.overrides)
    for dataset in {repr(config["dataset"]): config["dataset"] for config in options.configs}.values():
        benchmark = build(dataset)
        benchmark.prepare()
        benchmark.check()
        print(f"{dataset['name']}: {len(benchmark.samples()):,} samples are ready")
    for path in dict.fromkeys(str(config["model"]["path"]) for config in options.configs if with_model):
        locate(path, download=True)
        print(f"{path} is ready")
    for config in options.configs:
        for method in filter(None, build_methods(config)):
            method.prepare()
    return True


def _run(options: Namespace) -> Run:
    arguments = [text for text in options.overrides if re.match(r"[+~]*(hydra[./]|experiment=)", text)]
    arguments += ["--config-dir", str(options.config_dir)] if options.config_dir else []
    return Run(options.configs, options.command_line, arguments)


def _unless_dry(asked: Run, action: Callable[[Run], bool]) -> bool:
    if asked.settings["dry_run"]:
        return preview(asked.configs)
    _check_logger(asked)
    return action(asked)


def _check_logger(asked: Run) -> None:
    if asked.settings["logger"]["name"] == "wandb":
        from foveate.report.wandb_log import check_logger

        check_logger(asked.settings["logger"])


def _report(sweep: Sweep, output: Path) -> bool:
    write_report(sweep, output)
    return execute.explain(sweep)
