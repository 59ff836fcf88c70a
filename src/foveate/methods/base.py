"""What a method is given, what it returns, and the kinds to derive from."""

from __future__ import annotations

import math
from collections.abc import Sequence
from dataclasses import dataclass, field, replace
from string import ascii_uppercase
from typing import TYPE_CHECKING, Any, ClassVar

from PIL.Image import Image

from foveate.engine.edits import Edit, Prediction, together
from foveate.engine.passes import Decoding, Pass, Plan
from foveate.errors import InputError, check, is_number, is_whole
from foveate.focus import Focus
from foveate.models.checkpoint.description import Shape
from foveate.models.input_format import InputFormat
from foveate.records import Box

if TYPE_CHECKING:
    from torch import Tensor

Layers = tuple[int, int]  # counted from 0, both ends included
TOKENS_WITHOUT_THOUGHT = 128  # the most that a thinking model writes in a pass that is only watched


@dataclass(frozen=True)
class Answer:
    text: str
    token_ids: list[int]
    box: Box | None = None
    focus: Focus | None = None
    inactive: str | None = None  # why the method could not act
    extra: dict[str, Any] | None = None  # any JSON, kept in the store


@dataclass(frozen=True)
class Question:
    """One sample under one protocol. It makes the passes, so that a method cannot forget a setting."""

    image: Image  # the first. It is None in a question without images, which a method that `needs_image` never gets
    text: str  # as the model gets it, with options and instruction
    wording: str  # the question alone
    max_new_tokens: int
    style: InputFormat = field(default_factory=InputFormat)
    decoding: Decoding = field(default_factory=Decoding)
    seed: int = 0  # this sample's own; 0 unless decoding samples or the method is `seeded`
    steer: Edit | None = None
    ranked_options: tuple[str, ...] = ()  # if the protocol ranks a question's options, `text` does not show them
    crop_only: bool = False  # only the crop is wanted, so `answer` runs no pass
    more_images: tuple[Image, ...] = ()  # the second, the third and so on

    @property
    def images(self) -> tuple[Image, ...]:
        return () if self.image is None else (self.image, *self.more_images)

    @property
    def direct_style(self) -> InputFormat:
        """The style in which a thinking model answers at once, so that its first tokens are the answer's."""
        return replace(self.style, thinking=False)

    def look(self, text: str | None = None, *, steps: int | None = None, **options: Any) -> Pass:
        """A plain greedy pass over the images, without a thought, to be watched. `options` are fields of Pass.

        `images=` takes the place of the first image, and the others stay. `images=[]` makes a text-only pass.
        """
        first = options.pop("images", self.images[:1])
        if isinstance(first, Image):
            raise InputError("`images` must be a list, even of one image: write `images=[image]`")
        others = self.more_images if first else ()
        numbers = [1] * len(first) + list(range(2, len(others) + 2))
        text, wording = (self.text, self.wording) if text is None else (text, text)
        limit = min(self.max_new_tokens, TOKENS_WITHOUT_THOUGHT) if self.style.thinking else self.max_new_tokens
        plain = Pass([*first, *others], text, steps or limit, self.direct_style, numbers=numbers)
        options.setdefault("wording", wording)
        return replace(plain, **options)

    def ask(self, *images: Image, **options: Any) -> Pass:
        """The pass that answers the question. `images`, if there are any, take the place of the first image."""
        settings: dict[str, Any] = {"decoding": self.decoding, "seed": self.seed, "edit": self.steer}
        settings |= {"style": self.style, "steps": options.pop("steps", None) or self.max_new_tokens}
        if images:
            settings["images"] = images
        return self.look(**settings | options)

    def steered(self, edit: Edit) -> Question:
        """The same question, whose answer this edit steers. The run's `steer` acts too, after it."""
        return replace(self, steer=edit if self.steer is None else together(edit, self.steer))

    def answer(
        self, *images: Image, begin: str | Sequence[int | str] = (), inactive: str | None = None, **found: Any
    ) -> Plan[Answer]:
        """Run `ask`, and return its Answer with whatever else was `found`."""
        if self.crop_only:
            return Answer("", [], inactive=inactive, **found)
        if self.ranked_options:
            asked = self.ask(*images, begin=begin, forced_eos=True)
            results = yield [replace(asked, forced=option) for option in self.ranked_options]
            losses = [-float(result.token_log_probs.mean()) for result in results]
            best = losses.index(min(losses))
            result, text = results[best], ascii_uppercase[best]
            found["extra"] = (found.get("extra") or {}) | {"option_losses": losses}
        else:
            (result,) = yield [self.ask(*images, begin=begin)]
            text = result.text
        if result.idle:
            inactive = inactive or result.idle[0]
        return Answer(text, result.token_ids, inactive=inactive, **found)


class Method:
    """A frozen dataclass of settings whose call is a generator: it yields passes and is sent their results."""

    seeded: ClassVar[bool] = False  # whether it draws on `question.seed`
    reusable: ClassVar[bool] = False  # whether later runs may use a user's class's answers; never inherited
    needs_image: ClassVar[bool] = True  # if so, a question without images is answered plainly, and counts as inactive

    def __call__(self, question: Question) -> Plan[Answer]:
        raise NotImplementedError

    def check(self, shape: Shape) -> None:
        """Raise InputError if the settings do not suit this model. Called before the model loads."""

    def check_protocol(self, style: InputFormat, decoding: Decoding) -> None:
        """Raise InputError if the method makes no sense with this prompt format or decoding. Called before loading."""

    def missing(self) -> list[str]:
        """What `prepare` would have to download, in words. Uses no network."""
        return []

    def prepare(self) -> None:
        """Download whatever is missing."""

    def identity(self, settings: dict[str, Any]) -> dict[str, Any]:
        """The settings that decide the answers. Leave out one that only names a log, say."""
        return settings


class Steering(Method, Edit):
    """A method that acts through the hooks of an edit. `steer=` adds one to any other method."""

    def __call__(self, question: Question) -> Plan[Answer]:
        return question.steered(self).answer()


@dataclass(frozen=True)
class WindowSteering(Steering):
    """Steering in a window of layers."""

    layers: Layers

    def __post_init__(self) -> None:
        object.__setattr__(self, "layers", as_window(self.layers))

    def check(self, shape: Shape) -> None:
        _check_last_layer(self.layers, shape)

    def acts_on(self, layer: int) -> bool:
        return self.layers[0] <= layer <= self.layers[1]


@dataclass(frozen=True)
class LayerSteering(WindowSteering):
    """Steering of strength `alpha` in a window of layers. Subclasses write `hidden`."""

    alpha: float

    def __post_init__(self) -> None:
        super().__post_init__()
        check_number("alpha", self.alpha)


@dataclass(frozen=True)
class AttentionSteering(LayerSteering):
    """The same for a window that must hold attention. Subclasses write `attend`."""

    def check(self, shape: Shape) -> None:
        check_depth(self.layers, shape)


@dataclass(frozen=True)
class ContrastiveSteering(Steering):
    """Chooses tokens by (1 + α) z − α z′, where z′ are the logits of another input. Subclasses write `companions`."""

    alpha: float = 1.0
    beta: float = 0.1  # tokens less likely than this share of the likeliest are ruled out

    def __post_init__(self) -> None:
        check_number("alpha", self.alpha)
        check_number("beta", self.beta, 0, 1)

    def rescore_from(self, prediction: Prediction) -> Tensor:
        if len(prediction.companions) != 1:
            name, count = type(self).__name__, len(prediction.companions)
            raise InputError(f"{name}.companions must return one Companion to contrast with, but returned {count}")
        (other,) = prediction.companions
        scores = prediction.logits + self.alpha * (prediction.logits - other)
        return prediction.cut_off(scores, self.beta)


@dataclass(frozen=True)
class EarlyExitSteering(Steering):
    """Steering by what earlier layers predict. Subclasses write `rescore_from`."""

    exits: tuple[int, ...]  # exit i is the hidden state after i layers, so exit 0 is the embedding

    needs_image: ClassVar[bool] = False

    def __post_init__(self) -> None:
        exits = tuple(self.exits) if isinstance(self.exits, list | tuple | range) else (self.exits,)
        check(len(exits) > 0 and all(map(is_whole, exits)), "exits", self.exits, "a list of whole numbers from 0 up")
        object.__setattr__(self, "exits", exits)

    def check(self, shape: Shape) -> None:
        last = max(self.exits)
        if last >= shape.layers:
            raise InputError(f"exit {last} is not early in this model, whose early exits are 0 to {shape.layers - 1}")

    def early_exits(self) -> Sequence[int]:
        return self.exits


def check_number(name: str, value: object, low: float = -math.inf, high: float = math.inf, whole: bool = False) -> None:
    """Raise InputError, naming the setting, unless its value is a number from `low` to `high`."""
    expected = "a whole number" if whole else "a number"
    if math.isfinite(low):
        expected += f" from {low}"
    if math.isfinite(high):
        expected += f" up to {high}"
    elif math.isfinite(low):
        expected += " up"
    is_right_kind = isinstance(value, int) or not whole
    check(is_right_kind and is_number(value, low, high), name, value, expected)


def as_window(layers: int | Sequence[int], key: str = "layers") -> Layers:
    ends: list[Any] = list(layers) if isinstance(layers, list | tuple) else [layers]
    is_window = len(ends) in (1, 2) and all(map(is_whole, ends)) and ends == sorted(ends)
    check(is_window, key, ends, "one layer or [first,last], counted from 0")
    return ends[0], ends[-1]


def check_depth(layers: Layers, shape: Shape) -> None:
    """Raise InputError unless the window lies in the model and holds an attention layer."""
    _check_last_layer(layers, shape)
    if all(layer in shape.recurrent for layer in range(layers[0], layers[1] + 1)):
        raise InputError(f"layers {list(layers)} hold no attention layer; this model's are {shape.attention_layers}")


def _check_last_layer(layers: Layers, shape: Shape) -> None:
    if layers[1] >= shape.layers:
        raise InputError(f"layer {layers[1]} is beyond this model, whose layers are 0 to {shape.layers - 1}")
