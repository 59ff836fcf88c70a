"""ViCrop (Zhang et al., 2025): crop around the window where an importance map stands out most."""

from dataclasses import dataclass
from functools import partial
from typing import Literal, NamedTuple

import numpy as np
from numpy.lib.stride_tricks import sliding_window_view
from numpy.typing import NDArray

from foveate.engine.passes import Call, Plan
from foveate.errors import InputError, check, check_flags, is_whole
from foveate.focus import Focus, Size
from foveate.methods.base import Answer, Method, Question, check_depth
from foveate.methods.carve import GENERAL
from foveate.methods.cropping import answer_from_crop
from foveate.models.checkpoint.description import Shape
from foveate.records import Box, Window

RATIOS = (1, 1.2, 1.4, 1.6, 1.8, 2)  # of the crop's side to `base`


class Candidate(NamedTuple):
    """The best window of one size."""

    contrast: float  # how much more importance a token has in it than in the windows beside it
    centre: NDArray  # x and y, in pixels
    half_side: int


def choose_box(importance: NDArray, window: Window, size: Size, base: int) -> Box:
    grid = importance.T.astype(np.float64)  # [column, row], so that ties go to the leftmost, then the topmost
    origin = np.array(window[:2])
    token_size = (np.array(window[2:]) - origin) / grid.shape
    candidates = []
    for ratio in RATIOS:
        tokens = np.clip((base * ratio / token_size).astype(int), 1, grid.shape)  # across and down the window
        if tuple(tokens) == grid.shape:
            break
        sums = sliding_window_view(grid, tokens).sum((2, 3))
        x, y = np.unravel_index(sums.argmax(), sums.shape)
        shifts = [(x - 1, y), (x + 1, y), (x, y - 1), (x, y + 1)]
        beside = [sums[i, j] for i, j in shifts if 0 <= i < sums.shape[0] and 0 <= j < sums.shape[1]]
        contrast = (sums[x, y] - np.mean(beside)) / tokens.prod()
        centre = origin + (x, y) * token_size + tokens * token_size / 2
        candidates.append(Candidate(contrast, centre.astype(int), int(base * ratio // 2)))
    if not candidates:
        return (0, 0, *size)
    best = max(candidates, key=lambda candidate: candidate.contrast)
    return _square_inside(best.centre, best.half_side, size)


def _square_inside(centre: NDArray, half_side: int, size: Size) -> Box:
    """A square about `centre`, moved into the image, and cut if it is larger than the image."""
    centre = np.minimum(np.maximum(centre, half_side), np.array(size) - half_side)
    left, top = np.maximum(centre - half_side, 0).tolist()
    right, bottom = np.minimum(centre + half_side, size).tolist()
    return left, top, right, bottom


@dataclass(frozen=True)
class ViCrop(Method):
    map: Literal["rel_att", "grad_att", "pure_grad"]
    base: int  # the smallest crop's side in pixels
    layer: int = 0
    general: str = GENERAL
    suffix: str = ""  # follows the general instruction
    stretch: bool = False  # spread the map over the whole image, whatever the model saw of it

    def __call__(self, question: Question) -> Plan[Answer]:
        size = question.image.size
        importance, window = yield from self._importance(question)
        if not np.isfinite(importance).all():
            raise InputError(f"ViCrop's {self.map} map is not finite: check dtype")
        focus = Focus(importance, (0, 0, *size) if self.stretch else window)
        box = choose_box(importance, focus.window, size, self.base)
        return (yield from answer_from_crop(question, box, focus))

    def _importance(self, question: Question) -> Plan[tuple[NDArray, Window]]:
        general_text = self.general + self.suffix
        if self.map == "rel_att":
            asked, general = yield [
                question.look(watch=[self.layer], steps=1),
                question.look(general_text, watch=[self.layer], steps=1),
            ]
            return asked.attention[0, 0] / general.attention[0, 0], asked.window

        from foveate.methods import gradients  # imports torch

        if self.map == "grad_att":
            (found,) = yield [Call(partial(gradients.attention_map, question, self.layer))]
        else:
            (found,) = yield [Call(partial(gradients.pixel_map, question, general_text, self.stretch))]
        return found

    def __post_init__(self) -> None:
        check(self.map in ("rel_att", "grad_att", "pure_grad"), "map", self.map, "rel_att, grad_att or pure_grad")
        check_flags(self, "stretch")
        check(is_whole(self.base, 2), "base", self.base, "a whole number of pixels from 2 up")
        check(is_whole(self.layer), "layer", self.layer, "a layer, counted from 0")

    def check(self, shape: Shape) -> None:
        check_depth((self.layer, self.layer), shape)
        if self.map != "rel_att" and shape.model_type != "llava":
            raise InputError(f"ViCrop's {self.map} map is defined for LLaVA only; use vicrop_rel_att")
