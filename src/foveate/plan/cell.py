"""A planned cell, and the work that the store lacks for it."""

import logging
import os
from collections.abc import Iterator, Sequence
from contextlib import contextmanager
from dataclasses import dataclass, field
from functools import cached_property
from typing import NamedTuple

from foveate.benchmarks.base import Benchmark, Sample
from foveate.cells import Label
from foveate.config.settings import CellSpec
from foveate.errors import InputError, describe
from foveate.methods.base import Method, Steering
from foveate.methods.protocol import Wording
from foveate.models.checkpoint.description import BYTES_PER_NUMBER, Checkpoint
from foveate.records import Record
from foveate.store.formats import v1
from foveate.store.identity import digest
from foveate.store.provenance import Provenance
from foveate.store.store import Store

Failures = dict[str, str]  # reasons by "cell key/sample key", or by its label for a whole cell

log = logging.getLogger(__name__)


class Item(NamedTuple):
    """A sample as a cell asks it."""

    sample: Sample
    image_digest: str
    wording: Wording
    key: str


@dataclass(eq=False)
class Cell:
    spec: CellSpec
    error: str | None = None  # why it cannot run
    downloads: list[str] = field(default_factory=list)  # what it waits for
    samples: list[Sample] = field(default_factory=list)
    items: list[Item] = field(default_factory=list)  # the samples whose image can be read
    unreadable: list[tuple[Sample, str]] = field(default_factory=list)
    seeded: bool = False  # whether the decoding or the method draws on the seed
    checkpoint: Checkpoint | None = None  # None until it is downloaded
    key: str = ""  # where its new records go
    borrowed: list[str] = field(default_factory=list)  # the stored cells whose answers it accepts besides
    timed_on: str = ""  # the hardware that its latency holds for

    benchmark: Benchmark = field(init=False)
    method: Method = field(init=False)
    steer: Steering | None = field(init=False)
    provenance: Provenance = field(init=False)

    @property
    def label(self) -> Label:
        return self.spec.label

    @cached_property
    def weight_bytes(self) -> int | None:
        """What the model's weights take once loaded. Before the download, only a preset can say."""
        if self.checkpoint:
            return self.checkpoint.weight_bytes(self.spec.dtype)
        parameters = self.spec.model.parameters
        return parameters * BYTES_PER_NUMBER[self.spec.dtype] if parameters else None

    @property
    def keys(self) -> list[str]:
        """The stored cells that serve this one, in order of preference."""
        return [self.key, *self.borrowed] if self.key else []

    @property
    def request(self) -> str:
        """Equal when the user asks for the same again, whatever has changed on disk."""
        groups = ("model", "method", "steer", "protocol", "decoding")
        return digest([self.spec.config[group] for group in groups])

    @property
    def latency_key(self) -> str:
        return digest(["latency", self.timed_on, *(item.key for item in self.items[: self.spec.latency])])

    def sample_keys(self, store: Store, key: str) -> list[str]:
        """Each item's key in this stored cell."""
        if self.seeded and key and store.format_of(key) == "v1":
            return [
                v1.sampled_key(item.image_digest, item.wording, self.spec.seed, item.sample.id) for item in self.items
            ]
        return [item.key for item in self.items]

    def locate(self, store: Store, keys: Sequence[str] | None = None) -> list[str | None]:
        """For each item, the first stored cell that has its record: among this cell's keys, unless others are given."""
        places: list[str | None] = [None] * len(self.items)
        for key in reversed(self.keys if keys is None else keys):
            held = store.index(key)
            for index, sample_key in enumerate(self.sample_keys(store, key)):
                if sample_key in held:
                    places[index] = key
        return places

    def count_stored(self, store: Store) -> int:
        return sum(1 for place in self.locate(store) if place)

    def find(self, store: Store) -> list[Record | None]:
        """Each item's record."""
        found: list[Record | None] = [None] * len(self.items)
        for key in reversed(self.keys):
            sample_keys = self.sample_keys(store, key)
            records = store.read(key, set(sample_keys))
            found = [records.get(sample_key, earlier) for sample_key, earlier in zip(sample_keys, found, strict=True)]
        return found

    def find_latency(self, store: Store) -> Record | None:
        for key in self.keys if self.spec.latency else ():
            wanted = self.latency_key
            if store.format_of(key) == "v1":  # which knew the hardware only by its kind
                timed = self.sample_keys(store, key)[: self.spec.latency]
                wanted = digest(["latency", self.spec.config["device"], *timed])
            if wanted in store.index(key):
                return store.read(key, {wanted})[wanted]
        return None

    @contextmanager
    def guarded(self) -> Iterator[None]:
        """Whatever goes wrong here fails this cell, and no other."""
        try:
            yield
        except (Exception, SystemExit) as error:
            self.error = self.error or failure_reason(error)


class Todo(NamedTuple):
    cell: Cell
    item: Item

    @property
    def key(self) -> str:
        return f"{self.cell.key}/{self.item.key}"


class Work(NamedTuple):
    """What the store lacks."""

    todo: list[Todo]  # each missing record once, however many cells and samples it serves
    to_time: list[Cell]  # the cells whose latency is asked for and has not been measured

    @property
    def cells(self) -> list[Cell]:
        return list(dict.fromkeys([*(todo.cell for todo in self.todo), *self.to_time]))


def missing_work(cells: Sequence[Cell], store: Store) -> Work:
    todo: dict[tuple[str, str], Todo] = {}
    to_time = []
    for cell in cells:
        if cell.error or not cell.key:
            continue
        for item, place in zip(cell.items, cell.locate(store), strict=True):
            if place is None:
                todo.setdefault((cell.key, item.key), Todo(cell, item))
        if cell.spec.latency and cell.items and cell.find_latency(store) is None:
            to_time.append(cell)
    return Work(list(todo.values()), to_time)


_traced: set[str] = set()


def failure_reason(error: BaseException) -> str:
    """One line on a failure that does not end the run. FOVEATE_TRACEBACK=1 also prints all of it, once."""
    reason = describe(error)
    has_more_to_tell = not isinstance(error, InputError) or error.__cause__ is not None
    if os.environ.get("FOVEATE_TRACEBACK") and has_more_to_tell and reason not in _traced:
        _traced.add(reason)
        log.error("%s", reason, exc_info=error)
    return reason
