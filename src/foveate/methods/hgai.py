"""HGAI (Jiang et al., 2025): z += α · (mean over heads of |z|) on the image tokens."""

from __future__ import annotations

from dataclasses import dataclass
from typing import TYPE_CHECKING

from foveate.engine.edits import Keys
from foveate.methods.base import AttentionSteering

if TYPE_CHECKING:
    from torch import Tensor


@dataclass(frozen=True)
class Hgai(AttentionSteering):
    def attend(self, scores: Tensor, keys: Keys, layer: int) -> Tensor:
        raised = scores.add(scores.abs().mean(1, keepdim=True), alpha=self.alpha)
        return raised.where(keys.image, scores).softmax(-1)
