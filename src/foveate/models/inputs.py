"""What a model is given: prepared images, their features, and prompts."""

from collections.abc import Hashable
from dataclasses import dataclass

import numpy as np
from numpy.typing import NDArray
from torch import Tensor

from foveate.models.tiling import Tiling, TokenGrid, row_by_row
from foveate.records import Window


@dataclass(frozen=True, eq=False)
class View:
    """An image as the vision tower takes it."""

    key: Hashable  # equal for equal pixels and equal edits of the tower
    pixels: Tensor
    grid: tuple[int, int]  # rows and columns of the attention map
    window: Window  # where that map lies on the image
    size: tuple[int, int]  # width and height of the image that the processor was given
    tiling: Tiling | None = None  # None if there is one token for each cell of the map, row by row

    @property
    def tokens(self) -> int:
        return self.tiling.tokens if self.tiling else self.grid[0] * self.grid[1]

    @property
    def boxes(self) -> NDArray[np.float64]:
        """[tokens, 4]: each token's left, top, right and bottom in the image's pixels. NaN for a separator."""
        tiling = self.tiling or Tiling(self.tokens, (TokenGrid(row_by_row(*self.grid)),))
        left, top, right, bottom = self.window
        return tiling.boxes * ([right - left, bottom - top] * 2) + [left, top] * 2

    def as_map(self, weights: NDArray) -> NDArray:
        """[..., rows, columns] from a weight on each of the image's tokens, [..., tokens]."""
        if self.tiling:
            return self.tiling.as_map(weights, self.grid)
        return weights.reshape(*weights.shape[:-1], *self.grid)


@dataclass(frozen=True, eq=False)
class Features:
    """What the vision tower makes of a view. Each tensor is [image token, hidden]."""

    embeddings: Tensor
    additions: tuple[Tensor, ...] = ()  # the i-th is added to the image's tokens after decoder layer i
    kept: NDArray[np.int64] | None = None  # if an edit has merged tokens: which of the view's are left, sorted
    changed_by: frozenset[Hashable] = frozenset()  # the keys of the edits that have changed them


@dataclass(frozen=True, eq=False)
class Prompt:
    ids: NDArray[np.int64]  # [tokens]
    positions: NDArray[np.int64]  # [tokens], or [3, tokens] for multimodal RoPE
    views: tuple[View, ...] = ()  # in the order of their tokens
    places: tuple[NDArray[np.int64], ...] = ()  # for each view, the indices of its tokens
    watched: int = 0  # which view is the pass's first image, on which attention is watched

    @property
    def is_image(self) -> NDArray[np.bool_]:
        """[tokens]: what steering counts as image. Separators do not count."""
        mask = np.zeros(len(self.ids), dtype=bool)
        for view, places in zip(self.views, self.places, strict=True):
            mask[places] = np.isfinite(view.tiling.boxes[:, 0]) if view.tiling else True
        return mask

    @property
    def prefix_length(self) -> int:
        """Prompts on one image share all up to that image's end. The last token is never shared: edits act on it."""
        if not self.views:
            return 0
        return min(int(self.places[0][-1]) + 1, len(self.ids) - 1)
