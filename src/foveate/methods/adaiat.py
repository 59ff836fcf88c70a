"""AdaIAT: when a layer attends too little to the generated text, raise that attention head by head."""

from __future__ import annotations

from dataclasses import dataclass
from functools import cached_property
from typing import TYPE_CHECKING, Any, Literal

import numpy as np

from foveate.engine.edits import Keys
from foveate.errors import InputError, check, is_number
from foveate.methods.adaiat_statistics import Statistics, fetch_statistics, missing_statistics, read_statistics
from foveate.methods.base import AttentionSteering
from foveate.models.checkpoint.description import Shape

if TYPE_CHECKING:
    from torch import Tensor


@dataclass(frozen=True)
class AdaIat(AttentionSteering):
    beta: float
    stats: str  # a file, or the name of published statistics
    gain: Literal["floored", "released", "paper"] = "floored"

    idle = "the gate never opened on a token of the answer"

    def attend(self, scores: Tensor, keys: Keys, layer: int) -> Tensor:
        weights = scores.softmax(-1)
        generated = keys.generated.float()
        mass = weights @ generated.mT  # [rows, heads, 1]
        # The sum over heads of the mean over generated tokens, against the threshold. False while there are none.
        gate = mass.sum(1, keepdim=True) < self.thresholds[layer] * generated.sum(-1, keepdim=True)
        boost = gate * self._boosts_like(scores)[layer]
        total = 1 + boost * mass
        on_text = (1 + boost) / total
        return weights * on_text.where(keys.generated, 1 / total)

    @cached_property
    def thresholds(self) -> list[float]:
        real, hallucinated = self.statistics.layer_real, self.statistics.layer_hallucinated
        return (hallucinated + self.beta * (real - hallucinated)).tolist()

    @cached_property
    def gains(self) -> np.ndarray:
        """[layer, head]: the factor on attention to the generated text."""
        ratio = self.statistics.ratio  # M
        if self.gain == "paper":
            return 1 + self.alpha * ratio
        gains = 1 + self.alpha * (ratio - 1)
        return gains.clip(min=0) if self.gain == "floored" else gains

    @cached_property
    def statistics(self) -> Statistics:
        return read_statistics(self.stats)

    def _boosts_like(self, scores: Tensor) -> Tensor:
        """[layer, head, 1]: gain - 1, copied to the device once."""
        on_device = vars(self).setdefault("_on_device", {})
        if scores.device not in on_device:
            on_device[scores.device] = scores.new_tensor(self.gains[..., None] - 1)
        return on_device[scores.device]

    def __post_init__(self) -> None:
        super().__post_init__()
        check(is_number(self.beta), "beta", self.beta, "a number")
        check(self.gain in ("floored", "released", "paper"), "gain", self.gain, "floored, released or paper")
        check(isinstance(self.stats, str), "stats", self.stats, "a file that `foveate calibrate` or the authors made")

    def check(self, shape: Shape) -> None:
        super().check(shape)
        self.statistics.check(shape, self.stats)
        steered = [layer for layer in shape.attention_layers if self.acts_on(layer)]
        if not np.isfinite(self.gains[steered]).all():
            raise InputError(f"the statistics in {self.stats} are not finite in layers {list(self.layers)}")

    def missing(self) -> list[str]:
        return missing_statistics(self.stats)

    def prepare(self) -> None:
        fetch_statistics(self.stats)

    def identity(self, settings: dict[str, Any]) -> dict[str, Any]:
        return settings | {"stats": self.statistics.digest}
