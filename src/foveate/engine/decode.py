"""One decode step: every running branch reads its latest token, and gets scores for the next."""

from collections.abc import Sequence
from functools import partial
from typing import NamedTuple

import numpy as np
import torch
from torch import Tensor

from foveate.engine import sampling
from foveate.engine.branching import Ranking
from foveate.engine.generations import Branch, Context, Step
from foveate.engine.groups import into_groups
from foveate.engine.kv import PAGE_TOKENS, KvPool, KvSequence
from foveate.engine.paged_attention import PagedAttention, PageTable
from foveate.errors import InputError
from foveate.models.base import Model
from foveate.models.runtime.language import PlacedFeatures


class Row(NamedTuple):
    """One sequence in the batch: a branch in its own context, or in a companion's."""

    branch: Branch
    context: Context
    sequence: KvSequence

    @classmethod
    def of(cls, branch: Branch, index: int) -> "Row":
        return cls(branch, branch.generation.contexts[index], branch.sequences[index])

    @property
    def token(self) -> int:
        if self.branch.steps:
            return self.branch.steps[-1].token
        return self.context.prompt.ids[-1]


class DecodeBatch:
    """The branches' own rows come first, group by group, and then their companions' rows."""

    def __init__(self, model: Model, pool: KvPool, branches: Sequence[Branch]) -> None:
        self._language = model.language
        self._pool = pool
        sequences = [sequence for branch in branches for sequence in branch.sequences]
        for sequence in sequences:
            pool.extend(sequence, 1)
        self.groups = into_groups(branches, keys=PAGE_TOKENS * max(len(sequence.pages) for sequence in sequences))
        self.branches = [branch for group in self.groups for branch in group.branches]

        self.rows = [Row.of(branch, 0) for branch in self.branches]
        self._companion_rows: list[list[slice]] = []  # for each group, for each of its companions
        for group in self.groups:
            self._companion_rows.append([])
            for index in range(1, group.companions + 1):
                self._companion_rows[-1].append(slice(len(self.rows), len(self.rows) + len(group.branches)))
                self.rows += [Row.of(branch, index) for branch in group.branches]

        self._table = PageTable(pool, [row.sequence for row in self.rows], self._language)
        self._paged: dict[torch.device, PagedAttention] = {}

    def predict(self) -> tuple[Tensor, Tensor]:
        """Each branch's scores after its edit, [branch, vocabulary], and whether each row's logits were finite."""
        ids = np.array([row.token for row in self.rows])
        positions = np.empty((*self.rows[0].context.prompt.positions.shape[:-1], len(ids)), dtype=np.int64)
        images = []
        for index, row in enumerate(self.rows):
            positions[..., index] = row.context.position(len(row.branch.steps))
            if row.context.last_features and not row.branch.steps:
                images.append(PlacedFeatures(np.array([index]), row.context.last_features))
        visits = {}
        for depth in range(len(self._language.layers) + 1):
            if any(group.needs_state(depth) for group in self.groups):
                visits[depth] = partial(self._visit_state, depth)

        with self._pool.states.reading([row.sequence.state for row in self.rows], [1] * len(self.rows)):
            hidden = self._language.forward(ids, positions, images, self._attend, visits)
        logits = self._language.logits(hidden)
        finite = logits.sum(-1).isfinite()
        for group, companion_rows in zip(self.groups, self._companion_rows, strict=True):
            if group.rescores:
                group.rescore(logits[group.rows], tuple(logits[rows] for rows in companion_rows), self._language)
        return logits[: len(self.branches)], finite

    def _attend(self, layer: int, query: Tensor, key: Tensor, value: Tensor, scale: float) -> Tensor:
        kv = self._pool.layers[layer]
        if kv.device not in self._paged:
            self._paged[kv.device] = PagedAttention(self._table, kv.device)
        paged = self._paged[kv.device]
        paged.append(kv, key, value)
        scores = paged.scores(kv, query, scale)
        return paged.output(kv, self._weights(scores, layer, kv.dtype))

    def _weights(self, scores: Tensor, layer: int, dtype: torch.dtype) -> Tensor:
        special = [group for group in self.groups if group.needs_weights(layer)]
        if not special:
            return scores.softmax(-1).to(dtype)
        weights = torch.empty_like(scores, dtype=dtype)
        done = 0
        for group in special:
            if done < group.rows.start:
                weights[done : group.rows.start] = scores[done : group.rows.start].softmax(-1)
            weights[group.rows] = group.weights(scores[group.rows], layer)
            done = group.rows.stop
        if done < len(scores):
            weights[done:] = scores[done:].softmax(-1)
        return weights

    def _visit_state(self, depth: int, hidden: Tensor) -> None:
        for group in self.groups:
            group.visit_state(hidden, depth)


def advance(model: Model, pool: KvPool, branches: Sequence[Branch]) -> None:
    """Append a token to each branch or let its search decide, and finish the generations that end."""
    batch = DecodeBatch(model, pool, branches)
    scores, finite = batch.predict()
    ranking = Ranking(batch.branches, scores, model.eos_ids)
    sampling.penalise_repetition(batch.branches, scores)
    choices = sampling.choose(batch.branches, scores)  # the step's first wait for the device

    for row, is_finite in zip(batch.rows, finite.tolist(), strict=True):
        if not is_finite:
            row.branch.generation.fail(_not_finite(model))
    searched: dict[Branch, Step] = {}
    for group in batch.groups:
        steps = []
        for branch, choice, changed in zip(group.branches, choices[group.rows], group.changed(), strict=True):
            if not choice.is_sound:
                branch.generation.fail(_not_finite(model))
            steps.append(Step(choice.token, choice.log_prob, changed, tracked=choice.tracked))
        group.record(steps)
        for branch, step in zip(group.branches, steps, strict=True):
            if branch.generation.search:
                searched[branch] = step
            else:
                _append(branch, step, model.eos_ids)
    ranking.advance(pool, searched)


def _append(branch: Branch, step: Step, eos_ids: frozenset[int]) -> None:
    generation = branch.generation
    branch.steps.append(step)
    ended = step.token in eos_ids and generation.forced is None
    if ended or len(branch.steps) == generation.max_new_tokens:
        generation.finish(branch.steps, eos_ids)


def _not_finite(model: Model) -> InputError:
    dtype = str(model.dtype).removeprefix("torch.")
    return InputError(f"the logits are not finite in {dtype}: check dtype and the method")
