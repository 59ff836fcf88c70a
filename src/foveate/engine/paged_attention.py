"""Attention of one new token a row, in two halves, so that a method can edit the scores between them.

Keys and values never leave their pages. Each page is multiplied once with the queries of all the rows that hold it,
and only the small results are rearranged. An *item* is one head of one row on one page: 64 scores, or their output.
"""

from collections.abc import Mapping, Sequence
from itertools import chain
from typing import NamedTuple

import numpy as np
import torch
from torch import Tensor
from torch.nn.functional import embedding_bag

from foveate.engine.kernels import RowGather, product_in_float32
from foveate.engine.kv import NOWHERE, PAGE_TOKENS, Indices, KvPool, KvSequence, write
from foveate.models.runtime.language import LanguageModel, to_device

# Pages are multiplied in blocks, each padded to the most readers that one of its pages has. These bounds keep a row's
# own pages from being padded to the width of a much-shared prefix.
READER_BOUNDS = (1, 8, 64)


class Block(NamedTuple):
    """Pages with a similar number of readers, which lie side by side in the pool."""

    slots: slice
    items: slice
    width: int  # items for each page and kv head
    layers: int  # how many of the first layers read them


class PageTable:
    """The host's plan of a step: which row reads which page. Making it arranges the pool."""

    def __init__(
        self,
        pool: KvPool,
        sequences: Sequence[KvSequence],
        language: LanguageModel,
        emptied: Mapping[int, int] | None = None,
    ) -> None:
        """`emptied` has the pages whose tokens were deleted, each with the first layer that lacks them."""
        self.language = language
        self.lengths = np.array([sequence.length for sequence in sequences])
        counts = np.array([len(sequence.pages) for sequence in sequences])
        held = np.arange(counts.max()) < counts[:, None]  # [row, column]
        pages = np.fromiter(chain.from_iterable(sequence.pages for sequence in sequences), np.int64, counts.sum())

        readers = np.bincount(pages)
        distinct = np.flatnonzero(readers)
        readers = readers[distinct]
        layers = np.full(len(distinct), len(language.layers))
        if emptied:
            layers[np.searchsorted(distinct, list(emptied))] = list(emptied.values())
        kinds = np.searchsorted(READER_BOUNDS, readers) + layers * (len(READER_BOUNDS) + 1)
        members = [kinds == kind for kind in np.unique(kinds)[::-1]]
        pool.arrange([distinct[member] for member in members])
        self.blocks = self._blocks([(readers[member], int(layers[member][0])) for member in members])

        # For each entry of the table: the item of its first head, and the step from one kv head to the next.
        slots = pool.slots_of(pages)
        first_items = _ranks(slots) * language.heads_per_key
        strides = np.zeros_like(slots)
        for block in self.blocks:
            inside = (block.slots.start <= slots) & (slots < block.slots.stop)
            strides[inside] = block.width
            items_before = (slots[inside] - block.slots.start) * language.kv_heads * block.width
            first_items[inside] += block.items.start + items_before
        self.items = self.blocks[-1].items.stop  # the items after these are padding: they score -inf and output zero
        self.first_items = _spread(first_items, held, fill=self.items)
        self.strides = _spread(strides, held, fill=0)
        self.last_columns = counts - 1
        self.last_slots = _spread(slots, held, fill=NOWHERE)[np.arange(len(counts)), self.last_columns]

    @property
    def keys(self) -> int:
        """The length of a padded row of scores."""
        return self.first_items.shape[1] * PAGE_TOKENS

    def _blocks(self, readers_and_layers: list[tuple[Indices, int]]) -> list[Block]:
        blocks = []
        slot = item = 0
        for readers, layers in readers_and_layers:
            width = int(readers.max()) * self.language.heads_per_key
            items = len(readers) * self.language.kv_heads * width
            blocks.append(Block(slice(slot, slot + len(readers)), slice(item, item + items), width, layers))
            slot += len(readers)
            item += items
        return blocks


class PagedAttention:
    """A page table as indices and buffers on one device, which all layers on that device use in turn."""

    def __init__(self, table: PageTable, device: torch.device) -> None:
        language = table.language
        self._blocks = table.blocks
        rows, columns = table.first_items.shape
        self._shape = (rows, language.heads, -1)
        self._slots = to_device(table.last_slots, device)
        self._offsets = to_device((table.lengths - 1) % PAGE_TOKENS, device)

        heads = torch.arange(language.heads, device=device)[:, None]
        kv_heads = heads // language.heads_per_key
        first_items = to_device(table.first_items, device)[:, None]
        strides = to_device(table.strides, device)[:, None]
        items = first_items + kv_heads * strides + heads % language.heads_per_key  # [row, head, column]
        self._items_by_row = RowGather(items.flatten())
        self._items_of_head = items.flatten(0, 1)

        padded_items = table.items + language.heads_per_key
        entries = items.new_zeros(padded_items)  # an item that no row reads is computed from entry 0, and ignored
        entries[items.flatten()] = torch.arange(items.numel(), device=device)
        self._weights_by_item = RowGather(entries[: table.items])
        self._queries_by_item = RowGather(entries[: table.items] // columns)

        last_columns = to_device(table.last_columns, device)
        self._last_items = items[torch.arange(rows, device=device), :, last_columns].flatten()
        unused = torch.arange(PAGE_TOKENS, device=device) > self._offsets[:, None]
        self._last_page_bias = torch.where(unused, -torch.inf, 0.0).repeat_interleave(language.heads, dim=0)

        self._scores = torch.empty(padded_items, PAGE_TOKENS, device=device)
        self._scores[table.items :] = -torch.inf
        self._outputs = torch.empty(padded_items, language.head_dim, dtype=language.dtype, device=device)
        self._outputs[table.items :] = 0

    def enter(self, layer: int) -> None:
        """From here on, skip the pages that hold nothing in this layer. Their scores are stale, and must be masked."""
        if layer >= self._blocks[-1].layers:
            for block in self._blocks:
                if layer >= block.layers:
                    self._outputs[block.items] = 0
            self._blocks = [block for block in self._blocks if layer < block.layers]

    def append(self, kv: Tensor, key: Tensor, value: Tensor) -> None:
        write(kv, self._slots, self._offsets, key, value)

    def scores(self, kv: Tensor, query: Tensor, scale: float) -> Tensor:
        """Float32 [rows, heads, keys] from [rows, heads, dim]. Keys are in the order of the tokens, then padding."""
        queries = self._queries_by_item(query.flatten(0, 1))
        for block in self._blocks:
            keys = kv[0, block.slots].flatten(0, 1)
            product_in_float32(_part(queries, block), keys.mT, out=_part(self._scores, block))
        self._scores.mul_(scale)  # not the queries, which would be rounded to 16 bits a second time
        self._scores.index_add_(0, self._last_items, self._last_page_bias)
        return self._items_by_row(self._scores).view(self._shape)

    def output(self, kv: Tensor, weights: Tensor) -> Tensor:
        """[rows, heads, dim] from weights [rows, heads, keys] in the values' type."""
        weights = self._weights_by_item(weights.view(-1, PAGE_TOKENS))
        for block in self._blocks:
            values = kv[1, block.slots].flatten(0, 1)
            torch.bmm(_part(weights, block), values, out=_part(self._outputs, block))
        return embedding_bag(self._items_of_head, self._outputs, mode="sum").view(self._shape)


def _part(items: Tensor, block: Block) -> Tensor:
    """[page and kv head, width, ...]"""
    return items[block.items].view(-1, block.width, items.shape[-1])


def _ranks(values: Indices) -> Indices:
    """For each value, how many equal ones come before it."""
    order = np.argsort(values, kind="stable")
    ordered = values[order]
    ranks = np.empty_like(values)
    ranks[order] = np.arange(len(values)) - np.searchsorted(ordered, ordered)
    return ranks


def _spread(values: Indices, held: np.ndarray, fill: int) -> Indices:
    table = np.full(held.shape, fill)
    table[held] = values
    return table
