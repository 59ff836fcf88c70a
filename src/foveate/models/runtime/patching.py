"""Changing modules for the length of a block."""

from collections.abc import Callable, Iterable, Iterator, Sequence
from contextlib import contextmanager
from functools import partial
from typing import Any

import torch
from torch import nn

ALIGNMENT = 8  # tensor cores need every side of a matrix to be a multiple of this


@contextmanager
def forward_replaced(modules: Iterable[nn.Module], forward: Callable[..., Any]) -> Iterator[None]:
    """`forward` gets the module first. A module that another library or an outer block has patched is left alone."""
    free = [module for module in modules if "forward" not in vars(module)]
    for module in free:
        vars(module)["forward"] = partial(forward, module)
    try:
        yield
    finally:
        for module in free:
            del vars(module)["forward"]


@contextmanager
def aligned(mlps: Sequence[Any]) -> Iterator[None]:
    """Widen gated MLPs with zeros to a multiple of ALIGNMENT, which leaves their output as it is."""
    padded = []  # each parameter, its padded axis, and that axis's own length
    try:
        for mlp in mlps:
            layers = (mlp.gate_proj, mlp.up_proj, mlp.down_proj)
            if any(type(layer) is not nn.Linear for layer in layers):  # quantised, or with a LoRA
                continue
            width = len(mlp.gate_proj.weight)  # an outer block may have widened it already
            if width % ALIGNMENT == 0:
                continue
            inner_axes = [(weight, 0) for layer in layers[:2] for weight in layer.parameters()]
            for weight, axis in [*inner_axes, (mlp.down_proj.weight, 1)]:
                _resize(weight, axis, width + -width % ALIGNMENT)
                padded.append((weight, axis, width))
        yield
    finally:
        for weight, axis, width in padded:
            _resize(weight, axis, width)


def _resize(weight: nn.Parameter, axis: int, length: int) -> None:
    """Cut it, or extend it with zeros. Whatever mode the caller is in, a weight that could be trained stays so."""
    shape = list(weight.shape)
    kept = min(length, shape[axis])
    shape[axis] = length
    with torch.inference_mode(weight.is_inference()):
        resized = weight.data.new_zeros(shape)
        resized.narrow(axis, 0, kept).copy_(weight.data.narrow(axis, 0, kept))
        weight.data = resized
