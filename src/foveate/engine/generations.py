"""The state of one distinct pass, from the queue to its last token."""

from array import array
from collections.abc import Hashable
from dataclasses import dataclass, field, replace
from functools import cached_property
from typing import TYPE_CHECKING

import numpy as np
from numpy.typing import NDArray

from foveate.engine.edits import Edit, edit_key
from foveate.engine.kv import KvPool, KvSequence
from foveate.engine.passes import Decoding
from foveate.engine.searches import Search, SearchResult
from foveate.models.inputs import Features, Prompt

if TYPE_CHECKING:
    from foveate.engine.branching import Tree


@dataclass(frozen=True)
class Watch:
    """What is kept of the last attention row at each step."""

    layers: tuple[int, ...] = ()  # sorted
    per_head: bool = False
    head_maps: bool = False
    peak_layer: int | None = None  # for a search: where to take the maximum over heads


@dataclass(eq=False)
class Step:
    """One generated token, and what was asked to be seen of it."""

    token: int
    log_prob: float
    edited: bool  # whether the edit has changed anything up to here
    attention: NDArray | None = None  # [layer, image token]
    heads: NDArray | None = None  # [layer, head, 2]
    head_maps: NDArray | None = None  # [layer, head, image token]
    tracked: NDArray | None = None  # [2, token]: logits and log-probabilities
    peak_attention: NDArray | None = None  # [key]


@dataclass(eq=False)
class Context:
    """A prompt, with what every step needs to know of it."""

    prompt: Prompt
    last_features: Features | None = None  # set by prefill if the prompt's last token is part of an image

    def __post_init__(self) -> None:
        prompt = self.prompt
        self.length = len(prompt.ids)
        self.is_image = prompt.is_image
        self._last_position = int(prompt.positions.max())
        self.key = (prompt.ids.tobytes(), tuple(view.key for view in prompt.views), prompt.watched)
        self.prefix_key = None
        if prompt.prefix_length:
            self.prefix_key = (prompt.views[0].key, prompt.ids[: prompt.prefix_length].tobytes())

    @cached_property
    def distinct_ids(self) -> bytes:
        """As int64."""
        return np.unique(self.prompt.ids).astype(np.int64).tobytes()

    def position(self, generated: int) -> NDArray[np.int64] | int:
        """Of the token that a step reads: the prompt's last, or else the latest generated one."""
        if generated:
            return self._last_position + generated
        return self.prompt.positions[..., -1]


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

    branches: list["Branch"] = field(default_factory=list)  # while it runs
    tree: "Tree | None" = None  # while its search runs
    steps: list[Step] = field(default_factory=list)  # once it has finished
    found: SearchResult | None = None  # once its search has finished
    finished: bool = False
    error: Exception | None = None
    random: np.random.Generator | None = None

    @cached_property
    def key(self) -> Hashable:
        """Equal for generations that choose the same tokens, as far as the shorter one goes."""
        inputs = tuple(context.key for context in self.contexts)
        seen = (self.watch.per_head, self.watch.head_maps, self.track)
        search = None
        if self.search:
            search = (edit_key(self.search), self.max_new_tokens)  # the limit decides which beam wins
        return inputs, self.decoding, self.seed, edit_key(self.edit), self.forced, seen, search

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
            self.watch = replace(self.watch, layers=tuple(layers))
            self.max_new_tokens = max(self.max_new_tokens, other.max_new_tokens)
        ended_itself = self.finished and len(self.steps) < self.max_new_tokens
        is_long_enough = ended_itself or other.max_new_tokens <= self.max_new_tokens
        return is_long_enough and set(other.watch.layers) <= set(self.watch.layers)

    def finish(self, steps: list[Step], eos_ids: frozenset[int]) -> None:
        if self.error:
            return
        if len(steps) > 1 and steps[-1].token in eos_ids:
            steps[-1].edited = steps[-2].edited  # steering only the EOS that follows an answer has not touched it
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

    def fork(self, pool: KvPool) -> "Branch":
        sequences = [pool.fork(sequence) for sequence in self.sequences]
        return Branch(self.generation, sequences, list(self.steps), self._tokens[:])

    def cut_back(self, pool: KvPool, tokens: int) -> None:
        """Return to the moment when it had this many tokens, and had read the last of them."""
        del self.steps[tokens:]
        del self._tokens[tokens:]
        for context, sequence in zip(self.generation.contexts, self.sequences, strict=True):
            pool.truncate(sequence, context.length + tokens)

    def release(self, pool: KvPool) -> None:
        for sequence in self.sequences:
            pool.release(sequence)
