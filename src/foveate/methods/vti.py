"""VTI (Liu et al., 2025): turn every MLP's output, in the tower and in the decoder, toward calibrated directions."""

from __future__ import annotations

from dataclasses import dataclass
from functools import cached_property
from typing import TYPE_CHECKING, Any

from foveate import ActsFrom, InputError, Shape, Steering, check, check_number
from foveate.methods.turning import turned
from foveate.methods.vti_directions import Directions, check_fixed_patches

if TYPE_CHECKING:
    from torch import Tensor

    from foveate import Tokens

UNIT = 0.1  # of the released code's strengths


@dataclass(frozen=True)
class Vti(Steering):
    directions: str  # a file, which `foveate calibrate method=vti` makes
    vision_strength: float = 0.9
    text_strength: float = 0.9

    def unused_hooks(self) -> list[str]:
        strengths = {"tower_mlp_output": self.vision_strength, "mlp_output": self.text_strength}
        return [hook for hook, strength in strengths.items() if not strength]

    def acts_from(self) -> ActsFrom:
        return "prompt"

    def shares_prefix(self) -> bool:
        return True

    def acts_on(self, layer: int) -> bool:
        return True

    def tower_mlp_output(self, output: Tensor, layer: int) -> Tensor:
        return turned(output, self.found.toward("vision", layer, output), UNIT * self.vision_strength)

    def mlp_output(self, output: Tensor, inputs: Tensor, tokens: Tokens, layer: int) -> Tensor:
        return turned(output, self.found.toward("text", layer, output), UNIT * self.text_strength)

    @cached_property
    def found(self) -> Directions:
        return Directions.read(self.directions)

    def check(self, shape: Shape) -> None:
        if self.vision_strength:
            check_fixed_patches(shape)
        self.found.check(shape)
        if self.vision_strength and "vision" not in self.found.arrays:
            raise InputError(f"{self.directions} has no directions for the tower: set method.vision_strength=0")

    def identity(self, settings: dict[str, Any]) -> dict[str, Any]:
        return settings | {"directions": self.found.digest}

    def __post_init__(self) -> None:
        check(isinstance(self.directions, str), "directions", self.directions, "a file that `foveate calibrate` made")
        check_number("vision_strength", self.vision_strength)
        check_number("text_strength", self.text_strength)
