"""Attention of a step's early tokens: those from the start of a prompt, whose scores no edit sees."""

from itertools import pairwise

import numpy as np
import torch
from torch import Tensor
from torch.nn.functional import scaled_dot_product_attention

from foveate.engine.kernels import OnDevices, Segments
from foveate.engine.kv import KvPool, write
from foveate.engine.packing import Packing


class EarlyAttention:
    """Causal attention among the early tokens that each row has left."""

    def __init__(self, pool: KvPool, packing: Packing) -> None:
        rows, places = packing.row[packing.queries :], packing.place[packing.queries :]
        present, counts = np.unique(rows, return_counts=True)
        self._segments = Segments(counts.tolist(), counts.tolist(), causal=True)
        self._edges = np.cumulative_sum(counts, include_initial=True).tolist()
        self._tokens = OnDevices(rows, places)
        # A row's tokens lie side by side in the pool, so that deleting some leaves whole pages empty.
        located = [
            np.array(pool.locate(packing.rows[row].sequence, 0))[:, :count]
            for row, count in zip(present.tolist(), counts.tolist(), strict=True)
        ]
        self._in_pool = OnDevices(*np.hstack(located))

    def append(self, kv: Tensor, key: Tensor, value: Tensor) -> None:
        slots, offsets = self._in_pool.on(kv.device)
        write(kv, slots, offsets, key, value)

    def attend(self, query: Tensor, key: Tensor, value: Tensor, scale: float, hidden: Tensor | None) -> Tensor:
        """`hidden` is bool [rows, keys]: the keys that no token sees, not even their own."""
        if hidden is None:
            return self._segments.attend(query, key, value, scale).output
        is_visible = ~hidden.to(query.device)[self._tokens.on(query.device)]
        heads_per_key = query.shape[1] // key.shape[1]
        key, value = (states.repeat_interleave(heads_per_key, dim=1) for states in (key, value))
        outputs = []
        for start, stop in pairwise(self._edges):  # no packed kernel takes a mask
            mask = is_visible[start:stop].expand(stop - start, -1).tril()
            q, k, v = (states[None, start:stop].transpose(1, 2) for states in (query, key, value))
            outputs.append(scaled_dot_product_attention(q, k, v, mask, scale=scale)[0].transpose(0, 1))
        return torch.cat(outputs)
