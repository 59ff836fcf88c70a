"""InternVL3 and 3.5: the image is stretched onto up to 12 tiles, which a thumbnail follows without separators."""

import math
from collections.abc import Sequence
from typing import Any

from PIL import Image
from torch import Tensor
from transformers.models.got_ocr2.image_processing_got_ocr2 import get_optimal_tiled_canvas

from foveate.models.base import Model
from foveate.models.input_format import InputFormat
from foveate.models.inputs import View
from foveate.models.tiling import Tiling, tiles_then_thumbnail
from foveate.records import Window


class InternVL(Model):
    model_type = "internvl"
    can_tile = True

    def __init__(self, network: Any, processor: Any) -> None:
        super().__init__(network, processor)
        self.side = math.isqrt(processor.image_seq_length)  # of a tile, in tokens

    @property
    def patches_per_token(self) -> int:
        return round(self.network.config.downsample_ratio**-2)

    def processor_options(self) -> dict[str, Any]:
        return {"crop_to_patches": self.tiles}

    def preprocess(self, image: Image.Image, style: InputFormat) -> tuple[Tensor, tuple[int, int], Window]:
        pixels = self.process(image, crop_to_patches=self.tiles).pixel_values
        columns, rows = 1, 1
        if self.tiles:
            processor = self.processor.image_processor
            limits = processor.min_patches, processor.max_patches
            columns, rows = get_optimal_tiled_canvas((image.height, image.width), tuple(pixels.shape[-2:]), *limits)
        return pixels, (rows * self.side, columns * self.side), (0, 0, *image.size)

    def tiling(self, size: tuple[int, int], grid: tuple[int, int]) -> Tiling | None:
        return tiles_then_thumbnail(grid, self.side)

    def placeholder(self, view: View) -> str:
        return self.processor.start_image_token + self.processor.image_token + self.processor.end_image_token

    def encode(self, views: Sequence[View]) -> Sequence[Tensor]:
        return self.encode_tiles(self._tower, views).flatten(0, 1).split([view.tokens for view in views])

    def _tower(self, tiles: Tensor) -> Tensor:
        return self.network.model.get_image_features(tiles).pooler_output
