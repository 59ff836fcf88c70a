"""From an image and a cell to a record. This is the sweep's and the API's only door to the engine.

Everything that this module imports is part of every cell's key, so it imports nothing that cannot change an answer.
"""

from __future__ import annotations

from collections.abc import Callable, Iterable, Iterator, Sequence
from dataclasses import replace
from typing import TYPE_CHECKING

import xxhash
from PIL.Image import Image

from foveate.engine.driver import Engine, Outcome
from foveate.engine.jobs import Scene
from foveate.engine.memory import Budget
from foveate.engine.passes import Plan
from foveate.errors import InputError
from foveate.images import decode_image
from foveate.methods.base import Answer, Question
from foveate.methods.fairness import answer_fairly
from foveate.methods.protocol import Wording
from foveate.models.base import Model
from foveate.models.checkpoint.loading import load
from foveate.records import Record
from foveate.thoughts import split_thought

if TYPE_CHECKING:
    from foveate.config.settings import RunSettings
    from foveate.plan.cell import Cell

__all__ = ["Outcome", "Scene"]

NO_IMAGE = "the question has no image"


def load_model(cell: Cell, devices: list[str], family: type[Model] | None) -> Model:
    assert cell.checkpoint is not None
    return load(cell.checkpoint, cell.spec.dtype, devices, family, cell.spec.model.tiles)


def run_scenes(
    model: Model,
    scenes: Iterable[Scene],
    settings: RunSettings,
    neighbours: int = 1,
    after_methods: Callable[[], None] = lambda: None,
) -> Iterator[list[Outcome]]:
    """Yield outcomes as they finish. Each job's tag has a `cell`.

    `neighbours` counts the workers on this device, this one included.
    """
    engine = Engine(model, settings.batch_size, Budget.of(model, neighbours), compile=settings.compile)
    return engine.run(scenes, lambda tag: tag.cell, after_methods)


def image_loader(read: Callable[[], Sequence[bytes]], names: Sequence[str]) -> Callable[[], list[Image]]:
    return lambda: list(map(decode_image, read(), names))


def make_question(cell: Cell, wording: Wording, images: Sequence[Image]) -> Question:
    seed = sample_seed(cell.spec.seed, images, wording.text) if cell.seeded else 0
    return cell.spec.protocol.question(images, wording, seed, cell.steer)


def sample_seed(seed: int, images: Sequence[Image], text: str) -> int:
    """Drawn from the pixels and the prompt, so that a question gets the same answer however it is asked."""
    digest = xxhash.xxh3_64()
    for image in images:
        digest.update(image.tobytes())
    digest.update(f"{seed}/{text}".encode(errors="replace"))
    return digest.intdigest() >> 1


def start_method(cell: Cell, wording: Wording, *images: Image) -> Plan[Answer]:
    question = make_question(cell, wording, images)
    return answer_fairly(cell.method, question) if images else _without_image(cell, question)


def _without_image(cell: Cell, question: Question) -> Plan[Answer]:
    """Whatever needs an image is left out, and the answer says so."""
    steer_is_idle = cell.steer is not None and cell.steer.needs_image
    if steer_is_idle:
        question = replace(question, steer=None)
    if cell.method.needs_image:
        return (yield from question.answer(inactive=NO_IMAGE))
    answer = checked_answer((yield from answer_fairly(cell.method, question)))
    return replace(answer, inactive=NO_IMAGE) if steer_is_idle else answer


def checked_answer(value: object) -> Answer:
    if not isinstance(value, Answer):
        raise InputError("a method must return an Answer: end it with `return (yield from question.answer(...))`")
    return value


def to_record(outcome: Outcome, hardware: str) -> Record:
    if outcome.error:
        raise outcome.error
    answer = checked_answer(outcome.value)
    thought, prediction = split_thought(answer.text)
    return Record(
        prediction,
        answer.token_ids,
        outcome.seconds,
        answer.box,
        answer.focus.to_json() if answer.focus else None,
        answer.inactive,
        answer.extra,
        solo_seconds=outcome.solo_seconds,
        hardware=hardware,
        thought=thought,
        image_tokens=outcome.answering.image_tokens if outcome.answering else None,
    )
