"""Where each method looks when it says one word. The model is run again, since no record holds such a map."""

import logging
import re
from collections.abc import Sequence
from dataclasses import replace
from functools import partial

from PIL.Image import Image

from foveate.analysis.probes import step_of
from foveate.config.settings import Run
from foveate.engine.passes import Pass, Plan, Result
from foveate.errors import InputError
from foveate.focus import Focus
from foveate.images import load_image
from foveate.methods.base import Layers, check_depth
from foveate.plan.cell import Cell
from foveate.report.qualitative import Example, Said, WordMap
from foveate.runs.execute import load_checked

log = logging.getLogger(__name__)


def check_word(example: Example, word: str) -> None:
    if any("method" not in said.config for said in example.answers):
        raise InputError("word= needs the methods themselves, and this run scored another tool's files")
    if not example.sample.images:
        raise InputError(f"word= needs an image, and sample {example.sample.id} has none")
    if not any(_find(word, said.row.record.prediction) for said in example.answers):
        objects = dict.fromkeys(each.word for said in example.answers for each in said.row.judgement.mentions)
        advice = f"; the objects named are {', '.join(objects)}" if objects else ""
        where = f"sample {example.sample.id} of {example.place.benchmark} with {example.place.block}"
        raise InputError(f"no method says {word!r} on {where}{advice}")


def with_maps(example: Example, word: str, layers: Layers | None, run: Run) -> Example:
    """`run` has a cell for each of the example's answers."""
    loaded, cells = load_checked(run)
    from foveate.workers.generation import Scene, run_scenes  # imports torch

    shape = loaded.model.shape
    first, last = layers or (0, shape.layers - 1)
    check_depth((first, last), shape)
    watched = [layer for layer in range(first, last + 1) if layer not in shape.recurrent]
    speaker = next(said for said in example.answers if _find(word, said.row.record.prediction))
    jobs = [
        (Job(cell), partial(_word_map, cell, said, speaker, word, watched))
        for cell, said in zip(cells, example.answers, strict=True)
    ]
    scene = Scene(lambda: [load_image(source) for source in example.sample.images], jobs)
    maps = {}
    for outcomes in run_scenes(loaded.model, [scene], run.settings):
        for outcome in outcomes:
            if outcome.error:
                raise outcome.error
            maps[outcome.tag] = outcome.value
    in_order = [maps[job] for job, _ in jobs]
    return replace(example, word=word, layers=f"layers {first} to {last}", maps=in_order)


class Job:
    """What the engine knows one map by."""

    def __init__(self, cell: Cell) -> None:
        self.cell = cell


def _find(word: str, text: str) -> re.Match[str] | None:
    return re.search(rf"(?<!\w){re.escape(word)}(?!\w)", text, re.IGNORECASE)


def _word_map(cell: Cell, said: Said, speaker: Said, word: str, layers: Sequence[int], *images: Image) -> Plan[WordMap]:
    """The method's answering pass, made to follow its stored answer or, if that lacks the word, the speaker's."""
    request = yield from _answering_pass(cell, said, images)
    followed = said if _find(word, said.row.record.prediction) else speaker
    (result,) = yield [replace(request, forced=followed.row.record.token_ids, watch=layers)]
    found = _find(word, result.text)
    if found is None or result.window is None:
        raise InputError(f"{said.title} does not write {word!r} from an image, so it has no map: set methods=")
    focus = Focus(result.attention[step_of(found.start(), result)].mean(0), result.window)
    return WordMap(said.title, request.images[0], focus, "" if followed is said else speaker.title)


def _answering_pass(cell: Cell, said: Said, images: Sequence[Image]) -> Plan[Pass]:
    """Run the method, and find the last of its passes that gave the tokens of its answer."""
    from foveate.workers.generation import checked_answer, start_method

    sample = said.row.sample
    wording = cell.spec.protocol.word(sample.task, sample.question, sample.options, sample.prompt)
    plan = start_method(cell, wording, *images)
    passes: dict[tuple[int, ...], Pass] = {}
    try:
        requests = next(plan)
        while True:
            results = yield requests
            pairs = zip(requests, results, strict=True) if isinstance(requests, list) else [(requests, results)]
            for request, result in pairs:
                if isinstance(request, Pass) and isinstance(result, Result):
                    passes[tuple(result.token_ids)] = request
            requests = plan.send(results)
    except StopIteration as stop:
        answer = checked_answer(stop.value)
    if tuple(answer.token_ids) not in passes:
        raise InputError(f"no single pass of {said.title} writes its answer, so it has no map: set methods=")
    if answer.token_ids != said.row.record.token_ids:
        log.warning("%s now answers otherwise than in the run, so its code, model or device differs", said.title)
    return passes[tuple(answer.token_ids)]
