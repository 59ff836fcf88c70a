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
from foveate.plan.cell import Cell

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
    "reference",
    "note",
)


class AskSettings(Settings):
    task: Literal["open", "yes_no", "choice", "caption"]


@dataclasses.dataclass(frozen=True, eq=False)
class Query:
    image: Picture
    text: str
    cell: Cell


def answer_all(model: Model, queries: Sequence[Query], settings: RunSettings) -> list[Reply]:
    """Answer in one batch, sharing the work on each image. The first failure is raised."""
    from foveate.workers.generation import Scene, run_scenes  # imports torch

    by_image = defaultdict(list)
    for query in queries:
        image = query.image
        by_image[id(image) if isinstance(image, Image) else Path(image)].append(query)
    scenes = []
    for group in by_image.values():
        jobs = [(query, partial(_reply, query, model.shape.layers)) for query in group]
        scenes.append(Scene(partial(_open, group[0].image), jobs))
    replies = {}
    for outcomes in run_scenes(model, scenes, settings):
        for outcome in outcomes:
            if outcome.error:
                raise outcome.error
            replies[outcome.tag] = outcome.value
    return [replies[query] for query in queries]


def _reply(query: Query, depth: int, image: Image) -> Plan[Reply]:
    from foveate.workers.generation import checked_answer, make_question

    cell = query.cell
    task = AskSettings.parse(cell.spec.config).task
    if not query.text.strip() and task != "caption":
        raise InputError("the question is empty")
    wording = cell.spec.protocol.word(task, query.text)
    question = make_question(cell, wording, [image])
    has_no_map = type(cell.method) in (Baseline, Opera) or type(cell.method).__call__ is Steering.__call__
    plan = _with_attention(cell, question, depth) if has_no_map else cell.method(question)
    answer = checked_answer((yield from plan))
    return Reply(wording.question, answer.text, answer.token_ids, answer.box, answer.inactive, image, answer.focus)


def _with_attention(cell: Cell, question: Question, depth: int) -> Plan[Answer]:
    """The answer, with its own mean attention in CARVE's layers as the map."""
    first, last = (min(layer, depth - 1) for layer in cell.spec.model.carve_layers or (0, depth))
    edit = cell.method if isinstance(cell.method, Steering) else cell.steer
    search = cell.method if isinstance(cell.method, Opera) else None
    (result,) = yield [question.ask(edit=edit, search=search, watch=range(first, last + 1))]
    answer = yield from cell.method(question)  # the same pass, so it is not run again
    return dataclasses.replace(answer, focus=Focus(result.attention.mean((0, 1)), result.window))


def _open(image: Picture) -> Image:
    return to_rgb(image) if isinstance(image, Image) else load_image(ImageFile(Path(image).expanduser()))
