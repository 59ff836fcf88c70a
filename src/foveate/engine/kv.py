"""Keys and values, in pages. Sequences that begin alike hold the same pages, and copy one only to write into it."""

import math
from collections.abc import Sequence
from dataclasses import dataclass, field

import numpy as np
import torch
from numpy.typing import NDArray
from torch import Tensor

from foveate.engine.kernels import OnDevices, in_words
from foveate.engine.memos import Notes
from foveate.engine.recurrent import BLANK, StatePool
from foveate.errors import InputError
from foveate.models.runtime.language import LanguageModel

PAGE_TOKENS = 64
NOWHERE = -1
GROWTH = 4  # the factor by which the pool's tensors grow when they are full

Indices = NDArray[np.int64]


def pages_for(tokens: int) -> int:
    return -(-tokens // PAGE_TOKENS)


def page_bytes(language: LanguageModel) -> int:
    """Of one page in one layer."""
    return 2 * language.kv_heads * PAGE_TOKENS * language.head_dim * language.dtype.itemsize


@dataclass(eq=False)
class KvSequence:
    pages: list[int] = field(default_factory=list)
    length: int = 0  # in tokens
    state: int = BLANK  # its slot among the states of the recurrent layers
    notes: Notes = field(default_factory=dict)  # what edits keep of it


class KvPool:
    """Pages are known by number. Where one lies in the tensors, its slot, is decided by `arrange`.

    Forking, growing and cutting back are bookkeeping on the host. `arrange` then brings the device up to date.
    """

    def __init__(self, language: LanguageModel, limit: int) -> None:
        self.limit = limit  # in pages; the scheduler keeps to it
        self._language = language
        self.layers: dict[int, Tensor] = {}  # for each attention layer: [key or value, slot, kv head, token, dim]
        self._free: list[int] = []
        self._holders: Indices = np.zeros(0, np.int64)  # for each page, how many sequences hold it
        self._slots: Indices = np.zeros(0, np.int64)  # for each page, its own slot, or NOWHERE until it is arranged
        self._sources: Indices = np.zeros(0, np.int64)  # for each page, where its content lies now; NOWHERE if blank
        self.capacity = 0  # slots in the tensors
        self.states = StatePool(language)
        # What one recurrent state counts for in `limit`; 0 without recurrent layers.
        self.state_pages = math.ceil(self.states.slot_bytes / (page_bytes(language) * len(language.attention_layers)))

    @property
    def used(self) -> int:
        """In pages, recurrent states included."""
        return self._used_pages + self.states.used * self.state_pages

    @property
    def _used_pages(self) -> int:
        return len(self._holders) - len(self._free)

    def fork(self, sequence: KvSequence) -> KvSequence:
        self._holders[sequence.pages] += 1
        self.states.hold(sequence.state)
        return KvSequence(list(sequence.pages), sequence.length, sequence.state, dict(sequence.notes))

    def truncate(self, sequence: KvSequence, length: int) -> None:
        if length == 0:
            self.states.drop(sequence.state)
            sequence.state = BLANK
            sequence.notes = {}
        elif length < sequence.length and self.state_pages:
            raise InputError("a model with recurrent layers cannot take back tokens that it has read")
        while len(sequence.pages) > pages_for(length):
            self._drop(sequence.pages.pop())
        sequence.length = length

    def release(self, sequence: KvSequence) -> None:
        self.truncate(sequence, 0)

    def extend(self, sequence: KvSequence, tokens: int) -> None:
        """Make room for more tokens, in pages that the sequence alone holds."""
        if self._must_copy_last_page(sequence):
            shared = sequence.pages[-1]
            sequence.pages[-1] = self._new_page(source=self._sources[shared])
            self._drop(shared)
        if self.state_pages:
            sequence.state = self.states.writable(sequence.state)
        sequence.length += tokens
        while len(sequence.pages) * PAGE_TOKENS < sequence.length:
            sequence.pages.append(self._new_page(source=NOWHERE))

    def pages_to_extend(self, sequence: KvSequence, tokens: int) -> int:
        pages = pages_for(sequence.length + tokens) - len(sequence.pages)
        if self.states.must_copy(sequence.state):
            pages += self.state_pages
        return pages + 1 if self._must_copy_last_page(sequence) else pages

    def is_shared(self, page: int) -> bool:
        return self._holders.item(page) > 1

    def slots_of(self, pages: Indices) -> Indices:
        return self._slots[pages]

    def locate(self, sequence: KvSequence, start: int) -> tuple[Indices, Indices]:
        """The slot, and the offset in it, of each of the sequence's tokens from `start` on."""
        page_numbers, offsets = np.divmod(np.arange(start, sequence.length), PAGE_TOKENS)
        return self._slots[sequence.pages][page_numbers], offsets

    def arrange(self, blocks: Sequence[Indices] = ()) -> None:
        """Give every page a slot, such that `blocks` fill the first slots one after the other, each in any order.

        A block can then be read as one slice. A page that already lies within its block's slots stays where it is.
        """
        self._grow_tensors()
        self.states.arrange(self._room_for(self.states.used))
        slots = np.where(self._holders > 0, self._slots, NOWHERE)
        outside = self._holders > 0
        start = 0
        for pages in blocks:
            stop = start + len(pages)
            in_place = (start <= slots[pages]) & (slots[pages] < stop)
            slots[pages[~in_place]] = _vacant(start, stop, taken=slots[pages[in_place]])
            outside[pages] = False
            start = stop
        displaced = outside & (slots < start)
        vacant = _vacant(start, self.capacity, taken=slots[outside & ~displaced])
        slots[displaced] = vacant[: displaced.sum()]

        moved = (self._holders > 0) & (slots != self._slots)
        self._move(self._sources[moved], slots[moved])
        self._slots = slots
        self._sources = slots.copy()

    def _move(self, sources: Indices, targets: Indices) -> None:
        blank = sources == NOWHERE
        if not blank.all():
            copies = OnDevices(sources[~blank], targets[~blank])
            for kv in self.layers.values():
                source, target = copies.on(kv.device)
                words = in_words(kv)
                words.index_copy_(1, target, words.index_select(1, source))
        if blank.any():  # unused places get zero weight, which would not hide a NaN that an earlier owner left
            blanks = OnDevices(targets[blank])
            for kv in self.layers.values():
                (target,) = blanks.on(kv.device)
                in_words(kv).index_fill_(1, target, 0)

    def _grow_tensors(self) -> None:
        if self._used_pages <= self.capacity:
            return
        language = self._language
        capacity = self._room_for(self._used_pages)
        shape = (2, capacity, language.kv_heads, PAGE_TOKENS, language.head_dim)
        for layer in language.attention_layers:
            grown = torch.empty(shape, dtype=language.dtype, device=language.layers[layer].device)
            if self.capacity:
                grown[:, : self.capacity] = self.layers[layer]
            self.layers[layer] = grown
        self.capacity = capacity
        torch.cuda.empty_cache()  # the smaller tensors' memory would never be used again

    def _room_for(self, count: int) -> int:
        """How far `count` pages or states may grow. Both growing by the same factor must keep within the limit."""
        return max(count, min(GROWTH * count, count * self.limit // max(1, self.used)))

    def _must_copy_last_page(self, sequence: KvSequence) -> bool:
        return sequence.length % PAGE_TOKENS > 0 and self.is_shared(sequence.pages[-1])

    def _new_page(self, source: int) -> int:
        if not self._free:
            known = len(self._holders)
            more = max(known, 64)
            self._holders = np.pad(self._holders, (0, more))
            self._slots = np.pad(self._slots, (0, more))
            self._sources = np.pad(self._sources, (0, more))
            self._free = list(range(known, known + more))
        page = self._free.pop()
        self._holders[page] = 1
        self._slots[page] = NOWHERE
        self._sources[page] = source
        return page

    def _drop(self, page: int) -> None:
        self._holders[page] -= 1
        if not self._holders[page]:
            self._free.append(page)


def write(kv: Tensor, slots: Tensor, offsets: Tensor, key: Tensor, value: Tensor) -> None:
    """Put new tokens' keys and values, [tokens, kv heads, dim], into one layer of the pool."""
    words = in_words(kv)
    words[0, slots, :, offsets] = in_words(key)
    words[1, slots, :, offsets] = in_words(value)


def read(kv: Tensor, slots: Tensor, offsets: Tensor) -> tuple[Tensor, ...]:
    """A copy of some tokens' keys, and of their values: [tokens, kv heads, dim]."""
    return in_words(kv)[:, slots, :, offsets].view(kv.dtype).unbind(1)


def _vacant(start: int, stop: int, taken: Indices) -> Indices:
    is_vacant = np.ones(stop - start, dtype=bool)
    is_vacant[taken - start] = False
    return start + np.flatnonzero(is_vacant)
