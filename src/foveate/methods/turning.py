"""Turning an MLP's output toward a direction, as VISTA and VTI do."""

from __future__ import annotations

from typing import TYPE_CHECKING

import numpy as np
from numpy.typing import NDArray

if TYPE_CHECKING:
    from torch import Tensor

SHORTEST = 1e-12  # a shorter vector is divided by this, not by its length


def unit(directions: NDArray) -> NDArray[np.float32]:
    return (directions / np.linalg.norm(directions, axis=-1, keepdims=True).clip(min=SHORTEST)).astype(np.float32)


def turned(vectors: Tensor, direction: Tensor, strength: float, more_if_opposed: bool = False) -> Tensor:
    """Each unit vector plus `strength` times the unit `direction`, at its old length. The sums are in float32."""
    vectors = vectors.float()
    length = vectors.norm(dim=-1, keepdim=True)
    step = length
    if more_if_opposed:  # by 1 + max(0, -cosine)
        step = length - (vectors * direction).sum(-1, keepdim=True).clamp(max=0)
    moved = vectors.addcmul(step, direction, value=strength)
    return moved * (length / moved.norm(dim=-1, keepdim=True).clamp(min=SHORTEST))
