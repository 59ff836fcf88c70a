"""PAI (Liu et al., 2024): z += α|z| on the image tokens, and optionally guidance away from the blind model."""

from __future__ import annotations

from dataclasses import dataclass
from typing import TYPE_CHECKING

from foveate.engine.edits import Companion, Keys, Prediction
from foveate.engine.passes import Pass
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

    def attend(self, scores: Tensor, keys: Keys, layer: int) -> Tensor:
        decoding = keys.generated.any(-1, keepdim=True)  # as released, guidance leaves the prompt's last token alone
        return super().attend(scores, keys._replace(image=keys.image & decoding), layer)

    def companions(self, request: Pass) -> list[Companion]:
        return [Companion(blind=True)]

    def rescore_from(self, prediction: Prediction) -> Tensor:
        seeing = prediction.logits.log_softmax(-1)
        blind = prediction.companions[0].log_softmax(-1)
        return prediction.cut_off(blind + self.gamma * (seeing - blind), self.cutoff)

    def __post_init__(self) -> None:
        super().__post_init__()
        check(is_number(self.gamma), "gamma", self.gamma, "a number")
        check(is_number(self.cutoff, 0, 1) and self.cutoff > 0, "cutoff", self.cutoff, "a share above 0, up to 1")
