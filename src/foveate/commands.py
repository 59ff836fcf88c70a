"""What each command does. Each returns whether it fully succeeded."""

import re
from argparse import Namespace
from collections.abc import Callable
from pathlib import Path

from rich.console import Console
from rich.table import Column, Table
from rich.text import Text

from foveate.errors import InputError
from foveate.files import replacing
from foveate.images import ImageFile, load_image
from foveate.models.checkpoint import locate
from foveate.report.inputs import Sweep
from foveate.sweep import execute
from foveate.sweep.building import build
from foveate.sweep.execute import Run
from foveate.sweep.identity import digest
from foveate.sweep.plan import build_methods
from foveate.sweep.preview import preview
from foveate.sweep.settings import BASELINE


def run(options: Namespace) -> bool:
    def generate_and_report(asked: Run) -> bool:
        sweep = execute.execute(asked)
        return sweep is None or _report(sweep, asked.output)

    return _unless_dry(_run(options), generate_and_report)


def calibrate(options: Namespace) -> bool:
    from foveate.analysis.calibration import calibrate, cells

    return _unless_dry(_run(options), calibrate, cells)


def analyze(options: Namespace) -> bool:
    from foveate.analysis.analyze import analyze, cells

    return _unless_dry(_run(options), analyze, cells)


def tune(options: Namespace) -> bool:
    from foveate.analysis.tuning import cells, tune

    return _unless_dry(_run(options), tune, cells)


def score(options: Namespace) -> bool:
    asked = _run(options)
    _check_logger(asked)
    return _report(execute.score(asked), asked.output)


def report(options: Namespace) -> bool:
    asked = _run(options)
    _check_logger(asked)
    output = asked.output.resolve()
    keys = [text.partition("=")[0].lstrip("+").rpartition("@")[2] for text in options.overrides]
    with execute.restored(asked, keys) as sweep:
        return _report(sweep, output)


def ask(options: Namespace) -> bool:
    from foveate.api.vlm import Vlm

    if len(options.configs) != 1 or options.dry_run:
        raise InputError("`foveate ask` takes one setting of one method, and has no dry run")
    (config,) = options.configs
    image = load_image(ImageFile(options.image))
    vlm = Vlm.from_config(config)
    configs = {"baseline": config | {"method": BASELINE, "steer": None}, config["label"][1]: config}
    replies = dict(zip(configs, vlm.compare(image, options.question, list(configs.values())), strict=True))

    table = Table(*(Column(Text(name)) for name in replies), box=None, pad_edge=False, padding=(0, 2))
    table.add_row(*(Text(reply.text) for reply in replies.values()))
    Console().print(table)
    for name, reply in replies.items():
        if reply.inactive:
            print(f"{name} could not act: {reply.inactive}")
    caption = "\n".join([options.question, *(f"{name}: {reply.text}" for name, reply in replies.items())])
    path = Path(config["output"], f"{options.image.stem}-{config['label'][1]}-{digest([caption, config])[:6]}.png")
    with replacing(path) as scratch:
        replies[config["label"][1]].picture(caption).save(scratch)
    print(f"picture: {path}")
    return True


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


def _unless_dry(asked: Run, action: Callable[[Run], bool], cells: Callable[[Run], list] | None = None) -> bool:
    if asked.settings["dry_run"]:
        configs = cells(asked) if cells else asked.configs
        return not configs or preview(configs)
    _check_logger(asked)
    return action(asked)


def _check_logger(asked: Run) -> None:
    if asked.settings["logger"]["name"] == "wandb":
        from foveate.report.wandb_log import check_logger

        check_logger(asked.settings["logger"])


def _report(sweep: Sweep, output: Path) -> bool:
    from foveate.report.write import write_report  # not before bad input has had its answer

    write_report(sweep, output)
    pictures = ", and pictures/" * any(output.glob("pictures/*.png"))
    print(f"\nIn {output}: report.html, table.csv, table.md, table.tex, comparisons.csv, samples.jsonl{pictures}")
    return execute.explain(sweep)
