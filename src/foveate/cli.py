"""The command line. Commands import what they need when they run, so that help and errors come at once."""

import argparse
import logging
import os
import shlex
import signal
import sys
from collections.abc import Sequence
from pathlib import Path

from foveate.errors import InputError

COMMANDS = {
    "run": "generate, score and report: model=M method=X dataset=D, -m for a sweep, or experiment=E",
    "score": "score any tool's predictions: dataset=D predictions=FILE",
    "report": "rebuild a run's tables and page from the store: output=DIR",
    "prepare": "download and check what a run needs: dataset=D [model=M method=X], or experiment=E",
    "calibrate": "measure AdaIAT's statistics for a model",
    "analyze": "draw the papers' analyses: analysis=carve or analysis=adaiat",
    "tune": "search a method's settings, and test the winner on held-out images",
    "ask": 'ask about one image: IMAGE "QUESTION" [method=X ...]',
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
        print("foveate: stopped; finished samples are stored, and the same command goes on from here", file=sys.stderr)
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

    from foveate.sweep import compose
    from foveate.sweep.overrides import is_sweep, normalise

    if any(argument.partition("=")[0] in HYDRA_FLAGS for argument in arguments):
        if {"-m", "--multirun"} & set(arguments):
            raise InputError("Hydra's flags show one config: leave out -m, or list a sweep's cells with --dry-run")
        arguments = [normalise(text) if "=" in text and text[0] != "-" else text for text in arguments]
        compose.run_hydra(command, arguments, _nothing)
        return True
    options = _parser(command, compose.CONF).parse_intermixed_args(arguments)
    sys.path.append(str(Path.cwd()))  # a user's classes are found here, and beside their configs

    options.overrides = overrides = [*map(normalise, options.overrides), *["dry_run=true"] * options.dry_run]
    swept = [] if options.multirun or command != "run" else [text for text in overrides if is_sweep(text)]
    if swept and not any(text.startswith("experiment=") for text in overrides):
        raise InputError(f"{swept[0]} is a sweep: add -m, or put a text with commas in quotes, as key=\"'a, b'\"")
    options.configs = compose.compose(command, overrides, options.config_dir)
    options.command_line = shlex.join(["foveate", *argv])

    from foveate import commands

    return getattr(commands, command)(options)


def _nothing(config: object) -> None:
    """Hydra's own flags print and exit before any task runs."""


def _parser(command: str, conf: Path) -> argparse.ArgumentParser:
    groups = (f"{group.name}: " + ", ".join(sorted(f.stem for f in group.glob("*.yaml"))) for group in _groups(conf))
    settings = (conf / f"{command}.yaml").read_text().partition("\n\n")[2]
    parser = _Parser(
        prog=f"foveate {command}",
        description=COMMANDS[command],
        epilog="choices:\n  " + "\n  ".join(groups) + f"\n\nsettings (--cfg job prints them all):\n{settings}",
        formatter_class=argparse.RawDescriptionHelpFormatter,
        allow_abbrev=False,
    )
    if command == "ask":
        parser.add_argument("image", type=Path)
        parser.add_argument("question")
    parser.add_argument("overrides", nargs="*", default=[], help="key=value, in Hydra's syntax")
    parser.add_argument("-m", "--multirun", action="store_true", help="sweep over comma-separated values")
    parser.add_argument("-cd", "--config-dir", type=Path, help="a folder with your own configs and classes")
    parser.add_argument("--dry-run", action="store_true", help="list what would be done, and load no model")
    return parser


def _groups(conf: Path) -> list[Path]:
    return sorted(path for path in conf.iterdir() if path.is_dir())
