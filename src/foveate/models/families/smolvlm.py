"""SmolVLM: the image is stretched onto tiles, which a thumbnail follows. Without tiles there is only the thumbnail."""

import math
from collections.abc import Sequence
from typing import Any

import torch
from PIL import Image
from torch import Tensor

from foveate.models.base import Model
from foveate.models.input_format import InputFormat
from foveate.models.inputs import Prompt, View
from foveate.models.tiling import Tiling, tiles_then_thumbnail
from foveate.records import Window


class SmolVLM(Model):
    model_type = "idefics3"
    can_tile = True

    def __init__(self, network: Any, processor: Any) -> None:
        super().__init__(network, processor)
        self.tiles = processor.image_processor.do_image_splitting
        self.side = math.isqrt(processor.image_seq_len)  # of a tile, in tokens

    @property
    def patches_per_token(self) -> int:
        return self.network.config.scale_factor**2

    def processor_options(self) -> dict[str, Any]:
        return {"do_image_splitting": self.tiles}

    def preprocess(self, image: Image.Image, style: InputFormat) -> tuple[Tensor, tuple[int, int], Window]:
        inputs = self.process(image, do_image_splitting=self.tiles, do_pad=False, return_row_col_info=True)
        rows, columns = (max(1, int(inputs[axis][0][0])) for axis in ("rows", "cols"))  # 0 stands for no tiles
        return inputs.pixel_values, (rows * self.side, columns * self.side), (0, 0, *image.size)

    def tiling(self, size: tuple[int, int], grid: tuple[int, int]) -> Tiling | None:
        return tiles_then_thumbnail(grid, self.side)

    def placeholder(self, view: View) -> str:
        image, edge = self.processor.image_token, self.processor.fake_image_token
        thumbnail = f"{edge}{self.processor.global_image_tag}{image}{edge}"
        if view.tiling is None:
            return thumbnail
        rows, columns = (tokens // self.side for tokens in view.grid)
        lines = []
        for row in range(1, rows + 1):
            lines.append("".join(f"{edge}<row_{row}_col_{column}>{image}" for column in range(1, columns + 1)))
        return "\n".join(lines) + "\n\n" + thumbnail

    def image_inputs(self, prompt: Prompt) -> dict[str, Tensor]:
        return {"pixel_values": torch.cat([view.pixels for view in prompt.views], dim=1)}

    def encode(self, views: Sequence[View]) -> Sequence[Tensor]:
        return self.encode_tiles(self._tower, views).flatten(0, 1).split([view.tokens for view in views])

    def _tower(self, tiles: Tensor) -> Tensor:
        """Not `get_image_features`, which waits for the device to look for padding. There is none."""
        model = self.network.model
        return model.connector(model.vision_model(pixel_values=tiles).last_hidden_state)
