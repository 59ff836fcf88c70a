"""The library kernels that differ between devices. The rest of the engine is the same everywhere.

Meta tensors take a GPU's kernels, so that any machine can test and count them.
"""

from collections import defaultdict
from collections.abc import Sequence
from typing import NamedTuple

import numpy as np
import torch
from numpy.typing import NDArray
from torch import Tensor

from foveate.models.runtime.language import to_device

MASK_ALIGNMENT = 8  # the memory-efficient kernel needs masks whose length is a multiple of this


class OnDevices:
    """Host arrays that are copied once to each device that asks for them."""

    def __init__(self, *arrays: NDArray) -> None:
        self._arrays = arrays
        self._copies: dict[torch.device, tuple[Tensor, ...]] = {}

    def on(self, device: torch.device) -> tuple[Tensor, ...]:
        if device not in self._copies:
            self._copies[device] = tuple(to_device(array, device) for array in self._arrays)
        return self._copies[device]


def product_in_float32(left: Tensor, right: Tensor, out: Tensor) -> None:
    """A batched product with a float32 result, since Qwen's attention scores overflow float16."""
    if left.dtype == torch.float32:
        torch.bmm(left, right, out=out)
    elif left.is_cpu:
        torch.bmm(left.float(), right.float(), out=out)
    else:
        torch.bmm(left, right, torch.float32, out=out)


def in_words(tensor: Tensor) -> Tensor:
    """The same bytes in elements of 16, if they fit. Indexing costs as much for each element, whatever its size."""
    if tensor.shape[-1] * tensor.element_size() % 16:
        return tensor
    return tensor.view(torch.complex128)


class RowGather:
    """`tensor[rows]`, again and again, for many short rows. On a GPU `index_select` spends a thread block on each."""

    def __init__(self, rows: Tensor) -> None:
        self._rows = rows
        self._indices: dict[int, tuple[Tensor, Tensor]] = {}  # by the number of words in a row

    def __call__(self, tensor: Tensor) -> Tensor:
        if tensor.is_cpu:
            return tensor.index_select(0, self._rows)
        return self.word_by_word(tensor)

    def word_by_word(self, tensor: Tensor) -> Tensor:
        words = in_words(tensor)
        width = words.shape[1]
        if width not in self._indices:
            self._indices[width] = (self._rows[:, None], torch.arange(width, device=tensor.device))
        return words[self._indices[width]].view(tensor.dtype)


class Attended(NamedTuple):
    output: Tensor  # [tokens, heads, dim]
    log_sum_exp: Tensor  # [tokens, heads]: of the scores, by which two partial results can be joined


def join(first: Attended, second: Attended) -> Tensor:
    """Attention over the keys of both. The shares stay in float32: beside an attention sink one lies very near 1."""
    shares = torch.stack([first.log_sum_exp, second.log_sum_exp]).softmax(0)[..., None]
    return torch.addcmul(first.output * shares[0], second.output, shares[1], out=torch.empty_like(first.output))


class Segments:
    """Packed queries and keys, in which the i-th segment of queries attends to the i-th segment of keys."""

    def __init__(self, query_lengths: Sequence[int], key_lengths: Sequence[int], causal: bool) -> None:
        self._causal = causal  # only with as many keys as queries
        self._query_lengths = np.array(query_lengths)
        self._key_lengths = np.array(key_lengths)
        self._query_edges = np.cumulative_sum(self._query_lengths, include_initial=True, dtype=np.int32)
        self._key_edges = np.cumulative_sum(self._key_lengths, include_initial=True, dtype=np.int32)
        self._edges = OnDevices(self._query_edges, self._key_edges)
        self._padded: list[OnDevices] = []

    def attend(self, query: Tensor, key: Tensor, value: Tensor, scale: float) -> Attended:
        """`query` is [tokens, heads, dim]. `key` and `value` are [tokens, kv heads, dim]."""
        if _has_flash_attention(query):
            return self._attend_packed(query, key, value, scale)
        return self._attend_padded(query, key, value, scale)

    def _attend_packed(self, query: Tensor, key: Tensor, value: Tensor, scale: float) -> Attended:
        edges = self._edges.on(query.device)
        longest = int(self._query_lengths.max()), int(self._key_lengths.max())
        output, log_sum_exp, *_ = torch.ops.aten._flash_attention_forward(
            query, key, value, *edges, *longest, 0.0, self._causal, False, scale=scale
        )
        return Attended(output, log_sum_exp.T)

    def _attend_padded(self, query: Tensor, key: Tensor, value: Tensor, scale: float) -> Attended:
        self._padded = self._padded or [self._pad(members) for members in self._of_similar_length()]
        output = torch.empty_like(query)
        log_sum_exp = query.new_empty(query.shape[:2], dtype=torch.float32)
        for batch in self._padded:
            queries, keys, bias, segment, offset, token = batch.on(query.device)
            states = (query[queries].transpose(1, 2), key[keys].transpose(1, 2), value[keys].transpose(1, 2))
            mask = None if self._causal else bias.to(query.dtype)[:, None, None]
            padded_output, padded_log_sum_exp = _batched_attention(*states, mask, scale)
            output[token] = padded_output[segment, :, offset]
            log_sum_exp[token] = padded_log_sum_exp[segment, :, offset]
        return Attended(output, log_sum_exp)

    def _of_similar_length(self) -> list[list[int]]:
        """Segments are padded together only if the longest has at most four times the queries of the shortest."""
        by_size = defaultdict(list)
        for segment, length in enumerate(self._query_lengths.tolist()):
            by_size[max(length, 16).bit_length() // 2].append(segment)
        return list(by_size.values())

    def _pad(self, members: list[int]) -> OnDevices:
        query_lengths = self._query_lengths[members, None]
        key_lengths = self._key_lengths[members, None]
        query_offsets = np.arange(query_lengths.max())
        key_offsets = query_offsets
        if not self._causal:
            key_offsets = np.arange(MASK_ALIGNMENT * -(-key_lengths.max() // MASK_ALIGNMENT))
        # Padding repeats a segment's last token.
        queries = self._query_edges[members, None] + np.minimum(query_offsets, query_lengths - 1)
        keys = self._key_edges[members, None] + np.minimum(key_offsets, key_lengths - 1)
        bias = np.where(key_offsets < key_lengths, np.float32(0), np.float32(-np.inf))
        segment, offset = np.nonzero(query_offsets < query_lengths)
        return OnDevices(queries, keys, bias, segment, offset, queries[segment, offset])


def _has_flash_attention(query: Tensor) -> bool:
    head_dim = query.shape[-1]
    if query.is_cpu or query.dtype == torch.float32 or head_dim % 8 or head_dim > 256:
        return False
    return query.is_meta or torch.cuda.get_device_capability(query.device) >= (8, 0)


def _batched_attention(
    query: Tensor, key: Tensor, value: Tensor, mask: Tensor | None, scale: float
) -> tuple[Tensor, Tensor]:
    """The kernels behind `scaled_dot_product_attention`, which itself drops the log-sum-exp. Causal without a mask."""
    causal = mask is None
    if query.is_cpu:
        kernel = torch.ops.aten._scaled_dot_product_flash_attention_for_cpu
        return kernel(query, key, value, is_causal=causal, attn_mask=mask, scale=scale)
    heads_per_key = query.shape[1] // key.shape[1]
    key = key.repeat_interleave(heads_per_key, dim=1)
    value = value.repeat_interleave(heads_per_key, dim=1)
    if mask is not None:
        mask = mask.expand(*query.shape[:3], -1)
    kernel = torch.ops.aten._scaled_dot_product_efficient_attention
    return kernel(query, key, value, mask, True, is_causal=causal, scale=scale)[:2]
