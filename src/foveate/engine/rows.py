"""The state of a generation, free of tensors."""

from collections.abc import Hashable
from dataclasses import dataclass, field
from typing import Any

import numpy as np
from numpy.typing import NDArray

from foveate.engine.passes import Decoding, Edit, Pass
from foveate.models.inputs import Prompt


@dataclass(eq=False)
class Step:
    """One generated token, and what was asked to be seen of it."""

    token: int
    edited: bool
    attention: NDArray | None = None  # [layer, image token]
    heads: NDArray | None = None  # [layer, head, 2]
    tracked: NDArray | None = None  # [2, token]: logits and log-probabilities


@dataclass(eq=False)
class Generation:
    """One distinct pass, however many methods asked for it."""

    prompts: tuple[Prompt, ...]  # a guided edit adds the prompt without its images
    decoding: Decoding
    seed: int
    edit: Edit | None
    per_head: bool
    track: tuple[int, ...]
    max_new_tokens: int
    layers: list[int]  # watched, sorted
    steps: list[Step] = field(default_factory=list)
    finished: bool = False
    error: Exception | None = None
    seconds: float = 0.0  # of device time
    generator: Any = None  # of random numbers

    @classmethod
    def of(cls, request: Pass, prompts: tuple[Prompt, ...]) -> "Generation":
        seed = request.seed if request.decoding.temperature else 0
        settings = (request.decoding, seed, request.edit, request.per_head, request.track)
        return cls(prompts, *settings, request.max_new_tokens, sorted(set(request.watch)))

    @property
    def key(self) -> Hashable:
        """Equal for generations that choose the same tokens, as far as the shorter one goes."""
        prompt = self.prompts[0]
        inputs = (prompt.ids.tobytes(), *(view.key for view in prompt.views))
        return inputs, self.decoding, self.seed, self.edit, self.per_head, self.track

    def absorb(self, other: "Generation") -> bool:
        """Take on the work of `other`, which has the same key, unless it is too late for that."""
        if not self.steps and not self.finished:
            self.layers = sorted({*self.layers, *other.layers})
            self.max_new_tokens = max(self.max_new_tokens, other.max_new_tokens)
        ended_itself = self.finished and len(self.steps) < self.max_new_tokens
        return set(other.layers) <= set(self.layers) and (ended_itself or other.max_new_tokens <= self.max_new_tokens)

    @property
    def capacity(self) -> int:
        return len(self.prompts[0].ids) + self.max_new_tokens


@dataclass(eq=False)
class Row:
    """One prompt of a running generation. Its place in the batch is its KV slot."""

    generation: Generation
    prompt: Prompt
    cached: int = 0  # tokens in the slot

    def __post_init__(self) -> None:
        self._after_prompt = np.full((*self.prompt.positions.shape[:-1], 1), self.prompt.positions.max())

    @property
    def blind(self) -> bool:
        return self.prompt is not self.generation.prompts[0]

    @property
    def length(self) -> int:
        return len(self.prompt.ids) + len(self.generation.steps)

    def unread(self) -> tuple[NDArray[np.int64], NDArray[np.int64]]:
        """Ids and positions of the tokens that are not in the slot yet."""
        if steps := self.generation.steps:
            return np.array([steps[-1].token]), self._after_prompt + len(steps)
        return self.prompt.ids[self.cached :], self.prompt.positions[..., self.cached :]


def prefix_length(prompt: Prompt) -> int:
    """The shared part of a prompt ends with its first image. The last token is never shared: edits act on it."""
    return prompt.prefix_length


def prefix_key(prompt: Prompt) -> tuple[str, bytes]:
    return prompt.views[0].key, prompt.ids[: prefix_length(prompt)].tobytes()
