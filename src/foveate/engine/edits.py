"""How a method steers a generation: the hooks of an edit, and what they are given."""

from __future__ import annotations

import math
from collections.abc import Callable, Collection, Hashable, Mapping, Sequence
from dataclasses import dataclass
from typing import TYPE_CHECKING, Any, ClassVar, Literal, NamedTuple

from foveate.errors import InputError

if TYPE_CHECKING:
    from PIL.Image import Image
    from torch import Tensor

    from foveate.engine.memos import Memo
    from foveate.engine.passes import Pass, Plan
    from foveate.engine.tokens import Decoder, Tokens
    from foveate.models.input_format import InputFormat
    from foveate.models.towers import Tower

# The first token on which an edit acts: the prompt's last, the one after the last image, or the prompt's first.
# All that comes before it is shared with other rows.
ActsFrom = Literal["newest", "question", "prompt"]

TOWER_HOOKS = ("tower_mlp_output", "tower_features")
LAYER_HOOKS = ("attend", "hide_keys", "mark_keys", "mlp_output", "hidden", "layer_output")
RESCORING_HOOKS = ("rescore", "rescore_from")
HOOKS = (*TOWER_HOOKS, *LAYER_HOOKS, *RESCORING_HOOKS)


class Keys(NamedTuple):
    """Which keys each query attends to. The masks are bool [queries, 1, keys], and false for hidden keys."""

    image: Tensor
    generated: Tensor  # the newest token included; none while the prompt is read
    system: Tensor  # all before the first image
    question: Tensor  # the rest of the prompt after the last image
    marks: Tensor | None  # float32, from `mark_keys` in this layer; 0 for generated keys
    tokens: Tokens  # the queries
    output: Callable[[Tensor], Tensor]  # the attention block's output for other weights, [queries, hidden]


@dataclass(frozen=True, eq=False)
class Companion:
    """Another input that follows a pass's generated tokens. What is left at None is the pass's own."""

    images: Sequence[Image] | None = None
    text: str | None = None
    style: InputFormat | None = None
    pixels: Callable[[Tensor], Tensor] | None = None  # changes each image's preprocessed pixels, on the host
    blind: bool = False  # take the image tokens out of the prompt, and leave the rest as it is
    edit: Edit | None = None  # its own; the edit that asks for it does not act on it


@dataclass(frozen=True, eq=False)
class Prediction:
    """What the model says about the next token, for some of the rows that share an edit."""

    logits: Tensor  # [rows, vocabulary]
    companions: tuple[Tensor, ...]  # the logits of each companion
    generated: Tensor  # [rows, 1]: how many tokens each row has generated so far
    states: Tensor  # [rows, exit, hidden]: the last position's hidden state at each of the edit's `exits`
    decoder: Decoder
    memo: Memo

    def exit_logits(self, normed: bool) -> Tensor:
        """[rows, exit, vocabulary]: the output head on `states`, with or without the decoder's final norm."""
        return self.decoder.logits(self.states, normed)

    def cut_off(self, scores: Tensor, share: float) -> Tensor:
        """Rule out the tokens that the model itself finds less likely than `share` times its likeliest."""
        if share == 0:
            return scores
        lowest = self.logits.amax(-1, keepdim=True) + math.log(share)
        return scores.masked_fill(self.logits < lowest, -math.inf)


class Edit:
    """Override the hooks that you need. An edit is hashable, and rows with equal edits are edited together."""

    guided: ClassVar[bool] = False  # whether `rescore` needs the logits of the prompt without its images
    idle: ClassVar[str] = "the steering changed nothing in the answer"  # the reason given for an inactive sample

    # Where it acts.

    def acts_from(self) -> ActsFrom:
        return "newest"

    def acts_on(self, layer: int) -> bool:
        """Whether to call the hooks of this decoder layer."""
        return False

    def shares_prefix(self) -> bool:
        """For an edit of the whole prompt: whether it treats each token on its own, and keeps nothing in a memo."""
        return False

    def unused_hooks(self) -> Collection[str]:
        """The names of the hooks that its settings switch off. They cost nothing."""
        return ()

    # Before a pass, in a host thread.

    def prepared_for(self, request: Pass) -> Edit | Plan[Edit]:
        """The edit to use in this pass. It may be a generator, which first yields passes and calls of its own."""
        return self

    def with_memo(self, **values: Any) -> Edit:
        """This edit, for rows whose memo starts with these arrays. They still run together with its other rows."""
        return Together((self,), (values,))

    def companions(self, request: Pass) -> Sequence[Companion]:
        """The other inputs whose logits `rescore_from` needs."""
        return [Companion(blind=True)] if self.guided else []

    # In the vision tower.

    def tower_mlp_output(self, output: Tensor, layer: int) -> Tensor:
        """An MLP's output in every layer of the tower, [tiles, patches, width]. A class token comes first."""
        return output

    def tower_features(self, features: Tensor, tower: Tower) -> Tensor | tuple[Tensor, Tensor]:
        """One image's features, [tokens, hidden]. Fewer of them come with the indices of the tokens they replace."""
        return features

    # In a decoder layer, in this order.

    def mark_keys(self, state: Tensor, layer: int) -> Tensor:
        """A number for each of a prompt's tokens, from its own state as it enters the layer, [tokens, hidden]."""
        return state.new_zeros(len(state))

    def attend(self, scores: Tensor, keys: Keys, layer: int) -> Tensor:
        """Attention weights from scaled scores. Both are float32 [queries, heads, keys]; padding scores -inf."""
        return scores.softmax(-1)

    def hide_keys(self, weights: Tensor, keys: Keys, layer: int) -> Tensor:
        """The keys that all later layers cannot see, bool [rows, keys], from each row's newest token's weights."""
        return weights[:, 0] < 0

    def deletes_keys(self) -> bool:
        """Whether what `hide_keys` hides at the first step is gone for good, instead of being chosen at each step."""
        return False

    def mlp_output(self, output: Tensor, inputs: Tensor, tokens: Tokens, layer: int) -> Tensor:
        """The MLP's output before it joins the hidden state. `inputs` is what the MLP got; both [tokens, hidden]."""
        return output

    def hidden(self, state: Tensor, layer: int) -> Tensor:
        """The hidden state as it leaves a layer, [tokens, hidden]."""
        return state

    def layer_output(self, state: Tensor, tokens: Tokens, layer: int) -> Tensor:
        """Like `hidden`, for an edit that needs to know its tokens."""
        return self.hidden(state, layer)

    # After the last layer.

    def early_exits(self) -> Sequence[int]:
        """Which hidden states `rescore_from` needs. Exit i is the state after i layers, and -1 that after all."""
        return ()

    def rescore(self, logits: Tensor, blind: Tensor | None) -> Tensor:
        """The scores to choose a token from, [rows, vocabulary]. `blind` has the logits without the image."""
        return logits

    def rescore_from(self, prediction: Prediction) -> Tensor:
        """Like `rescore`, for an edit that needs its companions, earlier layers or the number of the step."""
        blind = prediction.companions[0] if self.guided else None
        return self.rescore(prediction.logits, blind)


@dataclass(frozen=True, eq=False)
class Together(Edit):
    """Edits that act in one pass, each with the memo that it starts from. The engine calls each part's hooks."""

    parts: tuple[Edit, ...]
    memos: tuple[Mapping[str, Any], ...]


def together(*edits: Edit | None) -> Together:
    joined = Together((), ())
    for edit in filter(None, edits):
        if not isinstance(edit, Edit):
            raise InputError(f"an edit must derive from foveate.Steering, which {type(edit).__name__} does not")
        more = edit if isinstance(edit, Together) else Together((edit,), ({},))
        joined = Together(joined.parts + more.parts, joined.memos + more.memos)
    return joined


def parts(edit: Edit | None) -> tuple[Edit, ...]:
    return together(edit).parts


def overrides(edit: Edit | None, hook: str) -> bool:
    if edit is None or getattr(type(edit), hook) is getattr(Edit, hook):
        return False
    return hook not in edit.unused_hooks()


def uses(edit: Edit | None, *hooks: str) -> bool:
    return any(overrides(edit, hook) for hook in hooks)


def rescores(edit: Edit | None) -> bool:
    return uses(edit, *RESCORING_HOOKS)


def edit_key(edit: object) -> Hashable:
    """Equal for edits that do the same. An inherited `==` cannot see a subclass's settings, so it is not trusted."""
    if edit is None or "__eq__" in vars(type(edit)):
        return edit
    return id(edit)
