"""`run.json`, from which `foveate report` starts, and the output folder that it belongs to.

An output folder shows one run. When a different run takes it, the earlier one's files move to `earlier/DATE`.
"""

import json
import logging
import os
import sys
from collections.abc import Iterator, Sequence
from contextlib import contextmanager
from pathlib import Path
from typing import NamedTuple, Self

from filelock import FileLock
from pydantic import BaseModel, Field

from foveate import outputs
from foveate.cells import Config
from foveate.errors import InputError
from foveate.plan.cell import Cell, Failures
from foveate.store.formats import v1, v2
from foveate.store.identity import digest
from foveate.store.store import Store
from foveate.store.versions import installed_version

FORMAT = 3
SCORING_LIBRARIES = ("foveate", "numpy", "nltk")
# These settings change no table.
EXECUTION = (
    "workers",
    "batch_size",
    "compile",
    "launcher",
    "logger",
    "pictures",
    "output",
    "store",
    "resume",
    "changed",
)

log = logging.getLogger(__name__)


class Attempt(NamedTuple):
    """One start of a SLURM job, which may be requeued."""

    job: str = ""
    restarts: int = 0

    @classmethod
    def of_this_process(cls) -> "Attempt":
        return cls(os.environ.get("SLURM_JOB_ID", ""), int(os.environ.get("SLURM_RESTART_COUNT") or 0))

    def follows(self, earlier: "Attempt") -> bool:
        return self.job == earlier.job and self.restarts > earlier.restarts


class SavedCell(BaseModel):
    keys: list[str]
    error: str | None
    seeded: bool
    timed_on: str = ""
    answers: int | None = None  # how many the store held
    samples: int | None = None  # how many were asked for

    @classmethod
    def of(cls, cell: Cell, store: Store) -> Self:
        return cls(
            keys=cell.keys,
            error=cell.error,
            seeded=cell.seeded,
            timed_on=cell.timed_on,
            answers=cell.count_stored(store),
            samples=len(cell.samples),
        )


class SavedRun(BaseModel):
    format: int = FORMAT
    id: str = ""  # equal for runs that make the same tables
    token: str = ""  # in the keys of the answers that only this run may use
    attempt: Attempt = Field(default_factory=Attempt.of_this_process)
    command: str
    versions: dict[str, str] = Field(default_factory=lambda: scoring_versions())  # and the hardware, once it is known
    folder: str = Field(default_factory=lambda: str(Path.cwd()))  # where the relative paths start
    python_path: list[str] = Field(default_factory=lambda: list(sys.path))
    remark: str = ""  # on what reuse=any accepted
    cells: list[SavedCell] = []  # none for `foveate score`
    failures: Failures = {}
    configs: list[Config]

    @property
    def answers(self) -> int:
        return sum(cell.answers or 0 for cell in self.cells)


def run_id(configs: Sequence[Config], contents: object) -> str:
    """`contents` stands for what the configs do not show, such as the code and the samples."""
    settings = [{key: value for key, value in config.items() if key not in EXECUTION} for config in configs]
    return digest([settings, contents])


def scoring_versions() -> dict[str, str]:
    return {"python": sys.version.split()[0]} | {name: installed_version(name) for name in SCORING_LIBRARIES}


def read_run(folder: Path) -> SavedRun | None:
    try:
        contents = json.loads((folder / "run.json").read_bytes())
        if "format" not in contents:
            contents = v1.upgrade_run(contents, folder)
        elif contents["format"] == 2:
            contents = v2.upgrade_run(contents)
        return SavedRun.model_validate(contents)
    except (OSError, ValueError, LookupError, TypeError):
        return None


def referenced_keys(store: Store) -> set[str]:
    """The cells that an output folder shows. Neighbouring folders count too, since one may have been renamed."""
    parents = {folder.parent for folder in store.outputs()}
    runs = [read_run(file.parent) for parent in parents for file in parent.glob("*/run.json")]
    return {key for run in runs if run for cell in run.cells for key in cell.keys}


def check_output(folder: Path) -> None:
    """Raise InputError if a run's files would take the place of the user's. Writes nothing."""
    if not v1.wrote(folder):
        outputs.check_free(folder / name for name in ("run.json", *outputs.REPORT_FILES))


@contextmanager
def holding(folder: Path) -> Iterator[None]:
    """Keep other runs out of an output folder for the length of the block."""
    check_output(folder)
    lock = FileLock(folder / ".foveate-lock")
    try:
        folder.mkdir(parents=True, exist_ok=True)
        lock.acquire()
    except OSError as error:
        raise InputError(f"cannot write to output={folder}: {error.strerror}") from error
    try:
        if v1.wrote(folder):
            v1.adopt_output(folder)
        check_output(folder)
        yield
    finally:
        lock.release()


def save_run(run: SavedRun, folder: Path) -> None:
    """Make a held folder this run's. Tables that this run would not make again are kept."""
    earlier = read_run(folder)
    if earlier is None or earlier.id != run.id or earlier.answers > run.answers:
        files = outputs.run_files(folder)
        if any(file.name != "run.json" for file in files):
            outputs.set_aside(files, folder)
    with outputs.writing(folder / "run.json") as scratch:
        scratch.write_text(json.dumps(run.model_dump(), default=repr))
