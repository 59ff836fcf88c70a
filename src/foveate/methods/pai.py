"""PAI (Liu et al., 2024): z += α|z| on the image tokens, and optionally guidance away from the blind model."""

from __future__ import annotations

import math
from dataclasses import dataclass
from typing import TYPE_CHECKING

from foveate.engine.edits import Keys
from foveate.errors import check, is_number
from foveate.methods.base import AttentionSteering

if TYPE_CHECKING:
    from torch import Tensor


@dataclass(frozen=True)
class Pai(AttentionSteering):
    def attend(self, scores: Tensor, keys: Keys, layer: int) -> Tensor:
        raised = scores.add(scores.abs(), alpha=self.alpha)
        return raised.where(keys.image, scores).softmax(-1)


@dataclass(frozen=True)
class GuidedPai(Pai):
    gamma: float = 1.1
    cutoff: float = 0.1  # tokens less likely than this share of the likeliest are ruled out

    guided = True

    def attend(self, scores: Tensor, keys: Keys, layer: int) -> Tensor:
        decoding = keys.generated.any(-1, keepdim=True)  # as released, guidance leaves the prompt's last token alone
        return super().attend(scores, keys._replace(image=keys.image & decoding), layer)

    def rescore(self, logits: Tensor, blind: Tensor | None) -> Tensor:
        assert blind is not None
        seeing, blind = logits.log_softmax(-1), blind.log_softmax(-1)
        unlikely = seeing < seeing.amax(-1, keepdim=True) + math.log(self.cutoff)
        return (blind + self.gamma * (seeing - blind)).masked_fill(unlikely, -math.inf)

    def __post_init__(self) -> None:
        super().__post_init__()
        check(is_number(self.gamma), "gamma", self.gamma, "a number")
        check(is_number(self.cutoff, 0, 1) and self.cutoff > 0, "cutoff", self.cutoff, "a share above 0, up to 1")
