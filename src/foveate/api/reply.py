"""An answer with its image, for people: arrays to compute with, and a picture that notebooks show."""

import io
from dataclasses import dataclass, field

import numpy as np
from numpy.typing import NDArray
from PIL.Image import Image

from foveate.errors import InputError
from foveate.focus import Focus, magnify
from foveate.records import Box
from foveate.report.render.pictures import draw_focus


@dataclass(frozen=True)
class Reply:
    question: str
    text: str
    token_ids: list[int] = field(repr=False)
    box: Box | None  # where the method cropped
    inactive: str | None  # why the method could not act
    images: tuple[Image, ...] = field(repr=False)
    focus: Focus | None = field(repr=False)
    thought: str | None = field(default=None, repr=False)  # what a thinking model wrote before `text`

    @property
    def image(self) -> Image:
        """The first image, to which the box, the maps and the picture refer."""
        if not self.images:
            raise InputError("this question had no image")
        return self.images[0]

    @property
    def attention(self) -> NDArray[np.float32] | None:
        """[height, width]: the method's map or, if it has none, the answer's own attention. NaN where unseen."""
        return self.focus.heat(self.image.size) if self.focus else None

    @property
    def mask(self) -> NDArray[np.bool_] | None:
        """[height, width]: the pixels that the method kept, if it masks."""
        return self.focus.mask(self.image.size) if self.focus and self.focus.p else None

    @property
    def refined(self) -> Image | None:
        """The image that the method made for the model."""
        mask = self.mask
        if self.focus and mask is not None:
            return magnify(self.image, mask, self.focus.keep_aspect)
        return self.image.crop(self.box) if self.box else None

    def picture(self, caption: str | None = None) -> Image:
        """Image, attention, mask and refined image, side by side."""
        return draw_focus(self.image, self.focus, self.box, caption or f"{self.question}\n{self.text}")

    def _repr_png_(self) -> bytes | None:
        if not self.images:
            return None
        buffer = io.BytesIO()
        self.picture().save(buffer, "png")
        return buffer.getvalue()
