"""Everything that a method and its baseline must share."""

from collections.abc import Sequence
from dataclasses import dataclass
from string import ascii_uppercase
from typing import Any, NamedTuple, cast

from PIL.Image import Image

from foveate.engine.edits import rescores
from foveate.engine.passes import Decoding
from foveate.engine.searches import Search
from foveate.errors import InputError, check, check_flags, is_whole
from foveate.methods.base import Method, Question, Steering
from foveate.models.input_format import InputFormat
from foveate.models.marks import numbers_named

THINKING_TOKENS = 8192  # for a thought and its answer together, whatever the task


class Wording(NamedTuple):
    """A Question's text, short of the image and the settings."""

    text: str
    question: str
    max_new_tokens: int
    ranked_options: tuple[str, ...] = ()


@dataclass(frozen=True)
class Protocol:
    style: InputFormat
    decoding: Decoding
    caption: str  # the prompt of a caption that has none of its own
    suffix: dict[str, str]  # by task
    max_new_tokens: dict[str, int]
    crop_only: bool = False  # set by `foveate tune` while it searches on where crops land
    rank_options: bool = False  # hide a question's options, and choose the one that is likeliest as the reply

    def __post_init__(self) -> None:
        check_flags(self, "rank_options")
        if self.rank_options and self.style.thinking:
            raise InputError("protocol.rank_options generates nothing, so it does not go with model.thinking=true")

    @classmethod
    def from_config(cls, config: dict[str, Any]) -> "Protocol":
        protocol = config["protocol"]
        of_style = {key: protocol[key] for key in ("template", "system", "fit", "max_pixels", "snap")}
        style = InputFormat(**of_style, thinking=config["model"].get("thinking", False))
        limit = config["max_new_tokens"]
        if limit is None and style.thinking:
            limit = THINKING_TOKENS
        limits = {task: default if limit is None else limit for task, default in protocol["max_new_tokens"].items()}
        for tokens in limits.values():
            check(is_whole(tokens, 1), "max_new_tokens", tokens, "a whole number from 1 up")
        decoding = _decoding(config["decoding"], protocol["repetition_penalty"])
        crop_only = config.get("crop_only", False)
        rank_options = protocol.get("rank_options", False)  # a user's protocol, or a saved run's, may lack the key
        return cls(style, decoding, protocol["caption"], protocol["suffix"], limits, crop_only, rank_options)

    def check(self, method: Method) -> None:
        """Raise InputError if the method makes no sense under this protocol."""
        method.check_protocol(self.style, self.decoding)
        chooses_tokens = isinstance(method, Search) or (isinstance(method, Steering) and rescores(method))
        if self.rank_options and chooses_tokens:
            name = type(method).__name__
            raise InputError(f"{name} changes how tokens are chosen, but under protocol.rank_options none are chosen")
        if self.rank_options and self.decoding != Decoding():
            raise InputError("protocol.rank_options generates nothing: it needs decoding=greedy, without a penalty")

    def word(self, task: str, question: str, options: tuple[str, ...] = (), prompt: str = "") -> Wording:
        """Put a sample's question into the words that the model gets, unless its benchmark has its own `prompt`."""
        question = question or self.caption
        if options and self.rank_options:
            if numbers_named(" ".join(options)):
                raise InputError("protocol.rank_options ranks the texts of options, and this dataset's may be images")
            return Wording(question, question, self.max_new_tokens[task], options)
        if prompt:
            return Wording(prompt, question, self.max_new_tokens[task])
        lines = [f"({letter}) {option}" for letter, option in zip(ascii_uppercase, options, strict=False)]
        return Wording("\n".join([question, *lines]) + self.suffix[task], question, self.max_new_tokens[task])

    def question(self, images: Sequence[Image], wording: Wording, seed: int, steer: Steering | None) -> Question:
        return Question(
            images[0] if images else cast(Image, None),
            wording.text,
            wording.question,
            wording.max_new_tokens,
            self.style,
            self.decoding,
            seed,
            steer,
            wording.ranked_options,
            self.crop_only,
            tuple(images[1:]),
        )


def _decoding(config: dict[str, Any], repetition_penalty: float) -> Decoding:
    of_beams = {key: config[key] for key in ("beams", "length_penalty", "count_prompt") if key in config}
    decoding = Decoding(config["temperature"], config["top_p"], repetition_penalty, **of_beams)
    if config["name"] in ("greedy", "beam") and (decoding.temperature or decoding.top_p < 1):
        raise InputError("decoding.temperature and decoding.top_p need decoding=sample")
    return decoding
