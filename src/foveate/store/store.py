"""Finished samples, one JSON line each, in `v3/<cell key>/<writer>.jsonl`. Older formats are only ever read.

No file ever has two writers, so there are no locks, and a network file system is as safe as a local one. A writer that
dies leaves at most a torn last line, which readers pass over.
"""

import json
import os
import re
import sys
import time
import uuid
from collections import defaultdict
from collections.abc import Container, Iterable, Iterator
from concurrent.futures import Future, ThreadPoolExecutor
from contextlib import contextmanager, suppress
from dataclasses import asdict, dataclass, fields, replace
from pathlib import Path
from typing import Any

import orjson

from foveate.errors import InputError
from foveate.files import replacing
from foveate.records import Record
from foveate.store.formats import v1, v2
from foveate.store.identity import Identity, digest

FORMAT = "v3"
READERS = {"v1": v1, "v2": v2}  # of the older formats
RECORD_FIELDS = frozenset(field.name for field in fields(Record))
LEADING_KEY = re.compile(rb'\{"key":"(\w+)"')  # how `encode` starts a line
READ_BYTES = 1 << 20  # at a time

Index = dict[str, str | None]  # the sample keys that have a record, each with the hardware that made it


class StoreError(InputError):
    """Nothing more can be kept, so the run has to end."""


@dataclass(frozen=True)
class StoredCell:
    """A cell's `cell.json`."""

    key: str
    identity: Identity
    model: str = ""  # the names under which it was first run
    method: str = ""
    request: str = ""  # a hash of the config that asked for it, to recognise the same request later
    release: str = ""  # of foveate, if the cell is in an older format


class Store:
    def __init__(self, folder: Path) -> None:
        self.folder = folder.expanduser()
        self._writer = f"{time.time_ns()}-{uuid.uuid4().hex[:8]}"
        self._indexes: dict[str, tuple[dict[str, int], Index]] = {}  # with the sizes of the files that were read
        self._synced: set[Path] = set()
        self._syncer = ThreadPoolExecutor(1)  # the device does not wait for the disk
        self._syncing: Future[None] | None = None

    def format_of(self, cell: str) -> str:
        return next((name for name in READERS if (self.folder / name / cell).is_dir()), FORMAT)

    def cells(self) -> list[StoredCell]:
        """All cells, the most recently written first."""
        folders = [path.parent for path in self.folder.glob("v[123]/*/cell.json")]
        folders.sort(key=lambda folder: folder.stat().st_mtime, reverse=True)
        described = (self.describe(folder.name) for folder in folders)
        return [cell for cell in described if cell]

    def describe(self, cell: str) -> StoredCell | None:
        try:
            description = json.loads((self._folder(cell) / "cell.json").read_bytes())
            if reader := READERS.get(self.format_of(cell)):
                description = reader.upgrade_cell(description) | {"key": cell, "release": reader.RELEASE}
            return StoredCell(**description | {"identity": Identity(**description["identity"])})
        except (OSError, ValueError, LookupError, TypeError):
            return None

    def read(self, cell: str, wanted: Container[str] | None = None) -> dict[str, Record]:
        """The records by sample key. Where two runs both made one, the earlier writer's stands.

        A stored cell holds the answers to all datasets, so it saves much time to name the `wanted` keys.
        """
        records: dict[str, Record] = {}
        for line in self._record_lines(cell, wanted):
            if line["key"] not in records:
                records[line["key"]] = Record(**{name: line[name] for name in line.keys() & RECORD_FIELDS})
        return records

    def index(self, cell: str) -> Index:
        """The files are read again only if they have grown."""
        sizes = {path.name: path.stat().st_size for path in self._folder(cell).glob("*.jsonl")}
        if cell not in self._indexes or self._indexes[cell][0] != sizes:
            index: Index = {}
            for line in self._record_lines(cell):
                # Interned, since all cells on one dataset hold the same keys, and most records the same hardware.
                hardware = line.get("hardware")
                index.setdefault(sys.intern(line["key"]), sys.intern(hardware) if isinstance(hardware, str) else None)
            self._indexes[cell] = sizes, index
        return self._indexes[cell][1]

    def last_written(self, cell: str) -> float:
        folder = self._folder(cell)
        return max(path.stat().st_mtime for path in [folder / "cell.json", *folder.glob("*.jsonl")])

    def check_writable(self) -> None:
        place = (self.folder / FORMAT).absolute()
        if not os.access(next(path for path in (place, *place.parents) if path.exists()), os.W_OK):
            raise StoreError(f"the store {self.folder} lacks answers and is read-only: copy it, or set another store=")

    def open_cell(self, cell: StoredCell) -> None:
        """An earlier description stands, so that it tells how the named files were when the run began."""
        self._describe_as(self.describe(cell.key) or cell)

    def open_to_any_run(self, key: str) -> None:
        """For a cell of one run, whose class has since said that it is reusable."""
        cell = self.describe(key)
        if cell and cell.identity.run:
            with suppress(StoreError):
                self._describe_as(replace(cell, identity=replace(cell.identity, run="")))

    def note_output(self, folder: Path) -> None:
        """Remember an output folder that shows this store's answers, by two paths, since either may move."""
        paths = [str(folder.resolve()), os.path.relpath(folder.resolve(), self.folder.resolve())]
        with suppress(OSError), replacing(self.folder / "outputs" / f"{digest(paths)}.json") as scratch:
            scratch.write_text(json.dumps(paths))

    def outputs(self) -> set[Path]:
        notes = self.folder.glob("outputs/[!.]*.json")
        return {(self.folder / path).resolve() for note in notes for path in json.loads(note.read_bytes())}

    def append(self, lines: Iterable[tuple[str, bytes]]) -> None:
        """Write (cell key, encoded record) pairs. They survive this process at once, and the machine moments later."""
        by_file = defaultdict(list)
        for cell, line in lines:
            by_file[self.folder / FORMAT / cell / f"{self._writer}.jsonl"].append(line)
        self._write(by_file)

    def remove(self, cell: str) -> None:
        """Delete a cell. Any other file in its folder stays."""
        folder = self._folder(cell)
        with self._writing():
            for pattern in ("[0-9]*-*.jsonl", "[0-9]*-*.reads", "cell.json"):
                for path in folder.glob(pattern):
                    path.unlink()
        with suppress(OSError):
            folder.rmdir()

    def close(self) -> None:
        with self._writing():
            self._wait()

    def _describe_as(self, cell: StoredCell) -> None:
        with self._writing(), replacing(self._folder(cell.key) / "cell.json") as scratch:
            scratch.write_text(json.dumps(asdict(cell), indent=2))

    def _folder(self, cell: str) -> Path:
        return self.folder / self.format_of(cell) / cell

    def _record_lines(self, cell: str, wanted: Container[str] | None = None) -> Iterator[dict[str, Any]]:
        for path in sorted(self._folder(cell).glob("*.jsonl")):
            with path.open("rb", buffering=READ_BYTES) as file:
                for line in file:
                    if wanted is not None and _is_unwanted(line, wanted):
                        continue
                    try:
                        value = orjson.loads(line)
                    except orjson.JSONDecodeError:
                        continue
                    if _is_record(value):
                        yield value

    def _write(self, by_file: dict[Path, list[bytes]]) -> None:
        """No file is held open, since a sweep can have more cells than a process may have files."""
        with self._writing():
            for path, lines in by_file.items():
                with path.open("ab") as file:
                    file.writelines(lines)
            self._wait()
            self._syncing = self._syncer.submit(self._sync, list(by_file))

    def _sync(self, paths: list[Path]) -> None:
        for path in paths:
            _flush(path, os.O_WRONLY)
            if path not in self._synced and os.name == "posix":  # a new name has to reach the disk too
                _flush(path.parent, os.O_RDONLY)
                self._synced.add(path)

    def _wait(self) -> None:
        syncing, self._syncing = self._syncing, None
        if syncing:
            syncing.result()

    @contextmanager
    def _writing(self) -> Iterator[None]:
        try:
            yield
        except OSError as error:
            raise StoreError(f"cannot write to the store {self.folder}: {error.strerror}") from error


def encode(key: str, record: Record) -> bytes:
    values = {field.name: getattr(record, field.name) for field in fields(record)}
    line = {"key": key} | {name: value for name, value in values.items() if value is not None}
    return orjson.dumps(line, option=orjson.OPT_APPEND_NEWLINE | orjson.OPT_SERIALIZE_NUMPY)


def _is_record(value: object) -> bool:
    return isinstance(value, dict) and isinstance(value.get("key"), str) and isinstance(value.get("prediction"), str)


def _is_unwanted(line: bytes, wanted: Container[str]) -> bool:
    """Told from the line's start, since parsing it takes far longer."""
    start = LEADING_KEY.match(line)
    return start is not None and start[1].decode() not in wanted


def _flush(path: Path, flags: int) -> None:
    descriptor = os.open(path, flags)
    try:
        os.fsync(descriptor)
    finally:
        os.close(descriptor)
