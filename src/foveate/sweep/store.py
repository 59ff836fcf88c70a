"""Finished samples, one JSON line each, in `v1/<cell key>/<writer>.jsonl`.

No file ever has two writers, so there are no locks, and a network file system is as safe as a local one. A writer that
dies leaves at most a torn last line, which readers pass over.
"""

import json
import os
import time
import uuid
from collections import defaultdict
from collections.abc import Iterable, Iterator
from concurrent.futures import Future, ThreadPoolExecutor
from contextlib import contextmanager
from dataclasses import fields
from pathlib import Path
from typing import Any, BinaryIO

import orjson

from foveate.errors import InputError
from foveate.files import replacing
from foveate.records import Record

FORMAT = "v1"


class StoreError(InputError):
    """Nothing more can be kept, so the run has to end."""


class Store:
    def __init__(self, folder: Path) -> None:
        self.folder = folder.expanduser() / FORMAT
        self._files: dict[str, BinaryIO] = {}
        self._syncer = ThreadPoolExecutor(1)  # the device does not wait for the disk
        self._syncing: Future[None] | None = None

    def keys(self, cell: str) -> set[str]:
        return {line["key"] for line in self._lines(cell)}

    def read(self, cell: str) -> dict[str, Record]:
        """The records by sample key. Where two runs both made one, the earlier writer's stands."""
        records: dict[str, Record] = {}
        for line in self._lines(cell):
            if (key := line.pop("key")) not in records:
                records[key] = Record(**line)
        return records

    def _lines(self, cell: str) -> Iterator[dict[str, Any]]:
        for path in sorted((self.folder / cell).glob("*.jsonl")):
            with path.open("rb") as file:
                for line in file:
                    try:
                        yield orjson.loads(line)
                    except orjson.JSONDecodeError:
                        continue

    def open_cell(self, cell: str, description: dict[str, Any]) -> None:
        """Make a cell's folder, with a note for people of what its key stands for."""
        with self._writing(), replacing(self.folder / cell / "cell.json") as scratch:
            scratch.write_text(json.dumps(description, indent=2, default=repr))

    def append(self, lines: Iterable[tuple[str, bytes]]) -> None:
        """Write (cell key, encoded record) pairs. They survive this process at once, and the machine moments later."""
        by_cell = defaultdict(list)
        for cell, line in lines:
            by_cell[cell].append(line)
        with self._writing():
            for cell, group in by_cell.items():
                if cell not in self._files:
                    self._files[cell] = self._create(cell)
                unwritten = memoryview(b"".join(group))
                while unwritten:
                    unwritten = unwritten[self._files[cell].write(unwritten) :]
            self._wait()
            self._syncing = self._syncer.submit(_sync, [self._files[cell].fileno() for cell in by_cell])

    def close(self) -> None:
        with self._writing():
            self._wait()
            while self._files:
                self._files.popitem()[1].close()

    def _create(self, cell: str) -> BinaryIO:
        file = (self.folder / cell / f"{time.time_ns()}-{uuid.uuid4().hex[:8]}.jsonl").open("xb", buffering=0)
        if os.name == "posix":  # the new name has to reach the disk too
            folder = os.open(self.folder / cell, os.O_RDONLY)
            os.fsync(folder)
            os.close(folder)
        return file

    def _wait(self) -> None:
        syncing, self._syncing = self._syncing, None
        if syncing:
            syncing.result()

    @contextmanager
    def _writing(self) -> Iterator[None]:
        try:
            yield
        except OSError as error:
            raise StoreError(f"cannot write to the store {self.folder.parent}: {error.strerror}") from error


def encode(key: str, record: Record) -> bytes:
    line = {field.name: value for field in fields(record) if (value := getattr(record, field.name)) is not None}
    return orjson.dumps({"key": key} | line, option=orjson.OPT_APPEND_NEWLINE | orjson.OPT_SERIALIZE_NUMPY)


def _sync(descriptors: list[int]) -> None:
    for descriptor in descriptors:
        os.fsync(descriptor)
