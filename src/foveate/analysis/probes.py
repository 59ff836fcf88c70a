"""Methods that answer as the baseline does, and keep measurements in `Answer.extra`."""

from bisect import bisect_left
from dataclasses import dataclass
from functools import cached_property
from typing import Any

from foveate.engine.passes import Call, Plan, Result
from foveate.errors import InputError
from foveate.methods.base import Answer, Method, Question
from foveate.models.checkpoint import Shape
from foveate.records import pack
from foveate.sweep.building import build


def watch_every_layer(question: Question, per_head: bool = False) -> Plan[Result]:
    (depth,) = yield [Call(lambda model: model.shape.layers)]
    (result,) = yield [question.ask(watch=range(depth), per_head=per_head)]
    return result


def step_of(character: int, result: Result) -> int:
    """The step whose token begins this character of the text."""

    def reaches(step: int) -> bool:
        text = result.decode(result.token_ids[: step + 1])
        return len(text) > character and text.startswith(result.text[:character])  # half a character is longer too

    return bisect_left(range(len(result.token_ids)), True, key=reaches)


@dataclass(frozen=True)
class MentionAttention(Method):
    """Each head's attention at the steps that begin an object's name. Which objects are real is decided afterwards."""

    dataset: dict[str, Any]

    def __call__(self, question: Question) -> Plan[Answer]:
        result = yield from watch_every_layer(question, per_head=True)
        steps = {named.start: step_of(named.start, result) for named in self._benchmark.mentions(result.text)}
        steps = {start: step for start, step in steps.items() if step}  # step 0 has no generated text to attend to
        heads = result.heads[list(steps.values())]  # [mention, layer, head, 2]
        where = {"starts": list(steps), "steps": list(steps.values())}
        extra = where | {"image": pack(heads[..., 0]), "text": pack(heads[..., 1])}
        return Answer(result.text, result.token_ids, extra=extra)

    @cached_property
    def _benchmark(self) -> Any:
        return build(self.dataset)

    def check(self, shape: Shape) -> None:
        if not hasattr(self._benchmark, "mentions"):
            raise InputError(f"dataset {self.dataset['name']} names no objects: use chair, or custom with a vocabulary")

    def identity(self, settings: dict[str, Any]) -> dict[str, Any]:
        return {"vocabulary": self._benchmark.vocabulary_digest}
