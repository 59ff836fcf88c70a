"""Methods that keep measurements in `Answer.extra`."""

from bisect import bisect_left
from dataclasses import dataclass, replace
from functools import cached_property
from typing import Any

from foveate.analysis.complexity import colour_complexity, entropy, texture_complexity
from foveate.config.building import build
from foveate.config.settings import Component
from foveate.engine.passes import Call, Decoding, Plan, Result
from foveate.errors import InputError
from foveate.focus import magnify
from foveate.methods.base import Answer, Layers, Method, Question, as_window, check_depth
from foveate.methods.carve import Carve
from foveate.models.checkpoint.description import Shape
from foveate.models.input_format import InputFormat
from foveate.records import pack


def watch_every_layer(question: Question, per_head: bool = False) -> Plan[Result]:
    (depth,) = yield [Call(lambda model: model.shape.layers)]
    (result,) = yield [question.ask(watch=range(depth), per_head=per_head)]
    return result


class Probe(Method):
    """Measures the attention of an answer's tokens."""

    def check_protocol(self, style: InputFormat, decoding: Decoding) -> None:
        if style.thinking:
            raise InputError("analyses and calibration measure the answer's attention: set model.thinking=false")


def step_of(character: int, result: Result) -> int:
    """The step whose token begins this character of the text."""

    def reaches(step: int) -> bool:
        text = result.decode(result.token_ids[: step + 1])
        return len(text) > character and text.startswith(result.text[:character])  # half a character is longer too

    return bisect_left(range(len(result.token_ids)), True, key=reaches)


@dataclass(frozen=True)
class MentionAttention(Probe):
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
        return build(Component.parse(self.dataset))

    def check(self, shape: Shape) -> None:
        if not hasattr(self._benchmark, "mentions"):
            raise InputError(f"dataset {self.dataset['name']} names no objects: use chair, or custom with a vocabulary")

    def identity(self, settings: dict[str, Any]) -> dict[str, Any]:
        return {"vocabulary": self._benchmark.vocabulary_digest}


@dataclass(frozen=True)
class AttentionEntropy(Probe):
    """The image's complexity, and each layer's entropy over the image tokens at the answer's last step."""

    layers: Layers  # those that Eq. 3.3 averages, which happens afterwards

    def __call__(self, question: Question) -> Plan[Answer]:
        result = yield from watch_every_layer(question)
        last = result.attention[-1]  # [layer, row, column]
        extra = {
            "texture": texture_complexity(question.image),
            "colour": colour_complexity(question.image),
            "tokens": last[0].size,
            "entropy": entropy(last.reshape(len(last), -1)).round(5).tolist(),
        }
        return Answer(result.text, result.token_ids, extra=extra)

    def check(self, shape: Shape) -> None:
        check_depth(as_window(self.layers), shape)
        if shape.recurrent:
            raise InputError("CARVE's entropy figures need attention in every layer, and this model has recurrent ones")

    def identity(self, settings: dict[str, Any]) -> dict[str, Any]:
        return {}


@dataclass(frozen=True)
class ProgressiveMasking(Carve, Probe):
    """CARVE's answer at each of several p, the odds of those answers' first tokens, and each layer's map."""

    shares: tuple[float, ...] = ()

    def __call__(self, question: Question) -> Plan[Answer]:
        plain = yield from watch_every_layer(question)
        answer = yield from super().__call__(question)
        assert answer.focus is not None
        image = question.image
        masks = [replace(answer.focus, p=p).mask(image.size) for p in self.shares]
        original = [image] if self.with_original else []
        inputs = [[*original, magnify(image, mask, self.keep_aspect)] for mask in masks]
        answers = yield [question.ask(*images) for images in inputs]
        candidates = tuple(dict.fromkeys(result.token_ids[0] for result in answers))
        tracked = yield [question.ask(*images, steps=1, track=candidates) for images in inputs]
        masked = [
            {
                "p": p,
                "mask_ratio": 1 - float(mask.mean()),
                "answer": result.text,
                "candidate": candidates.index(result.token_ids[0]),
                "log_probs": odds.log_probs[0].tolist(),
            }
            for p, mask, result, odds in zip(self.shares, masks, answers, tracked, strict=True)
        ]
        maps = [pack(layer) for layer in plain.attention[-1]]
        return replace(answer, extra={"masked": masked, "maps": maps, "window": plain.window})
