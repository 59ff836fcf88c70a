"""IAT (from the AdaIAT paper): z += α|z| on the generated text."""

from __future__ import annotations

from dataclasses import dataclass
from typing import TYPE_CHECKING

from foveate.engine.edits import Keys
from foveate.methods.base import AttentionSteering

if TYPE_CHECKING:
    from torch import Tensor


@dataclass(frozen=True)
class Iat(AttentionSteering):
    idle = "no token of the answer was steered: IAT acts from the second on"

    def attend(self, scores: Tensor, keys: Keys, layer: int) -> Tensor:
        raised = scores.add(scores.abs(), alpha=self.alpha)
        return raised.where(keys.generated, scores).softmax(-1)
