"""ONLY (Wan et al., 2025): contrast with a side branch that keeps only one layer's heads that lean on the text."""

from __future__ import annotations

from dataclasses import dataclass
from typing import TYPE_CHECKING

from foveate import InputError, Keys, Prediction, Shape, Steering, check, check_number

if TYPE_CHECKING:
    from torch import Tensor


@dataclass(frozen=True)
class Only(Steering):
    layer: int = 0
    threshold: float = 0.25  # the distance of the two predictions below which they are added, not contrasted
    boost: float = 3.0
    alpha: float = 1.0
    beta: float = 0.1  # tokens less likely than this share of the likeliest are ruled out

    def acts_on(self, layer: int) -> bool:
        return layer == self.layer

    def attend(self, scores: Tensor, keys: Keys, layer: int) -> Tensor:
        weights = scores.softmax(-1)
        text = scores[:, :1].isfinite() & ~keys.image
        text[..., 0] = False  # the first token, an attention sink, keeps its weight
        on_text, on_image = without_peaks(weights, text), without_peaks(weights, keys.image)
        ratio = (entropy(on_text) / entropy(on_image)).nan_to_num(0, 0, 0)
        trimmed = (on_text + on_image).where(text | keys.image, weights)
        keys.tokens.memo["side"] = keys.output(trimmed * self.keeps_head(ratio))
        return weights

    def keeps_head(self, ratio: Tensor) -> Tensor:
        return ratio >= ratio.mean(1, keepdim=True)

    def early_exits(self) -> list[int]:
        return [-2]  # the last layer's input

    def rescore_from(self, prediction: Prediction) -> Tensor:
        last, logits = prediction.decoder.layers[-1], prediction.logits
        side = last.input_layernorm(prediction.memo["side"]).to(logits.device) + 0.2 * prediction.states[:, 0]
        side = side + last.mlp(last.post_attention_layernorm(side)).to(side)
        other = prediction.decoder.logits(side) + 0.5 * logits
        agree = (logits.softmax(-1) - other.softmax(-1)).abs().sum(-1, keepdim=True) < self.threshold
        scores = (logits + self.boost * other).where(agree, logits + self.alpha * (logits - other))
        return prediction.cut_off(scores, self.beta)

    def check(self, shape: Shape) -> None:
        if shape.recurrent:
            raise InputError("ONLY's side branch is not defined for this model, whose attention has a gate")
        check(self.layer < shape.layers - 1, "layer", self.layer, f"before this model's last, {shape.layers - 1}")

    def __post_init__(self) -> None:
        check_number("layer", self.layer, 0, whole=True)
        for name in ("threshold", "boost", "alpha"):
            check_number(name, getattr(self, name))
        check_number("beta", self.beta, 0, 1)


def without_peaks(weights: Tensor, group: Tensor) -> Tensor:
    """The weights on a group of keys, but for those that lie more than a standard deviation above the group's mean."""
    count = group.sum(-1, keepdim=True)
    deviations = (weights - (weights * group).sum(-1, keepdim=True) / count) * group
    spread = (deviations.square().sum(-1, keepdim=True) / (count - 1)).sqrt()
    return weights * (group & ~(deviations > spread))


def entropy(weights: Tensor) -> Tensor:
    shares = weights / weights.sum(-1, keepdim=True)
    return -(shares * (shares + 1e-6).log()).sum(-1, keepdim=True)
