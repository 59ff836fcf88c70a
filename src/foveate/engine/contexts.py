"""One input of a generation: a prompt, the edits that act on it, and how much of it other rows can share."""

from collections.abc import Mapping, Sequence
from dataclasses import dataclass, replace
from functools import cached_property

import numpy as np
from numpy.typing import NDArray
from torch import Tensor

from foveate.engine.edits import LAYER_HOOKS, RESCORING_HOOKS, TOWER_HOOKS, ActsFrom, Edit, edit_key, overrides, uses
from foveate.models.inputs import Features, Prompt
from foveate.models.runtime.language import PlacedFeatures

NEED_WHOLE_PROMPT = ("attend", "hide_keys", *RESCORING_HOOKS)  # these hooks cannot run on a prefix alone


@dataclass(eq=False)
class Context:
    prompt: Prompt
    edits: tuple[Edit, ...] = ()
    memos: tuple[Mapping[str, Tensor], ...] = ()  # for each edit, what its memo starts with
    serves: int | None = None  # for a companion: which of the pass's edits has asked for it
    own_edits: int = 0  # for a companion: how many of `edits`, which come first, are its own

    def __post_init__(self) -> None:
        self.tower_edits = [edit for edit in self.edits if uses(edit, *TOWER_HOOKS)]
        if self.tower_edits:  # other features, so neither they nor a prefix are shared with plain rows
            edited = tuple(map(edit_key, self.tower_edits))
            views = tuple(replace(view, key=(view.key, edited)) for view in self.prompt.views)
            self.prompt = replace(self.prompt, views=views)
        prompt = self.prompt
        self.is_image = prompt.is_image
        self.prefix_edits = self._prefix_edits()
        in_prefix = tuple(map(edit_key, self.prefix_edits))
        self._measure()
        self.key = (prompt.ids.tobytes(), tuple(view.key for view in prompt.views), self.start, in_prefix)
        self.prefix_key = None
        if prompt.prefix_length and self.start:
            self.prefix_key = (prompt.views[0].key, prompt.ids[: prompt.prefix_length].tobytes(), in_prefix)

        # Prefill and the first step set these.
        self.features: Sequence[Features] = ()  # of all its images, if an edit needs more than the last token
        self.unread_features: Sequence[PlacedFeatures] = ()  # among the tokens from `start` on
        self.deleted: dict[
            int, float
        ] = {}  # by layer: the image tokens that end there, times the share of layers after
        self.early_left: dict[int, int] = {}  # by layer: how many tokens before `first_query` go on from there
        self._kept: Sequence[NDArray | None] | None = None  # for each image, the tokens that a merge has left

    def _prefix_edits(self) -> tuple[Edit, ...]:
        """The edits of the whole prompt, if all rows that have them can share the prefix as they have changed it."""
        prompt = self.prompt
        whole = tuple(edit for edit in self.edits if uses(edit, *LAYER_HOOKS) and edit.acts_from() == "prompt")
        is_causal = all(edit.shares_prefix() and not uses(edit, *NEED_WHOLE_PROMPT) for edit in whole)
        has_own_state = any(self.memos) or any(uses(edit, "mark_keys", "tower_features") for edit in self.edits)
        has_question = len(prompt.views) == 1 and prompt.places[0][-1] < len(prompt.ids) - 1
        return whole if is_causal and has_question and not has_own_state else ()

    def _measure(self) -> None:
        prompt = self.prompt
        self.length = len(prompt.ids)
        self.system_length = int(prompt.places[0][0]) if prompt.views else 0
        self.question_start = int(prompt.places[-1][-1]) + 1 if prompt.views else 0
        self._last_position = int(prompt.positions.max())
        firsts = [self.first_place(edit.acts_from()) for edit in self.edits if uses(edit, *LAYER_HOOKS)]
        self.start = min(firsts, default=self.length - 1)  # prefill reads all before this token
        if self.prefix_edits:
            self.start = self.question_start
        self.first_query = self.start  # from here on, the first step's scores are explicit
        if self.start == 0:
            self.first_query = self.first_place("question" if any(map(_needs_scores, self.edits)) else "newest")

    def first_place(self, acts_from: ActsFrom) -> int:
        places = {"prompt": 0, "question": self.question_start, "newest": self.length - 1}
        return min(places[acts_from], self.length - 1)

    @property
    def shared_prefix(self) -> int:
        """How many of its tokens lie in a prefix that other prompts can hold too."""
        return self.prompt.prefix_length if self.prefix_key else 0

    @property
    def needs_features(self) -> bool:
        """Whether its edits need those of its images, even if its prefix is cached."""
        return bool(self.tower_edits or self.prefix_edits) or self.start == 0

    @property
    def image_tokens(self) -> float:
        """How many a layer of the language model reads, on average."""
        return sum(map(len, self.prompt.places)) - sum(self.deleted.values())

    @cached_property
    def distinct_ids(self) -> bytes:
        """As int64."""
        return np.unique(self.prompt.ids).astype(np.int64).tobytes()

    def position(self, generated: int) -> int:
        """Of the latest generated token."""
        return self._last_position + generated

    def image_embeddings(self) -> list[Tensor]:
        return [features.embeddings for features in self.features]

    def drop_merged_tokens(self, features: Sequence[Features]) -> None:
        """Shorten the prompt to the image tokens that an edit of the tower's features has left."""
        if self._kept is not None:
            return
        self._kept = [image.kept for image in features]
        prompt = self.prompt
        left = [
            places if kept is None else places[kept] for places, kept in zip(prompt.places, self._kept, strict=True)
        ]
        is_left = np.ones(self.length, dtype=bool)
        for places, still in zip(prompt.places, left, strict=True):
            is_left[np.setdiff1d(places, still)] = False
        tokens = np.flatnonzero(is_left)
        # Positions on one axis close up. Those on three say where a token lies on its image, and stay.
        positions = prompt.positions[: len(tokens)] if prompt.positions.ndim == 1 else prompt.positions[:, tokens]
        moved = tuple(np.searchsorted(tokens, still) for still in left)
        self.prompt = replace(prompt, ids=prompt.ids[tokens], positions=positions, places=moved)
        self.is_image = self.is_image[tokens]
        self._measure()

    def on_watched_image(self, weights: NDArray) -> NDArray:
        """[..., image token] from [..., key]. A token that was merged away gets 0."""
        watched = self.prompt.watched
        found = weights.take(self.prompt.places[watched], axis=-1)
        kept = self._kept[watched] if self._kept else None
        if kept is None:
            return found
        whole = np.zeros_like(found, shape=(*found.shape[:-1], self.prompt.views[watched].tokens))
        whole[..., kept] = found
        return whole


def _needs_scores(edit: Edit) -> bool:
    """Whether it needs those of the question's tokens. Keys can be hidden from a whole prompt without them."""
    if overrides(edit, "attend"):
        return edit.acts_from() != "newest"
    return overrides(edit, "hide_keys") and edit.acts_from() == "question"
