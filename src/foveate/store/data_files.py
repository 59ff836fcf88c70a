"""The data files behind a result: those that a setting names, and those that the user's code names or reads."""

import functools
import os
import re
import sys
import tempfile
from collections import defaultdict
from collections.abc import Iterable, Iterator
from fnmatch import fnmatch
from pathlib import Path
from types import FrameType
from typing import Any, NamedTuple

import xxhash

from foveate.errors import is_installed
from foveate.outputs import LEDGER
from foveate.store import syntax

ABSENT = "absent"
UNKNOWN = "unknown"  # equals no file's hash
SYSTEM_FOLDERS = ("/dev/null", "/dev/urandom", "/proc/", "/sys/", "/etc/")
FILE_NAME = re.compile(r"[\w./-]{1,200}\.[a-z]\w{0,11}")
FILE_PATTERN = re.compile(r"[\w./-]{1,200}/[\w.-]{0,50}\*([\w.-]{1,50}\*)*[\w.-]{0,50}")  # in one folder
PACKAGE = Path(__file__).parents[1]
IMPORT_SYSTEM = "<frozen importlib"
# What these parts of foveate open, they open for themselves, even when a user's script called them.
OWN_CODE = tuple(str(PACKAGE / part) for part in ("api", "sweep", "engine", "models", "report"))


class Read(NamedTuple):
    path: str  # relative to the working folder, so that a copy of a project is judged by its own files
    digest: str


_watched: dict[str, str] = {}  # the user's source files, each with the one that its reads are noted for
_reads: dict[str, set[Read]] = defaultdict(set)  # by the source file that made them
_named: dict[str, set[Read]] = defaultdict(set)  # by the source file whose text names them
_written: set[str] = set()


def named_by(text: str, folders: Iterable[Path]) -> list[Path]:
    """The existing files and folders that a text may mean, when read from any of these folders."""
    if not any(character.isalnum() for character in text):  # "." and "/" are more often punctuation
        return []
    candidates = dict.fromkeys(folder / os.path.expanduser(text) for folder in folders)  # noqa: PTH111
    return [path for path in candidates if os.path.exists(path)]  # noqa: PTH110  (a prompt can be too long for a name)


def content_digest(path: Path) -> str:
    """A hash of a file, or of those in a folder or a pattern. A file is read again only after it has been touched."""
    if "*" in path.name and not path.exists():
        matches = [(file.name, content_digest(file)) for file in path.parent.glob(path.name) if file.is_file()]
        return xxhash.xxh3_64_hexdigest(repr(sorted(matches)).encode())
    if path.is_dir():
        files = [(str(file.relative_to(path)), content_digest(file)) for file in _files_in(path)]
        return xxhash.xxh3_64_hexdigest(repr(sorted(files)).encode())
    if not path.is_file():
        return ABSENT
    stat = path.stat()
    return _file_digest(path.absolute(), (stat.st_ino, stat.st_size, stat.st_mtime_ns, stat.st_ctime_ns))


def watch(source: Path, texts: Iterable[str]) -> None:
    """Note what a module of the user's reads, before it is imported. `texts` are its string literals.

    Python reports each file that it opens. Libraries written in C do not, so a file that the text names counts as read.
    """
    _start_watching(source)
    _named[str(source)] = {_as_read(path) for path in _named_in_code(source, texts)}


def watch_late(source: Path, texts: Iterable[str], process_start: float) -> None:
    """Watch a module that the user may have imported unseen, when its files may have been other than they are now."""
    if _watched.get(str(source)) == str(source):
        return
    _start_watching(source)
    for path in filter(Path.exists, _named_in_code(source, texts)):
        is_as_imported = path.stat().st_ctime < process_start
        _named[str(source)].add(_as_read(path) if is_as_imported else Read(os.path.relpath(path), UNKNOWN))


def reads_of(sources: Iterable[Path]) -> set[Read]:
    reads: set[Read] = set()
    for source in map(str, sources):
        reads.update(_reads.get(source, ()))
        reads.update(read for read in _named.get(source, ()) if not is_written(Path(read.path)))
    return reads


def is_written(path: Path) -> bool:
    """Whether the user's code has written to this file, into this folder, or to a file of this pattern."""
    target = os.path.abspath(path)  # noqa: PTH100  (this also resolves "..")
    return any(file.startswith(target + os.sep) or file == target or fnmatch(file, target) for file in list(_written))


def changed(reads: Iterable[Read]) -> dict[str, str]:
    """The files that are no longer as they were read, with their present hashes."""
    now = {read: content_digest(Path(read.path)) for read in sorted(reads)}
    return {read.path: digest for read, digest in now.items() if digest != read.digest}


@functools.cache
def _file_digest(path: Path, stamp: tuple[int, ...]) -> str:
    if path.suffix == ".py":
        return syntax.digest(syntax.parse(path.read_bytes()))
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


def _named_in_code(source: Path, texts: Iterable[str]) -> set[Path]:
    """The files that a module's string literals may mean, and the patterns of files.

    A file that does not exist counts too, since the code may use it once it does.
    """
    texts = set(texts)
    roots = [Path(), source.parent]
    folders = [path for text in texts for path in named_by(text, roots) if path.is_dir()]
    found: set[Path] = set()
    for text in texts:
        found.update(path for path in named_by(text, roots + folders) if path.is_file())
        if FILE_NAME.fullmatch(text):
            found.update(root / text for root in roots if not named_by(text, [root]))
        if FILE_PATTERN.fullmatch(text) and not text.startswith(tempfile.gettempdir() + "/*"):
            found.update(root / text for root in roots)
    return {path for path in found if not _is_known_otherwise(path.absolute())}


def _as_read(path: Path) -> Read:
    return Read(os.path.relpath(path), content_digest(path))


def _start_watching(source: Path) -> None:
    if not _watched:
        sys.addaudithook(_note_event)
    _watched[str(source)] = str(source)


def _note_event(event: str, arguments: tuple[Any, ...]) -> None:
    if event == "open" and not isinstance(arguments[0], int):
        _note_open(arguments[0], arguments[2], sys._getframe().f_back)
    elif event == "exec":
        _note_code(getattr(arguments[0], "co_filename", "<unknown>"), sys._getframe().f_back)


def _note_open(name: str | bytes, flags: int, caller: FrameType | None) -> None:
    source = _calling_source(caller, stop_at=(IMPORT_SYSTEM, *OWN_CODE))
    if source is None:
        return
    path = Path(os.path.abspath(os.fsdecode(name)))  # noqa: PTH100
    if flags & (os.O_WRONLY | os.O_CREAT):
        _written.add(str(path))  # a log or a scratch file, which is no input even if it is read back
    elif not (str(path) in _written or path.is_dir() or _is_hidden(path) or _is_known_otherwise(path)):
        _reads[source].add(_as_read(path))


def _note_code(file: str, caller: FrameType | None) -> None:
    """A module that no import statement shows, such as one with a computed name, counts as a file that was read."""
    source = None if file.startswith("<") else _calling_source(caller, stop_at=OWN_CODE)
    path = Path(file).absolute()
    if source is not None and path.is_file() and not _is_known_otherwise(path):
        _reads[source].add(_as_read(path))
        _watched[file] = source


def _is_hidden(path: Path) -> bool:
    """Libraries keep their settings and caches in hidden files."""
    return any(part.startswith(".") and part != ".." for part in Path(os.path.relpath(path)).parts)


def _is_known_otherwise(path: Path) -> bool:
    """Imported code has its hash in the key, and a library its version."""
    is_code = str(path) in _watched or (path.suffix == ".py" and path.is_relative_to(PACKAGE))
    return is_code or is_installed(path) or str(path).startswith(SYSTEM_FOLDERS)


def _calling_source(frame: FrameType | None, stop_at: tuple[str, ...]) -> str | None:
    """The user's source file whose code led to an event, unless the code in `stop_at` lies between."""
    while frame is not None:
        file = frame.f_code.co_filename
        if file in _watched:
            return _watched[file]
        if file.startswith(stop_at):
            return None
        frame = frame.f_back
    return None
