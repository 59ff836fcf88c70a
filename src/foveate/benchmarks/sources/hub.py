"""One split of a Hugging Face dataset, unpacked once into plain files: later runs need no network or `datasets`."""

import hashlib
import shutil
from collections.abc import Iterator, Sequence
from dataclasses import dataclass
from functools import cached_property
from pathlib import Path
from typing import Any

import orjson
from filelock import FileLock

from foveate.benchmarks.base import some
from foveate.benchmarks.formats.entries import Entry, read_entries
from foveate.errors import InputError, require
from foveate.files import cache_dir, replacing


@dataclass(frozen=True)
class HubSplit:
    name: str  # of the `dataset` config
    repositories: Sequence[str]  # tried in order
    pattern: str  # of the split's parquet files
    count: int

    @cached_property
    def folder(self) -> Path:
        return cache_dir() / "datasets" / self.repositories[0].replace("/", "--")

    @property
    def index(self) -> Path:
        """Written last. It has the hub's columns, with `image` naming a file in `folder`."""
        return self.folder / "rows.jsonl"

    def rows(self) -> list[Entry]:
        if not self.index.is_file():
            try:
                self.folder.mkdir(parents=True, exist_ok=True)
                with FileLock(self.folder / ".lock"):
                    if not self.index.is_file():
                        self._unpack()
            except OSError as error:
                raise InputError(f"cannot unpack {self.name} into {self.folder}: {error}") from error
        return read_entries(self.index)

    def _unpack(self) -> None:
        require("datasets", "hub")
        scratch = self.folder / ".partial"
        rows = [row | {"image": self._save(row["image"]["bytes"])} for row in _read(self._download(scratch), scratch)]
        shutil.rmtree(scratch)
        if len(rows) != self.count:
            raise InputError(f"the hub's copy of {self.name} has {len(rows):,} questions, not {self.count:,}")
        with replacing(self.index) as index:
            index.write_bytes(b"\n".join(map(orjson.dumps, rows)))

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
            if files := sorted(Path(folder).glob(self.pattern)):
                return files
            failures.append(f"{repository}: no {self.pattern}")
        raise InputError(
            f"cannot download {self.name} from the hub ({some(failures)}): run `foveate prepare dataset={self.name}` "
            "where there is a network, or give a local copy with dataset.path="
        )

    def _save(self, image: bytes) -> str:
        """Named by content, since the hub repeats an image for each of its questions."""
        path = self.folder / "images" / hashlib.sha256(image).hexdigest()[:24]
        if not path.exists():
            with replacing(path) as scratch:
                scratch.write_bytes(image)
        return f"images/{path.name}"


def _read(files: list[Path], scratch: Path) -> Iterator[dict[str, Any]]:
    import datasets

    # Not `load_dataset`, which reports each use to a server.
    split = datasets.Dataset.from_parquet([str(file) for file in files], cache_dir=str(scratch), batch_size=64)
    for batch in split.with_format("arrow").iter(64):  # Arrow leaves the images encoded
        yield from batch.to_pylist()
