"""Writing into folders that may also hold the user's files.

Each folder that foveate writes into has a manifest with the name and hash of every file that it wrote there. Only a
file that matches its manifest is ever replaced, moved or deleted.
"""

import hashlib
import json
import logging
import tempfile
import time
from collections.abc import Iterable, Iterator, Sequence
from contextlib import contextmanager, suppress
from pathlib import Path

from foveate.errors import InputError
from foveate.files import replacing

MANIFEST = ".foveate-files"
# A run refuses to start if a file of the user's has one of these names.
REPORT_FILES = (
    "table.csv",
    "table.md",
    "table.tex",
    "efficiency.tex",
    "details.tex",
    "comparisons.csv",
    "paper.csv",
    "samples.jsonl",
    "report.html",
)
REPORT_FOLDERS = ("pictures", "plots", "figures")  # these move along when a later run sets a report aside

log = logging.getLogger(__name__)


@contextmanager
def writing(path: Path) -> Iterator[Path]:
    """Give a scratch path that takes the place of `path` on success, unless `path` is a file of the user's."""
    check_free([path])
    with replacing(path) as scratch:
        yield scratch
        _enter(path, _hash(scratch))


def remove(path: Path) -> None:
    """Delete a file if foveate wrote it."""
    if is_own(path):
        path.unlink()


def check_free(paths: Iterable[Path]) -> None:
    for path in paths:
        if path.exists() and not is_own(path):
            raise InputError(
                f"{path} would be overwritten, but it is not a file as foveate wrote it: "
                "move it, or choose another folder"
            )


def is_own(path: Path) -> bool:
    """Whether foveate wrote this file, and nobody has edited it since."""
    hashes = _manifest(path.parent).get(path.name)
    return hashes is not None and path.is_file() and _hash(path) in hashes


def own_files(folder: Path) -> list[Path]:
    """The files that foveate wrote directly into this folder."""
    return [folder / name for name in _manifest(folder) if is_own(folder / name)]


def run_files(folder: Path) -> list[Path]:
    """Those, and the ones that it wrote into the report's folders."""
    return [file for name in ("", *REPORT_FOLDERS) for file in own_files(folder / name)]


def set_aside(files: Sequence[Path], folder: Path) -> None:
    """Move files of an output folder into a new folder under `earlier/`, named for when they were written."""
    written = time.localtime(max(file.stat().st_mtime for file in files))
    (folder / "earlier").mkdir(exist_ok=True)
    place = folder / "earlier" / time.strftime("%Y-%m-%d_%H-%M-%S", written)
    if place.exists():
        place = Path(tempfile.mkdtemp(prefix=f"{place.name}_", dir=place.parent))
    for file in files:
        moved = place / file.relative_to(folder)
        moved.parent.mkdir(parents=True, exist_ok=True)
        file.rename(moved)
        adopt(moved)
    log.warning("%s held an earlier run, whose files are now in %s", folder, place)


def adopt(path: Path) -> None:
    """Enter an existing file in its folder's manifest."""
    _enter(path, _hash(path))


def _enter(path: Path, content_hash: str) -> None:
    with (path.parent / MANIFEST).open("a", encoding="ascii") as manifest:
        manifest.write(json.dumps([path.name, content_hash]) + "\n")


def _manifest(folder: Path) -> dict[str, set[str]]:
    try:
        lines = (folder / MANIFEST).read_bytes().splitlines()
    except (FileNotFoundError, NotADirectoryError):
        return {}
    hashes: dict[str, set[str]] = {}
    for line in lines:
        with suppress(ValueError):  # a full disk can cut a line short
            name, content_hash = json.loads(line)
            hashes.setdefault(name, set()).add(content_hash)
    return hashes


def _hash(path: Path) -> str:
    with path.open("rb") as file:
        return hashlib.file_digest(file, "sha256").hexdigest()
