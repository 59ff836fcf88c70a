"""What a method asks of the engine, and what it is sent back."""

from __future__ import annotations

from collections.abc import Callable, Generator, Sequence
from dataclasses import dataclass, field, replace
from typing import TYPE_CHECKING, Any, TypeVar

import numpy as np

from foveate.engine.beams import BeamSearch
from foveate.errors import InputError, check, is_number
from foveate.models.input_format import InputFormat

if TYPE_CHECKING:
    from numpy.typing import NDArray
    from PIL.Image import Image

    from foveate.engine.searches import Search, SearchResult
    from foveate.records import Window


@dataclass(frozen=True)
class Decoding:
    temperature: float = 0.0  # 0 is greedy
    top_p: float = 1.0
    repetition_penalty: float = 1.0
    beams: int = 1  # above 1, a beam search with the next two settings
    length_penalty: float = 1.0
    count_prompt: bool = False

    def __post_init__(self) -> None:
        check(is_number(self.temperature, 0), "decoding.temperature", self.temperature, "a number from 0 up")
        check(is_number(self.top_p, 0, 1) and self.top_p > 0, "decoding.top_p", self.top_p, "a share above 0, up to 1")
        penalty = self.repetition_penalty
        check(is_number(penalty) and penalty > 0, "protocol.repetition_penalty", penalty, "a positive number")
        try:
            search = self.search()
        except InputError as error:
            raise InputError(f"decoding.{error}") from None
        if search and (self.temperature or self.top_p < 1):
            raise InputError(
                "beam search does not sample: decoding.temperature and decoding.top_p need decoding=sample"
            )

    def search(self) -> Search | None:
        """One beam is greedy decoding, as in transformers."""
        search = BeamSearch(self.beams, self.length_penalty, self.count_prompt)
        return search if self.beams > 1 else None


@dataclass(frozen=True, eq=False)
class Pass:
    """One generation. Without images it is a text-only pass."""

    images: Sequence[Image]
    text: str
    max_new_tokens: int
    style: InputFormat = field(default_factory=InputFormat)
    decoding: Decoding = field(default_factory=Decoding)
    seed: int = 0  # for sampling
    edit: Any = None  # an `edits.Edit`, which in turn is shown its pass
    watch: Sequence[int] = ()  # layers whose attention to return
    per_head: bool = False  # also return `Result.heads`
    track: Sequence[int | str] = ()  # tokens whose scores to return; a text stands for its first token as a reply
    head_maps: bool = False  # also return `Result.head_maps`
    forced: str | Sequence[int] | None = None  # follow this continuation instead of choosing, to learn its likelihood
    forced_eos: bool = False  # end that continuation with EOS, as a whole reply
    history: Sequence[tuple[str, str]] = ()  # earlier turns of the chat: the user's text and the reply
    search: Search | None = None  # chooses the tokens in place of `decoding`
    numbers: Sequence[int] = ()  # for each image, the N of the `<image N>` that it replaces; by default 1, 2, ...
    begin: str | Sequence[int | str] = ()  # the answer's first tokens, as ids and texts; it goes on from there
    states: Sequence[int] = ()  # exits whose hidden states to return; exit i is the state after i layers
    blind: bool = False  # take the image tokens out of the prompt, and leave the rest as it is
    wording: str = ""  # the question in `text`, without its options and instruction

    def plain(self, **options: Any) -> Pass:
        """A greedy, unsteered pass over the same input. `options` are fields of Pass."""
        same = {name: getattr(self, name) for name in ("style", "history", "numbers", "blind", "wording")}
        return replace(Pass(self.images, self.text, self.max_new_tokens, **same), **options)


@dataclass(frozen=True)
class Result:
    token_ids: list[int]  # EOS included
    text: str
    window: Window | None  # where the first image's token grid lies on that image
    attention: NDArray  # [step, watched layer, row, column]: head-mean weight on each token of the first image
    heads: NDArray  # [step, watched layer, head, 2]: mean weight on an image token and on a generated token
    logits: NDArray  # [step, tracked token]: the scores that the token was chosen from
    log_probs: NDArray  # [step, tracked token]
    edited: bool  # whether the edit changed anything while a token of the answer was chosen
    decode: Callable[[list[int]], str]
    head_maps: NDArray  # [step, watched layer, head, row, column]: `attention` before the mean over heads
    token_log_probs: NDArray  # [step]: of each token in `token_ids`, before any temperature
    found: SearchResult | None = None  # after a search: its best score, and a trace of its steps
    states: NDArray = field(default_factory=lambda: np.empty((0, 0)))  # [step, exit, hidden]: of the token just read
    idle: tuple[str, ...] = ()  # the reason of each edit that changed nothing, or of a text in `begin` not reached
    ended: bool = False  # whether the last token is EOS


@dataclass(frozen=True)
class Call:
    """Work that needs gradients or another model. It runs alone on the device, timed and never shared."""

    function: Callable[..., Any]  # of the model, and of `request`'s inputs if there is one
    request: Pass | None = None


T = TypeVar("T")
Plan = Generator[Sequence[Pass | Call], list[Any], T]  # yields requests, is sent their results, returns a T
