"""What a hook is told about the tokens that it is given."""

from collections.abc import Callable, Sequence
from functools import cached_property
from typing import Any, NamedTuple

import numpy as np
import torch
from numpy.typing import NDArray
from torch import Tensor

from foveate.engine.memos import Memo
from foveate.models.runtime.language import LanguageModel, to_device


class Decoder:
    """The parts of the language model that a hook may call."""

    def __init__(self, language: LanguageModel) -> None:
        self._language = language

    @property
    def layers(self) -> Sequence[Any]:
        """transformers' own modules."""
        return self._language.decoder.layers

    def normed(self, states: Tensor) -> Tensor:
        """Hidden states after the final norm."""
        return self._language.decoder.norm(states.to(self._language.dtype)).to(states.device)

    def logits(self, states: Tensor, normed: bool = True) -> Tensor:
        """Float32 [..., vocabulary]: the output head on hidden states, with or without the final norm."""
        own = self.normed(states) if normed else states.to(self._language.dtype)
        return self._language.logits(own).to(states.device)


class Layout(NamedTuple):
    """Some of a step's tokens, row after row and in order. A row's last one is its newest."""

    row: NDArray[np.int64]  # [tokens]
    is_image: NDArray[np.bool_]  # [tokens]
    generated: NDArray[np.int64]  # [rows]


class Tokens:
    """The tokens of many rows are packed along one axis. After a row's first step it has only its newest."""

    def __init__(self, layout: Layout, memo: Memo, decoder: Decoder, image_features: Callable[[], Tensor]) -> None:
        self.memo = memo
        self.decoder = decoder
        self.rows = len(layout.generated)
        self._layout = layout
        self._device = memo.device
        self._image_features = image_features

    @cached_property
    def row(self) -> Tensor:
        """[tokens]: each token's row."""
        return to_device(self._layout.row, self._device)

    @cached_property
    def newest(self) -> Tensor:
        """[rows]: each row's newest token."""
        return to_device(self._counts.cumsum() - 1, self._device)

    @cached_property
    def image(self) -> Tensor:
        """Bool [tokens, 1]."""
        return to_device(self._layout.is_image[:, None], self._device)

    @cached_property
    def generated(self) -> Tensor:
        """[rows, 1]: how many tokens each row has generated so far."""
        return to_device(self._layout.generated[:, None], self._device)

    @cached_property
    def image_features(self) -> Tensor:
        """[rows, image tokens, hidden]: what the language model got for each row's images, padded with zeros."""
        return self._image_features().to(self._device)

    def by_row(self, values: Tensor) -> Tensor:
        """[rows, most tokens, ...] from [tokens, ...], padded with zeros."""
        if len(values) == self.rows:
            return values[:, None]
        padded = values.new_zeros(self.rows, self._counts.max(), *values.shape[1:])
        return torch.index_put(padded, (self.row, self._column), values)

    def packed(self, values: Tensor) -> Tensor:
        """The inverse of `by_row`."""
        return values[:, 0] if len(self._layout.row) == self.rows else values[self.row, self._column]

    @cached_property
    def _counts(self) -> NDArray[np.int64]:
        return np.bincount(self._layout.row, minlength=self.rows)

    @cached_property
    def _column(self) -> Tensor:
        firsts = self._counts.cumsum() - self._counts
        return to_device(np.arange(len(self._layout.row)) - firsts[self._layout.row], self._device)
