"""M3ID (Favero et al., 2024): move away from the model without its image, more strongly as the answer grows."""

from __future__ import annotations

from dataclasses import dataclass
from typing import TYPE_CHECKING

from foveate import Companion, Pass, Prediction, Steering, check_number

if TYPE_CHECKING:
    from torch import Tensor

MAX_EXPONENT = 40  # keeps the weight finite; the contrast alone decides long before that


@dataclass(frozen=True)
class M3id(Steering):
    lam: float = 0.02  # how fast the image is taken to fade
    beta: float = 0.1  # tokens less likely than this share of the likeliest are ruled out
    confidence: float | None = None  # if set, a step is left alone when its likeliest token has this probability

    idle = "the model was confident enough at every token of the answer"

    def companions(self, request: Pass) -> list[Companion]:
        return [Companion(blind=True)]

    def rescore_from(self, prediction: Prediction) -> Tensor:
        seeing = prediction.logits.log_softmax(-1)
        blind = prediction.companions[0].log_softmax(-1)
        # The paper's (1 - γ) / γ, with γ = exp(-λ t) for the t-th token.
        weight = (self.lam * (prediction.generated + 1)).clamp(max=MAX_EXPONENT).expm1()
        scores = prediction.cut_off(seeing + weight * (seeing - blind), self.beta)
        if self.confidence is None:
            return scores
        is_unsure = seeing.amax(-1, keepdim=True).exp() < self.confidence
        return scores.where(is_unsure, prediction.logits)

    def __post_init__(self) -> None:
        check_number("lam", self.lam, 0)
        check_number("beta", self.beta, 0, 1)
        if self.confidence is not None:
            check_number("confidence", self.confidence, 0, 1)
