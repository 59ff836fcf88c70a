"""VAF (Yin et al., 2025): scale all text tokens' scores, up on the image and down on the system prompt."""

from __future__ import annotations

from dataclasses import dataclass
from typing import TYPE_CHECKING

from foveate import ActsFrom, Keys, Shape, WindowSteering, check_depth, check_number

if TYPE_CHECKING:
    from torch import Tensor


@dataclass(frozen=True)
class Vaf(WindowSteering):
    enhance: float = 1.15
    suppress: float = 0.95

    def acts_from(self) -> ActsFrom:
        return "question"

    def attend(self, scores: Tensor, keys: Keys, layer: int) -> Tensor:
        factor = 1 + (self.enhance - 1) * keys.image + (self.suppress - 1) * keys.system
        return (scores * factor).softmax(-1)

    def check(self, shape: Shape) -> None:
        check_depth(self.layers, shape)

    def __post_init__(self) -> None:
        super().__post_init__()
        check_number("enhance", self.enhance, 0)
        check_number("suppress", self.suppress, 0)
