"""The model as it is."""

from dataclasses import dataclass

from foveate.engine.passes import Plan
from foveate.methods.base import Answer, Method, Question


@dataclass(frozen=True)
class Baseline(Method):
    needs_image = False

    def __call__(self, question: Question) -> Plan[Answer]:
        return question.answer()
