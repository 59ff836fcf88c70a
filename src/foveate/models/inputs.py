"""What a model is given: prepared images, their features, and prompts."""

from dataclasses import dataclass

import numpy as np
from numpy.typing import NDArray
from torch import Tensor

from foveate.records import Window


@dataclass(frozen=True, eq=False)
class View:
    """An image as the vision tower takes it."""

    key: str  # equal for equal pixels
    pixels: Tensor
    grid: tuple[int, int]  # rows and columns of the attention map
    window: Window

    @property
    def tokens(self) -> int:
        return self.grid[0] * self.grid[1]

    def as_map(self, weights: NDArray) -> NDArray:
        """[..., rows, columns] from a weight on each of the image's tokens, [..., tokens]."""
        return weights.reshape(*weights.shape[:-1], *self.grid)


@dataclass(frozen=True, eq=False)
class Features:
    """What the vision tower makes of a view. Each tensor is [image token, hidden]."""

    embeddings: Tensor
    additions: tuple[Tensor, ...] = ()  # the i-th is added to the image's tokens after decoder layer i


@dataclass(frozen=True, eq=False)
class Prompt:
    ids: NDArray[np.int64]  # [tokens]
    positions: NDArray[np.int64]  # [tokens], or [3, tokens] for multimodal RoPE
    views: tuple[View, ...] = ()
    places: tuple[NDArray[np.int64], ...] = ()  # for each view, the indices of its tokens

    @property
    def is_image(self) -> NDArray[np.bool_]:
        """[tokens]: what steering counts as image."""
        mask = np.zeros(len(self.ids), dtype=bool)
        for places in self.places:
            mask[places] = True
        return mask

    @property
    def prefix_length(self) -> int:
        """Prompts on one image share all up to that image's end. The last token is never shared: edits act on it."""
        if not self.views:
            return 0
        return min(int(self.places[0][-1]) + 1, len(self.ids) - 1)
