"""VAR (Kang et al., 2025): in heads that look at the image, move attention from sink tokens to the rest of it."""

from __future__ import annotations

from dataclasses import dataclass
from typing import TYPE_CHECKING

from foveate import ActsFrom, InputError, Keys, Shape, WindowSteering, check, check_depth, check_number

if TYPE_CHECKING:
    from torch import Tensor


@dataclass(frozen=True)
class Var(WindowSteering):
    dims: tuple[int, ...] | None = None  # where a sink's hidden state is massive; None is anywhere
    tau: float = 20.0  # how massive, as a multiple of the state's root mean square
    min_mass: float = 0.2  # a head is edited if it gives the image this much attention
    max_share: float = 0.5  # and at most this share of that to sinks
    keep: float = 0.4  # the share of its attention that a sink keeps

    idle = "no head looked at the image in a layer where one of its tokens was a sink"

    def acts_from(self) -> ActsFrom:
        return "question"

    def mark_keys(self, state: Tensor, layer: int) -> Tensor:
        if self.dims and max(self.dims) >= state.shape[-1]:
            raise InputError(f"dims {list(self.dims)} are beyond this model's hidden size of {state.shape[-1]}")
        state = state.float()
        largest = (state[:, list(self.dims)] if self.dims else state).abs().amax(-1)
        return largest / (state.square().mean(-1) + 1e-6).sqrt() > self.tau

    def attend(self, scores: Tensor, keys: Keys, layer: int) -> Tensor:
        assert keys.marks is not None
        weights = scores.softmax(-1)
        sinks, image = keys.marks, keys.image.float()
        image_sinks = image * sinks
        on_image, on_image_sinks, on_sinks = (weights @ mask.mT for mask in (image, image_sinks, sinks))
        is_edited = self.edits_head(on_image, on_image_sinks, image) & image_sinks.any(-1, keepdim=True)
        loss = (1 - self.keep) * is_edited
        gain = loss * on_sinks / (on_image - on_image_sinks).clamp(min=1e-12)
        return weights * (1 - loss * sinks + gain * (image - image_sinks))

    def edits_head(self, on_image: Tensor, on_image_sinks: Tensor, image: Tensor) -> Tensor:
        share = on_image_sinks / (on_image + 1e-6 * image.sum(-1, keepdim=True))
        return (on_image >= self.min_mass) & (share <= self.max_share)

    def check(self, shape: Shape) -> None:
        check_depth(self.layers, shape)

    def __post_init__(self) -> None:
        super().__post_init__()
        if self.dims is not None:
            check(isinstance(self.dims, list | tuple) and len(self.dims) > 0, "dims", self.dims, "a list, or null")
            object.__setattr__(self, "dims", tuple(self.dims))
        for dim in self.dims or ():
            check_number("dims", dim, 0, whole=True)
        check_number("tau", self.tau, 0)
        for name in ("min_mass", "max_share", "keep"):
            check_number(name, getattr(self, name), 0, 1)
