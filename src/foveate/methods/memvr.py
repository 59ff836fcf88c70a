"""MemVR (Zou et al., 2025): when a layer is unsure of the next token, the next MLP looks at the image again."""

from __future__ import annotations

import math
from dataclasses import dataclass
from typing import TYPE_CHECKING

from foveate import ActsFrom, Shape, WindowSteering, check, check_number

if TYPE_CHECKING:
    from torch import Tensor

    from foveate import Tokens

CANDIDATES = 10


@dataclass(frozen=True)
class MemVr(WindowSteering):  # `layers` are those whose uncertainty is measured
    ratio: float = 0.12  # the image's share of the MLP's output
    threshold: float = 0.75

    idle = "no layer was unsure enough at any token of the answer"

    def acts_from(self) -> ActsFrom:
        return "prompt"

    def acts_on(self, layer: int) -> bool:
        return self.layers[0] <= layer <= self.layers[1] + 1

    def layer_output(self, state: Tensor, tokens: Tokens, layer: int) -> Tensor:
        target = tokens.memo["target"] if layer > self.layers[0] else 0 * tokens.newest  # the layer to edit, or 0
        (undecided,) = (target == 0).nonzero(as_tuple=True)  # worth the wait: the output head is costly
        if layer <= self.layers[1] and len(undecided):
            is_unsure = self.uncertainty(tokens.decoder.logits(state[tokens.newest[undecided]])) > self.threshold
            tokens.memo["target"] = target.index_put((undecided,), (layer + 1) * is_unsure)
        return state

    def uncertainty(self, logits: Tensor) -> Tensor:
        log_p = logits.topk(CANDIDATES).values.log_softmax(-1)
        return -(log_p.exp() * log_p).sum(-1) / math.log(CANDIDATES)

    def mlp_output(self, output: Tensor, inputs: Tensor, tokens: Tokens, layer: int) -> Tensor:
        if layer == self.layers[0] or not len(rows := (tokens.memo["target"] == layer).nonzero()[:, 0]):
            return output
        outputs = tokens.by_row(output)
        own, image = outputs[rows].float(), tokens.image_features[rows].float()
        recalled = tokens.by_row(inputs)[rows].float() @ image.mT @ image
        scale = own.abs().sum((1, 2), keepdim=True) / recalled.abs().sum((1, 2), keepdim=True)
        outputs[rows] = own.lerp(scale * recalled, self.ratio).to(output)
        return tokens.packed(outputs)

    def check(self, shape: Shape) -> None:
        last = shape.layers - 1
        check(self.layers[1] < last, "layers", list(self.layers), f"before this model's last layer, {last}")

    def __post_init__(self) -> None:
        super().__post_init__()
        check_number("ratio", self.ratio, 0, 1)
        check_number("threshold", self.threshold, 0, 1)
