"""The seam between the engine and a transformers model. A family overrides only what it does differently."""

import hashlib
import math
from collections.abc import Callable, Sequence
from contextlib import AbstractContextManager
from itertools import takewhile
from typing import Any, ClassVar

import numpy as np
import torch
from numpy.typing import NDArray
from PIL import Image
from torch import Tensor

from foveate.errors import InputError
from foveate.images import to_rgb
from foveate.models.checkpoint.description import Shape
from foveate.models.checkpoint.support import check_architecture, check_layout, has_deepstack, recurrent_layers
from foveate.models.checkpoint.thinking import DOES_NOT_THINK
from foveate.models.input_format import InputFormat
from foveate.models.inputs import Features, Prompt, View
from foveate.models.marks import Part, lay_out
from foveate.models.runtime.language import LanguageModel
from foveate.models.text import PromptTokenizer
from foveate.models.tiling import Tiling
from foveate.records import Window
from foveate.thoughts import EMPTY_THOUGHT_END, OPENING_TAG, opens_thought

MAX_PADDED_SIDE = 8192  # a long, thin image is reduced before it is padded, or its square would take gigabytes

History = Sequence[tuple[str, str]]  # earlier turns of a chat: the user's text and the reply


class Model:
    """A transformers model and its processor, as the engine needs them."""

    model_type: ClassVar[str]
    own_fit: ClassVar[str | None] = None  # what the family's processor does to an image that is not square
    can_tile: ClassVar[bool] = False
    template_variables: ClassVar[dict[str, Any]] = {}  # passed to the chat template

    def __init__(self, network: Any, processor: Any) -> None:
        config = network.config.to_dict()
        check_architecture(config)
        check_layout(network)
        if has_deepstack(config) and type(self).features is Model.features:
            raise InputError(f"{type(self).__name__} must override `features`: the model has extra per-layer inputs")
        self.network = network
        self.processor = processor
        self.language = LanguageModel(network)
        self.tokenizer = PromptTokenizer(processor.tokenizer)
        self.image_id: int = processor.tokenizer.convert_tokens_to_ids(processor.image_token)
        eos = network.generation_config.eos_token_id
        if eos is None:
            eos = processor.tokenizer.eos_token_id
        self.eos_ids = frozenset(np.atleast_1d(eos).tolist())
        text = network.get_decoder().config
        layers, heads = text.num_hidden_layers, text.num_attention_heads
        self.shape = Shape(network.config.model_type, layers, heads, recurrent=recurrent_layers(config))
        self.context_length: int = text.max_position_embeddings
        self.tiles = self.can_tile  # whether an image is cut into tiles; `model.tiles` sets it

    @property
    def device(self) -> torch.device:
        return self.network.device

    @property
    def dtype(self) -> torch.dtype:
        return self.network.dtype

    # What a family provides.

    @property
    def patches_per_token(self) -> int:
        """How many of the vision tower's patches are merged into one image token. It sizes the memory reserve."""
        return 1

    def preprocess(self, image: Image.Image, style: InputFormat) -> tuple[Tensor, tuple[int, int], Window]:
        """The vision tower's input, the token grid, and where that grid lies on `image`."""
        raise NotImplementedError

    def tiling(self, size: tuple[int, int], grid: tuple[int, int]) -> Tiling | None:
        """Where the tokens of an image of this size lie, unless they simply follow `grid` row by row."""
        return None

    def placeholder(self, view: View) -> str:
        """The text that stands for an image. Each image token in it becomes an equal share of the view's tokens."""
        return self.processor.image_token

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

    def image_inputs(self, prompt: Prompt) -> dict[str, Tensor]:
        """What the network's own `forward` takes for a prompt's images."""
        return {"pixel_values": torch.cat([view.pixels for view in prompt.views])}

    def processor_options(self) -> dict[str, Any]:
        """What makes the checkpoint's processor prepare an image as this adapter does, for `check_adapter`."""
        return {}

    # What all families share.

    def process(self, image: Image.Image, **options: Any) -> Any:
        """The checkpoint's own image processor, given the array that it would make at the cost of several copies."""
        channels_first = torch.from_numpy(np.array(image)).permute(2, 0, 1)
        options |= {"input_data_format": "channels_first", "do_convert_rgb": False, "return_tensors": "pt"}
        return self.processor.image_processor([channels_first], **options)

    def encode_tiles(self, tower: Callable[[Tensor], Tensor], views: Sequence[View]) -> Tensor:
        """[tile, token, hidden] for all views. A CPU is quickest on one tile at a time, which fits its cache."""
        tiles = torch.cat([view.pixels.flatten(0, -4) for view in views]).to(self.device, self.dtype)
        batches = tiles.split(1) if self.device.type == "cpu" else [tiles]
        return torch.cat([tower(batch) for batch in batches])

    def view(self, image: Image.Image, style: InputFormat) -> View:
        image = image if image.mode == "RGB" else to_rgb(image)  # a method may hand over any kind
        fitted, place = self._fit(image, None if style.fit == self.own_fit else style.fit)
        pixels, grid, window = self.preprocess(fitted, style)
        window = _on_original(window, fitted.size, place)
        pixels = pixels.contiguous()
        key = f"{grid}{hashlib.sha256(pixels.numpy().data).hexdigest()}"
        return View(key, pixels, grid, window, fitted.size, self.tiling(fitted.size, grid))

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

    def prompt(
        self, views: Sequence[View], text: str, style: InputFormat, history: History = (), numbers: Sequence[int] = ()
    ) -> Prompt:
        """`numbers` has, for each view, the N of the `<image N>` that it replaces. By default they count from 1."""
        parts = lay_out(text, numbers or range(1, len(views) + 1))
        order = [part for part in parts if isinstance(part, int)]
        views = [views[index] for index in order]
        placeholders = [self.placeholder(view) for view in views]

        def render(texts: Sequence[str]) -> str:
            words = iter(texts)
            message = [next(words) if isinstance(part, str) else part for part in parts]
            return self._render(placeholders, message, style, history)

        ids = np.array(self.tokenizer.encode(render, [part for part in parts if isinstance(part, str)]))
        run_lengths: list[int] = []  # for each image token in `ids`
        for view, placeholder in zip(views, placeholders, strict=True):
            runs = placeholder.count(self.processor.image_token)
            run_lengths += [view.tokens // runs] * runs
        marks = np.flatnonzero(ids == self.image_id)
        if len(marks) != len(run_lengths):
            raise InputError(f"the tokenizer does not keep {self.processor.image_token} as one token")
        repeats = np.ones_like(ids)
        repeats[marks] = run_lengths
        ids = ids.repeat(repeats)
        ends = np.cumsum([view.tokens for view in views], dtype=int)
        places = np.split(np.flatnonzero(ids == self.image_id), ends)[:-1]
        return Prompt(ids, self.positions(ids, views), tuple(views), tuple(places), order.index(0) if order else 0)

    def reply_text(self, token_ids: list[int], style: InputFormat) -> str:
        """What the model wrote. If the prompt opened a thought, so does this text, or a cut-off one would not show."""
        return (OPENING_TAG if style.thinking else "") + self.tokenizer.decode(token_ids)

    def without_images(self, prompt: Prompt) -> Prompt:
        ids = prompt.ids[prompt.ids != self.image_id]
        return Prompt(ids, self.positions(ids, ()))

    def _render(self, placeholders: Sequence[str], message: list[Part], style: InputFormat, history: History) -> str:
        filled = self._fill_template(message, style, history)
        if style.thinking and not opens_thought(filled):
            raise InputError(DOES_NOT_THINK)
        if opens_thought(filled) and not style.thinking:  # a pass that is only watched must begin with the answer
            filled += EMPTY_THOUGHT_END
        rendered, *after_images = filled.split(self.processor.image_token)
        if len(after_images) != len(placeholders):
            counts = f"{len(after_images)} image tokens for {len(placeholders)} images"
            raise InputError(f"the template or system prompt gives {counts}")
        for placeholder, after in zip(placeholders, after_images, strict=True):
            rendered += placeholder + after
        return self.frame(rendered)

    def _fill_template(self, message: list[Part], style: InputFormat, history: History) -> str:
        if style.template is not None:
            if history:
                raise InputError("a pass with a history needs the model's own chat template, not protocol.template")
            pieces = [part if isinstance(part, str) else self.processor.image_token for part in message]
            leading = len(list(takewhile(lambda part: isinstance(part, int), message)))
            images, text = "".join(pieces[:leading]), "".join(pieces[leading:])
            return style.template.replace("{images}", images).replace("{text}", text)
        turns = [] if style.system is None else [_turn("system", style.system)]
        for asked, replied in history:
            turns += [_turn("user", asked), _turn("assistant", replied)]
        turns.append(_turn("user", *message))
        variables = self.template_variables | ({"enable_thinking": True} if style.thinking else {})
        filled = self.processor.apply_chat_template(turns, add_generation_prompt=True, **variables)
        if style.system is not None and style.system.strip() not in filled:
            raise InputError("this model's chat template leaves out system messages")
        return filled

    def running(self) -> AbstractContextManager[None]:
        """Put the network under the engine's control, and leave it as it was found."""
        return self.language.running()


def _on_original(window: Window, fitted_size: tuple[int, int], place: Window) -> Window:
    """A window on the fitted image, in the pixels of the original, on which the fitted image lies at `place`."""
    left, top, right, bottom = place
    width, height = fitted_size
    x0, x1 = (left + x * (right - left) / width for x in (window[0], window[2]))
    y0, y1 = (top + y * (bottom - top) / height for y in (window[1], window[3]))
    return x0, y0, x1, y1


def _turn(role: str, *parts: Part) -> dict[str, Any]:
    content = [{"type": "text", "text": part} if isinstance(part, str) else {"type": "image"} for part in parts]
    return {"role": role, "content": content}
