"""Float32 linear layers through oneDNN on x86 CPUs.

PyTorch sends them to MKL, which runs at less than half oneDNN's speed on AMD processors. Both compute in float32.
These are the operators that `torch.compile` itself emits on CPU.
"""

import platform
from collections.abc import Iterator
from contextlib import contextmanager
from functools import partial
from typing import TypeGuard

import torch
from torch import Tensor, nn

MIN_WEIGHTS = 2**16  # below this, the call costs more than the product
MAX_ROWS_TO_PACK = 256  # oneDNN packs the weights in every call, which shows only beside a short product


def free_host_bytes() -> int:
    import psutil  # a GPU host need not have it

    return psutil.virtual_memory().available


class FastLinear:
    def __init__(self, network: nn.Module) -> None:
        self.enabled = torch.backends.mkldnn.is_available() and platform.machine() in ("x86_64", "AMD64")
        self._network = network
        self._packed: dict[nn.Linear, Tensor] = {}

    @contextmanager
    def applied(self) -> Iterator[None]:
        layers = [layer for layer in self._network.modules() if self.enabled and _suits(layer)]
        room = bool(layers) and free_host_bytes() > 4 * sum(layer.weight.nbytes for layer in layers)
        for layer in layers:
            vars(layer)["forward"] = partial(self._forward, layer, room)
        try:
            yield
        finally:
            for layer in layers:
                del vars(layer)["forward"]
                self._packed.pop(layer, None)  # the owner may train the model before the next call

    def _forward(self, layer: nn.Linear, room: bool, inputs: Tensor) -> Tensor:
        weight: Tensor = layer.weight
        if torch.is_grad_enabled():
            return nn.functional.linear(inputs, weight, layer.bias)
        if room and inputs.numel() <= MAX_ROWS_TO_PACK * layer.in_features:
            if layer not in self._packed:
                self._packed[layer] = torch.ops.mkldnn._reorder_linear_weight(weight, 64)
            weight = self._packed[layer]
        return torch.ops.mkldnn._linear_pointwise.default(inputs, weight, layer.bias, "none", [], "")


def _suits(layer: nn.Module) -> TypeGuard[nn.Linear]:
    if type(layer) is not nn.Linear or "forward" in vars(layer):  # quantised, or hooked by another library
        return False
    weight = layer.weight
    return (
        weight.is_cpu and weight.dtype == torch.float32 and weight.numel() >= MIN_WEIGHTS and not weight.is_inference()
    )
