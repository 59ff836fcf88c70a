"""A row is headed by the run's decoding and `steer`, and compared on that ground. So its method has to use them."""

from dataclasses import replace
from functools import partial
from typing import TYPE_CHECKING, Any

from foveate.engine.edits import parts
from foveate.engine.passes import Call, Decoding, Pass, Plan
from foveate.errors import InputError
from foveate.methods.base import Answer, Method, Question

if TYPE_CHECKING:
    from foveate.engine.pass_inputs import PassInputs
    from foveate.models.base import Model

REMEDY = "answer with `yield from question.answer(...)`"


def answer_fairly(method: Method, question: Question) -> Plan[Answer]:
    """The method's own plan, which fails at its end if no request has used the question's decoding or steering."""
    seen = _Seen(question)
    plan = method(question)
    results: Any = None
    try:
        while True:
            yielded: Any = plan.send(results)
            if not isinstance(yielded, list | tuple):
                results = yield seen.note(yielded)
            else:
                results = yield [seen.note(request) for request in yielded]
    except StopIteration as stop:
        answer = stop.value
    name = type(method).__name__
    if not isinstance(answer, Answer) or question.crop_only:
        return answer
    if not seen.steer:
        raise InputError(f"{name} never uses the run's steer=, which its row would claim: {REMEDY}")
    if not seen.decoding:
        raise InputError(
            f"{name} never uses the run's decoding or repetition penalty, which its baseline does: {REMEDY}, "
            "or in a Call with `inputs.generate()`"
        )
    return answer


class _Seen:
    """Whether the decoding and the steering have been used. Plain greedy decoding and no steering need no use."""

    def __init__(self, question: Question) -> None:
        self._question = question
        self.decoding = question.decoding == Decoding()
        self.steer = question.steer is None

    def note(self, request: Any) -> Any:
        if isinstance(request, Pass):
            self.decoding |= request.decoding == self._question.decoding
            self.steer |= {*map(id, parts(self._question.steer))} <= {*map(id, parts(request.edit))}
        elif isinstance(request, Call) and request.request:
            return replace(request, function=partial(self._call, request))
        return request

    def _call(self, call: Call, model: "Model", inputs: "PassInputs") -> Any:
        value = call.function(model, inputs)
        self.decoding |= inputs.used_decoding and inputs.decoding == self._question.decoding
        return value
