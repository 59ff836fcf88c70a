"""Speed on a CPU, chiefly by running float32 linear layers through oneDNN on x86.

PyTorch sends them to MKL, which on some AMD processors runs at under half oneDNN's speed. Both compute in float32.
These are the operators that `torch.compile` itself emits on CPU. They are private, so this is the only module that
calls them, and where they are missing everything runs on PyTorch's own.
"""

import ctypes
import platform
from collections.abc import Iterator, Sequence
from contextlib import contextmanager
from typing import Any, TypeGuard

import torch
from torch import Tensor, nn

from foveate.models.runtime.patching import forward_replaced

_OPERATORS = ("_linear_pointwise", "_reorder_linear_weight")
ENABLED = platform.machine() in ("x86_64", "AMD64") and all(hasattr(torch.ops.mkldnn, name) for name in _OPERATORS)
MIN_WEIGHTS = 2**16  # below this, the call costs more than the product
SIGLIP_MLPS = ("Idefics3VisionMLP", "SiglipMLP")  # fc2(activation(fc1(x)))
MAX_ROWS_TO_PACK = 256  # oneDNN packs the weights in every call, which shows only beside a short product


def free_host_bytes() -> int:
    import psutil  # a GPU host need not have it

    return psutil.virtual_memory().available


def keep_freed_memory() -> None:
    """By default glibc hands each large activation back to the kernel, which then has to map and zero it again."""
    if platform.libc_ver()[0] == "glibc":
        mmap_threshold, trim_threshold = -3, -1
        ctypes.CDLL(None).mallopt(mmap_threshold, 32 * 2**20)
        ctypes.CDLL(None).mallopt(trim_threshold, 512 * 2**20)


@contextmanager
def fast_linear(modules: Sequence[nn.Module]) -> Iterator[None]:
    layers = [layer for layer in modules if _suits(layer)]
    has_room = bool(layers) and free_host_bytes() > 4 * sum(layer.weight.nbytes for layer in layers)
    packed: dict[nn.Linear, Tensor] = {}  # for this block only: the owner may train the model before the next

    def forward(layer: nn.Linear, inputs: Tensor) -> Tensor:
        weight: Tensor = layer.weight
        if torch.is_grad_enabled():
            return nn.functional.linear(inputs, weight, layer.bias)
        if has_room and inputs.numel() <= MAX_ROWS_TO_PACK * layer.in_features:
            if layer not in packed:
                packed[layer] = torch.ops.mkldnn._reorder_linear_weight(weight, 64)
            weight = packed[layer]
        return torch.ops.mkldnn._linear_pointwise.default(inputs, weight, layer.bias, "none", [], "")

    mlps = [module for module in modules if _is_gelu_mlp(module)]
    with forward_replaced(layers, forward), forward_replaced(mlps, _fused_gelu_mlp):
        yield


def _is_gelu_mlp(module: Any) -> bool:
    if type(module).__name__ not in SIGLIP_MLPS:
        return False
    return module.config.hidden_act == "gelu_pytorch_tanh" and _suits(module.fc1)


def _fused_gelu_mlp(mlp: Any, hidden: Tensor) -> Tensor:
    """GELU as part of the first product. On its own it takes a tenth of the vision tower's time."""
    if torch.is_grad_enabled():
        return type(mlp).forward(mlp, hidden)
    activations = torch.ops.mkldnn._linear_pointwise.default(hidden, mlp.fc1.weight, mlp.fc1.bias, "gelu", [], "tanh")
    return mlp.fc2(activations)


def _suits(layer: nn.Module) -> TypeGuard[nn.Linear]:
    if not ENABLED or type(layer) is not nn.Linear:  # a subclass may be quantised
        return False
    return layer.weight.is_cpu and layer.weight.dtype == torch.float32 and layer.weight.numel() >= MIN_WEIGHTS
