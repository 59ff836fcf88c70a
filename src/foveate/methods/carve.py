"""CARVE (Ge et al., 2025), Algorithm 1: contrast two attention maps, mask the image, magnify what is left."""

from dataclasses import dataclass
from typing import Literal

import numpy as np
from numpy.typing import NDArray

from foveate.engine.passes import Plan
from foveate.errors import check, check_flags, is_number, is_whole
from foveate.focus import Focus, bounding_box, magnify
from foveate.methods.base import Answer, Layers, Method, Question, as_window, check_depth
from foveate.models.checkpoint.description import Shape

GENERAL = "Write a general description of the image."
Steps = Literal["start", "end", "full"]


def fuse(asked: NDArray, general: NDArray, lam: float, steps: Steps) -> NDArray[np.float64]:
    """Lines 3 and 4, on the token grid. Both maps are [step, layer, row, column]."""
    shared = min(len(asked), len(general))
    chosen = {"start": slice(0, 1), "end": slice(shared - 1, shared), "full": slice(0, shared)}[steps]
    contrast = asked[chosen] / (general[chosen] + np.float32(lam))  # Eq. 4.6
    step_weights = np.arange(1.0, len(contrast) + 1)  # w_t = t - t_start + 1
    return np.einsum("t,tlrc->rc", step_weights, contrast)


@dataclass(frozen=True)
class Carve(Method):
    layers: Layers
    steps: Steps = "full"
    lam: float = 1e-8
    p: float = 0.2
    k: int = 3
    general: str = GENERAL
    suffix: str = ""  # follows the general instruction

    # Where the paper, its released code and our default differ: see docs/methods.md.
    k_is: Literal["maximum", "minimum"] = "maximum"
    stretch: bool = False  # spread the map over the whole image, whatever the model saw of it
    smooth: bool = True
    keep_aspect: bool = True
    with_original: bool = True

    def __call__(self, question: Question) -> Plan[Answer]:
        image = question.image
        layers = range(self.layers[0], self.layers[1] + 1)
        steps = 1 if self.steps == "start" else None
        asked, general = yield [
            question.look(watch=layers, steps=steps),
            question.look(self.general + self.suffix, watch=layers, steps=steps),
        ]
        score = fuse(asked.attention, general.attention, self.lam, self.steps)
        window = (0, 0, *image.size) if self.stretch else asked.window
        focus = Focus(score, window, self.p, self.k, self.k_is, self.smooth, self.keep_aspect)
        mask = focus.mask(image.size)
        refined = magnify(image, mask, self.keep_aspect)

        inactive = None
        if np.ptp(score) <= 1e-6 * score.max():
            inactive = "the contrast map is empty"
        elif mask.all():
            inactive = "the mask keeps the whole image"
        images = [image, refined] if self.with_original else [refined]
        return (yield from question.answer(*images, focus=focus, box=bounding_box(mask), inactive=inactive))

    def __post_init__(self) -> None:
        object.__setattr__(self, "layers", as_window(self.layers))
        check(self.steps in ("start", "end", "full"), "steps", self.steps, "start, end or full")
        check(is_number(self.lam, 1e-30), "lam", self.lam, "a positive number, at least 1e-30")
        check(is_number(self.p, 0, 1) and self.p > 0, "p", self.p, "a share above 0, up to 1")
        check(is_whole(self.k, 1), "k", self.k, "a whole number from 1 up")
        check(self.k_is in ("maximum", "minimum"), "k_is", self.k_is, "maximum or minimum")
        check_flags(self, "stretch", "smooth", "keep_aspect", "with_original")
        check(isinstance(self.general, str), "general", self.general, "a text")

    def check(self, shape: Shape) -> None:
        check_depth(self.layers, shape)
