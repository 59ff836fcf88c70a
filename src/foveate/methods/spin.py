"""SPIN (Sarkar et al., 2025): for each token, turn down the heads that score the image lowest."""

from __future__ import annotations

import math
from dataclasses import dataclass
from typing import TYPE_CHECKING

from foveate import ActsFrom, Keys, Shape, WindowSteering, check_depth, check_flags, check_number

if TYPE_CHECKING:
    from torch import Tensor


@dataclass(frozen=True)
class Spin(WindowSteering):
    keep: float = 0.95  # the share of the heads that are left alone, rounded down
    scale: float = 0.08  # of the other heads' outputs
    question_too: bool = False  # as in the paper; the released code edits only the newest token

    def acts_from(self) -> ActsFrom:
        return "question" if self.question_too else "newest"

    def attend(self, scores: Tensor, keys: Keys, layer: int) -> Tensor:
        on_image = scores.where(keys.image, 0).sum(-1, keepdim=True)  # [queries, heads, 1]
        factor = on_image.new_ones(on_image.shape).scatter_(1, self.weakest(on_image), self.scale)
        return scores.softmax(-1) * factor

    def weakest(self, on_image: Tensor) -> Tensor:
        heads = on_image.shape[1]
        return on_image.topk(heads - math.floor(self.keep * heads), dim=1, largest=False).indices

    def check(self, shape: Shape) -> None:
        check_depth(self.layers, shape)

    def __post_init__(self) -> None:
        super().__post_init__()
        check_number("keep", self.keep, 0, 1)
        check_number("scale", self.scale, 0)
        check_flags(self, "question_too")
