"""One method under one protocol, checked and ready to reply."""

from __future__ import annotations

import dataclasses
import zlib

from PIL.Image import Image

from foveate.api.reply import Reply
from foveate.engine.passes import Plan
from foveate.errors import InputError, check
from foveate.focus import Focus
from foveate.methods.base import Answer, Method, Question, Steering
from foveate.methods.baseline import Baseline
from foveate.methods.protocol import Protocol
from foveate.models.checkpoint import Shape
from foveate.sweep.identity import sample_seed
from foveate.sweep.plan import build_methods
from foveate.sweep.settings import Config


@dataclasses.dataclass(frozen=True)
class Job:
    config: Config
    protocol: Protocol
    method: Method
    steer: Steering | None
    layers: range  # where to read the attention of a method that has no map

    @classmethod
    def of(cls, config: Config, shape: Shape, given: object = None) -> Job:
        check(config["task"] in config["protocol"]["suffix"], "task", config["task"], "open or caption")
        method, steer = build_methods(config, given if isinstance(given, Method) else None)
        for part in filter(None, (method, steer)):
            part.prepare()
            part.check(shape)
        first, last = (min(layer, shape.layers - 1) for layer in config["model"]["carve"]["layers"])
        return cls(config, Protocol.from_config(config), method, steer, range(first, last + 1))

    def reply(self, text: str, image: Image) -> Plan[Reply]:
        if not text.strip() and self.config["task"] != "caption":
            raise InputError("the question is empty")
        wording = self.protocol.word(self.config["task"], text)
        question = self.protocol.question(
            image, wording, sample_seed(self.config["seed"], f"{zlib.crc32(image.tobytes())} {text}"), self.steer
        )
        plain = type(self.method) is Baseline or type(self.method).__call__ is Steering.__call__
        answer = yield from (self._watched(question) if plain else self.method(question))
        return Reply(wording.question, answer.text, answer.token_ids, answer.box, answer.inactive, image, answer.focus)

    def _watched(self, question: Question) -> Plan[Answer]:
        edit = self.method if isinstance(self.method, Steering) else self.steer
        (result,) = yield [question.ask(edit=edit, watch=self.layers)]
        answer = yield from self.method(question)  # the same pass, so it is not run again
        return dataclasses.replace(answer, focus=Focus(result.attention.mean((0, 1)), result.window))
