"""The seam between the engine and a transformers model. A family overrides only what it does differently."""

import hashlib
import math
from collections.abc import Sequence
from contextlib import AbstractContextManager
from typing import Any, ClassVar

import numpy as np
import torch
from numpy.typing import NDArray
from PIL import Image
from torch import Tensor

from foveate.errors import InputError
from foveate.images import to_rgb
from foveate.models.checkpoint import Shape
from foveate.models.inputs import Features, Prompt, View
from foveate.models.language import LanguageModel
from foveate.models.style import Style
from foveate.models.text import PromptTokenizer
from foveate.records import Window

MAX_PADDED_SIDE = 8192  # a long, thin image is reduced before it is padded, or its square would take gigabytes


class Model:
    """A transformers model and its processor, as the engine needs them."""

    model_type: ClassVar[str]
    own_fit: ClassVar[str | None] = None  # what the family's processor does to an image that is not square

    def __init__(self, network: Any, processor: Any) -> None:
        self.network, self.processor = network, processor
        self.language = LanguageModel(network)
        self.tokenizer = PromptTokenizer(processor.tokenizer)
        self.image_id: int = processor.tokenizer.convert_tokens_to_ids(processor.image_token)
        eos = network.generation_config.eos_token_id
        self.eos_ids = frozenset(np.atleast_1d(processor.tokenizer.eos_token_id if eos is None else eos).tolist())
        text = network.get_decoder().config
        self.shape = Shape(network.config.model_type, text.num_hidden_layers, text.num_attention_heads)
        self.context: int = text.max_position_embeddings

    @property
    def device(self) -> torch.device:
        return self.network.device

    @property
    def dtype(self) -> torch.dtype:
        return self.network.dtype

    # What a family provides.

    def preprocess(self, image: Image.Image, style: Style) -> tuple[Tensor, tuple[int, int], Window]:
        """The vision tower's input, the token grid, and where that grid lies on `image`."""
        raise NotImplementedError

    def frame(self, text: str) -> str:
        """What the processor adds to a rendered template, short of repeating the image token."""
        return text

    def encode(self, views: Sequence[View]) -> Sequence[Tensor]:
        """[tokens, hidden] for each view."""
        pixels = torch.cat([view.pixels for view in views]).to(self.device, self.dtype)
        return self.network.model.get_image_features(pixels).pooler_output

    def features(self, views: Sequence[View]) -> list[Features]:
        """Override this instead of `encode` if the tower gives more than embeddings."""
        return [Features(embeddings) for embeddings in self.encode(views)]

    def positions(self, ids: NDArray[np.int64], views: Sequence[View]) -> NDArray[np.int64]:
        return np.arange(len(ids))

    # What all families share.

    def process(self, image: Image.Image, **options: Any) -> Any:
        """The checkpoint's own image processor, given the array that it would make at the cost of several copies."""
        channels_first = torch.from_numpy(np.array(image)).permute(2, 0, 1)
        options |= {"input_data_format": "channels_first", "do_convert_rgb": False, "return_tensors": "pt"}
        return self.processor.image_processor([channels_first], **options)

    def view(self, image: Image.Image, style: Style) -> View:
        image = image if image.mode == "RGB" else to_rgb(image)  # a method may hand over any kind
        fitted, place = self._fit(image, None if style.fit == self.own_fit else style.fit)
        pixels, grid, window = self.preprocess(fitted, style)
        left, right = (place[0] + x * (place[2] - place[0]) / fitted.width for x in window[0::2])
        top, bottom = (place[1] + y * (place[3] - place[1]) / fitted.height for y in window[1::2])
        pixels = pixels.contiguous()
        key = f"{grid}{hashlib.sha256(pixels.numpy().data).hexdigest()}"
        return View(key, pixels, grid, (left, top, right, bottom))

    def _fit(self, image: Image.Image, fit: str | None) -> tuple[Image.Image, Window]:
        """The image cropped or padded to a square about its centre, and where that square lies on the image."""
        if fit is None or image.width == image.height:
            return image, (0, 0, *image.size)
        side = min(image.size) if fit == "crop" else max(image.size)
        x, y = (math.trunc((length - side) / 2) for length in image.size)
        place = (x, y, x + side, y + side)
        if fit == "crop":
            return image.crop(place), place
        shrink = math.ceil(side / MAX_PADDED_SIDE)
        mean = tuple(int(255 * channel) for channel in self.processor.image_processor.image_mean)
        square = Image.new("RGB", (side // shrink, side // shrink), mean)
        square.paste(image.reduce(shrink), (-x // shrink, -y // shrink))
        return square, place

    def prompt(self, views: Sequence[View], text: str, style: Style) -> Prompt:
        ids = np.array(self.tokenizer.encode(lambda words: self._render(len(views), words, style), text))
        marks = np.flatnonzero(ids == self.image_id)
        if len(marks) != len(views):
            raise InputError(f"the template or system prompt gives {len(marks)} image tokens for {len(views)} images")
        repeats = np.ones_like(ids)
        repeats[marks] = [view.tokens for view in views]
        ends = repeats.cumsum()[marks].tolist()
        places = tuple(np.arange(end - view.tokens, end) for view, end in zip(views, ends, strict=True))
        ids = ids.repeat(repeats)
        return Prompt(ids, self.positions(ids, views), tuple(views), places)

    def without_images(self, prompt: Prompt) -> Prompt:
        ids = prompt.ids[prompt.ids != self.image_id]
        return Prompt(ids, self.positions(ids, ()))

    def _render(self, images: int, text: str, style: Style) -> str:
        if style.template is not None:
            template = style.template.replace("{images}", self.processor.image_token * images)
            return self.frame(template.replace("{text}", text))
        turns = [{"role": "user", "content": [*[{"type": "image"}] * images, {"type": "text", "text": text}]}]
        if style.system is not None:
            turns.insert(0, {"role": "system", "content": [{"type": "text", "text": style.system}]})
        return self.frame(self.processor.apply_chat_template(turns, add_generation_prompt=True))

    def running(self) -> AbstractContextManager[None]:
        """Put the network under the engine's control, and leave it as it was found."""
        return self.language.running()
