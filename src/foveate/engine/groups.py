"""The rows of a step that are edited and watched alike. They lie side by side, so the others pay nothing."""

import math
from collections import defaultdict
from collections.abc import Callable, Hashable, Sequence
from functools import cached_property

import numpy as np
import torch
from numpy.typing import NDArray
from torch import Tensor

from foveate.engine.editors import Editor
from foveate.engine.edits import RESCORING_HOOKS
from foveate.engine.generations import Branch
from foveate.engine.kernels import OnDevices
from foveate.engine.packing import Packing
from foveate.engine.steps import Step, Watch
from foveate.engine.thinned import Thinned
from foveate.models.runtime.language import LanguageModel

STATE_HOOKS = ("hidden", "layer_output")
RULED_OUT = 100.0  # how far below its likeliest token an edit finds one that an earlier edit has ruled out


class Group:
    """Some branches in one of their contexts: their own, which is the first, or a companion's."""

    def __init__(self, packing: Packing, rows: slice, context: int, keys: int, language: LanguageModel) -> None:
        self.rows = rows
        self.queries = packing.queries_of(rows)
        self._packing = packing
        self._keys = keys
        self.branches = [row.branch for row in packing.rows[rows]]
        self._contexts = [row.context for row in packing.rows[rows]]
        self.serves = self._contexts[0].serves
        self.watch = Watch() if context else self.branches[0].generation.watch
        posts = [(context, index) for index in range(len(self._contexts[0].edits))]
        self.editors = [Editor(post, packing, rows, keys, language) for post in posts]
        self.rescorers = [editor for editor in self.editors if not context and editor.hooks & {*RESCORING_HOOKS}]
        self._exits = {*self.watch.exits, *(exit_ for editor in self.rescorers for exit_ in editor.exits)}

        # What edits of whole prompts have hidden from early tokens so far, and what they delete. Bool [rows, keys].
        self.hidden_from_early: Tensor | None = None
        self.deleted: Tensor | None = None
        self._hidden: Tensor | None = None  # [queries, 1, keys]
        self._thinned: Thinned | None = None
        self._each_mask: dict[torch.device, tuple[Tensor, ...]] = {}

        self._states: dict[int, Tensor] = {}  # by exit
        self._attention: list[Tensor] = []  # for each watched layer, [rows, keys]
        self._heads: list[Tensor] = []  # for each watched layer, [rows, heads, 2]
        self._head_maps: list[Tensor] = []  # for each watched layer, [rows, heads, keys]
        self._peak_attention: Tensor | None = None  # [rows, keys]

    @cached_property
    def sizes(self) -> dict[Hashable, float]:
        """By which the time of its hooks is billed."""
        return {branch.generation: len(branch.generation.branches) for branch in self.branches}

    @property
    def is_plain(self) -> bool:
        return not self.editors and self.watch == Watch()

    def running(self, layer: int, *hooks: str) -> list[Editor]:
        return [editor for editor in self.editors if editor.runs(layer, *hooks)]

    def needs_weights(self, layer: int) -> bool:
        return self._hidden is not None or self._looks_at(layer)

    def weights(self, scores: Tensor, layer: int, output: Callable[..., Tensor]) -> Tensor:
        """The attention weights of the group's queries, edited and watched as it asks."""
        thinned = self._thinned
        if thinned is None:
            return self._weights_in_order(scores, layer, output)
        if not self._looks_at(layer):
            return scores.masked_fill_(thinned.is_vacant.to(scores.device), -math.inf).softmax(-1)

        def output_in_order(weights: Tensor, queries: slice | Tensor) -> Tensor:
            return output(thinned.as_stored(weights, queries), queries)

        return thinned.as_stored(self._weights_in_order(thinned.in_order(scores), layer, output_in_order))

    def _looks_at(self, layer: int) -> bool:
        is_watched = layer in self.watch.layers or layer == self.watch.peak_layer
        return is_watched or bool(self.running(layer, "attend", "hide_keys"))

    def _weights_in_order(self, scores: Tensor, layer: int, output: Callable[..., Tensor]) -> Tensor:
        if self._hidden is not None:
            scores = scores.masked_fill_(self._hidden.to(scores.device), -math.inf)
        attending, hiding = self.running(layer, "attend"), self.running(layer, "hide_keys")
        masks = self._visible_masks(scores.device) if attending or hiding else ()
        if len(attending) == 1:
            weights = attending[0].attend(scores, masks, output, layer)
        else:
            plain = weights = scores.softmax(-1)
            for editor in attending:
                weights = _with_change(weights, plain, editor.attend(scores.clone(), masks, output, layer))
        for editor in hiding:
            self._hide(editor, editor.hide_keys(weights, masks, output, layer))
        if layer in self.watch.layers or layer == self.watch.peak_layer:
            self._watch(weights, layer)
        return weights

    def needs_state(self, depth: int) -> bool:
        is_edited = depth > 0 and bool(self.running(depth - 1, *STATE_HOOKS))
        return depth in self._exits or is_edited or bool(self._marking(depth))

    def visit_state(self, hidden: Tensor, depth: int) -> None:
        """Edit and keep the group's part of the hidden state after `depth` layers, in place."""
        for editor in self.running(depth - 1, *STATE_HOOKS) if depth else ():
            editor.layer_output(hidden, depth - 1)
        for editor in self._marking(depth):
            editor.mark_keys(hidden, depth)
        if depth in self._exits:
            self._states[depth] = hidden[self._packing.newest(self.rows).on(hidden.device)].clone()

    def rescore(self, logits: Tensor, companions: Sequence["Group"]) -> None:
        """Replace the group's rows of `logits` by its edits' scores, in place. Each edit gets those of the last."""
        scores = logits[self.rows]
        for editor in self.rescorers:
            others = [logits[companion.rows] for companion in companions if companion.serves == editor.post[1]]
            states = [self._states[depth].to(logits.device) for depth in editor.exits]
            if editor is self.rescorers[0]:
                scores = editor.rescore(scores, others, states)
                continue
            is_ruled_out = scores.isneginf()
            finite = torch.where(is_ruled_out, scores.amax(-1, keepdim=True) - RULED_OUT, scores)
            scores = editor.rescore(finite, others, states).masked_fill(is_ruled_out, -math.inf)
        logits[self.rows] = scores

    def record(self, steps: Sequence[Step]) -> None:
        """Put what was watched into each row's step."""
        if self._peak_attention is not None:
            for step, peaks in zip(steps, self._peak_attention.cpu().numpy(), strict=True):
                step.peak_attention = peaks
        if self.watch.exits:
            all_states = _to_host([self._states[depth].float() for depth in self.watch.exits])
            for step, states in zip(steps, all_states, strict=True):
                step.states = states
        if not self._attention:
            return
        attention = _to_host(self._attention)
        heads = _to_host(self._heads) if self._heads else None
        head_maps = _to_host(self._head_maps) if self._head_maps else None
        for row, (context, step) in enumerate(zip(self._contexts, steps, strict=True)):
            step.attention = context.on_watched_image(attention[row])
            if heads is not None:
                step.heads = heads[row]
            if head_maps is not None:
                step.head_maps = context.on_watched_image(head_maps[row])

    def _marking(self, depth: int) -> list[Editor]:
        return [editor for editor in self.editors if editor.marks(depth)]

    def _hide(self, editor: Editor, hidden: Tensor) -> None:
        queries = self.queries.stop - self.queries.start
        self._hidden = _either(self._hidden, editor.for_queries(hidden, queries)[:, None])
        if editor.edit.acts_from() == "prompt":
            if editor.edit.deletes_keys():
                self.deleted = _either(self.deleted, hidden)
            else:
                self.hidden_from_early = _either(self.hidden_from_early, hidden)
        if self.deleted is not None:
            early = np.array([context.first_query for context in self._contexts])
            rows = self._packing.row[self.queries] - self.rows.start
            self._thinned = Thinned.of(self.deleted.to(hidden.device), early, rows, self._hidden)

    def _watch(self, weights: Tensor, layer: int) -> None:
        newest = self._packing.newest(self.rows, self.queries.start).on(weights.device)
        weights = weights[newest]
        if layer in self.watch.layers:
            self._attention.append(weights.mean(1))
            if self.watch.per_head:
                masks = torch.cat(self._masks_on(weights.device)[:2], dim=1)[newest].float()  # [rows, 2, keys]
                self._heads.append(weights @ masks.mT / masks.sum(-1).clamp(min=1)[:, None])
            if self.watch.head_maps:
                self._head_maps.append(weights)
        if layer == self.watch.peak_layer:
            self._peak_attention = weights.amax(1)

    def _visible_masks(self, device: torch.device) -> Sequence[Tensor]:
        if self._hidden is None:
            return self._masks_on(device)
        return (self._masks.on(device)[0] & ~self._hidden.to(device)).unbind()

    def _masks_on(self, device: torch.device) -> tuple[Tensor, ...]:
        if device not in self._each_mask:
            self._each_mask[device] = self._masks.on(device)[0].unbind()
        return self._each_mask[device]

    @cached_property
    def _masks(self) -> OnDevices:
        """[4, queries, 1, keys]: the first fields of `Keys`. A query's masks end with its own token."""
        masks = np.zeros((4, self.queries.stop - self.queries.start, 1, self._keys), dtype=bool)
        rows, places = self._packing.row[self.queries] - self.rows.start, self._packing.place[self.queries]
        image, generated, system, question = masks[:, :, 0]
        for query, (row, place) in enumerate(zip(rows.tolist(), places.tolist(), strict=True)):
            context = self._contexts[row]
            image[query, : context.length] = context.is_image
            generated[query, context.length : place + 1] = True
            system[query, : context.system_length] = True
            question[query, context.question_start : min(context.length, place + 1)] = True
        return OnDevices(masks)


def into_groups(branches: Sequence[Branch]) -> list[list[Branch]]:
    """Within each, the branches that their edits have changed come first."""
    alike = defaultdict(list)
    for branch in branches:
        alike[branch.generation.steering_key, branch.generation.watch].append(branch)
    return [sorted(members, key=lambda branch: not branch.edited) for members in alike.values()]


def _with_change(weights: Tensor, plain: Tensor, edited: Tensor) -> Tensor:
    """`weights` with another edit's change: each key's factor on `plain`, and each head's total, multiply."""
    if weights is plain:
        return edited
    both = torch.where(plain > 0, weights / plain * edited, weights + edited)
    total = weights.sum(-1, keepdim=True) * edited.sum(-1, keepdim=True)
    found = both.sum(-1, keepdim=True)
    return both * torch.where(found != 0, total / found, 1)


def _either(first: Tensor | None, second: Tensor) -> Tensor:
    return second if first is None else first.to(second.device) | second


def _to_host(tensors: list[Tensor]) -> NDArray:
    """Stacked along the second axis. They may lie on several devices."""
    device = tensors[-1].device
    return torch.stack([tensor.to(device) for tensor in tensors], dim=1).cpu().numpy()
