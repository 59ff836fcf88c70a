"""The attention function that transformers' layers call. It hands queries, keys and values to the engine."""

from collections.abc import Callable, Iterator, Mapping, Sequence
from contextlib import contextmanager
from contextvars import ContextVar
from typing import Any

import torch
from torch import Tensor
from transformers import AttentionInterface

from foveate.errors import InputError

# (layer, queries [tokens, heads, dim], keys and values [tokens, kv heads, dim], scale) -> [tokens, heads, dim]
Attend = Callable[[int, Tensor, Tensor, Tensor, float], Tensor]

Visit = Callable[[Tensor], None]  # is shown a hidden state, [tokens, hidden], and may change it in place

# What layers pass along that does not change attention. Any other argument that is set is refused.
HARMLESS_ARGUMENTS = frozenset(
    {"position_ids", "use_cache", "cache_position", "output_attentions", "output_hidden_states", "max_seqlen"}
)

# The running forward pass's `attend`, and the attention layers that have yet to call it. Neither is an argument, so
# that all layers, and all batches, are the same code to the compiler.
_current: ContextVar[tuple[Attend, Iterator[int]]] = ContextVar("attention")


@contextmanager
def attending(config: Any, layers: Sequence[int], attend: Attend) -> Iterator[None]:
    """For one forward pass of the decoder that has this config. It builds no mask, since `attend` knows its rows."""
    implementation = config._attn_implementation
    config._attn_implementation = "foveate"
    remaining = iter(layers)
    token = _current.set((attend, remaining))
    try:
        yield
    finally:
        _current.reset(token)
        config._attn_implementation = implementation
    skipped = list(remaining)
    if skipped:
        raise InputError(f"{len(skipped)} of this model's layers do not use transformers' attention interface")


def _attend(query: Tensor, key: Tensor, value: Tensor, scale: float) -> Tensor:
    attend, layers = _current.get()
    return attend(next(layers), query, key, value, scale)


@torch.library.custom_op("foveate::attend", mutates_args=())
def _attend_unseen_by_compiler(query: Tensor, key: Tensor, value: Tensor, scale: float) -> Tensor:
    """To the compiler, attention is one operator. So page tables and edits can change without a new compilation."""
    return _attend(query, key, value, scale).contiguous()


@_attend_unseen_by_compiler.register_fake
def _(query: Tensor, key: Tensor, value: Tensor, scale: float) -> Tensor:
    return query.new_empty(query.shape)


def _attention(
    module: Any, query: Tensor, key: Tensor, value: Tensor, mask: Tensor | None, *, scaling: float, **options: Any
) -> tuple[Tensor, None]:
    refuse_unmodelled("attention", {"attention_mask": mask, **options})
    attend = _attend_unseen_by_compiler if torch.compiler.is_compiling() else _attend
    output = attend(query[0].transpose(0, 1), key[0].transpose(0, 1), value[0].transpose(0, 1), scaling)
    return output[None], None


def refuse_unmodelled(part: str, options: Mapping[str, Any]) -> None:
    """For code that stands in for a part of a model, with the arguments that it was given and does not read."""
    for name, setting in options.items():
        if name not in HARMLESS_ARGUMENTS and not _is_neutral(name, setting):
            raise InputError(f"this model's {part} takes `{name}`, which foveate's engine does not model")


def _is_neutral(name: str, setting: Any) -> bool:
    if name == "is_causal":
        return setting is not False
    if name == "dropout":
        return not setting
    return setting is None


AttentionInterface.register("foveate", _attention)
