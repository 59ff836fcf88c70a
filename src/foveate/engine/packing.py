"""The tokens of one step. Usually each row has one, but a row's first step reads all that prefill has left to it.

*Queries* come first, row after row: the tokens whose attention scores are explicit, of which a row's newest is one.
*Early* tokens follow: those from a prompt's start, which only an edit of the whole prompt brings into a step.
"""

from collections.abc import Sequence
from typing import NamedTuple

import numpy as np
import torch
from numpy.typing import NDArray
from torch import Tensor

from foveate.engine.contexts import Context
from foveate.engine.edits import ActsFrom
from foveate.engine.generations import Branch
from foveate.engine.kernels import OnDevices
from foveate.engine.kv import PAGE_TOKENS, Indices, KvPool, KvSequence, pages_for
from foveate.engine.tokens import Layout
from foveate.models.runtime.language import PlacedFeatures


class Row(NamedTuple):
    """One sequence in the batch: a branch in its own context, or in a companion's."""

    branch: Branch
    context: Context
    sequence: KvSequence


def rows_of(branches: Sequence[Branch], index: int) -> list[Row]:
    """Each branch in its context of this index."""
    return [Row(branch, branch.generation.contexts[index], branch.sequences[index]) for branch in branches]


class Selection:
    """Some places along a tensor's first axis. A range of them costs no copy."""

    def __init__(self, places: slice | Indices) -> None:
        self._places = places if isinstance(places, slice) else OnDevices(places)

    def on(self, device: torch.device) -> slice | Tensor:
        return self._places if isinstance(self._places, slice) else self._places.on(device)[0]


class Packing:
    def __init__(self, rows: Sequence[Row], pool: KvPool) -> None:
        """This makes room in the rows' sequences for their tokens."""
        self.rows = rows
        unread = [1 if branch.steps else context.length - context.start for branch, context, _ in rows]
        for row, tokens in zip(rows, unread, strict=True):
            pool.extend(row.sequence, tokens)
        self.unread = np.array(unread)
        lengths = np.array([row.sequence.length for row in rows])
        self.is_plain = bool((self.unread == 1).all())
        self.row = np.arange(len(rows))  # [tokens]
        self.place = lengths - 1  # [tokens]: in its sequence
        self.query_edges = np.arange(len(rows) + 1)
        if not self.is_plain:
            counts = [1 if row.branch.steps else row.context.length - row.context.first_query for row in rows]
            query_rows, query_places = _ranges(lengths - counts, lengths)
            early_rows, early_places = _ranges(lengths - self.unread, lengths - counts)
            self.row = np.concatenate([query_rows, early_rows])
            self.place = np.concatenate([query_places, early_places])
            self.query_edges = np.cumulative_sum(np.array(counts), include_initial=True)
        self.queries = int(self.query_edges[-1])

    def inputs(self) -> tuple[Indices, Indices, list[PlacedFeatures]]:
        """The ids, the positions and the image features."""
        ids = np.empty(len(self.row), dtype=np.int64)
        positions = np.empty((*self.rows[0].context.prompt.positions.shape[:-1], len(ids)), dtype=np.int64)
        has_begun = np.array([bool(row.branch.steps) for row in self.rows])
        begun = [row for row in self.rows if row.branch.steps]
        newest = self.query_edges[1:][has_begun] - 1
        ids[newest] = [row.branch.steps[-1].token for row in begun]
        positions[..., newest] = [row.context.position(len(row.branch.steps)) for row in begun]
        images = []
        for index in np.flatnonzero(~has_begun).tolist():
            context = self.rows[index].context
            own = self.in_order(slice(index, index + 1))
            ids[own] = context.prompt.ids[context.start :]
            positions[..., own] = context.prompt.positions[..., context.start :]
            images += [PlacedFeatures(own[places], features) for places, features in context.unread_features]
        return ids, positions, images

    def query_sequences(self) -> list[KvSequence]:
        """For each query, its sequence as far as it can see."""
        if self.is_plain:
            return [row.sequence for row in self.rows]
        pairs = zip(self.row[: self.queries].tolist(), (self.place[: self.queries] + 1).tolist(), strict=True)
        return [KvSequence(self.rows[row].sequence.pages[: pages_for(length)], length) for row, length in pairs]

    def emptied_pages(self) -> dict[int, int]:
        """The pages whose tokens a first step has deleted, each with the first layer that lacks them."""
        emptied: dict[int, int] = {}
        for branch, context, sequence in self.rows:
            if context.early_left and branch.steps:
                for layer, left in sorted(context.early_left.items(), reverse=True):
                    pages = sequence.pages[pages_for(left) : context.first_query // PAGE_TOKENS]
                    emptied |= dict.fromkeys(pages, layer + 1)
        return emptied

    def queries_of(self, rows: slice) -> slice:
        return slice(int(self.query_edges[rows.start]), int(self.query_edges[rows.stop]))

    def newest(self, rows: slice, first: int = 0) -> Selection:
        """The rows' newest tokens, counted from token `first`."""
        if self.is_plain:
            return Selection(slice(rows.start - first, rows.stop - first))
        return Selection(self.query_edges[rows.start + 1 : rows.stop + 1] - 1 - first)

    def in_order(self, rows: slice, acts_from: ActsFrom = "prompt") -> Indices:
        """The rows' tokens on which an edit acts, row after row and each row's by their place."""
        if self.is_plain:
            return np.arange(rows.start, rows.stop)
        tokens = np.flatnonzero((rows.start <= self.row) & (self.row < rows.stop))
        firsts = [
            row.sequence.length - 1 if row.branch.steps else row.context.first_place(acts_from)
            for row in self.rows[rows]
        ]
        tokens = tokens[self.place[tokens] >= np.array(firsts)[self.row[tokens] - rows.start]]
        return tokens[np.lexsort((self.place[tokens], self.row[tokens]))]

    def layout(self, rows: slice, tokens: Indices) -> Layout:
        row = self.row[tokens] - rows.start
        is_image = np.zeros(len(tokens), dtype=bool)
        for index, member in enumerate(self.rows[rows]):
            if not member.branch.steps:
                is_image[row == index] = member.context.is_image[self.place[tokens[row == index]]]
        return Layout(row, is_image, np.array([len(member.branch.steps) for member in self.rows[rows]]))

    def image_tokens(self) -> Indices:
        """How many each row has in this step."""
        everyone = slice(0, len(self.rows))
        layout = self.layout(everyone, self.in_order(everyone))
        return np.bincount(layout.row[layout.is_image], minlength=len(self.rows))

    def delete_early(self, is_deleted: NDArray[np.bool_]) -> Indices:
        """Drop the early tokens that are true in [rows, keys]. Returns which tokens are left."""
        is_kept = ~is_deleted[self.row, self.place]
        is_kept[: self.queries] = True
        self.row, self.place = self.row[is_kept], self.place[is_kept]
        return np.flatnonzero(is_kept)


def _ranges(starts: Indices, stops: Indices) -> tuple[Indices, Indices]:
    """For each number in the ranges, which range it is in, and the number."""
    counts = stops - starts
    ranges = np.repeat(np.arange(len(counts)), counts)
    return ranges, np.arange(counts.sum()) + (stops - counts.cumsum())[ranges]
