"""The planner checks and names everything that it can before a model loads. Every command and the API go through it."""

from collections.abc import Callable, Sequence
from concurrent.futures import ThreadPoolExecutor
from dataclasses import replace
from functools import cached_property
from typing import Any, NamedTuple, TypeVar

import xxhash

from foveate import hardware
from foveate.benchmarks.base import Sample, checked_samples, select
from foveate.config.building import build, build_methods
from foveate.config.settings import CellSpec, RunSettings
from foveate.errors import InputError
from foveate.images import ImageSource
from foveate.models.checkpoint.description import Checkpoint, Shape, locate
from foveate.models.checkpoint.support import TILING_TYPES, recurrent_layers
from foveate.models.checkpoint.thinking import chat_template, check_thinking
from foveate.plan.cell import Cell, Item
from foveate.store import sources
from foveate.store.formats import v2
from foveate.store.identity import new_token, sample_key
from foveate.store.provenance import Tracer, own_classes
from foveate.store.store import Store, StoredCell

T = TypeVar("T")


class Shard(NamedTuple):
    """Every `of`-th image, from the `number`-th on. Whole images, so that their work stays shared."""

    number: int = 0
    of: int = 1

    def split(self, parts: int) -> list["Shard"]:
        return [Shard(self.number + part * self.of, parts * self.of) for part in range(parts)]


WHOLE = Shard()


class Planner:
    """Plans cells. However often it is asked, it reads each checkpoint, dataset, image and source file once."""

    def __init__(self, settings: RunSettings, checkpoint: Checkpoint | None = None) -> None:
        self.settings = settings
        self.store = Store(settings.store)
        self._checkpoint = checkpoint  # of a model that the caller has loaded
        self._tracer = Tracer(settings.device, settings.token or new_token(), in_session=checkpoint is not None)
        self._done: dict[str, Any] = {}
        self._order: dict[object, int] = {}
        self._digests: dict[ImageSource, str] = {}

    def plan(self, specs: Sequence[CellSpec], download: bool, shard: Shard = WHOLE) -> list[Cell]:
        """Plan each cell. One that cannot run gets an `error`; without `download`, one may be left waiting."""
        cells = [Cell(spec) for spec in specs]
        for cell in cells:  # first, since importing one cell's code can change another's
            with cell.guarded():
                self._build(cell)
        for cell in cells:
            with cell.guarded():
                self._choose_samples(cell, download, shard)
            with cell.guarded():
                if not cell.error:
                    self._check_against_model(cell, download)
                if not cell.error and not cell.downloads:
                    self._find_keys(cell)
        return cells

    def plan_method(self, spec: CellSpec, download: bool = True) -> Cell:
        """A cell that is ready to answer questions, without a dataset or a key. Raises InputError."""
        cell = Cell(spec)
        self._build(cell)
        self._check_against_model(cell, download)
        return cell

    def plan_samples(self, cell: Cell) -> None:
        """Complete a cell whose keys are known, for a report. Needs no checkpoint and none of the method's files."""
        with cell.guarded():
            self._choose_samples(cell, True, WHOLE)

    @cached_property
    def stored_cells(self) -> list[StoredCell]:
        return self.store.cells()

    def asks_the_same(self, cell: Cell, stored: StoredCell) -> bool:
        """Whether `reuse=any` accepts a stored cell's answers for this cell."""
        settings, path = stored.identity.settings, cell.spec.model.path
        if stored.release and settings["checkpoint"] == self._once(("v2", path), lambda: v2.revision(path)):
            settings = settings | {"checkpoint": cell.provenance.identity.settings["checkpoint"]}
        return cell.provenance.asks_the_same(replace(stored.identity, settings=settings))

    def _build(self, cell: Cell) -> None:
        paths = [*own_classes(cell.spec), cell.spec.dataset.target]
        self._once(paths, lambda: sources.note_before_import(paths))
        samples_tokens = bool(cell.spec.protocol.decoding.temperature)
        cell.method, cell.steer = build_methods(cell.spec)
        for method in filter(None, (cell.method, cell.steer)):
            cell.spec.protocol.check(method)
        cell.seeded = samples_tokens or cell.method.seeded or bool(cell.steer and cell.steer.seeded)

    def _check_against_model(self, cell: Cell, download: bool) -> None:
        model = cell.spec.model
        cell.checkpoint = self._checkpoint or self._once((model.path, download), lambda: locate(model.path, download))
        if cell.checkpoint and not self._checkpoint:
            cell.checkpoint.check(needs_template=cell.spec.protocol.style.template is None)
            check_thinking(chat_template(cell.checkpoint.processor_folder), cell.spec.protocol.style)
        if model.tiles and not model.family and model.type not in TILING_TYPES:
            raise InputError(f"model.tiles=true: a {model.type} model does not cut images into tiles")
        if cell.checkpoint:
            shape = cell.checkpoint.shape
        else:
            recurrent = recurrent_layers({"model_type": model.type, "num_hidden_layers": model.depth})
            shape = Shape(model.type, model.depth, model.heads, recurrent=recurrent)
            cell.downloads.append(model.path)
        if shape.model_type != model.type:
            raise InputError(f"model.path holds a {shape.model_type} model, but {model.name} is {model.type}")
        shape_is_known = cell.checkpoint is not None or model.path == model.hub_id
        for method in filter(None, (cell.method, cell.steer)):
            if download:
                self._once(("prepare", method.missing() or cell.label, type(method)), method.prepare)
            missing = method.missing()
            cell.downloads += missing
            if shape_is_known and not missing:
                method.check(shape)

    def _find_keys(self, cell: Cell) -> None:
        checkpoint = cell.checkpoint
        assert checkpoint is not None
        cell.provenance = self._once(
            ("provenance", cell.spec.config, id(cell.spec.method_object)),
            lambda: self._tracer.trace(cell.spec, checkpoint.revision, cell.method, cell.steer),
        )
        identity = cell.provenance.identity
        cell.key = identity.key
        if self.settings.reuse == "any":
            accepted = [stored.key for stored in self.stored_cells if self.asks_the_same(cell, stored)]
            cell.borrowed = [key for key in accepted if key != cell.key]
        elif own_classes(cell.spec) and not identity.run:  # a class's answers from before it said that it is reusable
            others = [stored for stored in self.stored_cells if stored.key != cell.key]
            alike = [stored for stored in others if stored.identity.code == identity.code]
            cell.borrowed = [stored.key for stored in alike if replace(stored.identity, run="").key == cell.key]
        launcher = self.settings.launcher
        if launcher:
            cell.timed_on = repr([launcher.partition, launcher.constraint, launcher.gres, launcher.gpus_per_node])
        else:
            cell.timed_on = hardware.device_name(self.settings.device)

    def _choose_samples(self, cell: Cell, download: bool, shard: Shard) -> None:
        spec, dataset = cell.spec, cell.spec.dataset
        cell.benchmark = benchmark = self._once(dataset, lambda: build(dataset))
        if not download:
            cell.downloads += self._once(("missing", dataset), benchmark.missing)
        if cell.downloads:
            return
        self._once(("check", dataset), benchmark.check)
        everything = self._once(("samples", dataset), lambda: checked_samples(benchmark, dataset.name))
        choice = (spec.limit, spec.subset, spec.seed, spec.whole_bundles)
        cell.samples = self._once((dataset, choice), lambda: select(everything, *choice))
        if not cell.error:
            protocol = spec.protocol
            asking = (cell.seeded, protocol.caption, protocol.suffix, protocol.max_new_tokens, protocol.rank_options)
            inputs = (dataset, choice, asking, download, shard)
            cell.items, cell.unreadable = self._once(inputs, lambda: self._name_samples(cell, download, shard))

    def _name_samples(self, cell: Cell, download: bool, shard: Shard) -> tuple[list[Item], list[tuple[Sample, str]]]:
        own = [sample for sample in cell.samples if self._belongs_to(shard, sample)]
        if download:
            cell.benchmark.fetch_images(own)
        errors = self._read_images([image for sample in own for image in sample.images])
        items, unreadable = [], []
        for sample in own:
            reasons = [errors[image] for image in sample.images if image in errors]
            if reasons:
                unreadable.append((sample, "; ".join(reasons)))
            else:
                items.append(self._item(cell, sample))
        return items, unreadable

    def _read_images(self, images: list[ImageSource]) -> dict[ImageSource, str]:
        """Hash the images not seen before. Returns why some cannot be read."""
        errors = {}

        def read(image: ImageSource) -> None:
            try:
                self._digests[image] = image_digest(image.read())
            except InputError as error:
                errors[image] = str(error)

        with ThreadPoolExecutor(4) as pool:
            list(pool.map(read, set(images) - self._digests.keys()))
        return errors

    def _item(self, cell: Cell, sample: Sample) -> Item:
        image, seed = " ".join(self._digests[image] for image in sample.images), cell.spec.seed
        wording = cell.spec.protocol.word(sample.task, sample.question, sample.options, sample.prompt)
        return Item(sample, image, wording, sample_key(image, wording, f"seed {seed}" if cell.seeded else 0))

    def _belongs_to(self, shard: Shard, sample: Sample) -> bool:
        position = self._order.setdefault(sample.scene, len(self._order))
        return position % shard.of == shard.number

    def _once(self, inputs: object, compute: Callable[[], T]) -> T:
        """Remember a result or a failure: sixteen cells need not each wait for the same download to fail."""
        key = repr(inputs)
        if key not in self._done:
            try:
                self._done[key] = compute()
            except Exception as error:
                self._done[key] = error
        if isinstance(self._done[key], Exception):
            raise self._done[key]
        return self._done[key]


def image_digest(data: bytes) -> str:
    return xxhash.xxh3_128_hexdigest(data)
