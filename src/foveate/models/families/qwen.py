"""Qwen2-VL and 2.5-VL: the token grid follows the image's shape, and positions have three axes."""

import math
from collections.abc import Iterator, Sequence
from contextlib import contextmanager
from functools import lru_cache
from typing import Any

import numpy as np
import torch
from numpy.typing import NDArray
from PIL import Image
from torch import Tensor
from torch.nn.functional import scaled_dot_product_attention
from transformers.models.qwen2_5_vl.modeling_qwen2_5_vl import apply_rotary_pos_emb_vision

from foveate.errors import InputError
from foveate.models.base import Model
from foveate.models.input_format import InputFormat
from foveate.models.inputs import Prompt, View
from foveate.models.runtime.attention import refuse_unmodelled
from foveate.models.runtime.patching import aligned, forward_replaced
from foveate.records import Window

MAX_ASPECT = 200  # the processor refuses more, so the shorter side is stretched


class Qwen(Model):
    model_type = "qwen2_5_vl"

    @property
    def patches_per_token(self) -> int:
        return self.processor.image_processor.merge_size**2

    def preprocess(self, image: Image.Image, style: InputFormat) -> tuple[Tensor, tuple[int, int], Window]:
        processor = self.processor.image_processor
        size = _within_aspect_limit(*image.size)
        if style.snap:
            cell = processor.patch_size * processor.merge_size
            columns, rows = _within_aspect_limit(*(max(1, round(length / cell)) for length in size))
            size = (columns * cell, rows * cell)
        resized = image if size == image.size else image.resize(size, Image.Resampling.BICUBIC)
        limits = {"shortest_edge": processor.size["shortest_edge"]}
        limits["longest_edge"] = style.max_pixels or processor.size["longest_edge"]
        inputs = self.process(resized, size=limits)
        _, rows, columns = (inputs.image_grid_thw[0] // processor.merge_size).tolist()
        return inputs.pixel_values, (rows, columns), (0, 0, *image.size)

    def encode(self, views: Sequence[View]) -> Sequence[Tensor]:
        return self.run_tower(views).pooler_output

    def run_tower(self, views: Sequence[View]) -> Any:
        pixels = torch.cat([view.pixels for view in views]).to(self.device)
        return self.network.model.get_image_features(pixels, self._patches(views).to(self.device))

    def image_inputs(self, prompt: Prompt) -> dict[str, Tensor]:
        is_image = torch.from_numpy(prompt.ids == self.image_id)[None].int()
        layout = {"image_grid_thw": self._patches(prompt.views), "mm_token_type_ids": is_image}
        return super().image_inputs(prompt) | layout

    def positions(self, ids: NDArray[np.int64], views: Sequence[View]) -> NDArray[np.int64]:
        is_image = ids == self.image_id
        starts_image = is_image & np.diff(is_image, prepend=False)
        if starts_image.sum() < len(views):
            raise InputError("Qwen cannot tell apart images that protocol.template puts side by side: set it to null")
        row = torch.from_numpy(ids)[None]
        token_types = torch.from_numpy(is_image)[None].int()
        positions, _ = self.network.model.get_rope_index(row, token_types, self._patches(views))
        return positions[:, 0].numpy()

    def _patches(self, views: Sequence[View]) -> Tensor:
        merge = self.processor.image_processor.merge_size
        return torch.tensor([[1, merge * view.grid[0], merge * view.grid[1]] for view in views])

    @contextmanager
    def running(self) -> Iterator[None]:
        attention = [block.attn for block in self.network.model.visual.blocks]
        with super().running(), forward_replaced(attention, _attend_in_windows), aligned(self._uneven_mlps()):
            yield

    def _uneven_mlps(self) -> list[Any]:
        """Qwen2.5-VL's vision MLP is 3,420 wide, which keeps a GPU from its fast kernels."""
        if self.device.type == "cpu":
            return []
        return [block.mlp for block in self.network.model.visual.blocks if hasattr(block.mlp, "gate_proj")]


class Qwen2(Qwen):
    model_type = "qwen2_vl"


def _within_aspect_limit(width: int, height: int) -> tuple[int, int]:
    shortest = math.ceil(max(width, height) / MAX_ASPECT)
    return max(width, shortest), max(height, shortest)


def _attend_in_windows(
    module: Any, hidden: Tensor, cu_seqlens: Tensor, position_embeddings: Any, **options: Any
) -> Tensor:
    """The vision tower's attention with a call for each size of window. transformers makes one for each window."""
    refuse_unmodelled("vision attention", options)
    query, key, value = module.qkv(hidden).unflatten(1, (3, module.num_heads, -1)).unbind(1)
    query, key = apply_rotary_pos_emb_vision(query, key, *position_embeddings)
    output = torch.empty_like(query)
    for patches in _windows(cu_seqlens):
        q, k, v = (states[patches].transpose(1, 2) for states in (query, key, value))
        output[patches] = scaled_dot_product_attention(q, k, v, scale=module.scaling).transpose(1, 2)
    return module.proj(output.flatten(1))


@lru_cache(maxsize=2)  # by the tensor's identity: all blocks get one of the same two
def _windows(edges: Tensor) -> list[Tensor]:
    """For each size of window, the indices of the patches: [window, patch]."""
    starts, sizes = edges[:-1].long(), edges.diff()
    return [starts[sizes == size, None] + torch.arange(size, device=edges.device) for size in sizes.unique().tolist()]
