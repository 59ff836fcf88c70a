"""DoLa (Chuang et al., 2024): contrast the logits with the early exit that differs most from them."""

from __future__ import annotations

from dataclasses import dataclass
from typing import TYPE_CHECKING

from foveate import EarlyExitSteering, Prediction, check_flags, check_number

if TYPE_CHECKING:
    from torch import Tensor


@dataclass(frozen=True)
class Dola(EarlyExitSteering):
    alpha: float = 1.0  # the weight of the early exit
    beta: float = 0.1  # tokens less likely than this share of the likeliest are ruled out
    normed: bool = True  # apply the model's final norm before its output head, as the last layer does
    reverse_kl: bool = False  # KL(m‖p) + KL(m‖q), as released, instead of the Jensen-Shannon divergence

    def rescore_from(self, prediction: Prediction) -> Tensor:
        final = prediction.logits.log_softmax(-1)
        early = prediction.exit_logits(self.normed).log_softmax(-1)  # [rows, exit, vocabulary]
        furthest = self.divergence(final[:, None], early).argmax(-1)
        premature = early.take_along_dim(furthest[:, None, None], dim=1)[:, 0]
        return prediction.cut_off(final - self.alpha * premature, self.beta)

    def divergence(self, log_p: Tensor, log_q: Tensor) -> Tensor:
        """[rows, exit], up to a positive factor and a constant."""
        if self.reverse_kl:
            log_sum = log_p.logaddexp(log_q)
            return (log_sum.exp() * (2 * log_sum - log_p - log_q)).sum(-1)
        # Many exits lie within rounding of the divergence's limit, ln 2. So this is what each lacks of that limit.
        # With r = min(p, q) / max(p, q), a token's part of it is max(p, q) ((1 + r) ln(1 + r) − r ln r).
        log_larger = log_p.maximum(log_q)
        log_ratio = log_p.minimum(log_q).sub_(log_larger)
        ratio = log_ratio.exp()
        total = ratio + 1
        rounded_off = (1 - total).add_(ratio)  # this makes `log` as exact as `log1p`, which is far slower on a CPU
        lacking = rounded_off.addcmul_(total, total.log()).addcmul_(ratio, log_ratio, value=-1)
        return -lacking.mul_(log_larger.exp_()).sum(-1)

    def __post_init__(self) -> None:
        super().__post_init__()
        check_number("alpha", self.alpha)
        check_number("beta", self.beta, 0, 1)
        check_flags(self, "normed", "reverse_kl")
