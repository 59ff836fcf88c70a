"""How a method steers a generation: through the last attention row, the last hidden state or the logits."""

from __future__ import annotations

import math
from collections.abc import Callable, Hashable, Sequence
from dataclasses import dataclass
from typing import TYPE_CHECKING, ClassVar, NamedTuple

if TYPE_CHECKING:
    from PIL.Image import Image
    from torch import Tensor

    from foveate.engine.passes import Pass
    from foveate.models.input_format import InputFormat
    from foveate.models.runtime.language import LanguageModel


class Keys(NamedTuple):
    """Which keys of the last attention row are which. Both are bool [rows, 1, keys]."""

    image: Tensor
    generated: Tensor  # the current token included; none while the prompt's last token is read


@dataclass(frozen=True, eq=False)
class Companion:
    """Another input that follows a pass's generated tokens, unsteered. What is left at None is the pass's own."""

    images: Sequence[Image] | None = None
    text: str | None = None
    style: InputFormat | None = None
    pixels: Callable[[Tensor], Tensor] | None = None  # changes each image's preprocessed pixels, on the host
    blind: bool = False  # take the image tokens out of the prompt, and leave the rest as it is


@dataclass(frozen=True, eq=False)
class Prediction:
    """What the model says about the next token, for some of the rows that share an edit."""

    logits: Tensor  # [rows, vocabulary]
    companions: tuple[Tensor, ...]  # the logits of each companion
    generated: Tensor  # [rows, 1]: how many tokens each row has generated so far
    states: Tensor  # [rows, exit, hidden]: the last position's hidden state at each of the edit's `exits`
    _language: LanguageModel

    def exit_logits(self, normed: bool) -> Tensor:
        """[rows, exit, vocabulary]: the output head on `states`, with or without the decoder's final norm."""
        states = self._language.decoder.norm(self.states) if normed else self.states
        return self._language.logits(states)

    def cut_off(self, scores: Tensor, share: float) -> Tensor:
        """Rule out the tokens that the model itself finds less likely than `share` times its likeliest."""
        if share == 0:
            return scores
        lowest = self.logits.amax(-1, keepdim=True) + math.log(share)
        return scores.masked_fill(self.logits < lowest, -math.inf)


class Edit:
    """Override the hooks that you need. An edit is hashable, and rows with equal edits are edited together."""

    guided: ClassVar[bool] = False  # whether `rescore` needs the logits of the prompt without its images

    def acts_on(self, layer: int) -> bool:
        """Whether to call `attend` and `hidden` in this layer."""
        return False

    def attend(self, scores: Tensor, keys: Keys, layer: int) -> Tensor:
        """Attention weights from scaled scores. Both are float32 [rows, heads, keys]; padding scores -inf."""
        return scores.softmax(-1)

    def hidden(self, state: Tensor, layer: int) -> Tensor:
        """The last position's hidden state as it leaves a layer, [rows, hidden]."""
        return state

    def rescore(self, logits: Tensor, blind: Tensor | None) -> Tensor:
        """The scores to choose a token from, [rows, vocabulary]. `blind` has the logits without the image."""
        return logits

    def rescore_from(self, prediction: Prediction) -> Tensor:
        """Like `rescore`, for an edit that needs its companions, earlier layers or the number of the step."""
        blind = prediction.companions[0] if self.guided else None
        return self.rescore(prediction.logits, blind)

    def companions(self, request: Pass) -> Sequence[Companion]:
        """The other inputs whose logits `rescore_from` needs. Called once for each pass, in a host thread."""
        return [Companion(blind=True)] if self.guided else []

    def early_exits(self) -> Sequence[int]:
        """Which hidden states `rescore_from` needs. Exit i is the state after i layers, so exit 0 is the embedding."""
        return ()


def overrides(edit: Edit | None, hook: str) -> bool:
    return edit is not None and getattr(type(edit), hook) is not getattr(Edit, hook)


def rescores(edit: Edit | None) -> bool:
    return overrides(edit, "rescore") or overrides(edit, "rescore_from")


def edit_key(edit: object) -> Hashable:
    """Equal for edits that do the same. An inherited `==` cannot see a subclass's settings, so it is not trusted."""
    if edit is None or "__eq__" in vars(type(edit)):
        return edit
    return id(edit)
