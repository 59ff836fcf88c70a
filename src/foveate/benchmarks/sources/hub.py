"""Tables with images in them, streamed once into plain files: later runs need no network and no `datasets`."""

import base64
import hashlib
import os
from collections.abc import Callable, Iterable, Iterator, Sequence
from dataclasses import dataclass
from functools import partial
from pathlib import Path
from typing import IO, Any

import orjson
from filelock import FileLock

from foveate.benchmarks.base import some
from foveate.benchmarks.formats.entries import CSV_SUFFIXES, JSON_SUFFIXES, Entry, field_name, read_entries
from foveate.errors import InputError, describe, require
from foveate.files import cache_dir, replacing

ROWS_WITH_IMAGES = 8  # at a time, since a row may hold many megabytes
ROWS_OF_TEXT = 1000

Row = dict[str, Any]


@dataclass(frozen=True)
class Unpacked:
    folder: Path
    images: tuple[str, ...]  # the columns that hold images
    home: Path | None = None  # where a local table's paths of images start

    @property
    def index(self) -> Path:
        """Written last. It has the table's rows, with the name of a file in `folder` in place of each image."""
        return self.folder / "rows.jsonl"

    def entries(self, unpack: Callable[[], None], source: object) -> Iterator[Entry]:
        """The rows, one at a time, after `unpack` if no process has unpacked them yet."""
        if not self.index.is_file():
            try:
                self.folder.mkdir(parents=True, exist_ok=True)
                with FileLock(self.folder / ".lock"):
                    if not self.index.is_file():
                        unpack()
            except OSError as error:
                raise InputError(f"cannot unpack into {self.folder}: {error}") from error
        with self.index.open("rb") as lines:
            for number, line in enumerate(lines):
                yield Entry(orjson.loads(line), f"{source}, row {number}")

    def save(self, rows: Iterable[Row], source: object, count: int | None = None) -> None:
        saved = 0
        with replacing(self.index) as scratch, scratch.open("wb") as index:
            for row in _guarded(rows):
                for column in self._image_columns(row, source):
                    row[column] = self._save_images(row[column], f"{source}, row {saved}: `{column}`")
                index.write(orjson.dumps(row, default=_as_text, option=orjson.OPT_APPEND_NEWLINE))
                saved += 1
            if count not in (None, saved):
                raise InputError(f"{source} has {saved:,} questions, not {count:,}")

    def _image_columns(self, row: Row, source: object) -> Iterator[str]:
        for name in self.images:
            column = name if name in row else next((key for key in row if field_name(key) == field_name(name)), None)
            if column is None:
                raise InputError(f"{source} has no column `{name}`; its columns are {some(row, 30)}")
            yield column

    def _save_images(self, cell: Any, where: str) -> str | list | None:
        """A file is named by its content, since a table repeats an image for each of its questions."""
        if isinstance(cell, list):
            return [self._save_images(each, where) for each in cell]
        if self.home and isinstance(cell, str) and os.path.isfile(self.home / cell):  # noqa: PTH113, any length
            return str(self.home / cell)
        image = _image_bytes(cell, where)
        if not image:
            return None
        path = self.folder / "images" / hashlib.sha256(image).hexdigest()[:24]
        if not path.exists():
            with replacing(path) as scratch:
                scratch.write_bytes(image)
        return f"images/{path.name}"


@dataclass(frozen=True)
class LocalTable:
    """A Parquet, CSV or JSON file, or else a folder that holds a copy of a hub repository."""

    path: Path
    images: tuple[str, ...] = ("image",)
    config: str | None = None  # of a folder
    split: str = "train"

    @property
    def unpacked(self) -> Unpacked:
        try:
            files = sorted(self.path.rglob("*")) if self.path.is_dir() else [self.path]
            versions = [(file.resolve(), file.stat().st_size, file.stat().st_mtime_ns) for file in files]
        except OSError as error:
            raise InputError(f"cannot read {self.path}: {error.strerror}") from error
        home = (self.path if self.path.is_dir() else self.path.parent).absolute()
        digest = _digest(versions, home, self.images, self.config, self.split)
        return Unpacked(cache_dir() / "datasets" / f"{self.path.stem}-{digest}", self.images, home)

    def entries(self) -> Iterator[Entry]:
        unpacked = self.unpacked
        return unpacked.entries(lambda: self._unpack(unpacked), self.path)

    def _unpack(self, unpacked: Unpacked) -> None:
        rows: Iterable[Row]
        if self.path.is_dir():
            rows = _stream(str(self.path), self.images, self.config, self.split)
        elif self.path.suffix.lower() in CSV_SUFFIXES + JSON_SUFFIXES:
            rows = read_entries(self.path, [*map(field_name, self.images), "question"])
        else:
            rows = _parquet_rows(lambda: self.path.open("rb"), self.images)
        try:
            unpacked.save(rows, self.path)
        except _Unreadable as error:
            raise InputError(f"cannot read {self.path} as a parquet table: {error}") from error


@dataclass(frozen=True)
class HubSplit:
    """One split of a Hugging Face dataset."""

    name: str  # of the `dataset` config
    repositories: Sequence[str]  # tried in order
    pattern: str | None = None  # of the split's files, in place of `config` and `split`
    count: int | None = None
    subfolder: str = ""  # for a repository of which several patterns are used
    images: tuple[str, ...] = ("image",)
    config: str | None = None
    split: str = "train"
    revision: str | None = None

    @property
    def unpacked(self) -> Unpacked:
        folder = cache_dir() / "datasets" / self.repositories[0].replace("/", "--") / self.subfolder
        if self.revision or not self.pattern:
            folder /= _digest(self.images, self.config, self.split, self.revision)
        return Unpacked(folder, self.images)

    def entries(self) -> Iterator[Entry]:
        return self.unpacked.entries(self._unpack, self.repositories[0])

    def _unpack(self) -> None:
        failures = []
        for repository in self.repositories:
            source = f"hf://datasets/{repository}"
            rows = _stream(source, self.images, self.config, self.split, self.pattern, self.revision)
            try:
                return self.unpacked.save(rows, f"the hub's copy of {self.name}", self.count)
            except _Unreadable as error:
                failures.append(f"{repository}: {error}")
        raise InputError(
            f"cannot download {self.name} from the hub ({'; '.join(failures)}): run `foveate prepare "
            f"dataset={self.name}` where there is a network, or give a local copy with dataset.path="
        )


class _Unreadable(Exception):
    """Any failure to read a table. The errors of `datasets`, the hub and Arrow share no base class."""


def _stream(
    source: str,
    images: Sequence[str],
    config: str | None,
    split: str,
    files: str | None = None,
    revision: str | None = None,
) -> Iterator[Row]:
    """The rows of a dataset's split, with their images still encoded. Only a few are in memory at a time."""
    from unittest.mock import patch

    datasets = require("datasets", "hub")
    # Left alone, `datasets` imports torch, and reports each load to two services besides the hub.
    quiet = patch.multiple(
        datasets.config, TORCH_AVAILABLE=False, HF_UPDATE_DOWNLOAD_COUNTS=False, USE_PARQUET_EXPORT=False
    )
    with quiet:
        scratch = str(cache_dir() / "datasets" / ".builders")
        builder = datasets.load_dataset_builder(source, config, data_files=files, revision=revision, cache_dir=scratch)
        table = builder.as_streaming_dataset(split)
        if builder.name == "parquet" and not builder.config.filters:
            for file in builder.config.data_files[split]:
                yield from _parquet_rows(partial(datasets.utils.file_utils.xopen, file, "rb"), images)
        else:
            for batch in table.with_format("arrow").iter(_batch_size(images)):
                yield from batch.to_pylist()


def _parquet_rows(opened: Callable[[], IO[bytes]], images: Sequence[str]) -> Iterator[Row]:
    """Not through `datasets`, which holds a whole group of rows, and a table may be a single group."""
    parquet = require("pyarrow.parquet", "hub")
    with opened() as file:
        table = parquet.ParquetFile(file, buffer_size=1 << 20, pre_buffer=False)
        for batch in table.iter_batches(_batch_size(images), use_threads=False):
            yield from batch.to_pylist()


def _batch_size(images: Sequence[str]) -> int:
    return ROWS_WITH_IMAGES if images else ROWS_OF_TEXT


def _guarded(rows: Iterable[Row]) -> Iterator[Row]:
    try:
        yield from rows
    except InputError:
        raise
    except Exception as error:
        raise _Unreadable(describe(error)[:300]) from error


def _image_bytes(cell: Any, where: str) -> bytes | None:
    """`datasets` holds an image as its bytes or else its path. Some tables hold base64 text."""
    if cell is None or isinstance(cell, bytes):
        return cell
    if isinstance(cell, dict) and cell.get("bytes") is None and cell.get("path"):
        from datasets.utils.file_utils import xopen

        try:
            with xopen(cell["path"], "rb") as file:
                return file.read()
        except OSError as error:
            raise InputError(f"{where} names {cell['path']}, which cannot be read: {error}") from error
    if isinstance(cell, dict) and "bytes" in cell:
        return cell["bytes"]
    try:
        return base64.b64decode("".join(cell.split()), validate=True)
    except (AttributeError, ValueError) as error:
        raise InputError(f"{where} holds {str(cell)[:60]!r}, which is no image, file or base64 text") from error


def _as_text(value: object) -> str | None:
    """For what JSON lacks. Bytes outside the image columns, such as masks, are left out."""
    return None if isinstance(value, bytes) else str(value)


def _digest(*parts: object) -> str:
    return hashlib.sha256(repr(parts).encode()).hexdigest()[:16]
