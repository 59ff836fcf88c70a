"""Qwen2-VL and 2.5-VL: the token grid follows the image's shape, and positions have three axes."""

import math
from collections.abc import Iterator, Sequence
from contextlib import contextmanager
from functools import lru_cache
from typing import Any, NamedTuple

import numpy as np
import torch
from numpy.typing import NDArray
from PIL import Image
from torch import Tensor
from torch.nn.functional import scaled_dot_product_attention

from foveate.errors import InputError
from foveate.models.base import Model
from foveate.models.input_format import InputFormat
from foveate.models.inputs import Prompt, View
from foveate.models.runtime.attention import refuse_unmodelled
from foveate.models.runtime.language import to_device
from foveate.models.runtime.patching import aligned, forward_replaced
from foveate.records import Window

MAX_ASPECT = 200  # the processor refuses more, so the shorter side is stretched
WINDOW_PATCHES = 64  # in a full window of Qwen2.5-VL's tower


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
    """The vision tower's attention with one call for all windows. transformers makes one for each."""
    refuse_unmodelled("vision attention", options)
    states = module.qkv(hidden).unflatten(1, (3, module.num_heads, -1))  # [patch, query or key or value, head, dim]
    states[:, :2] = _rotated(states[:, :2], *position_embeddings)
    batches, places = _windows(cu_seqlens, states.dtype)
    outputs = []
    for patches, mask in batches:
        query, key, value = states[patches].permute(2, 0, 3, 1, 4)
        output = scaled_dot_product_attention(query, key, value, mask, scale=module.scaling)
        outputs.append(output.transpose(1, 2).flatten(0, 1))
    joined = outputs[0] if len(outputs) == 1 else torch.cat(outputs)
    return module.proj(joined[places].flatten(1))


def _rotated(states: Tensor, cos: Tensor, sin: Tensor) -> Tensor:
    """RoPE in float32, on queries and keys at once."""
    first, second = states.chunk(2, dim=-1)
    quarter_turn = torch.cat([-second, first], dim=-1)
    return torch.addcmul(states * cos.float()[:, None, None], quarter_turn, sin.float()[:, None, None])


class WindowBatch(NamedTuple):
    patches: Tensor  # [window, place]; padding repeats a window's last patch
    mask: Tensor | None  # [window, 1, 1, place]: -inf for padding, if there is any


@lru_cache(maxsize=2)  # by the tensor's identity: all blocks get one of the same two
def _windows(edges: Tensor, dtype: torch.dtype) -> tuple[list[WindowBatch], Tensor]:
    """Batches of windows of one padded size, and each patch's place among those of all batches.

    The windows at an image's edges are padded to the full size. In some blocks a window is a whole image.
    """
    host_edges = edges.cpu().numpy().astype(np.int64)
    starts, sizes = host_edges[:-1], np.diff(host_edges)
    padded_sizes = np.maximum(sizes, WINDOW_PATCHES)
    batches = []
    places = np.empty(host_edges[-1], dtype=np.int64)
    places_before = 0
    for padded_size in np.unique(padded_sizes):
        members = padded_sizes == padded_size
        offsets = np.arange(padded_size)
        is_patch = offsets < sizes[members, None]
        patches = starts[members, None] + np.minimum(offsets, sizes[members, None] - 1)
        places[patches[is_patch]] = places_before + np.flatnonzero(is_patch)
        places_before += patches.size
        mask = None
        if not is_patch.all():
            mask = to_device(np.where(is_patch, 0, -np.inf)[:, None, None], edges.device).to(dtype)
        batches.append(WindowBatch(to_device(patches, edges.device), mask))
    return batches, to_device(places, edges.device)
