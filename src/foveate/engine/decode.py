"""One step: every branch reads its latest token, and gets scores for the next.

A branch's first step reads the rest of its prompt: the last token, or all from where its edits first act.
"""

from collections.abc import Iterator, Sequence
from functools import partial

import numpy as np
import torch
from torch import Tensor

from foveate.engine import sampling
from foveate.engine.branching import Ranking
from foveate.engine.clock import own_work
from foveate.engine.early_attention import EarlyAttention
from foveate.engine.generations import Branch, Generation
from foveate.engine.groups import Group, into_groups
from foveate.engine.kv import KvPool
from foveate.engine.packing import Packing, rows_of
from foveate.engine.paged_attention import PagedAttention, PageTable
from foveate.engine.steps import Post, Step
from foveate.errors import InputError
from foveate.models.base import Model
from foveate.models.runtime.language import to_device
from foveate.models.runtime.surgery import Surgery

MAX_EXPLICIT_SCORES = 2**25  # in one layer of a first step; a few copies of them are alive at once


class DecodeBatch:
    """The branches' own rows come first, group by group, and then their companions' rows."""

    def __init__(self, model: Model, pool: KvPool, branches: Sequence[Branch]) -> None:
        self._language = model.language
        self._pool = pool
        alike = into_groups(branches)
        self.branches = [branch for members in alike for branch in members]
        self.rows = rows_of(self.branches, 0)
        spans = []  # for each group of branches, the rows of each of their contexts
        first = 0
        for members in alike:
            spans.append([slice(first, first + len(members))])
            first += len(members)
            for index in range(1, len(members[0].sequences)):
                spans[-1].append(slice(len(self.rows), len(self.rows) + len(members)))
                self.rows += rows_of(members, index)

        self.packing = packing = Packing(self.rows, pool)
        self.searching = {branch.generation: len(branch.generation.branches) for branch in branches if branch.searches}
        with own_work(self.searching):  # nearly all of this copies the pages that beams have forked
            self._table = PageTable(pool, packing.query_sequences(), self._language, packing.emptied_pages())
        self._paged: dict[torch.device, PagedAttention] = {}
        self._early = EarlyAttention(pool, packing) if len(packing.row) > packing.queries else None
        # For each group of branches: its own group, and then those of its companions.
        self.families = [
            [Group(packing, rows, index, self._table.keys, self._language) for index, rows in enumerate(family)]
            for family in spans
        ]
        special = [group for family in self.families for group in family if not group.is_plain]
        self._special = sorted(special, key=lambda group: group.rows.start)

    def predict(self) -> tuple[Tensor, Tensor]:
        """Each branch's scores after its edits, [branch, vocabulary], and whether each row's logits were finite."""
        packing = self.packing
        everyone = slice(0, len(self.rows))
        visits = {}
        for depth in range(len(self._language.layers) + 1):
            visitors = [group for group in self._special if group.needs_state(depth)]
            if visitors:
                visits[depth] = partial(_visit_state, visitors, depth)

        states = [row.sequence.state for row in self.rows]
        with self._pool.states.reading(states, packing.unread.tolist(), packing.in_order(everyone)):
            hidden = self._language.forward(*packing.inputs(), self._attend, visits, self._surgery())
        logits = self._language.logits(hidden[packing.newest(everyone).on(hidden.device)])
        finite = logits.sum(-1).isfinite()
        for group, *companions in self.families:
            if group.rescorers:
                with own_work(group.sizes):
                    group.rescore(logits, companions)
        return logits[: len(self.branches)], finite

    def _surgery(self) -> Surgery:
        mlp_edits = {}
        thinnings = {}
        for layer in range(len(self._language.layers)):
            editing = [group for group in self._special if group.running(layer, "mlp_output")]
            if editing:
                mlp_edits[layer] = partial(_edit_mlp, editing, layer)
            hiding = (editor for group in self._special for editor in group.running(layer, "hide_keys"))
            if self._early and any(editor.edit.deletes_keys() for editor in hiding):
                thinnings[layer] = partial(self._delete_tokens, layer)
        return Surgery(mlp_edits, thinnings)

    def _attend(self, layer: int, query: Tensor, key: Tensor, value: Tensor, scale: float) -> Tensor:
        if self._early is None:
            return self._attend_explicitly(layer, query, key, value, scale)
        split = self.packing.queries
        self._early.append(self._pool.layers[layer], key[split:], value[split:])
        hidden = self._of_all_rows([group.hidden_from_early for group in self._special])
        early = self._early.attend(query[split:], key[split:], value[split:], scale, hidden)
        return torch.cat([self._attend_explicitly(layer, query[:split], key[:split], value[:split], scale), early])

    def _attend_explicitly(self, layer: int, query: Tensor, key: Tensor, value: Tensor, scale: float) -> Tensor:
        kv = self._pool.layers[layer]
        if kv.device not in self._paged:
            self._paged[kv.device] = PagedAttention(self._table, kv.device)
        paged = self._paged[kv.device]
        paged.enter(layer)
        paged.append(kv, key, value)
        scores = paged.scores(kv, query, scale)
        return paged.output(kv, self._weights(scores, layer, kv.dtype))

    def _weights(self, scores: Tensor, layer: int, dtype: torch.dtype) -> Tensor:
        special = [group for group in self._special if group.needs_weights(layer)]
        if not special:
            return scores.softmax(-1).to(dtype)
        weights = torch.empty_like(scores, dtype=dtype)
        done = 0
        for group in special:
            queries = group.queries
            if done < queries.start:
                weights[done : queries.start] = scores[done : queries.start].softmax(-1)
            with own_work(group.sizes):
                weights[queries] = group.weights(scores[queries], layer, partial(self._output, layer, queries))
            done = queries.stop
        if done < len(scores):
            weights[done:] = scores[done:].softmax(-1)
        return weights

    def _output(self, layer: int, of_group: slice, weights: Tensor, queries: slice | Tensor) -> Tensor:
        """What a layer's attention would add to the hidden states of some of a group's queries, with these weights."""
        if len(self._language.attention_layers) < len(self._language.layers):
            raise InputError("`keys.output` does not model the gate on this model's attention")
        kv = self._pool.layers[layer]
        all_weights = kv.new_zeros(self.packing.queries, *weights.shape[1:])
        all_weights[of_group][queries] = weights.to(all_weights)
        attended = self._paged[kv.device].output(kv, all_weights)[of_group][queries]
        return self._language.decoder.layers[layer].self_attn.o_proj(attended.flatten(1))

    def _delete_tokens(self, layer: int) -> Tensor | None:
        """Which tokens go on to the next layer. This waits for the device."""
        deleted = self._of_all_rows([group.deleted for group in self._special])
        if deleted is None:
            return None
        before = self.packing.image_tokens()
        kept = self.packing.delete_early(deleted.cpu().numpy())
        later_layers = 1 - (layer + 1) / len(self._language.layers)
        for row, count in zip(self.rows, (before - self.packing.image_tokens()).tolist(), strict=True):
            row.context.deleted[layer] = count * later_layers
        self._early = EarlyAttention(self._pool, self.packing) if len(kept) > self.packing.queries else None
        left = np.bincount(self.packing.row[self.packing.queries :], minlength=len(self.rows))
        for group in self._special:
            if group.deleted is not None:
                for row, count in zip(self.rows[group.rows], left[group.rows].tolist(), strict=True):
                    row.context.early_left[layer] = count
            for editor in group.editors:
                editor.tokens_were_deleted()
        return to_device(kept, deleted.device)

    def _of_all_rows(self, masks: Sequence[Tensor | None]) -> Tensor | None:
        """Bool [rows, keys], from a mask or None for each special group."""
        joined = None
        for group, mask in zip(self._special, masks, strict=True):
            if mask is not None:
                joined = mask.new_zeros(len(self.rows), mask.shape[1]) if joined is None else joined
                joined[group.rows] = mask.to(joined.device)
        return joined


def _visit_state(groups: Sequence[Group], depth: int, hidden: Tensor) -> None:
    for group in groups:
        with own_work(group.sizes):
            group.visit_state(hidden, depth)


def _edit_mlp(groups: Sequence[Group], layer: int, output: Tensor, inputs: Tensor) -> None:
    for group in groups:
        with own_work(group.sizes):
            for editor in group.running(layer, "mlp_output"):
                editor.mlp_output(output, inputs, layer)


def first_steps(generations: Sequence[Generation], heads: int) -> Iterator[list[Generation]]:
    """Batches of the generations whose first step reads more than a token. It is taken at once, as part of prefill."""
    batch: list[Generation] = []
    queries = keys = 0
    for generation in generations:
        contexts = generation.contexts
        if generation.finished or all(context.start == context.length - 1 for context in contexts):
            continue
        more_queries = sum(context.length - context.first_query for context in contexts)
        longest = max(context.length for context in contexts)
        if batch and (queries + more_queries) * heads * max(keys, longest) > MAX_EXPLICIT_SCORES:
            yield batch
            batch = []
            queries = keys = 0
        batch.append(generation)
        queries += more_queries
        keys = max(keys, longest)
    if batch:
        yield batch


def advance(model: Model, pool: KvPool, branches: Sequence[Branch]) -> None:
    """Append a token to each branch or let its search decide, and finish the generations that end."""
    batch = DecodeBatch(model, pool, branches)
    scores, finite = batch.predict()
    with own_work(batch.searching):
        ranking = Ranking(batch.branches, scores, model.eos_ids)
    sampling.penalise_repetition(batch.branches, scores)
    choices = sampling.choose(batch.branches, scores)  # the step's first wait for the device

    for row in [*np.flatnonzero(~finite.cpu().numpy()), *np.flatnonzero(~choices.is_sound)]:
        batch.rows[row].branch.generation.fail(_not_finite(model))
    searched: dict[Branch, Step] = {}
    for family in batch.families:
        steps = _steps(family, choices)
        for branch, step in zip(family[0].branches, steps, strict=True):
            search = branch.generation.search
            if search and search.goes_back:
                step.notes = tuple(dict(sequence.notes) for sequence in branch.sequences)
            if search and branch.searches:
                searched[branch] = step
            else:
                _append(branch, step, model.eos_ids)
    ranking.advance(pool, searched)


def _steps(family: Sequence[Group], choices: sampling.Choices) -> list[Step]:
    """For each of a family's branches."""
    group = family[0]
    steps = list(map(Step, choices.tokens[group.rows], choices.log_probs[group.rows]))
    if any(member.editors for member in family):
        for branch, step, acted in zip(group.branches, steps, _acted(family), strict=True):
            step.edited = branch.edited or branch.generation.is_edited(acted)
            step.acted = acted
    if choices.tracked:
        for row, step in enumerate(steps, group.rows.start):
            step.tracked = choices.tracked.get(row)
    if not group.is_plain:
        with own_work(group.sizes):
            group.record(steps)
    return steps


def _acted(family: Sequence[Group]) -> list[frozenset[Post]]:
    """For each branch, the edits that have changed one of its rows in this step or before."""
    acted = [branch.acted for branch in family[0].branches]
    for group in family:
        for editor in group.editors:
            for row in editor.changed_rows():
                acted[row] |= {editor.post}
    return acted


def _append(branch: Branch, step: Step, eos_ids: frozenset[int]) -> None:
    generation = branch.generation
    branch.steps.append(step)
    ended = step.token in eos_ids and generation.forced is None
    if ended or len(branch.steps) == generation.max_new_tokens:
        generation.finish(branch.steps, eos_ids)


def _not_finite(model: Model) -> InputError:
    dtype = str(model.dtype).removeprefix("torch.")
    return InputError(f"the logits are not finite in {dtype}: check dtype and the method")
