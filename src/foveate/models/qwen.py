"""Qwen2.5-VL: the token grid follows the image's shape, and positions have three axes."""

from collections.abc import Sequence

import numpy as np
import torch
from numpy.typing import NDArray
from PIL import Image
from torch import Tensor

from foveate.models.base import Model, View
from foveate.models.style import Style
from foveate.records import Window

MAX_ASPECT = 200  # the processor refuses more, so the shorter side is stretched


class Qwen(Model):
    model_type = "qwen2_5_vl"

    def preprocess(self, image: Image.Image, style: Style) -> tuple[Tensor, tuple[int, int], Window]:
        processor = self.processor.image_processor
        size = [max(length, -(-max(image.size) // MAX_ASPECT)) for length in image.size]
        if style.snap:
            cell = processor.patch_size * processor.merge_size
            cells = [max(1, round(length / cell)) for length in size]
            size = [cell * max(count, -(-max(cells) // MAX_ASPECT)) for count in cells]
        resized = image if tuple(size) == image.size else image.resize((size[0], size[1]), Image.Resampling.BICUBIC)
        limits = {"shortest_edge": processor.size["shortest_edge"]}
        limits["longest_edge"] = style.max_pixels or processor.size["longest_edge"]
        inputs = self.process(resized, size=limits)
        _, rows, columns = (inputs.image_grid_thw[0] // processor.merge_size).tolist()
        return inputs.pixel_values, (rows, columns), (0, 0, *image.size)

    def encode(self, views: Sequence[View]) -> Sequence[Tensor]:
        pixels = torch.cat([view.pixels for view in views]).to(self.device)
        return self.network.model.get_image_features(pixels, self._patches(views).to(self.device)).pooler_output

    def positions(self, ids: NDArray[np.int64], views: Sequence[View]) -> NDArray[np.int64]:
        row = torch.from_numpy(ids)[None]
        positions, _ = self.network.model.get_rope_index(row, (row == self.image_id).int(), self._patches(views))
        return positions[:, 0].numpy()

    def _patches(self, views: Sequence[View]) -> Tensor:
        merge = self.processor.image_processor.merge_size
        return torch.tensor([[1, merge * view.grid[0], merge * view.grid[1]] for view in views])
