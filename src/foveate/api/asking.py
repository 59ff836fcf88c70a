"""Single questions, answered without a dataset or a store."""

from __future__ import annotations

import dataclasses
from collections import defaultdict
from collections.abc import Sequence
from functools import partial
from pathlib import Path
from typing import TYPE_CHECKING, Literal

from PIL.Image import Image

from foveate.api.reply import Reply
from foveate.config.settings import RunSettings, Settings
from foveate.engine.passes import Plan
from foveate.errors import InputError
from foveate.focus import Focus
from foveate.images import ImageFile, load_image, to_rgb
from foveate.methods.base import Answer, Question, Steering
from foveate.methods.baseline import Baseline
from foveate.methods.opera import Opera
from foveate.models.marks import numbers_named
from foveate.plan.cell import Cell
from foveate.thoughts import split_thought

if TYPE_CHECKING:
    from foveate.models.base import Model

Picture = Image | Path | str
# These settings choose samples or keep results, so they can do nothing for a single question.
NOT_FOR_QUESTIONS = (
    "dataset",
    "data",
    "limit",
    "subset",
    "latency",
    "pictures",
    "logger",
    "reuse",
    "resume",
    "reference",
    "label",
    "columns",
    "rows",
    "note",
)


class AskSettings(Settings):
    task: Literal["open", "yes_no", "choice", "caption"]


@dataclasses.dataclass(frozen=True, eq=False)
class Query:
    images: tuple[Picture, ...]
    text: str
    cell: Cell


def answer_all(model: Model, queries: Sequence[Query], settings: RunSettings) -> list[Reply]:
    """Answer in one batch, sharing the work on each image. The first failure is raised."""
    from foveate.workers.generation import Scene, run_scenes  # imports torch

    by_image = defaultdict(list)
    for query in queries:
        by_image[tuple(id(image) if isinstance(image, Image) else Path(image) for image in query.images)].append(query)
    scenes = []
    for group in by_image.values():
        jobs = [(query, partial(_reply, query, model.shape.layers)) for query in group]
        scenes.append(Scene(partial(_open, group[0].images), jobs))
    replies = {}
    for outcomes in run_scenes(model, scenes, settings):
        for outcome in outcomes:
            if outcome.error:
                raise outcome.error
            replies[outcome.tag] = outcome.value
    return [replies[query] for query in queries]


def _reply(query: Query, depth: int, *images: Image) -> Plan[Reply]:
    from foveate.workers.generation import checked_answer, make_question, start_method

    cell = query.cell
    task = AskSettings.parse(cell.spec.config).task
    if not query.text.strip() and task != "caption":
        raise InputError("the question is empty")
    absent = [number for number in numbers_named(query.text) if number > len(images)]
    if absent:
        hint = "in Python, the images of one question go in a list of their own, as in [[first, second]]"
        raise InputError(f"the question names <image {min(absent)}>, but has {len(images)} of them; {hint}")
    wording = cell.spec.protocol.word(task, query.text)
    has_no_map = type(cell.method) in (Baseline, Opera) or type(cell.method).__call__ is Steering.__call__
    if has_no_map and images:
        plan = _with_attention(cell, make_question(cell, wording, images), depth)
    else:
        plan = start_method(cell, wording, *images)
    answer = checked_answer((yield from plan))
    thought, text = split_thought(answer.text)
    return Reply(wording.question, text, answer.token_ids, answer.box, answer.inactive, images, answer.focus, thought)


def _with_attention(cell: Cell, question: Question, depth: int) -> Plan[Answer]:
    """The answer, with its own mean attention in CARVE's layers as the map."""
    first, last = (min(layer, depth - 1) for layer in cell.spec.model.carve_layers or (0, depth))
    steered = question.steered(cell.method) if isinstance(cell.method, Steering) else question
    search = cell.method if isinstance(cell.method, Opera) else None
    watched = steered.ask(search=search, watch=range(first, last + 1))
    if question.style.thinking:  # a map for each of a thought's thousands of tokens would take gigabytes
        watched = steered.look(edit=steered.steer, watch=watched.watch)
    (result,) = yield [watched]
    answer = yield from cell.method(question)  # without thinking the same pass, so it is not run again
    return dataclasses.replace(answer, focus=Focus(result.attention.mean((0, 1)), result.window))


def _open(pictures: Sequence[Picture]) -> list[Image]:
    return [
        to_rgb(each) if isinstance(each, Image) else load_image(ImageFile(Path(each).expanduser())) for each in pictures
    ]
