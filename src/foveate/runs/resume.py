"""Which run this is. The answers of a user's own code are stored under the run's token, so only that run finds them."""

import logging
import shlex
from collections.abc import Iterator, Sequence
from contextlib import contextmanager

from foveate.cells import Config
from foveate.config.settings import Run, run_settings
from foveate.errors import InputError
from foveate.plan.cell import Cell
from foveate.runs.saved import Attempt, read_run
from foveate.store.identity import new_token
from foveate.store.provenance import own_classes
from foveate.store.store import Store
from foveate.workers import cluster

log = logging.getLogger(__name__)


def run_token(run: Run) -> str:
    """That of the run in the output folder if this one continues it, and else a new one."""
    saved = read_run(run.settings.output)
    continues = saved and (run.settings.resume or Attempt.of_this_process().follows(saved.attempt))
    if run.settings.resume and not saved:
        log.warning("%s holds no run to resume, so a new one starts", run.settings.output)
    token = saved.token if saved and saved.token and continues else new_token()
    if cluster.under_torchrun() and any(map(own_classes, run.cells)):
        return cluster.agree_on(token)
    return token


def saved_arguments(command: str, configs: Sequence[Config]) -> list[str]:
    """Those of the run in the output folder, for a command line that says no more than `resume=true`."""
    output = run_settings(configs).output
    saved = read_run(output)
    words = shlex.split(saved.command) if saved else []
    if words[:2] != ["foveate", command]:
        raise InputError(f"{output} holds no run of `foveate {command}` to resume: set output=")
    return words[2:]


def check_resumable(run: Run, cells: Sequence[Cell], store: Store) -> None:
    """A cell's answers must not come from two versions of a file, unless the user accepts that."""
    if not run.settings.resume or run.settings.reuse == "any":
        return
    for cell in cells:
        stored = store.describe(cell.key) if cell.key else None
        for key, content in stored.identity.files.items() if stored else ():
            if cell.provenance.identity.files.get(key) != content:
                raise InputError(
                    f"the file that {key} names has changed since the run began: "
                    "leave out resume=true to start again, or add reuse=any if the change does not matter"
                )


@contextmanager
def saying_how_to_resume(run: Run) -> Iterator[None]:
    try:
        yield
    except (KeyboardInterrupt, InputError, OSError):
        if run.command.startswith("foveate "):  # and not a call from Python
            log.warning("to continue this run: %s%s", run.command, "" if run.settings.resume else " resume=true")
        raise
