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
        for generation in generations:
            for name, edit in markers_of(generation.contexts).items():
                self._markers[name] = edit
                self._payers[name][generation] = 1
        self._depth = depth
        self._marks: dict[Hashable, Tensor] = {}  # [token, layer], for the running forward pass

    def visits(self) -> dict[int, Visit]:
        layers = [layer for layer in range(self._depth) if any(edit.acts_on(layer) for edit in self._markers.values())]
        return {layer: partial(self._mark, layer) for layer in layers}

    def hand_over(self, sequences: Sequence[KvSequence], lengths: Sequence[int]) -> None:
        """After a forward pass, append the marks of its tokens to those of each sequence."""
        for name, marks in self._marks.items():
            for sequence, own in zip(sequences, marks[None].split(list(lengths), dim=1), strict=True):
                if name in sequence.notes:
                    sequence.notes[name] = Note(torch.cat([sequence.notes[name].batch, own], dim=1), 0)
                elif sequence.length == own.shape[1]:
                    sequence.notes[name] = Note(own.clone(), 0)
        for name in self._markers.keys() - self._marks.keys():
            for sequence in sequences:
                sequence.notes.pop(name, None)
        self._marks = {}

    def _mark(self, layer: int, hidden: Tensor) -> None:
        for name, edit in self._markers.items():
            if name in self.errors or not edit.acts_on(layer):
                continue
            with hook_calls.failing(partial(self._fail, name)), own_work(self._payers[name]):
                found = hook_calls.call(edit, "mark_keys", (hidden.clone(), layer), [len(hidden)])
                if name not in self._marks:
                    self._marks[name] = hidden.new_zeros(len(hidden), self._depth, dtype=torch.float32)
                self._marks[name][:, layer] = found.to(self._marks[name])

    def _fail(self, name: Hashable, error: Exception) -> None:
        self.errors[name] = error
        self._marks.pop(name, None)
