"""Two controls for the image methods: what a second image gains when attention has not chosen it."""

from dataclasses import dataclass

import numpy as np

from foveate.engine.passes import Plan
from foveate.errors import check, is_number
from foveate.methods.base import Answer, Method, Question
from foveate.methods.cropping import answer_from_crop


@dataclass(frozen=True)
class SecondLook(Method):
    def __call__(self, question: Question) -> Plan[Answer]:
        return question.answer(question.image, question.image)


@dataclass(frozen=True)
class RandomCrop(Method):
    area: float = 0.2  # as a share of the image, whose aspect the crop keeps

    seeded = True

    def __call__(self, question: Question) -> Plan[Answer]:
        size = np.array(question.image.size)
        crop_size = np.maximum(1, size * self.area**0.5).astype(int)
        left, top = np.random.default_rng(question.seed).integers(size - crop_size, endpoint=True).tolist()
        width, height = crop_size.tolist()
        return answer_from_crop(question, (left, top, left + width, top + height))

    def __post_init__(self) -> None:
        check(is_number(self.area, 0, 1) and self.area > 0, "area", self.area, "a share above 0, up to 1")
