"""LLaVA-NeXT: a squashed thumbnail, then the image fitted onto tiles.

The tiles' tokens are stitched into one grid. Its rows and columns of padding are cut away, and each row ends in a
separator. Without tiles there are the thumbnail and one separator, as in the authors' code.
"""

from collections.abc import Sequence
from typing import Any

import numpy as np
import torch
from PIL import Image
from torch import Tensor
from transformers.models.llava_next.modeling_llava_next import get_anyres_image_grid_shape, unpad_image

from foveate.errors import InputError
from foveate.models.base import Model
from foveate.models.input_format import InputFormat
from foveate.models.inputs import Prompt, View
from foveate.models.tiling import Tiling, TokenGrid, row_by_row
from foveate.records import Window


class LlavaNext(Model):
    model_type = "llava_next"
    can_tile = True

    def __init__(self, network: Any, processor: Any) -> None:
        super().__init__(network, processor)
        vision = network.config.vision_config
        self.side: int = vision.image_size // vision.patch_size  # of a tile, in tokens

    def processor_options(self) -> dict[str, Any]:
        if not self.tiles:
            raise InputError("transformers always tiles LLaVA-NeXT, so there is nothing to compare without tiles")
        return {}

    def preprocess(self, image: Image.Image, style: InputFormat) -> tuple[Tensor, tuple[int, int], Window]:
        pixels = self.process(image).pixel_values[0]
        whole = (0, 0, *image.size)
        if not self.tiles:
            return pixels[:1], (self.side, self.side), whole
        rows, columns = self._unpadded(image.size)
        return pixels, (max(1, rows), max(1, columns)), whole  # a thin strip may keep no row of its tiles

    def tiling(self, size: tuple[int, int], grid: tuple[int, int]) -> Tiling:
        thumbnail = row_by_row(self.side, self.side)
        if not self.tiles:
            return Tiling(thumbnail.size + 1, (TokenGrid(thumbnail),))
        rows, columns = self._unpadded(size)
        with_separators = row_by_row(rows, columns + 1, first=thumbnail.size)
        # Whole tokens are cut away, so the grid can be up to a token larger or smaller than the image.
        canvas_rows, canvas_columns = self._canvas(size)
        tokens_per_pixel = min(canvas_columns / size[0], canvas_rows / size[1])
        width, height = np.divide((columns, rows), size) / tokens_per_pixel
        extent = (0.5 - width / 2, 0.5 - height / 2, 0.5 + width / 2, 0.5 + height / 2)
        stitched = TokenGrid(with_separators[:, :-1], extent)
        return Tiling(thumbnail.size + with_separators.size, (TokenGrid(thumbnail), stitched))

    def encode(self, views: Sequence[View]) -> Sequence[Tensor]:
        """The steps of `get_image_features`, which cannot take a thumbnail alone."""
        model, strategy = self.network.model, self.network.config.vision_feature_select_strategy
        by_view = self.encode_tiles(self._tower, views).split([len(view.pixels) for view in views])
        sizes = [view.size[::-1] for view in views]
        embeddings, _ = model.pack_image_features(by_view, sizes, strategy, model.image_newline)
        return embeddings

    def image_inputs(self, prompt: Prompt) -> dict[str, Tensor]:
        if not self.tiles:
            raise InputError("transformers always tiles LLaVA-NeXT, so a Call cannot have its inputs without tiles")
        return super().image_inputs(prompt) | {"image_sizes": torch.tensor([view.size[::-1] for view in prompt.views])}

    def _tower(self, tiles: Tensor) -> Tensor:
        model, config = self.network.model, self.network.config
        states = model.vision_tower(tiles, output_hidden_states=True).hidden_states
        patches = torch.cat([states[layer] for layer in np.atleast_1d(config.vision_feature_layer)], dim=-1)
        if config.vision_feature_select_strategy == "default":
            patches = patches[:, 1:]  # without the class token
        return model.multi_modal_projector(patches)

    def _canvas(self, size: tuple[int, int]) -> tuple[int, int]:
        """Rows and columns of the tokens of all tiles, padding included."""
        config = self.network.config
        tile = config.vision_config.image_size
        rows, columns = get_anyres_image_grid_shape(size[::-1], config.image_grid_pinpoints, tile)
        return rows * self.side, columns * self.side

    def _unpadded(self, size: tuple[int, int]) -> tuple[int, int]:
        _, rows, columns = unpad_image(np.empty((0, *self._canvas(size))), size[::-1]).shape
        return rows, columns
