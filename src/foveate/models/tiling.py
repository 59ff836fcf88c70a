"""Where the tokens of a tiled image lie, and the two rules that turn their weights into one map.

1. A token's weight is spread evenly over the pixels that it covers. A cell of the map therefore holds the weight of
   its tile token plus its share, by area, of the thumbnail's.
2. A separator covers no pixels. It is in no map, and steering does not count it as image.
"""

from dataclasses import dataclass
from functools import cached_property

import numpy as np
from numpy.typing import NDArray

from foveate.records import Window

WHOLE: Window = (0, 0, 1, 1)


@dataclass(frozen=True, eq=False)
class TokenGrid:
    """Tokens that cover one rectangle: all tiles stitched together, or the thumbnail."""

    indices: NDArray[np.int64]  # [rows, columns], counted from the image's first token
    extent: Window = WHOLE  # in fractions of the image; it may reach onto padding

    def edges(self) -> tuple[NDArray, NDArray]:
        """The y of the edges between rows and the x of those between columns, in fractions of the image."""
        left, top, right, bottom = self.extent
        rows, columns = self.indices.shape
        return np.linspace(top, bottom, rows + 1), np.linspace(left, right, columns + 1)

    def spread(self, weights: NDArray, grid: tuple[int, int]) -> NDArray:
        """[..., rows, columns] from the weights of all the image's tokens, [..., tokens]."""
        ys, xs = self.edges()
        return _shares(ys, grid[0]) @ weights[..., self.indices] @ _shares(xs, grid[1]).T


@dataclass(frozen=True, eq=False)
class Tiling:
    """The tokens of an image that is not one plain grid. Those in none of the `grids` are separators."""

    tokens: int
    grids: tuple[TokenGrid, ...]

    @cached_property
    def boxes(self) -> NDArray[np.float64]:
        """[tokens, 4]: left, top, right and bottom in fractions of the image. NaN for a separator."""
        boxes = np.full((self.tokens, 4), np.nan)
        for grid in self.grids:
            ys, xs = grid.edges()
            corners = np.broadcast_arrays(xs[:-1], ys[:-1, None], xs[1:], ys[1:, None])
            boxes[grid.indices] = np.stack(corners, axis=-1)
        return boxes

    def as_map(self, weights: NDArray, grid: tuple[int, int]) -> NDArray:
        maps = [tokens.spread(weights, grid) for tokens in self.grids]
        return np.sum(maps, axis=0).astype(weights.dtype)


def row_by_row(rows: int, columns: int, first: int = 0) -> NDArray[np.int64]:
    return first + np.arange(rows * columns).reshape(rows, columns)


def tiles_then_thumbnail(grid: tuple[int, int], side: int) -> Tiling | None:
    """Tiles of `side` by `side` tokens, one whole tile after another. A single tile has no thumbnail."""
    rows, columns = grid
    if grid == (side, side):
        return None
    by_tile = np.arange(rows * columns).reshape(rows // side, columns // side, side, side)
    stitched = by_tile.swapaxes(1, 2).reshape(rows, columns)
    thumbnail = row_by_row(side, side, first=stitched.size)
    return Tiling(stitched.size + thumbnail.size, (TokenGrid(stitched), TokenGrid(thumbnail)))


def _shares(token_edges: NDArray, cells: int) -> NDArray:
    """[cell, token], along one axis: how much of the token's part of the image lies in the cell."""
    cell_edges = np.linspace(0, 1, cells + 1)
    starts = np.maximum.outer(cell_edges[:-1], token_edges[:-1])
    ends = np.minimum.outer(cell_edges[1:], token_edges[1:])
    overlap = (ends - starts).clip(min=0)
    return overlap / overlap.sum(0)
