"""Runs missing samples on one device, model by model, and stores each as it finishes."""

import gc
import os
from collections import defaultdict
from collections.abc import Callable, Sequence
from dataclasses import dataclass
from functools import partial
from statistics import fmean

import torch
from PIL.Image import Image

from foveate.engine.driver import Engine, Outcome, Scene
from foveate.engine.memory import Budget
from foveate.engine.passes import Plan
from foveate.errors import InputError, describe
from foveate.images import decode_image
from foveate.methods.base import Answer
from foveate.models.base import Model
from foveate.models.checkpoint import Checkpoint
from foveate.models.loading import load
from foveate.records import Record
from foveate.sweep.building import find_class
from foveate.sweep.pending import Failures, Todo
from foveate.sweep.plan import Cell, Item, image_digest
from foveate.sweep.settings import Config
from foveate.sweep.store import Store, StoreError, encode


@dataclass
class Worker:
    store: Store
    device: str
    batch_size: int | None
    advance: Callable[[int], object]  # told how many samples have just ended
    neighbours: int = 1  # workers on this device, this one included
    model: Model | None = None  # if the caller has loaded it

    def run(self, todo: Sequence[Todo], to_time: Sequence[Cell] = ()) -> Failures:
        if self.device.startswith("cuda") and not self.model:
            if not torch.cuda.is_available():
                raise InputError(
                    "torch cannot use the GPU: install a CUDA build that suits the driver, or set device=cpu"
                )
            torch.cuda.set_device(self.device)
        by_model: dict[tuple, list[Cell]] = defaultdict(list)
        for cell in dict.fromkeys([*(job.cell for job in todo), *to_time]):
            self.store.open_cell(cell.key, cell.description)
            by_model[cell.checkpoint.revision, cell.config["dtype"], cell.config["model"].get("family")].append(cell)
        failures: Failures = {}
        try:
            for cells in map(set, by_model.values()):
                jobs = [job for job in todo if job.cell in cells]
                self._run_model(next(iter(cells)), jobs, [cell for cell in to_time if cell in cells], failures)
                gc.collect()
                torch.cuda.empty_cache()
        finally:
            self.store.close()
        return failures

    def _run_model(self, example: Cell, todo: list[Todo], to_time: list[Cell], failures: Failures) -> None:
        try:
            model = self.model or load_model(example.config, example.checkpoint, self.device)
            self._generate(model, todo, failures)
            for cell in to_time:
                self._time(model, cell, failures)
        except StoreError:
            raise
        except Exception as error:  # the other models go on
            if os.environ.get("FOVEATE_TRACEBACK"):
                raise
            keys = [*(job.key for job in todo), *(f"{cell.key}/{cell.latency_key}" for cell in to_time)]
            for key in keys:  # a failure counts only where the store has no record
                failures.setdefault(key, f"{example.label.model} failed: {describe(error)}")

    def _generate(self, model: Model, todo: list[Todo], failures: Failures) -> None:
        by_image = defaultdict(list)
        for job in todo:
            by_image[job.item.image_digest].append(job)
        engine = Engine(model, self.batch_size, Budget.of(model, self.neighbours))
        for outcomes in engine.run(map(_scene, by_image.values())):
            lines = []
            for outcome in outcomes:
                try:
                    lines.append((outcome.tag.cell.key, encode(outcome.tag.item.key, _record(outcome))))
                except Exception as error:
                    failures[outcome.tag.key] = describe(error)
            self.store.append(lines)
            self.advance(len(outcomes))

    def _time(self, model: Model, cell: Cell, failures: Failures) -> None:
        """A method's own latency: one sample at a time, at batch 1, with no cache, after one to warm up."""
        engine = Engine(model, 1, Budget.of(model)._replace(cache_bytes=0))
        items = [cell.items[0], *cell.items[: cell.config["latency"]]]
        with model.running():
            outcomes = [outcome for item in items for (outcome,) in engine.run([_scene([Todo(cell, item)])])]
        if errors := [outcome.error for outcome in outcomes if outcome.error]:
            failures[f"{cell.key}/{cell.latency_key}"] = f"cannot measure latency: {describe(errors[0])}"
            return
        hardware = torch.cuda.get_device_name(model.device) if model.device.type == "cuda" else "cpu"
        record = Record("", seconds=fmean(outcome.seconds for outcome in outcomes[1:]), extra={"hardware": hardware})
        self.store.append([(cell.key, encode(cell.latency_key, record))])


def load_model(config: Config, checkpoint: Checkpoint, device: str) -> Model:
    family = config["model"].get("family")
    return load(checkpoint.folder, config["dtype"], device, family and find_class(family))


def _scene(jobs: Sequence[Todo]) -> Scene:
    return Scene(partial(_load, jobs[0].item), [(job, partial(_start, job)) for job in jobs])


def _load(item: Item) -> Image:
    data, name = item.sample.image.read(), item.sample.image.name
    if image_digest(data) != item.image_digest:
        raise InputError(f"image {name} changed during the run")
    return decode_image(data, name)


def _start(job: Todo, image: Image) -> Plan[Answer]:
    cell, item = job
    return cell.method(cell.protocol.question(image, item.wording, item.seed, cell.steer))


def _record(outcome: Outcome) -> Record:
    if outcome.error:
        raise outcome.error
    if not isinstance(answer := outcome.value, Answer):
        raise InputError("a method must return an Answer: end it with `return (yield from question.answer(...))`")
    focus = answer.focus.to_json() if answer.focus else None
    return Record(answer.text, answer.token_ids, outcome.seconds, answer.box, focus, answer.inactive, answer.extra)
