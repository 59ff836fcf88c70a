"""Marks on the keys that prefill reads. They are kept with the keys, so a marking edit still shares its prefix."""

from collections import defaultdict
from collections.abc import Hashable, Iterable, Sequence
from functools import partial

import torch
from torch import Tensor

from foveate.engine import hook_calls
from foveate.engine.clock import own_work
from foveate.engine.contexts import Context
from foveate.engine.edits import Edit, edit_key, overrides
from foveate.engine.generations import Generation
from foveate.engine.kv import KvSequence
from foveate.engine.memos import ENGINE, Note
from foveate.models.runtime.attention import Visit


def markers_of(contexts: Iterable[Context]) -> dict[Hashable, Edit]:
    """The edits that mark keys, by the name of their note. The note is [1, token, layer]."""
    edits = (edit for context in contexts for edit in context.edits if overrides(edit, "mark_keys"))
    return {(ENGINE, ("marks", edit_key(edit))): edit for edit in edits}


class Marking:
    """The marks of all edits in a prefill. A failed edit's are left out, and its error is kept."""

    def __init__(self, generations: Sequence[Generation], depth: int) -> None:
        self.errors: dict[Hashable, Exception] = {}
        self._markers: dict[Hashable, Edit] = {}
        self._payers: dict[Hashable, dict[Hashable, float]] = defaultdict(dict)  # of each marker's time
        self._needs: dict[Hashable, set[Hashable]] = defaultdict(set)  # the prefixes and prompts that each marks
        for generation in generations:
            for context in generation.contexts:
                for name, edit in markers_of([context]).items():
                    self._markers[name] = edit
                    self._payers[name][generation] = 1
                    self._needs[name] |= {context.prefix_key, context.key}
        self._depth = depth
        # Of the running forward pass:
        self._works: Sequence[Hashable] = []
        self._lengths: list[int] = []
        self._marks: dict[Hashable, Tensor] = {}  # [token, layer]

    def visits(self, works: Sequence[Hashable], lengths: Sequence[int]) -> dict[int, Visit]:
        """For a forward pass over these pieces of prompts. Each edit gets only the pieces of its own prompts."""
        self._works, self._lengths = works, list(lengths)
        layers = [layer for layer in range(self._depth) if any(edit.acts_on(layer) for edit in self._markers.values())]
        return {layer: partial(self._mark, layer) for layer in layers}

    def hand_over(self, sequences: Sequence[KvSequence]) -> None:
        """After the forward pass, append the marks of each piece to those of its sequence."""
        for name in self._markers:
            marks = {}
            if name in self._marks:
                pieces = self._pieces_of(name)
                found = self._marks.pop(name)[None].split([self._lengths[piece] for piece in pieces], dim=1)
                marks = dict(zip(pieces, found, strict=True))
            for piece, sequence in enumerate(sequences):
                if piece not in marks:
                    sequence.notes.pop(name, None)
                elif name in sequence.notes:
                    sequence.notes[name] = Note(torch.cat([sequence.notes[name].batch, marks[piece]], dim=1), 0)
                elif sequence.length == self._lengths[piece]:
                    sequence.notes[name] = Note(marks[piece].clone(), 0)

    def _pieces_of(self, name: Hashable) -> list[int]:
        return [piece for piece, work in enumerate(self._works) if work in self._needs[name]]

    def _mark(self, layer: int, hidden: Tensor) -> None:
        for name, edit in self._markers.items():
            pieces = self._pieces_of(name)
            if name in self.errors or not pieces or not edit.acts_on(layer):
                continue
            with hook_calls.failing(partial(self._fail, name)), own_work(self._payers[name]):
                states = hidden.split(self._lengths)
                state = torch.cat([states[piece] for piece in pieces])  # a copy, which the hook may change
                found = hook_calls.call(edit, "mark_keys", (state, layer), [len(state)])
                if name not in self._marks:
                    self._marks[name] = state.new_zeros(len(state), self._depth, dtype=torch.float32)
                self._marks[name][:, layer] = found.to(self._marks[name])

    def _fail(self, name: Hashable, error: Exception) -> None:
        self.errors[name] = error
        self._marks.pop(name, None)
