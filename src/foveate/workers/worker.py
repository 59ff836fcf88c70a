"""Runs missing samples on one device, model by model, and stores each as it finishes."""

import gc
from collections import defaultdict
from collections.abc import Callable, Sequence
from dataclasses import dataclass, field
from functools import partial

import torch

from foveate.config.building import find_class
from foveate.config.settings import RunSettings
from foveate.errors import InputError
from foveate.hardware import device_name
from foveate.models.base import Model
from foveate.plan.cell import Cell, Failures, Item, Todo, Work, failure_reason
from foveate.plan.gpus import LocalRank, devices_for, neighbours
from foveate.plan.planner import image_digest
from foveate.plan.preflight import check_fit
from foveate.store.patches import Watch
from foveate.store.provenance import own_classes
from foveate.store.store import Store, StoredCell, StoreError, encode
from foveate.workers import generation
from foveate.workers.generation import Outcome, Scene
from foveate.workers.latency import measure_latency


@dataclass
class Worker:
    settings: RunSettings
    rank: LocalRank
    advance: Callable[[int], object]  # told how many samples have just ended
    model: Model | None = None  # if the caller has loaded it
    failures: Failures = field(default_factory=dict)  # a failure counts only where the store has no record

    def __post_init__(self) -> None:
        self._store = Store(self.settings.store)
        self._refuse_patches: Callable[[], None] = lambda: None

    def run(self, work: Work) -> Failures:
        if self.settings.device == "cuda" and not self.model:
            if not torch.cuda.is_available():
                raise InputError("torch cannot use the GPU: install a build that suits the driver, or set device=cpu")
            torch.cuda.set_device(devices_for(self.settings, 0, self.rank)[0])
        has_own_code = any(own_classes(cell.spec) or cell.spec.method_object for cell in work.cells)
        if has_own_code and len({cell.key for cell in work.cells}) > 1:
            self._refuse_patches = Watch().check
        by_model: dict[str, set[Cell]] = defaultdict(set)
        for cell in work.cells:
            identity = cell.provenance.identity
            self._store.open_cell(StoredCell(cell.key, identity, cell.label.model, cell.label.method, cell.request))
            by_model[repr((identity.settings["checkpoint"], cell.spec.dtype, cell.spec.model.options))].add(cell)
        try:
            for cells in by_model.values():
                todo = [todo for todo in work.todo if todo.cell in cells]
                self._run_model(Work(todo, [cell for cell in work.to_time if cell in cells]))
                gc.collect()
                torch.cuda.empty_cache()
        finally:
            self._store.close()
        return self.failures

    def _run_model(self, work: Work) -> None:
        example = work.cells[0]
        try:
            model = self.model or load_model(example, self.settings, self.rank)
            self._generate(model, work.todo)
            for cell in work.to_time:
                self._time(model, cell)
        except StoreError:
            raise
        except (Exception, SystemExit) as error:  # the other models go on
            reason = f"{example.label.model} failed: {failure_reason(error)}"
            for todo in work.todo:
                self.failures.setdefault(todo.key, reason)
            for cell in work.to_time:
                self.failures.setdefault(f"{cell.key}/{cell.latency_key}", reason)

    def _generate(self, model: Model, todos: list[Todo]) -> None:
        by_image = defaultdict(list)
        for todo in todos:
            by_image[todo.item.image_digest or todo.item.key].append(todo)
        scenes = map(_scene, by_image.values())
        sharing = neighbours(self.settings, self.rank)
        for outcomes in generation.run_scenes(model, scenes, self.settings, sharing, self._refuse_patches):
            self._keep(outcomes, device_name(str(model.device)))
            self.advance(len(outcomes))

    def _keep(self, outcomes: list[Outcome], hardware: str) -> None:
        spoilt = {}
        for cell in {outcome.tag.cell for outcome in outcomes}:
            try:
                cell.provenance.check_unchanged()
            except InputError as error:
                spoilt[cell] = str(error)
        lines = []
        for outcome in outcomes:
            todo = outcome.tag
            if todo.cell in spoilt:
                self.failures[todo.key] = spoilt[todo.cell]
                continue
            try:
                lines.append((todo.cell.key, encode(todo.item.key, generation.to_record(outcome, hardware))))
            except (Exception, SystemExit) as error:
                self.failures[todo.key] = failure_reason(error)
        self._store.append(lines)

    def _time(self, model: Model, cell: Cell) -> None:
        scenes = [_scene([Todo(cell, item)]) for item in cell.items[: cell.spec.latency]]
        try:
            record = measure_latency(model, scenes)
        except Exception as error:
            self.failures[f"{cell.key}/{cell.latency_key}"] = f"cannot measure latency: {failure_reason(error)}"
            return
        self._store.append([(cell.key, encode(cell.latency_key, record))])


def load_model(cell: Cell, settings: RunSettings, rank: LocalRank) -> Model:
    if settings.device == "cuda":  # under torchrun or a launcher, only the worker sees its GPUs
        check_fit(cell, settings, rank)
    devices = devices_for(settings, cell.weight_bytes or 0, rank)
    family = cell.spec.model.family
    return generation.load_model(cell, devices, find_class(family) if family else None)


def _scene(todos: Sequence[Todo]) -> Scene:
    """All the work on one image, on one list of images, or on one question that has none."""
    item = todos[0].item
    load = generation.image_loader(partial(_read_unchanged, item), [image.name for image in item.sample.images])
    return Scene(load, [(todo, partial(generation.start_method, todo.cell, todo.item.wording)) for todo in todos])


def _read_unchanged(item: Item) -> list[bytes]:
    files = [image.read() for image in item.sample.images]
    if " ".join(map(image_digest, files)) != item.image_digest:
        names = " or ".join(image.name for image in item.sample.images)
        raise InputError(f"image {names} changed during the run")
    return files
