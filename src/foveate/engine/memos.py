"""Tensors that are kept for each row from one hook or step to the next, while rows come and go.

A row does not own its value, but points into the tensor of the batch that last held it. So while the same rows run
together, reading and writing copy nothing.
"""

from collections import defaultdict
from collections.abc import Hashable, Mapping, Sequence
from typing import NamedTuple

import numpy as np
import torch
from torch import Tensor

from foveate.errors import InputError
from foveate.models.runtime.language import to_device


class Note(NamedTuple):
    batch: Tensor
    row: int


Notes = dict[Hashable, Note]  # of one sequence, by their owner and name

ENGINE = "engine"  # the owner of the notes that are not an edit's own


class Memo:
    """By name, a tensor whose first axis is the rows. Rows' values of different sizes are padded with zeros."""

    def __init__(self, notes: Sequence[Notes], owner: Hashable, device: torch.device) -> None:
        self.device = device
        self._notes = notes
        self._owner = owner
        self._known: dict[Hashable, Tensor] = {}

    def __contains__(self, name: Hashable) -> bool:
        """Whether every row has a value."""
        return name in self._known or all((self._owner, name) in notes for notes in self._notes)

    def __getitem__(self, name: Hashable) -> Tensor:
        if name not in self:
            raise InputError(f"a row's memo has no {name!r} yet: read it with `memo.get({name!r}, initial)`")
        return self._read(name, None)

    def get(self, name: Hashable, initial: Tensor) -> Tensor:
        """A row that has no value yet gets its row of `initial`."""
        self._check(name, initial)
        return self._read(name, initial)

    def __setitem__(self, name: Hashable, values: Tensor) -> None:
        self._check(name, values)
        self._known[name] = values
        for row, notes in enumerate(self._notes):
            notes[self._owner, name] = Note(values, row)

    def _read(self, name: Hashable, initial: Tensor | None) -> Tensor:
        if name not in self._known:
            found = [notes.get((self._owner, name)) for notes in self._notes]
            if initial is not None:
                found = [note or Note(initial, row) for row, note in enumerate(found)]
            self[name] = _gather([note for note in found if note], self.device)
        return self._known[name].to(self.device)

    def _check(self, name: Hashable, values: object) -> None:
        rows = len(self._notes)
        if not isinstance(values, Tensor) or values.shape[:1] != (rows,):
            raise InputError(f"the memo's {name!r} must be a tensor whose first axis is the {rows} rows")


def first_notes(memos: Sequence[Mapping[str, Tensor]]) -> Notes:
    """The notes with which a sequence starts, from the memo of each of its edits."""
    return {(owner, name): Note(value[None], 0) for owner, memo in enumerate(memos) for name, value in memo.items()}


def fitted(values: Tensor, keys: int) -> Tensor:
    """[rows, keys, ...], cut or padded with zeros. The length of a step's rows depends on its longest."""
    if values.shape[1] >= keys:
        return values[:, :keys]
    return torch.cat([values, values.new_zeros(len(values), keys - values.shape[1], *values.shape[2:])], dim=1)


def _gather(notes: Sequence[Note], device: torch.device) -> Tensor:
    rows_from = defaultdict(list)
    for row, note in enumerate(notes):
        rows_from[id(note.batch)].append(row)
    batches = [notes[rows[0]].batch for rows in rows_from.values()]
    if len(batches) == 1 and [note.row for note in notes] == list(range(len(batches[0]))):
        return to_device(batches[0], device)

    shape = [max(sizes) for sizes in zip(*(batch.shape[1:] for batch in batches), strict=True)]
    gathered = torch.zeros(len(notes), *shape, dtype=batches[0].dtype, device=device)
    for batch, rows in zip(batches, rows_from.values(), strict=True):
        targets, sources = to_device(np.array([rows, [notes[row].row for row in rows]]), device)
        gathered[targets, *map(slice, batch.shape[1:])] = to_device(batch, device)[sources].to(gathered.dtype)
    return gathered
