"""One edit at work on the rows of a group, for one step. It calls the hooks, and notes which rows they change."""

from collections.abc import Callable, Sequence
from functools import cached_property

import numpy as np
import torch
from numpy.typing import NDArray
from torch import Tensor
from torch.nn.utils.rnn import pad_sequence

from foveate.engine import hook_calls
from foveate.engine.edits import HOOKS, Edit, Keys, Prediction, edit_key, overrides
from foveate.engine.memos import ENGINE, Memo, fitted
from foveate.engine.packing import Packing, Selection
from foveate.engine.steps import Post
from foveate.engine.tokens import Decoder, Tokens
from foveate.errors import InputError
from foveate.models.runtime.language import LanguageModel, to_device

# Numbers in one [rows, exit, vocabulary] tensor; an edit is given fewer rows at a time. A CPU's should fit its cache.
MAX_EXIT_LOGITS = 2**26
MAX_EXIT_LOGITS_ON_CPU = 2**22


class Sight:
    """Some of the step's tokens, as a hook is given them."""

    def __init__(self, editor: "Editor", packing: Packing, rows: slice, tokens: NDArray[np.int64], first: int) -> None:
        """Tokens are counted from token `first` on."""
        self.count = len(tokens)
        is_range = bool((np.diff(tokens) == 1).all())
        start = int(tokens[0]) - first
        self.selection = Selection(slice(start, start + len(tokens)) if is_range else tokens - first)
        self._editor = editor
        self._lay_out = lambda: packing.layout(rows, tokens)
        self._described: dict[torch.device, Tokens] = {}

    def tokens(self, device: torch.device) -> Tokens:
        if device not in self._described:
            editor = self._editor
            self._described[device] = Tokens(self._lay_out(), editor.memo, editor.decoder, editor.image_features)
        return self._described[device]


class Editor:
    def __init__(self, post: Post, packing: Packing, rows: slice, keys: int, language: LanguageModel) -> None:
        self.post = post
        self._packing = packing
        self._span = rows
        self._rows = packing.rows[rows]
        self._keys = keys
        self._language = language
        self.decoder = Decoder(language)
        self.edit: Edit = self._rows[0].context.edits[post[1]]
        self.hooks = {hook for hook in HOOKS if overrides(self.edit, hook)}
        self.exits = [exit_ % (len(language.layers) + 1) for exit_ in self.edit.early_exits()]
        self._notes = [row.sequence.notes for row in self._rows]
        self.memo = Memo(self._notes, post[1], language.layers[0].device)
        self._kept = Memo(self._notes, ENGINE, language.layers[0].device)
        self._has_first_steps = not all(row.branch.steps for row in self._rows)

        # Only rows that the edit has never changed need comparing with their plain selves. They come last.
        has_acted = [row.branch.edited or post in row.branch.acted for row in self._rows]
        self._first_unchanged = [*has_acted, False].index(False)
        self._changes: list[Tensor] = []  # each [rows from the first unchanged]

    def runs(self, layer: int, *hooks: str) -> bool:
        return not self.hooks.isdisjoint(hooks) and self.edit.acts_on(layer)

    def marks(self, layer: int) -> bool:
        return self._has_first_steps and layer < len(self._language.layers) and self.runs(layer, "mark_keys")

    def mark_keys(self, hidden: Tensor, layer: int) -> None:
        """Add the marks of the prompt tokens that this step reads to those that prefill has made."""
        packing = self._packing
        tokens = packing.in_order(self._span)
        tokens = tokens[[not packing.rows[row].branch.steps for row in packing.row[tokens].tolist()]]
        where = np.array([tokens, packing.row[tokens] - self._span.start, packing.place[tokens]])
        found = self._call("mark_keys", (hidden[to_device(tokens, hidden.device)], layer), [len(tokens)])
        if found is not None:
            _, rows, places = to_device(where, self._marks.device)
            self._marks[rows, places, layer] = found.to(self._marks)

    def attend(self, scores: Tensor, masks: Sequence[Tensor], output: Callable[..., Tensor], layer: int) -> Tensor:
        """The weights of all the group's queries. `output` takes weights, and which queries they are for."""
        sight = self._queries
        own = sight.selection.on(scores.device)
        has_all = sight.count == len(scores)
        others = None if has_all else scores.softmax(-1)
        own_scores = scores[own]
        plain = own_scores[self._compared(sight)].softmax(-1) if self._has_unchanged_rows else None
        weights = self._call(
            "attend", (own_scores, self._keys_of(sight, masks, output, layer), layer), own_scores.shape
        )
        if weights is None:
            return scores.softmax(-1)
        weights = weights.to(scores)
        if plain is not None:
            self._note_changes(sight, weights[self._compared(sight)] != plain)
        if others is None:
            return weights
        others[own] = weights
        return others

    def hide_keys(self, weights: Tensor, masks: Sequence[Tensor], output: Callable[..., Tensor], layer: int) -> Tensor:
        """Bool [rows, keys], from the weights of all the group's queries."""
        name = ("deleted", self.post, layer)
        deletes = self.edit.deletes_keys()
        if deletes and name in self._kept:
            return fitted(self._kept[name], self._keys).to(weights.device)
        newest = weights[self._newest.selection.on(weights.device)]
        keys = self._keys_of(self._newest, masks, output, layer)
        shape = (len(newest), self._keys)
        found = self._call("hide_keys", (newest.clone(), keys, layer), shape)
        if found is None:
            return weights.new_zeros(shape, dtype=torch.bool)
        lengths = to_device(np.array([[row.sequence.length] for row in self._rows]), weights.device)
        hidden = found.to(weights.device, torch.bool) & (torch.arange(self._keys, device=weights.device) < lengths - 1)
        if deletes:
            hidden = fitted(self._kept.get(name, hidden), self._keys).to(weights.device)
        self._note_changes(self._newest, hidden[self._first_unchanged :])
        return hidden

    def for_queries(self, values: Tensor, queries: int) -> Tensor:
        """[queries, ...] from [rows, ...], with zeros for the group's queries on which the edit does not act."""
        if queries == len(values):
            return values
        spread = values.new_zeros(queries, *values.shape[1:])
        spread[self._queries.selection.on(values.device)] = values[self._queries.tokens(values.device).row]
        return spread

    def mlp_output(self, output: Tensor, inputs: Tensor, layer: int) -> None:
        self._edit_in_place("mlp_output", output, layer, inputs[self._tokens.selection.on(output.device)])

    def layer_output(self, hidden: Tensor, layer: int) -> None:
        self._edit_in_place("layer_output", hidden, layer)

    def rescore(self, logits: Tensor, companions: Sequence[Tensor], states: Sequence[Tensor]) -> Tensor:
        generated = to_device(np.array([[len(row.branch.steps)] for row in self._rows]), logits.device)
        stacked = torch.stack(list(states), dim=1) if states else logits.new_empty(len(logits), 0, 0)
        scores = logits.clone()
        limit = min(MAX_EXIT_LOGITS, MAX_EXIT_LOGITS_ON_CPU) if logits.is_cpu else MAX_EXIT_LOGITS
        rows_at_once = max(1, limit // (len(states) * self._language.vocabulary)) if states else len(logits)
        for start in range(0, len(logits), rows_at_once):
            rows = slice(start, start + rows_at_once)
            others = tuple(companion[rows] for companion in companions)
            memo = Memo(self._notes[rows], self.post[1], logits.device)
            prediction = Prediction(scores[rows], others, generated[rows], stacked[rows], self.decoder, memo)
            rescored = self._call("rescore_from", (prediction,), scores[rows].shape)
            if rescored is None:
                return logits
            scores[rows] = rescored
        if self._has_unchanged_rows:
            self._note_changes(self._newest, scores[self._first_unchanged :] != logits[self._first_unchanged :])
        return scores

    def changed_rows(self) -> list[int]:
        """Those that it has changed in this step, if it had not before. This waits for the device."""
        if not self._changes:
            return []
        changed = torch.stack([change.to(self._changes[-1].device) for change in self._changes]).any(0)
        return (self._first_unchanged + np.flatnonzero(changed.cpu().numpy())).tolist()

    def tokens_were_deleted(self) -> None:
        vars(self).pop("_tokens", None)

    def image_features(self) -> Tensor:
        """For `Tokens`."""
        if self.edit.acts_from() != "prompt":
            raise InputError('`tokens.image_features` needs an edit whose `acts_from` is "prompt"')
        if "features" not in self._kept:
            nothing = self._language.decoder.get_input_embeddings().weight[:0]
            by_row = [torch.cat(row.context.image_embeddings() or [nothing]) for row in self._rows]
            self._kept["features"] = pad_sequence(by_row, batch_first=True)
        return self._kept["features"]

    def _edit_in_place(self, hook: str, values: Tensor, layer: int, *more: Tensor) -> None:
        sight = self._tokens
        own = sight.selection.on(values.device)
        plain = values[own]
        self.memo.device = values.device
        edited = self._call(hook, (plain.clone(), *more, sight.tokens(values.device), layer), plain.shape)
        if edited is None:
            return
        edited = edited.to(plain)
        if self._has_unchanged_rows:
            self._note_changes(sight, edited[self._compared(sight)] != plain[self._compared(sight)])
        values[own] = edited

    def _keys_of(self, sight: Sight, masks: Sequence[Tensor], output: Callable[..., Tensor], layer: int) -> Keys:
        device = self.memo.device = masks[0].device
        own, tokens = sight.selection.on(device), sight.tokens(device)
        image, generated, system, question = masks if sight.count == len(masks[0]) else [mask[own] for mask in masks]
        marks = None
        if "mark_keys" in self.hooks:
            marks = self._marks[:, None, :, layer].to(device)
            marks = marks if sight.count == len(marks) else marks[tokens.row]
        return Keys(image, generated, system, question, marks, tokens, lambda weights: output(weights, own))

    @cached_property
    def _marks(self) -> Tensor:
        """[rows, keys, layer]"""
        name = ("marks", edit_key(self.edit))
        none = torch.zeros(len(self._rows), 0, len(self._language.layers), device=self._kept.device)
        marks = fitted(self._kept.get(name, none), self._keys)
        self._kept[name] = marks.clone() if self._has_first_steps else marks  # a prefix may hold the same tensor
        return self._kept[name]

    @cached_property
    def _tokens(self) -> Sight:
        return Sight(self, self._packing, self._span, self._packing.in_order(self._span, self.edit.acts_from()), 0)

    @cached_property
    def _queries(self) -> Sight:
        tokens = self._packing.in_order(self._span, self.edit.acts_from())
        first = self._packing.queries_of(self._span).start
        return Sight(self, self._packing, self._span, tokens[tokens < self._packing.queries], first)

    @cached_property
    def _newest(self) -> Sight:
        first = self._packing.queries_of(self._span).start
        return Sight(self, self._packing, self._span, self._packing.in_order(self._span, "newest"), first)

    @property
    def _has_unchanged_rows(self) -> bool:
        return self._first_unchanged < len(self._rows)

    def _compared(self, sight: Sight) -> slice:
        """Which of a hook's tokens are compared with their plain selves."""
        return slice(self._first_unchanged if sight.count == len(self._rows) else 0, None)

    def _note_changes(self, sight: Sight, differences: Tensor) -> None:
        if not self._has_unchanged_rows:
            return
        differs = differences.flatten(1).any(1)
        if sight.count > len(self._rows):
            differs = sight.tokens(differs.device).by_row(differs).any(1)[self._first_unchanged :]
        self._changes.append(differs)

    def _call(self, hook: str, arguments: tuple, shape: Sequence[int]) -> Tensor | None:
        """A hook's result, or None if it failed."""
        with hook_calls.failing(self._fail):
            return hook_calls.call(self.edit, hook, arguments, shape)
        return None

    def _fail(self, error: Exception) -> None:
        for row in self._rows:
            row.branch.generation.fail(error)
