"""The files and folders that a method's settings name."""

import functools
import hashlib
import os
from collections.abc import Iterator
from pathlib import Path
from typing import Any

import xxhash

from foveate.cells import Config
from foveate.store import sources

UNREAD = "unread"  # stands for a folder such as "." or "/", which holds the run's own files, or is mere punctuation


def named_by(method: object, settings: Config) -> dict[str, list[Path]]:
    """By setting. A relative path is looked for in the working folder, and beside a class of the user's."""
    module = type(method).__module__
    file = None if sources.is_builtin(module) else sources.find_file(module)
    folders = [Path.cwd(), file.parent] if file else [Path.cwd()]
    fields = getattr(method, "__dataclass_fields__", {})
    named = {}
    for key, value in settings.items():
        is_choice = key in fields and "Literal[" in str(fields[key].type)  # gain=paper names no folder
        texts = [os.path.expanduser(text) for text in texts_in(value) if text]  # noqa: PTH111
        candidates = [path for text in texts for path in dict.fromkeys(folder / text for folder in folders)]
        paths = [path for path in candidates if os.path.exists(path)]  # noqa: PTH110  (a prompt can be too long)
        if paths and not is_choice:
            named[key] = paths
    return named


def texts_in(value: Any) -> Iterator[str]:
    if isinstance(value, str | Path):
        yield str(value)
    elif isinstance(value, dict | list | tuple):
        for inner in value.values() if isinstance(value, dict) else value:
            yield from texts_in(inner)


def content_digest(path: Path) -> str:
    """A hash of a file, or of those in a folder. A file is read again only after it has been touched."""
    if path.is_file():
        stat = path.stat()
        return _file_digest(path.absolute(), (stat.st_ino, stat.st_size, stat.st_mtime_ns, stat.st_ctime_ns))
    if Path.cwd().is_relative_to(path.resolve()):
        return UNREAD
    files = [(str(file.relative_to(path)), content_digest(file)) for file in _files_in(path, ())]
    return xxhash.xxh3_64_hexdigest(repr(sorted(files)).encode())


@functools.cache
def _file_digest(path: Path, stamp: tuple[int, ...]) -> str:
    with path.open("rb") as file:
        return hashlib.file_digest(file, xxhash.xxh3_64).hexdigest()


def _files_in(folder: Path, parents: tuple[Path, ...]) -> Iterator[Path]:
    """Follows links, but not in circles."""
    if not folder.is_dir() or folder.name == "__pycache__" or folder.resolve() in parents:
        return
    for path in folder.iterdir():
        yield from [path] if path.is_file() else _files_in(path, (*parents, folder.resolve()))
