"""The command line. Commands import what they need when they run, so that help and errors come at once."""

import argparse
import logging
import os
import re
import shlex
import signal
import sys
from collections.abc import Sequence
from pathlib import Path

from foveate.errors import InputError

COMMANDS = {
    "run": "generate, score and report: model=M method=X dataset=D, -m for a sweep, or experiment=E",
    "score": "score any tool's predictions: dataset=D predictions=FILE",
    "report": "rebuild a run's tables and page, or combine those of several runs: DIR [DIR ...]",
    "figure": "draw one sample with each method's answer, as a PDF: DIR [sample=ID] [word=W]",
    "prepare": "download and check what a run needs: dataset=D [model=M method=X], or experiment=E",
    "calibrate": "measure AdaIAT's statistics for a model, or with method=vti VTI's directions",
    "analyze": "draw the papers' analyses: analysis=carve or analysis=adaiat",
    "tune": "search a method's settings, and test the winner on held-out images",
    "ask": 'ask one question: [IMAGE ...] "QUESTION" [method=X ...]',
    "check": "compare a model, as foveate runs it, with transformers' generate: model=M",
    "store": "list what a store holds, or remove cells from it",
}
HYDRA_FLAGS = ("-c", "--cfg", "-i", "--info", "--hydra-help", "-sc", "--shell-completion")


def main(argv: Sequence[str] | None = None) -> None:
    logging.basicConfig(format="foveate: %(message)s")
    signal.signal(signal.SIGTERM, signal.default_int_handler)
    try:
        succeeded = _dispatch(list(sys.argv[1:] if argv is None else argv))
    except (InputError, OSError) as error:
        if os.environ.get("FOVEATE_TRACEBACK"):
            raise
        sys.exit(f"foveate: {' '.join(str(error).split())}")
    except KeyboardInterrupt:
        print("foveate: stopped; finished samples are stored", file=sys.stderr)
        sys.exit(130)
    sys.exit(0 if succeeded else 1)


class _Parser(argparse.ArgumentParser):
    def error(self, message: str) -> None:  # type: ignore[override]
        raise InputError(f"{message}; see `{self.prog} --help`")


def _dispatch(argv: list[str]) -> bool:
    if not argv or argv[0] in ("-h", "--help"):
        print("usage: foveate COMMAND [key=value ...]\n")
        print("\n".join(f"  {name:<10}{summary}" for name, summary in COMMANDS.items()))
        print("\n`foveate COMMAND --help` lists a command's choices and settings.")
        return bool(argv)
    command, *arguments = argv
    if command == "--version":
        from importlib.metadata import version

        print(version("foveate"))
        return True
    if command not in COMMANDS:
        raise InputError(f"unknown command {command!r}; there are {', '.join(COMMANDS)}")

    if command == "store":
        from foveate.cli.catalogue import manage_store

        return manage_store(arguments)
    if any(argument.partition("=")[0] in HYDRA_FLAGS for argument in arguments):
        _run_hydra_flags(command, arguments)
        return True
    return _compose_and_run(command, arguments)


def _compose_and_run(command: str, arguments: list[str], is_complete: bool = False) -> bool:
    from foveate.config.compose import compose
    from foveate.config.overrides import is_sweep, key_of, normalise

    options = _parser(command).parse_intermixed_args(arguments)
    sys.path.append(str(Path.cwd()))  # a user's classes are found here, and beside their configs
    operands = []
    if command == "ask":
        operands = _images_and_question(options.overrides)
        options.overrides = options.overrides[len(operands) :]
    if command in ("report", "figure"):
        operands = [text for text in options.overrides if "=" not in text or Path(text).is_dir()]
        options.overrides = [text for text in options.overrides if text not in operands]
        if len(operands) > 1:
            options.overrides.insert(0, "name=report")  # unless the user gives another
    overrides = [normalise(text) for text in options.overrides]
    if options.dry_run:
        overrides.append("dry_run=true")
    may_sweep = command != "run" or options.multirun or "experiment" in map(key_of, overrides)
    swept = [text for text in overrides if is_sweep(text)]
    if swept and not may_sweep:
        raise InputError(f"{swept[0]} is a sweep: add -m, or put a text with commas in quotes, as key=\"'a, b'\"")
    configs = compose(command, overrides, options.config_dirs)

    from foveate.benchmarks.judging.settings import refuse_key_in
    from foveate.cli import commands
    from foveate.runs.resume import saved_arguments

    only_resumes = configs[0].get("resume") and set(map(key_of, overrides)) <= {"resume", "output", "name", "dry_run"}
    if only_resumes and not is_complete:
        return _compose_and_run(command, [*saved_arguments(command, configs), *arguments], is_complete=True)
    refuse_key_in(" ".join(each for each in overrides if key_of(each).startswith("judge")))  # also those set twice
    text = shlex.join(["foveate", command, *arguments])
    return getattr(commands, command)(commands.Invocation(text, overrides, configs, options.config_dirs, operands))


def _images_and_question(arguments: list[str]) -> list[str]:
    """All that comes before the first key=value. What follows an image is never an override, so "x=?" can be asked."""
    operands: list[str] = []
    for argument in arguments:
        if operands and re.match(r"[+~]*[\w.@/]+=", argument) and not os.path.isfile(operands[-1]):  # noqa: PTH113
            break
        operands.append(argument)
    if not operands or os.path.isfile(operands[-1]):  # noqa: PTH113 (Path refuses a long question)
        raise InputError('the question is missing: foveate ask [IMAGE ...] "QUESTION" [method=X ...]')
    return operands


def _run_hydra_flags(command: str, arguments: list[str]) -> None:
    from foveate.config.compose import run_hydra
    from foveate.config.overrides import normalise
    from foveate.config.search_path import SearchPath

    if {"-m", "--multirun"} & set(arguments):
        raise InputError("Hydra's flags show one config: leave out -m, or list a sweep's cells with --dry-run")
    parser = _Parser(prog=f"foveate {command}", add_help=False, allow_abbrev=False)
    _add_config_dir(parser)
    options, others = parser.parse_known_args(arguments)
    overrides = [normalise(text) for text in others if _is_override(text)]
    flags = [text for text in others if not _is_override(text)]
    run_hydra(command, [*SearchPath.of(options.config_dirs).overrides, *overrides, *flags], _nothing)


def _is_override(argument: str) -> bool:
    return "=" in argument and not argument.startswith("-")


def _nothing(config: object) -> None:
    """Hydra's own flags print and exit before any task runs."""


def _parser(command: str) -> argparse.ArgumentParser:
    from foveate.config.search_path import CONF, SearchPath

    installed = SearchPath.of()
    names = sorted(folder.name for folder in CONF.iterdir() if folder.is_dir())
    groups = [f"{name}: {', '.join(installed.choices(name))}" for name in names]
    settings = (CONF / f"{command}.yaml").read_text().partition("\n\n")[2]
    parser = _Parser(
        prog=f"foveate {command}",
        description=COMMANDS[command],
        epilog="choices:\n  " + "\n  ".join(groups) + f"\n\nsettings (--cfg job prints them all):\n{settings}",
        formatter_class=argparse.RawDescriptionHelpFormatter,
        allow_abbrev=False,
    )
    parser.add_argument("overrides", nargs="*", default=[], help="key=value, in Hydra's syntax")
    parser.add_argument("-m", "--multirun", action="store_true", help="sweep over comma-separated values")
    _add_config_dir(parser)
    parser.add_argument("--dry-run", action="store_true", help="list what would be done, and load no model")
    return parser


def _add_config_dir(parser: argparse.ArgumentParser) -> None:
    parser.add_argument(
        "-cd",
        "--config-dir",
        dest="config_dirs",
        metavar="DIR",
        type=Path,
        action="append",
        default=[],
        help="a folder with your own configs and classes; several add up",
    )
