"""Where keys are stored in the layers after a deletion: a prompt's early tokens that are left have moved together."""

from typing import NamedTuple

import numpy as np
import torch
from numpy.typing import NDArray
from torch import Tensor

from foveate.models.runtime.language import to_device


class Thinned(NamedTuple):
    """Hooks still get the keys in the order of the tokens. Both tensors are [queries, 1, keys]."""

    places: Tensor  # where each token's key is stored; a deleted one points at a neighbour
    is_vacant: Tensor  # by stored place: whether no visible key lies there

    @classmethod
    def of(cls, deleted: Tensor, early: NDArray[np.int64], rows: NDArray[np.int64], hidden: Tensor) -> "Thinned":
        """From the deleted keys [rows, keys], each row's number of early tokens, and each query's row and mask."""
        keys = torch.arange(deleted.shape[1], device=deleted.device)
        moves = deleted.cumsum(-1) * (keys < to_device(early[:, None], deleted.device))
        places = (keys - moves).clamp(min=0)[to_device(rows, deleted.device), None]
        return cls(places, torch.zeros_like(places).scatter_add_(-1, places, (~hidden).long()) == 0)

    def in_order(self, scores: Tensor) -> Tensor:
        return scores.gather(-1, self.places.to(scores.device).expand_as(scores))

    def as_stored(self, weights: Tensor, queries: slice | Tensor = slice(None)) -> Tensor:
        places = self.places.to(weights.device)[queries].expand_as(weights)
        return torch.zeros_like(weights).scatter_add_(-1, places, weights)
