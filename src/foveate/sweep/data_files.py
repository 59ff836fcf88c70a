"""The data files behind a result: those that a setting names, and those that the user's code is seen to read."""

import functools
import os
import sys
from collections import defaultdict
from collections.abc import Iterable, Iterator
from pathlib import Path
from types import FrameType
from typing import Any, NamedTuple

import xxhash

from foveate.errors import is_installed
from foveate.outputs import LEDGER

ABSENT = "absent"
UNKNOWN = "unknown"  # equals no file's hash
SYSTEM_FOLDERS = ("/dev/null", "/dev/urandom", "/proc/", "/sys/", "/etc/")
# What these parts of foveate open, they open for themselves, even when a user's script called them.
OWN_CODE = tuple(str(Path(__file__).parents[1] / part) for part in ("api", "sweep", "engine", "models", "report"))


class Read(NamedTuple):
    path: str  # relative to the working folder, so that a copy of a project is judged by its own files
    digest: str


_watched: set[str] = set()  # the user's source files
_reads: dict[str, set[Read]] = defaultdict(set)  # by the source file that made them
_written: set[str] = set()


def named_by(text: str, folders: Iterable[Path]) -> list[Path]:
    """The existing files and folders that a text may mean, when read from any of these folders."""
    if not any(character.isalnum() for character in text):  # "." and "/" are more often punctuation
        return []
    candidates = dict.fromkeys(folder / os.path.expanduser(text) for folder in folders)  # noqa: PTH111
    return [path for path in candidates if os.path.exists(path)]  # noqa: PTH110  (a prompt can be too long for a name)


def content_digest(path: Path) -> str:
    """A hash of a file, or of the files in a folder. Each file is read again only after it has been touched."""
    if path.is_dir():
        files = [(str(file.relative_to(path)), content_digest(file)) for file in _files_in(path)]
        return xxhash.xxh3_64_hexdigest(repr(sorted(files)).encode())
    if not path.is_file():
        return ABSENT
    stat = path.stat()
    return _file_digest(path.absolute(), (stat.st_ino, stat.st_size, stat.st_mtime_ns, stat.st_ctime_ns))


def watch_reads(source: Path) -> None:
    """From now on, note each file that the code in this source file opens for reading."""
    if not _watched:
        sys.addaudithook(_note_open)
    _watched.add(str(source))


def watch_late(source: Path, texts: Iterable[str], process_start: float) -> None:
    """Watch a module that the user may have imported unseen. Each file that its text names then counts as read."""
    if str(source) in _watched:
        return
    watch_reads(source)
    for text in texts:
        for path in named_by(text, [Path(), source.parent]):
            if _is_input(path.absolute()):
                is_as_imported = path.stat().st_ctime < process_start
                digest = content_digest(path) if is_as_imported else UNKNOWN
                _reads[str(source)].add(Read(os.path.relpath(path), digest))


def reads_of(sources: Iterable[Path]) -> set[Read]:
    return set().union(*(_reads.get(str(source), ()) for source in sources))


def is_written(path: Path) -> bool:
    """Whether the user's code has written to this file, or into this folder."""
    return any(Path(written).is_relative_to(path.absolute()) for written in list(_written))


def changed(reads: Iterable[Read]) -> dict[str, str]:
    """The files that are no longer as they were read, with their present hashes."""
    now = {read: content_digest(Path(read.path)) for read in sorted(reads)}
    return {read.path: digest for read, digest in now.items() if digest != read.digest}


@functools.cache
def _file_digest(path: Path, stamp: tuple[int, ...]) -> str:
    digest = xxhash.xxh3_64()
    with path.open("rb") as file:
        while block := file.read(2**20):
            digest.update(block)
    return digest.hexdigest()


def _files_in(folder: Path) -> Iterator[Path]:
    """Leaves out hidden files, Python's caches, and foveate's own stores and outputs."""
    for parent, subfolders, names in os.walk(folder):
        subfolders[:] = [name for name in subfolders if _holds_data(Path(parent, name))]
        yield from (Path(parent, name) for name in names if not name.startswith("."))


def _holds_data(folder: Path) -> bool:
    if folder.name.startswith(".") or folder.name == "__pycache__":
        return False
    return not (folder / LEDGER).exists() and not (folder / "cell.json").exists()


def _note_open(event: str, arguments: tuple[Any, ...]) -> None:
    if event != "open" or isinstance(arguments[0], int):
        return
    source = _calling_source(sys._getframe().f_back)
    if source is None:
        return
    name, _, flags = arguments
    path = Path(os.fsdecode(name)).absolute()
    if flags & (os.O_WRONLY | os.O_CREAT):
        _written.add(str(path))  # a log or a scratch file, which is no input even if it is read back
    elif _is_input(path):
        _reads[source].add(Read(os.path.relpath(path), content_digest(path)))


def _is_input(path: Path) -> bool:
    """Code is hashed elsewhere. Hidden files hold the settings and caches of libraries."""
    if str(path) in _written or path.suffix == ".py" or path.is_dir():
        return False
    is_hidden = any(part.startswith(".") and part != ".." for part in Path(os.path.relpath(path)).parts)
    return not (is_hidden or is_installed(path) or str(path).startswith(SYSTEM_FOLDERS))


def _calling_source(frame: FrameType | None) -> str | None:
    while frame is not None:
        file = frame.f_code.co_filename
        if file in _watched:
            return file
        if file.startswith(("<frozen importlib", *OWN_CODE)):
            return None
        frame = frame.f_back
    return None
