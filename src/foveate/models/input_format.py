"""The part of a protocol that decides what the model is given."""

from dataclasses import dataclass
from typing import Literal

from foveate.errors import check, check_flags, is_whole


@dataclass(frozen=True)
class InputFormat:
    """The prompt's format (the first two fields and the last), and how an image is prepared (the others)."""

    template: str | None = None  # with {images} and {text}; None is the model's own chat template
    system: str | None = None
    fit: Literal["crop", "pad"] | None = None  # how to make an image square; None is the model's own way
    max_pixels: int | None = None  # for models with dynamic resolution
    snap: bool = False  # for the same models: first resize each side to whole tokens, as CARVE and ViCrop do
    thinking: bool = False  # the prompt ends by opening a thought; `model.thinking` sets it

    def __post_init__(self) -> None:
        check(self.fit in (None, "crop", "pad"), "protocol.fit", self.fit, "crop or pad")
        check_flags(self, "snap")
        check(isinstance(self.thinking, bool), "model.thinking", self.thinking, "true or false")
        pixels = self.max_pixels
        check(pixels is None or is_whole(pixels, 784), "protocol.max_pixels", pixels, "a whole number of at least 784")
        if self.template is not None:
            sound = all(str(self.template).count(field) == 1 for field in ("{images}", "{text}"))
            check(sound, "protocol.template", self.template, "a text with {images} and {text}, once each")
            check(self.system is None, "protocol.system", self.system, "null beside a template: write it in there")
