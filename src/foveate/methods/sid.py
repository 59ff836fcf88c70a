"""SID (Huo et al., 2025): contrast with the same input, of whose image only the least attended tokens are seen."""

from __future__ import annotations

from dataclasses import dataclass, replace
from typing import TYPE_CHECKING

from foveate import ActsFrom, Companion, ContrastiveSteering, Edit, Keys, Pass, Shape, check, check_flags, check_number
from foveate.methods.fastv import check_hiding, ranks

if TYPE_CHECKING:
    from torch import Tensor


@dataclass(frozen=True)
class LeastAttended(Edit):
    layer: int
    keep: float

    def acts_from(self) -> ActsFrom:
        return "prompt"

    def acts_on(self, layer: int) -> bool:
        return layer == self.layer - 1

    def hide_keys(self, weights: Tensor, keys: Keys, layer: int) -> Tensor:
        image = keys.image[:, 0]
        count = image.sum(-1, keepdim=True).double()
        kept = (count * self.keep).round() if self.keep < 1 else self.keep
        return image & (ranks(weights, image) < count - kept)


@dataclass(frozen=True)
class Sid(ContrastiveSteering):
    alpha: float = 0.5
    layer: int = 3  # the first that sees only the kept tokens
    keep: float = 0.1  # a share of the image's tokens, or from 1 up their number
    greedy_cutoff: bool = True  # the released code applies `beta` only when it samples

    idle = "the image has no more tokens than `keep`, or the contrast changed nothing"

    def prepared_for(self, request: Pass) -> Edit:
        return self if self.greedy_cutoff or request.decoding.temperature else replace(self, beta=0)

    def companions(self, request: Pass) -> list[Companion]:
        return [Companion(edit=LeastAttended(self.layer, self.keep))]

    def check(self, shape: Shape) -> None:
        check_hiding(self.layer, shape)

    def __post_init__(self) -> None:
        super().__post_init__()
        check_number("layer", self.layer, 1, whole=True)
        check_number("keep", self.keep, 0)
        check(self.keep < 1 or isinstance(self.keep, int), "keep", self.keep, "a share below 1, or a whole number")
        check_flags(self, "greedy_cutoff")
