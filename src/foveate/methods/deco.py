"""DeCo (Wang et al., 2025): add the logits of the early exit that is surest of one of the likely tokens."""

from __future__ import annotations

import math
from dataclasses import dataclass
from typing import TYPE_CHECKING

from foveate import EarlyExitSteering, Prediction, check_number

if TYPE_CHECKING:
    from torch import Tensor


@dataclass(frozen=True)
class Deco(EarlyExitSteering):
    alpha: float = 0.6
    top_k: int = 20  # the most candidates
    top_p: float = 0.9  # the candidates are the fewest tokens that have this much probability

    def rescore_from(self, prediction: Prediction) -> Tensor:
        logits = prediction.logits
        probabilities, tokens = logits.softmax(-1).topk(min(self.top_k, logits.shape[-1]))  # [rows, k]
        is_candidate = probabilities.cumsum(-1) - probabilities < self.top_p
        is_candidate[:, 0] = True

        early = prediction.exit_logits(normed=True)  # [rows, exit, vocabulary]
        of_tokens = early.take_along_dim(tokens[:, None], dim=-1)  # [rows, exit, k]
        early_probabilities = early.softmax(-1).take_along_dim(tokens[:, None], dim=-1)
        confidence, anchor = self.surest(early_probabilities.where(is_candidate[:, None], 0))
        correction = of_tokens.take_along_dim(anchor[:, None, None], dim=1)[:, 0]

        scores = logits.gather(-1, tokens) + self.alpha * confidence[:, None] * correction
        ruled_out = logits.new_full(logits.shape, -math.inf)
        return ruled_out.scatter_(-1, tokens, scores.where(is_candidate, -math.inf))

    def surest(self, probabilities: Tensor) -> tuple[Tensor, Tensor]:
        """For each row of [rows, exit, candidate], the largest probability and the first exit that has it."""
        return probabilities.amax(-1).max(-1)

    def __post_init__(self) -> None:
        super().__post_init__()
        check_number("alpha", self.alpha)
        check_number("top_k", self.top_k, 1, whole=True)
        check_number("top_p", self.top_p, 0, 1)
