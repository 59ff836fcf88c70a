"""The state of one distinct pass, from the queue to its last token."""

import hashlib
from array import array
from collections.abc import Hashable
from dataclasses import dataclass, field, replace
from functools import cached_property
from typing import Protocol

import numpy as np
from torch import Tensor

from foveate.engine.contexts import Context
from foveate.engine.edits import Edit, edit_key, together
from foveate.engine.kv import KvPool, KvSequence
from foveate.engine.passes import Decoding
from foveate.engine.searches import Search, SearchResult
from foveate.engine.steps import Post, Step, Watch


class RunningSearch(Protocol):
    def release(self, pool: KvPool) -> None:
        """Give back the KV that is not in the generation's branches."""


@dataclass(eq=False)
class Generation:
    """One distinct pass, however many methods asked for it."""

    contexts: tuple[Context, ...]  # the pass's own, then those of its edit's companions
    max_new_tokens: int
    decoding: Decoding = field(default_factory=Decoding)
    seed: int = 0
    edit: Edit | None = None
    watch: Watch = field(default_factory=Watch)
    track: tuple[int, ...] = ()
    forced: tuple[int, ...] | None = None
    search: Search | None = None
    begin: tuple[int, ...] = ()  # the first tokens, which are given

    branches: list["Branch"] = field(default_factory=list)  # while it runs
    tree: RunningSearch | None = None  # while its search runs
    steps: list[Step] = field(default_factory=list)  # once it has finished
    found: SearchResult | None = None  # once its search has finished
    finished: bool = False
    error: Exception | None = None
    random: np.random.Generator | None = None

    def __post_init__(self) -> None:
        own, *companions = self.contexts
        edit = together(self.edit)
        self.contexts = (replace(own, edits=edit.parts, memos=edit.memos), *companions)
        # For each of its edits, the posts at which something must change for that edit to have acted.
        self._duties = [{(0, index)} for index in range(len(edit.parts))]
        for number, companion in enumerate(companions, 1):
            if companion.serves is not None:
                self._duties[companion.serves] |= {(number, index) for index in range(companion.own_edits)}

    @cached_property
    def steering_key(self) -> Hashable:
        """Equal for generations whose rows can go through the same hooks together."""
        return tuple((context.serves, *map(edit_key, context.edits)) for context in self.contexts)

    @cached_property
    def key(self) -> Hashable:
        """Equal for generations that choose the same tokens, as far as the shorter one goes."""
        inputs = tuple((context.key, context.prompt.watched) for context in self.contexts)
        memos = tuple(
            (number, index, name, _digest(value))
            for number, context in enumerate(self.contexts)
            for index, memo in enumerate(context.memos)
            for name, value in memo.items()
        )
        seen = (self.watch.per_head, self.watch.head_maps, self.watch.exits, self.track)
        search = None
        if self.search:
            search = (edit_key(self.search), self.max_new_tokens)  # the limit decides which beam wins
        return inputs, self.decoding, self.seed, self.steering_key, memos, self.begin, self.forced, seen, search

    def idle_edits(self, acted: frozenset[Post]) -> list[Edit]:
        return [edit for edit, posts in zip(self.contexts[0].edits, self._duties, strict=True) if not posts <= acted]

    def is_edited(self, acted: frozenset[Post]) -> bool:
        return bool(acted) and not self.idle_edits(acted)

    @property
    def width(self) -> int:
        """The most branches that it has at a time."""
        return self.search.width if self.search else 1

    @property
    def rows(self) -> int:
        """How many rows of a decode step it takes."""
        return self.width * len(self.contexts)

    def absorb(self, other: "Generation") -> bool:
        """Take on the work of `other`, which has the same key, unless it is too late for that."""
        has_begun = self.finished or any(branch.steps for branch in self.branches)
        if not has_begun:
            layers = sorted({*self.watch.layers, *other.watch.layers})
            self.watch = self.watch._replace(layers=tuple(layers))
            self.max_new_tokens = max(self.max_new_tokens, other.max_new_tokens)
        ended_itself = self.finished and len(self.steps) < self.max_new_tokens
        is_long_enough = ended_itself or other.max_new_tokens <= self.max_new_tokens
        return is_long_enough and set(other.watch.layers) <= set(self.watch.layers)

    def finish(self, steps: list[Step], eos_ids: frozenset[int]) -> None:
        if self.error:
            return
        if len(steps) > 1 and steps[-1].token in eos_ids:
            # Steering only the EOS that follows an answer has not touched it.
            steps[-1].edited, steps[-1].acted = steps[-2].edited, steps[-2].acted
        self.steps = steps
        self.finished = True

    def fail(self, error: Exception) -> None:
        """The steps so far are kept, since they are the whole answer of a shorter pass that has merged with it."""
        if self.error:
            return
        has_one_line = bool(self.branches) and self.search is None
        self.steps = list(self.branches[0].steps) if has_one_line else []
        self.error = error
        self.finished = True

    def release(self, pool: KvPool) -> None:
        """Give back all KV. Unless it has finished, it will start again from its prompt."""
        for branch in self.branches:
            branch.release(pool)
        if self.tree:
            self.tree.release(pool)
        for context in self.contexts:
            context.features = context.unread_features = ()
        self.branches = []
        self.tree = None
        self.random = None


@dataclass(eq=False)
class Branch:
    """One line of generated tokens. Its KV holds all but the latest token, which the next step reads."""

    generation: Generation
    sequences: list[KvSequence]  # one for each of the generation's contexts
    steps: list[Step] = field(default_factory=list)
    _tokens: array = field(default_factory=lambda: array("q"))  # of the first steps; `seen_ids` adds the others

    def seen_ids(self) -> bytes:
        """The tokens of its prompt and its answer, as int64. Hundreds of rows' are joined in one copy."""
        for step in self.steps[len(self._tokens) :]:
            self._tokens.append(step.token)
        return self.generation.contexts[0].distinct_ids + self._tokens

    @property
    def edited(self) -> bool:
        return bool(self.steps) and self.steps[-1].edited

    @property
    def acted(self) -> frozenset[Post]:
        """The edits that have changed something so far. Those of the tower may have before the first step."""
        if self.steps:
            return self.steps[-1].acted
        return frozenset(
            (number, index)
            for number, context in enumerate(self.generation.contexts)
            for index, edit in enumerate(context.edits)
            if any(edit_key(edit) in features.changed_by for features in context.features)
        )

    @property
    def given_token(self) -> int | None:
        """Its next token, if that is not its own choice."""
        given = self.generation.forced or self.generation.begin
        return given[len(self.steps)] if len(self.steps) < len(given) else None

    @property
    def searches(self) -> bool:
        """Whether a search chooses its next token."""
        return self.generation.search is not None and len(self.steps) >= len(self.generation.begin)

    def fork(self, pool: KvPool) -> "Branch":
        sequences = [pool.fork(sequence) for sequence in self.sequences]
        return Branch(self.generation, sequences, list(self.steps), self._tokens[:])

    def cut_back(self, pool: KvPool, tokens: int) -> None:
        """Return to the moment when it had this many tokens, and had read the last of them."""
        if tokens < len(self.steps):
            for sequence, notes in zip(self.sequences, self.steps[tokens].notes, strict=False):
                sequence.notes = dict(notes)
        del self.steps[tokens:]
        del self._tokens[tokens:]
        for context, sequence in zip(self.generation.contexts, self.sequences, strict=True):
            pool.truncate(sequence, context.length + tokens)

    def release(self, pool: KvPool) -> None:
        for sequence in self.sequences:
            pool.release(sequence)


def _digest(value: Tensor) -> Hashable:
    return value.shape, value.dtype, hashlib.sha256(value.double().contiguous().numpy().data).digest()
