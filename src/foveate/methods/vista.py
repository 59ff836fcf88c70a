"""VISTA (Li et al., 2025): turn each MLP's output toward what the image adds, and mix in late layers' logits."""

from __future__ import annotations

from dataclasses import dataclass
from typing import TYPE_CHECKING

from foveate import (
    ActsFrom,
    Edit,
    Layers,
    Pass,
    Plan,
    Prediction,
    Shape,
    WindowSteering,
    as_window,
    check,
    check_flags,
    check_number,
)
from foveate.methods.turning import turned, unit

if TYPE_CHECKING:
    from torch import Tensor

    from foveate import Tokens


@dataclass(frozen=True)
class Vista(WindowSteering):
    mix_layers: Layers
    strength: float = 0.17
    mix: float = 0.3  # the share of the logits that comes from `mix_layers`
    normed: bool = False  # apply the final norm to those layers' states, which the released code does not
    shifted: bool = False  # a defect of the released code, which adds 1 to the first number of layer 0's direction

    def unused_hooks(self) -> list[str]:
        return [hook for hook, share in (("mlp_output", self.strength), ("rescore_from", self.mix)) if not share]

    def acts_from(self) -> ActsFrom:
        return "prompt"

    def prepared_for(self, request: Pass) -> Plan[Edit]:
        if not self.strength:
            return self
        exits = range(1, self.layers[1] + 2)
        seeing, blind = yield [request.plain(max_new_tokens=1, states=exits, blind=blind) for blind in (False, True)]
        directions = seeing.states[0] - blind.states[0]  # [layer, hidden]
        directions[0, 0] += self.shifted
        return self.with_memo(directions=unit(directions))

    def mlp_output(self, output: Tensor, inputs: Tensor, tokens: Tokens, layer: int) -> Tensor:
        return turned(output, tokens.memo["directions"][tokens.row, layer], self.strength, more_if_opposed=True)

    def early_exits(self) -> range:
        return range(self.mix_layers[0] + 1, self.mix_layers[1] + 2)

    def rescore_from(self, prediction: Prediction) -> Tensor:
        states, decoder = prediction.states, prediction.decoder
        share = self.mix / states.shape[1]
        if self.mix_layers[1] + 1 == len(decoder.layers):  # the last layer's term is the logits themselves
            states = states[:, :-1]
        summed = (decoder.normed(states) if self.normed else states).float().sum(1)  # so the linear head runs once
        return decoder.logits(share * summed, normed=False) + (1 - share * states.shape[1]) * prediction.logits

    def check(self, shape: Shape) -> None:
        super().check(shape)
        last = shape.layers - 1
        check(
            self.mix_layers[1] <= last, "mix_layers", list(self.mix_layers), f"within this model's layers 0 to {last}"
        )

    def __post_init__(self) -> None:
        super().__post_init__()
        object.__setattr__(self, "mix_layers", as_window(self.mix_layers, "mix_layers"))
        check_number("strength", self.strength)
        check_number("mix", self.mix, 0, 1)
        check_flags(self, "normed", "shifted")
