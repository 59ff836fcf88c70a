"""Looking into a vision tower: its layers, and which of its patches make up which image token."""

import math
from collections.abc import Iterator, Sequence
from contextlib import ExitStack, contextmanager
from functools import partial
from typing import Any, NamedTuple

import torch
from torch import Tensor, nn

from foveate.errors import InputError
from foveate.models.inputs import View

QUERIES_AT_ONCE = 1024  # a tower without windows may have tens of thousands of patches


class Parts(NamedTuple):
    """Where a family keeps them, below `network.model`."""

    tower: str
    projector: str
    has_class_token: bool = False


QWEN = Parts("visual", "visual.merger")
PARTS = {
    "llava": Parts("vision_tower", "multi_modal_projector", has_class_token=True),
    "llava_next": Parts("vision_tower", "multi_modal_projector", has_class_token=True),
    "internvl": Parts("vision_tower", "multi_modal_projector", has_class_token=True),
    "janus": Parts("vision_model", "aligner"),
    "idefics3": Parts("vision_model", "connector.modality_projection"),
    "qwen2_vl": QWEN,
    "qwen2_5_vl": QWEN,
    "qwen3_vl": QWEN,
    "qwen3_5": QWEN,
}


def parts_of(network: Any) -> Parts:
    model_type = network.config.model_type
    if model_type not in PARTS:
        raise InputError(f"foveate does not know the vision tower of a {model_type} model, so no hook can act in it")
    return PARTS[model_type]


def tower_layers(network: Any) -> Sequence[Any]:
    tower = network.model.get_submodule(parts_of(network).tower)
    lists = (module for module in tower.modules() if isinstance(module, nn.ModuleList))
    return next(list(layers) for layers in lists if len(layers) and hasattr(layers[0], "mlp"))


def _attention_of(layer: Any) -> Any:
    return next(getattr(layer, name) for name in ("self_attn", "attention", "attn") if hasattr(layer, name))


class Tower:
    """What the tower computed for one image. Each reading has a row for each of the image's tokens."""

    def __init__(self, network: Any, view: View) -> None:
        self._network = network
        self._view = view
        self._parts = parts_of(network)
        self._attention = [_attention_of(layer) for layer in tower_layers(network)]
        self._projector = network.model.get_submodule(self._parts.projector)
        self._calls: dict[nn.Module, list[tuple[Tensor, dict[str, Any]]]] = {}  # a module may get one tile at a time

    def attention(self, layer: int) -> Tensor:
        """Float32 [tokens]: the attention that each token's patches receive, as the mean over heads.

        It is the class token's attention. In a tower without one it is the mean over all patches.
        """
        query, key = (states.float() for states in self._queries_and_keys(layer))
        if self._parts.has_class_token:
            query = query[:, :, :1]
        edges = self._calls[self._attention[layer]][0][1].get("cu_seqlens")  # of the windows
        window = None if edges is None else torch.repeat_interleave(edges.diff().long())
        received = key.new_zeros(len(key), key.shape[2])
        for start in range(0, query.shape[2], QUERIES_AT_ONCE):
            some = slice(start, start + QUERIES_AT_ONCE)
            scores = query[:, :, some] @ key.mT / math.sqrt(key.shape[-1])
            if window is not None:
                scores.masked_fill_(window[some, None] != window, -math.inf)
            received += scores.softmax(-1).mean(1).sum(1)
        return self._by_token(received[..., None] / query.shape[2])[:, 0]

    def keys(self, layer: int) -> Tensor:
        """Float32 [tokens, head size]: the mean of the attention's keys over heads and each token's patches."""
        key = self._queries_and_keys(layer)[1].float().mean(1)
        return self._by_token(key) / self._by_token(torch.ones_like(key[..., :1])).clamp(min=1)

    @property
    def output(self) -> Tensor:
        """[tokens, width]: what the projector got."""
        if self._network.config.model_type == "llava_next":
            raise InputError("LLaVA-NeXT has image tokens that are no output of its tower: merge `features` instead")
        inputs = torch.cat([inputs for inputs, _ in self._calls[self._projector]])
        return self._in_token_order(inputs.reshape(1, self._view.tokens, -1))

    def project(self, output: Tensor) -> Tensor:
        """[tokens, hidden] from rows like those of `output`."""
        example = self._calls[self._projector][0][0]
        return self._projector(output.to(example).reshape(-1, example.shape[-1]))

    @contextmanager
    def recording(self) -> Iterator[None]:
        with ExitStack() as stack:
            for module in (*self._attention, self._projector):
                stack.enter_context(module.register_forward_pre_hook(partial(_record, self._calls), with_kwargs=True))
            yield

    def _queries_and_keys(self, layer: int) -> tuple[Tensor, Tensor]:
        """Each [tile, head, patch, head size]."""
        depth = len(self._attention)
        if not -depth <= layer < depth:
            raise InputError(f"layer {layer} is beyond this vision tower, whose layers are 0 to {depth - 1}")
        module = self._attention[layer]
        hidden = torch.cat([inputs for inputs, _ in self._calls[module]])
        if self._parts is QWEN:
            from transformers.models.qwen2_5_vl.modeling_qwen2_5_vl import apply_rotary_pos_emb_vision

            query, key, _ = module.qkv(hidden).unflatten(1, (3, module.num_heads, -1)).unbind(1)
            query, key = apply_rotary_pos_emb_vision(query, key, *self._calls[module][0][1]["position_embeddings"])
            return query.transpose(0, 1)[None], key.transpose(0, 1)[None]
        query = getattr(module, "q_norm", nn.Identity())(module.q_proj(hidden))
        key = getattr(module, "k_norm", nn.Identity())(module.k_proj(hidden))
        heads = (module.num_heads, -1)
        return query.unflatten(2, heads).transpose(1, 2), key.unflatten(2, heads).transpose(1, 2)

    def _by_token(self, values: Tensor) -> Tensor:
        """[tokens, channel] from [tile, patch, channel], summed over each token's patches."""
        values = values[:, int(self._parts.has_class_token) :]
        tiles, patches, channels = values.shape
        if self._parts is QWEN:  # a token's patches follow each other
            return self._in_token_order(values.unflatten(1, (self._view.tokens, -1)).sum(2))
        side = math.isqrt(self._calls[self._projector][0][0].shape[1])  # of a tile, in tokens
        block = math.isqrt(patches) // side
        return self._in_token_order(values.reshape(tiles, side, block, side, block, channels).sum((2, 4)).flatten(1, 2))

    def _in_token_order(self, values: Tensor) -> Tensor:
        """[tokens, channel] from [tile, token, channel] in the tower's order. A separator gets zeros."""
        model, config = self._network.model, self._network.config
        if config.model_type == "llava_next":
            separator = values.new_zeros(values.shape[-1])
            return model.pack_image_features([values], [self._view.size[::-1]], "default", separator)[0][0]
        if config.model_type == "qwen2_5_vl":
            from transformers.models.qwen2_5_vl.modeling_qwen2_5_vl import get_vision_window_index

            tower, merge = model.visual, model.visual.spatial_merge_size
            patches = torch.tensor([[1, merge * self._view.grid[0], merge * self._view.grid[1]]])
            order, _ = get_vision_window_index(patches, merge, tower.window_size, tower.patch_size)
            return values[0, order.argsort().to(values.device)]
        return values.flatten(0, 1)


def _record(calls: dict[nn.Module, list], module: nn.Module, arguments: tuple, options: dict[str, Any]) -> None:
    calls.setdefault(module, []).append((arguments[0] if arguments else options["hidden_states"], options))
