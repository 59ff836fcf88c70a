"""What is kept of each generated token."""

from collections.abc import Mapping
from dataclasses import dataclass
from typing import NamedTuple

from numpy.typing import NDArray

# An edit at work on one of a generation's inputs: the index of that context, and of the edit among the context's.
Post = tuple[int, int]


class Watch(NamedTuple):
    """What is kept of the newest token at each step."""

    layers: tuple[int, ...] = ()  # whose attention is kept, sorted
    per_head: bool = False
    head_maps: bool = False
    peak_layer: int | None = None  # for a search: where to take the maximum over heads
    exits: tuple[int, ...] = ()  # whose hidden states are kept


@dataclass(eq=False, slots=True)
class Step:
    """One generated token, and what was asked to be seen of it."""

    token: int
    log_prob: float
    edited: bool = False  # whether every edit has changed something up to here
    acted: frozenset[Post] = frozenset()  # which have
    attention: NDArray | None = None  # [layer, image token]
    heads: NDArray | None = None  # [layer, head, 2]
    head_maps: NDArray | None = None  # [layer, head, image token]
    tracked: NDArray | None = None  # [2, token]: logits and log-probabilities
    peak_attention: NDArray | None = None  # [key]
    states: NDArray | None = None  # [exit, hidden]
    notes: tuple[Mapping, ...] = ()  # of each sequence after this step, for a search that may come back to it
