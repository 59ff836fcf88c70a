"""FastV (Chen et al., 2024): from an early layer on, drop the image tokens that the layer before attended to least."""

from __future__ import annotations

from dataclasses import dataclass
from typing import TYPE_CHECKING, Literal

from foveate import ActsFrom, InputError, Keys, Shape, Steering, check, check_number

if TYPE_CHECKING:
    from torch import Tensor


@dataclass(frozen=True)
class FastV(Steering):
    layer: int = 2  # the first that lacks the tokens
    ratio: float = 0.5  # the share of the image's tokens that go
    select: Literal["once", "each_step"] = "once"  # `once` deletes them; `each_step` hides others for each new token

    idle = "no image token was dropped"

    def acts_from(self) -> ActsFrom:
        return "prompt"

    def acts_on(self, layer: int) -> bool:
        return layer == self.layer - 1

    def deletes_keys(self) -> bool:
        return self.select == "once"

    def hide_keys(self, weights: Tensor, keys: Keys, layer: int) -> Tensor:
        image = keys.image[:, 0]
        kept = (image.sum(-1, keepdim=True).double() * (1 - self.ratio)).round()
        return image & (ranks(weights, image) >= kept)

    def check(self, shape: Shape) -> None:
        check_hiding(self.layer, shape)

    def __post_init__(self) -> None:
        check_number("layer", self.layer, 1, whole=True)
        check_number("ratio", self.ratio, 0, 1)
        if str(self.select) == "recompute":
            raise InputError("select=recompute reads the whole sequence again for each token: use once or each_step")
        check(self.select in ("once", "each_step"), "select", self.select, "once or each_step")


def ranks(weights: Tensor, image: Tensor) -> Tensor:
    """[rows, keys]: 0 for the image token with the most attention over all heads, and so on. Other keys come last."""
    attention = weights.mean(1).masked_fill(~image, -1)
    return attention.argsort(descending=True, stable=True).argsort()


def check_hiding(layer: int, shape: Shape) -> None:
    if shape.recurrent:
        raise InputError("image tokens cannot be hidden from this model's recurrent layers, which have no keys")
    if layer >= shape.layers:
        raise InputError(f"layer {layer} is beyond this model, whose layers are 0 to {shape.layers - 1}")
