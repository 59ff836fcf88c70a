"""Costly results of scoring, kept on disk so that each is paid for once."""

import hashlib
import json
import logging
from collections.abc import Callable, Iterator
from contextlib import contextmanager, suppress
from pathlib import Path
from typing import Any

import orjson
from filelock import FileLock, Timeout

from foveate.errors import InputError

log = logging.getLogger(__name__)


def key_of(*parts: object) -> str:
    return hashlib.sha256(json.dumps(parts).encode()).hexdigest()[:32]


class Kept:
    """A file with one `[key, value]` in JSON on each line. It only grows, and a line that was torn is passed over."""

    def __init__(self, file: Path) -> None:
        self.file = file
        self.values: dict[str, Any] = {}
        self._bytes_read = 0
        self._catch_up()

    @contextmanager
    def adding(self) -> Iterator[Callable[[str, Any], None]]:
        """Gives a function that keeps a value. Other processes wait their turn, and then see what this one added."""
        lock = FileLock(f"{self.file}.lock")
        try:
            self.file.parent.mkdir(parents=True, exist_ok=True)
            self._acquire(lock)
            file = self.file.open("ab", buffering=0)
        except OSError as error:
            lock.release()
            raise InputError(f"cannot write to {self.file}: {error.strerror}") from error

        def add(key: str, value: Any) -> None:
            file.write(b"\n" + orjson.dumps([key, value]))  # the newline ends a torn line
            self.values[key] = value

        try:
            self._catch_up()
            yield add
        finally:
            file.close()
            lock.release()

    def _acquire(self, lock: FileLock) -> None:
        try:
            lock.acquire(blocking=False)
        except Timeout:
            log.warning("waiting for another process that is adding to %s", self.file)
            lock.acquire()

    def _catch_up(self) -> None:
        if not self.file.is_file():
            return
        with self.file.open("rb") as file:
            file.seek(self._bytes_read)
            text = file.read()
        for line in text.splitlines():
            with suppress(ValueError, TypeError):
                key, value = orjson.loads(line)
                self.values[key] = value
        self._bytes_read += max(0, text.rfind(b"\n"))  # another process may be in the middle of the last line
