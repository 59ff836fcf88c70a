"""Everything that can be checked and named before a model loads."""

import math
from collections.abc import Callable, Iterator, Sequence
from concurrent.futures import ThreadPoolExecutor
from contextlib import contextmanager
from dataclasses import dataclass, field
from typing import Any, NamedTuple, TypeVar

import psutil
import xxhash

from foveate.benchmarks.base import Benchmark, Sample, select
from foveate.config import Label
from foveate.errors import InputError, describe
from foveate.images import ImageSource
from foveate.methods.base import Method, Steering
from foveate.methods.protocol import Protocol, Wording
from foveate.models.checkpoint import Checkpoint, Shape, locate
from foveate.sweep import identity
from foveate.sweep.building import build
from foveate.sweep.settings import Config

T = TypeVar("T")


class Shard(NamedTuple):
    """Every `of`-th image, from the `number`-th on. Whole images, so that their work stays shared."""

    number: int = 0
    of: int = 1

    def split(self, parts: int) -> list["Shard"]:
        return [Shard(self.number + part * self.of, parts * self.of) for part in range(parts)]


class Item(NamedTuple):
    sample: Sample
    image_digest: str
    wording: Wording
    seed: int
    key: str


@dataclass(eq=False)
class Cell:
    config: Config
    error: str | None = None  # why it cannot run
    downloads: list[str] = field(default_factory=list)  # what it waits for
    samples: list[Sample] = field(default_factory=list)
    items: list[Item] = field(default_factory=list)  # the samples whose image can be read
    unreadable: list[tuple[Sample, str]] = field(default_factory=list)
    key: str = ""

    description: Config = field(init=False)  # what `key` is the hash of
    benchmark: Benchmark = field(init=False)
    protocol: Protocol = field(init=False)
    method: Method = field(init=False)
    steer: Steering | None = field(init=False)
    checkpoint: Checkpoint = field(init=False)

    @property
    def label(self) -> Label:
        return Label(*self.config["label"])

    @property
    def latency_key(self) -> str:
        timed = self.items[: self.config["latency"]]
        return identity.digest(["latency", self.config["device"], *(item.key for item in timed)])

    @contextmanager
    def guarded(self) -> Iterator[None]:
        """Whatever goes wrong here fails this cell, and no other."""
        try:
            yield
        except Exception as error:
            self.error = self.error or describe(error)


class Planner:
    """Plans cells, reading each checkpoint, dataset and image once."""

    def __init__(self, download: bool, shard: Shard | None = None, checkpoint: Checkpoint | None = None) -> None:
        self._download, self._shard = download, shard or Shard()
        self._checkpoint = checkpoint  # of a model that the caller has loaded
        # Such a caller has lived for long, and may be running code that has been edited since.
        self._imported_at = psutil.Process().create_time() if checkpoint else math.inf
        self._done: dict[str, Any] = {}
        self._order: dict[ImageSource, int] = {}
        self._digests: dict[ImageSource, str | InputError] = {}

    def plan(self, configs: Sequence[Config]) -> list[Cell]:
        cells = [Cell(config) for config in configs]
        for cell in cells:
            with cell.guarded():
                self._settings(cell)
            with cell.guarded():
                self._samples(cell)
            with cell.guarded():
                if not cell.error:
                    self._model(cell)
        return cells

    def replan(self, configs: Sequence[Config], keys: Sequence[str], errors: Sequence[str | None]) -> list[Cell]:
        """Plan cells whose keys are known, for a report. Needs no checkpoint and none of the methods' files."""
        cells = [Cell(config, error, key=key) for config, key, error in zip(configs, keys, errors, strict=True)]
        for cell in cells:
            with cell.guarded():
                cell.protocol = Protocol.from_config(cell.config)
                self._samples(cell)
        return cells

    def _settings(self, cell: Cell) -> None:
        config = cell.config
        cell.protocol = Protocol.from_config(config)
        cell.method, cell.steer = build_methods(config)
        config["seeded"] = bool(cell.protocol.decoding.temperature) or cell.method.seeded

    def _model(self, cell: Cell) -> None:
        model = cell.config["model"]
        methods = [method for method in (cell.method, cell.steer) if method]
        checkpoint = self._checkpoint or self._once(path := str(model["path"]), lambda: locate(path, self._download))
        shape = checkpoint.shape if checkpoint else Shape(model["type"], model["depth"], model["heads"])
        check_family(model, shape)
        cell.downloads += [] if checkpoint else [model["path"]]
        for method in methods:
            if self._download:
                self._once(("prepare", method.missing() or method), method.prepare)
            cell.downloads += (missing := method.missing())
            if not missing:
                method.check(shape)
        if checkpoint and not cell.downloads:
            cell.checkpoint = checkpoint
            cell.description = identity.describe_cell(
                cell.config, checkpoint.revision, cell.protocol, cell.method, cell.steer, self._imported_at
            )
            cell.key = identity.digest(cell.description)

    def _samples(self, cell: Cell) -> None:
        config = cell.config
        dataset = config["dataset"]
        cell.benchmark = benchmark = self._once(dataset, lambda: build(dataset))
        if not self._download and (missing := self._once(("missing", dataset), benchmark.missing)):
            cell.downloads += missing
            return
        self._once(("check", dataset), benchmark.check)
        if not (everything := self._once(("samples", dataset), benchmark.samples)):
            raise InputError(f"dataset {dataset['name']} has no samples")
        choice = (config["limit"], config["subset"], config["seed"])
        cell.samples = self._once((dataset, choice), lambda: select(everything, *choice))
        if not cell.error:
            wording = (config["seeded"], cell.protocol.caption, cell.protocol.suffix, cell.protocol.max_new_tokens)
            cell.items, cell.unreadable = self._once((dataset, choice, wording), lambda: self._name_samples(cell))

    def _name_samples(self, cell: Cell) -> tuple[list[Item], list[tuple[Sample, str]]]:
        mine = [sample for sample in cell.samples if self._owns(sample.image)]
        if self._download:
            cell.benchmark.fetch_images(mine)
        unread = list(dict.fromkeys(sample.image for sample in mine if sample.image not in self._digests))
        with ThreadPoolExecutor(4) as pool:
            self._digests.update(zip(unread, pool.map(_digest_or_error, unread), strict=True))
        items, unreadable = [], []
        for sample in mine:
            if isinstance(image := self._digests[sample.image], InputError):
                unreadable.append((sample, str(image)))
                continue
            wording = cell.protocol.word(sample.task, sample.question, sample.options)
            seed = identity.sample_seed(cell.config["seed"], sample.id) if cell.config["seeded"] else 0
            items.append(Item(sample, image, wording, seed, identity.sample_key(image, wording, seed)))
        return items, unreadable

    def _once(self, inputs: object, compute: Callable[[], T]) -> T:
        """Remember a result or a failure: sixteen cells need not each wait for the same download to fail."""
        if (key := repr(inputs)) not in self._done:
            try:
                self._done[key] = compute()
            except Exception as error:
                self._done[key] = error
        if isinstance(self._done[key], Exception):
            raise self._done[key]
        return self._done[key]

    def _owns(self, image: ImageSource) -> bool:
        return self._order.setdefault(image, len(self._order)) % self._shard.of == self._shard.number


def check_family(model: Config, shape: Shape) -> None:
    if shape.model_type != model["type"]:
        raise InputError(f"model.path holds a {shape.model_type} model, but {model['name']} is {model['type']}")


def build_methods(config: Config, method: Method | None = None) -> tuple[Method, Steering | None]:
    method = method or _build_method(config, "method")
    steer = _build_method(config, "steer") if config["steer"] else None
    if steer is not None and not isinstance(steer, Steering):
        raise InputError(f"steer={config['steer']['name']} is not a steering method")
    if steer is not None and isinstance(method, Steering):
        raise InputError(f"method={config['method']['name']} steers already; steer= goes with an image method")
    return method, steer


def _build_method(config: Config, group: str) -> Method:
    try:
        method = build(config[group])
    except InputError as error:
        raise InputError(f"{group} {config[group]['name']}: {error}") from error
    if not isinstance(method, Method):
        raise InputError(f"{config[group]['_target_']} must derive from foveate.Method or foveate.Steering")
    return method


def image_digest(data: bytes) -> str:
    return xxhash.xxh3_128_hexdigest(data)


def _digest_or_error(image: ImageSource) -> str | InputError:
    try:
        return image_digest(image.read())
    except InputError as error:
        return error
