"""The last step of every method that picks a box."""

from foveate.engine.passes import Plan
from foveate.focus import Focus
from foveate.methods.base import Answer, Question
from foveate.records import Box


def answer_from_crop(question: Question, box: Box, focus: Focus | None = None) -> Plan[Answer]:
    image = question.image
    inactive = "the box is the whole image" if box == (0, 0, *image.size) else None
    return question.answer(image, image.crop(box), box=box, focus=focus, inactive=inactive)
