"""Parquet tables with images in them, unpacked once into plain files: later runs need no network or pyarrow."""

import base64
import hashlib
import shutil
from collections.abc import Callable, Iterator, Sequence
from dataclasses import dataclass
from pathlib import Path
from typing import Any

import orjson
from filelock import FileLock

from foveate.benchmarks.base import some
from foveate.benchmarks.formats.entries import Entry, read_entries
from foveate.errors import InputError, require
from foveate.files import cache_dir, replacing

ROWS_AT_A_TIME = 8  # a row may hold an image of many megabytes


@dataclass(frozen=True)
class Unpacked:
    folder: Path

    @property
    def index(self) -> Path:
        """Written last. It has the table's columns, with `image` naming a file in `folder`."""
        return self.folder / "rows.jsonl"

    def entries(self, unpack: Callable[[], list[dict[str, Any]]]) -> list[Entry]:
        """The rows, from `unpack` if no process has unpacked them yet."""
        if not self.index.is_file():
            try:
                self.folder.mkdir(parents=True, exist_ok=True)
                with FileLock(self.folder / ".lock"):
                    if not self.index.is_file():
                        lines = [orjson.dumps(row, default=str) for row in unpack()]
                        with replacing(self.index) as index:
                            index.write_bytes(b"\n".join(lines))
            except OSError as error:
                raise InputError(f"cannot unpack into {self.folder}: {error}") from error
        return read_entries(self.index)

    def save_images(self, files: Sequence[Path]) -> list[dict[str, Any]]:
        """The files' rows, each with the name of its saved image in place of the image."""
        rows = []
        for file in files:
            try:
                rows += [row | {"image": self._save(_image_bytes(row["image"]))} for row in _rows(file)]
            except (KeyError, TypeError, ValueError) as error:
                raise InputError(f"cannot read {file} as a parquet table with an `image` column: {error}") from error
        return rows

    def _save(self, image: bytes) -> str:
        """Named by content, since a table repeats an image for each of its questions."""
        path = self.folder / "images" / hashlib.sha256(image).hexdigest()[:24]
        if not path.exists():
            with replacing(path) as scratch:
                scratch.write_bytes(image)
        return f"images/{path.name}"


@dataclass(frozen=True)
class LocalTable:
    file: Path

    @property
    def unpacked(self) -> Unpacked:
        try:
            status = self.file.stat()
        except OSError as error:
            raise InputError(f"cannot read {self.file}: {error.strerror}") from error
        version = f"{self.file.resolve()} {status.st_size} {status.st_mtime_ns}"
        digest = hashlib.sha256(version.encode()).hexdigest()[:16]
        return Unpacked(cache_dir() / "datasets" / f"{self.file.stem}-{digest}")

    def entries(self) -> list[Entry]:
        unpacked = self.unpacked
        if not unpacked.index.is_file():
            require("pyarrow", "hub")
        return unpacked.entries(lambda: unpacked.save_images([self.file]))


@dataclass(frozen=True)
class HubSplit:
    """One split of a Hugging Face dataset."""

    name: str  # of the `dataset` config
    repositories: Sequence[str]  # tried in order
    pattern: str  # of the split's parquet files
    count: int
    subfolder: str = ""  # for a repository of which several splits are used

    @property
    def unpacked(self) -> Unpacked:
        return Unpacked(cache_dir() / "datasets" / self.repositories[0].replace("/", "--") / self.subfolder)

    def entries(self) -> list[Entry]:
        return self.unpacked.entries(self._unpack)

    def _unpack(self) -> list[dict[str, Any]]:
        require("pyarrow", "hub")
        scratch = self.unpacked.folder / ".partial"
        rows = self.unpacked.save_images(self._download(scratch))
        shutil.rmtree(scratch)
        if len(rows) != self.count:
            raise InputError(f"the hub's copy of {self.name} has {len(rows):,} questions, not {self.count:,}")
        return rows

    def _download(self, scratch: Path) -> list[Path]:
        from huggingface_hub import snapshot_download

        failures = []
        for repository in self.repositories:
            try:
                folder = snapshot_download(
                    repository, repo_type="dataset", allow_patterns=self.pattern, cache_dir=scratch
                )
            except Exception as error:  # the hub's errors and its HTTP client's share no base class
                failures.append(f"{repository}: {type(error).__name__}")
                continue
            files = sorted(Path(folder).glob(self.pattern))
            if files:
                return files
            failures.append(f"{repository}: no {self.pattern}")
        raise InputError(
            f"cannot download {self.name} from the hub ({some(failures)}): run `foveate prepare dataset={self.name}` "
            "where there is a network, or give a local copy with dataset.path="
        )


def _rows(file: Path) -> Iterator[dict[str, Any]]:
    from pyarrow.parquet import ParquetFile

    # Without a buffer size, pyarrow would read a whole column of images at once.
    with ParquetFile(file, buffer_size=1 << 20, pre_buffer=False) as table:
        for batch in table.iter_batches(ROWS_AT_A_TIME, use_threads=False):
            yield from batch.to_pylist()


def _image_bytes(cell: dict[str, bytes] | str) -> bytes:
    """The hub's image columns hold bytes and a path. HR-Bench's holds base64 text."""
    return base64.b64decode(cell) if isinstance(cell, str) else cell["bytes"]
