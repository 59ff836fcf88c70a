"""The rows of a decode step that are edited and watched alike. They lie side by side, so the others pay nothing."""

from collections import defaultdict
from collections.abc import Callable, Sequence
from functools import cached_property

import numpy as np
import torch
from numpy.typing import NDArray
from torch import Tensor

from foveate.engine.edits import Keys, Prediction, edit_key, overrides, rescores
from foveate.engine.generations import Branch, Step
from foveate.engine.kernels import OnDevices
from foveate.engine.memory import is_out_of_memory
from foveate.errors import InputError, as_failure
from foveate.models.runtime.language import LanguageModel, to_device

MAX_EXIT_LOGITS = 2**26  # numbers in one [rows, exit, vocabulary] tensor; an edit is given fewer rows at a time


class Group:
    def __init__(self, branches: Sequence[Branch], first_row: int, keys: int) -> None:
        # Only rows that the edit has never changed need comparing with their plain selves. They come last.
        self.branches = sorted(branches, key=lambda branch: not branch.edited)
        self._unchanged = slice(sum(branch.edited for branch in branches), len(branches))
        self._changes: list[Tensor] = []  # each [unchanged rows]

        self.rows = slice(first_row, first_row + len(branches))
        self.edit = branches[0].generation.edit
        self.watch = branches[0].generation.watch
        self.companions = len(branches[0].generation.contexts) - 1
        self.exits = list(self.edit.early_exits()) if self.edit else []
        self.rescores = rescores(self.edit)
        self._attends = overrides(self.edit, "attend")
        self._shifts = overrides(self.edit, "hidden")
        self._keys = keys

        self._states: dict[int, Tensor] = {}  # by exit
        self._attention: list[Tensor] = []  # for each watched layer, [rows, keys]
        self._heads: list[Tensor] = []  # for each watched layer, [rows, heads, 2]
        self._head_maps: list[Tensor] = []  # for each watched layer, [rows, heads, keys]
        self._peak_attention: Tensor | None = None  # [rows, keys]

    def needs_weights(self, layer: int) -> bool:
        return layer in self.watch.layers or layer == self.watch.peak_layer or self._edits_attention(layer)

    def weights(self, scores: Tensor, layer: int) -> Tensor:
        """The group's attention weights, edited and watched as it asks."""
        weights = self._edited_weights(scores, layer) if self._edits_attention(layer) else scores.softmax(-1)
        if layer in self.watch.layers:
            self._attention.append(weights.mean(1))
            if self.watch.per_head:
                masks = torch.cat(self._masks.on(scores.device), dim=1).float()  # [rows, 2, keys]
                self._heads.append(weights @ masks.mT / masks.sum(-1).clamp(min=1)[:, None])
            if self.watch.head_maps:
                self._head_maps.append(weights)
        if layer == self.watch.peak_layer:
            self._peak_attention = weights.amax(1)
        return weights

    def needs_state(self, depth: int) -> bool:
        return depth in self.exits or self._edits_state(depth)

    def visit_state(self, hidden: Tensor, depth: int) -> None:
        """Edit and keep the group's rows of the hidden state after `depth` layers, in place."""
        state = hidden[self.rows]
        if self.edit and self._edits_state(depth):
            edited = self._call(self.edit.hidden, (state.clone(), depth - 1), like=state)
            if edited is not None:
                self._note_changes(edited, state[self._unchanged])
                state.copy_(edited)
        if depth in self.exits:
            self._states[depth] = state.clone()

    def rescore(self, logits: Tensor, companions: tuple[Tensor, ...], language: LanguageModel) -> None:
        """Replace the group's `logits` by the edit's scores, in place."""
        assert self.edit is not None
        generated = to_device(np.array([[len(branch.steps)] for branch in self.branches]), logits.device)
        kept = [self._states[depth].to(logits.device) for depth in self.exits]
        states = torch.stack(kept, dim=1) if kept else logits.new_empty(len(logits), 0, 0)
        scores = logits.clone()
        rows_at_once = max(1, MAX_EXIT_LOGITS // (len(kept) * language.vocabulary)) if kept else len(logits)
        for start in range(0, len(logits), rows_at_once):
            rows = slice(start, start + rows_at_once)
            others = tuple(companion[rows] for companion in companions)
            prediction = Prediction(scores[rows], others, generated[rows], states[rows], language)
            rescored = self._call(self.edit.rescore_from, (prediction,), like=scores[rows])
            if rescored is None:
                return
            scores[rows] = rescored
        self._note_changes(scores, logits[self._unchanged])
        logits.copy_(scores)

    def changed(self) -> list[bool]:
        """For each row, whether the edit has changed it in this step or before."""
        changed = np.array([branch.edited for branch in self.branches])
        if self._changes:
            changed[self._unchanged] = _to_host(self._changes).any(1)
        return changed.tolist()

    def record(self, steps: Sequence[Step]) -> None:
        """Put what was watched into each row's step."""
        if self._peak_attention is not None:
            for step, peaks in zip(steps, self._peak_attention.cpu().numpy(), strict=True):
                step.peak_attention = peaks
        if not self._attention:
            return
        attention = _to_host(self._attention)
        heads = _to_host(self._heads) if self._heads else None
        head_maps = _to_host(self._head_maps) if self._head_maps else None
        for row, (branch, step) in enumerate(zip(self.branches, steps, strict=True)):
            prompt = branch.generation.contexts[0].prompt
            places = prompt.places[prompt.watched]
            step.attention = attention[row].take(places, axis=-1)
            if heads is not None:
                step.heads = heads[row]
            if head_maps is not None:
                step.head_maps = head_maps[row].take(places, axis=-1)

    def _edits_attention(self, layer: int) -> bool:
        return self.edit is not None and self._attends and self.edit.acts_on(layer)

    def _edits_state(self, depth: int) -> bool:
        return self.edit is not None and self._shifts and depth > 0 and self.edit.acts_on(depth - 1)

    def _edited_weights(self, scores: Tensor, layer: int) -> Tensor:
        assert self.edit is not None
        plain = scores[self._unchanged].softmax(-1) if self._has_unchanged_rows else None
        keys = Keys(*self._masks.on(scores.device))
        weights = self._call(self.edit.attend, (scores, keys, layer), like=scores)
        if weights is None:
            return scores.softmax(-1)
        if plain is not None:
            self._note_changes(weights, plain)
        return weights

    @property
    def _has_unchanged_rows(self) -> bool:
        return self._unchanged.stop > self._unchanged.start

    def _note_changes(self, edited: Tensor, plain_of_unchanged: Tensor) -> None:
        if self._has_unchanged_rows:
            self._changes.append((edited[self._unchanged] != plain_of_unchanged).flatten(1).any(1))

    def _call(self, hook: Callable[..., Tensor], arguments: tuple, like: Tensor) -> Tensor | None:
        """A hook's result, or None if it failed. A faulty method fails its own rows and no others."""
        try:
            result = hook(*arguments)
            if not isinstance(result, Tensor) or result.shape != like.shape:
                got = f"shape {list(result.shape)}" if isinstance(result, Tensor) else type(result).__name__
                name = f"{type(self.edit).__name__}.{hook.__name__.removesuffix('_from')}"
                raise InputError(f"{name} must return a tensor of shape {list(like.shape)}, but returned {got}")
            return result.to(like)
        except (Exception, SystemExit) as error:
            if is_out_of_memory(error):
                raise
            for branch in self.branches:
                branch.generation.fail(as_failure(error))
            return None

    @cached_property
    def _masks(self) -> OnDevices:
        """The fields of `Keys`."""
        image = np.zeros((len(self.branches), 1, self._keys), dtype=bool)
        generated = np.zeros_like(image)
        for row, branch in enumerate(self.branches):
            context = branch.generation.contexts[0]
            image[row, 0, : context.length] = context.is_image
            generated[row, 0, context.length : context.length + len(branch.steps)] = True
        return OnDevices(image, generated)


def into_groups(branches: Sequence[Branch], keys: int) -> list[Group]:
    alike = defaultdict(list)
    for branch in branches:
        generation = branch.generation
        alike[edit_key(generation.edit), generation.watch, len(generation.contexts)].append(branch)
    groups = []
    first_row = 0
    for members in alike.values():
        groups.append(Group(members, first_row, keys))
        first_row += len(members)
    return groups


def _to_host(tensors: list[Tensor]) -> NDArray:
    """Stacked along the second axis. They may lie on several devices."""
    device = tensors[-1].device
    return torch.stack([tensor.to(device) for tensor in tensors], dim=1).cpu().numpy()
