"""Spreading one model over several GPUs, by whole decoder layers."""

from collections.abc import Sequence
from typing import Any

from torch import nn


def device_map(network: Any, devices: Sequence[str]) -> dict[str, str]:
    """A map for accelerate, in which each device gets about the same share of the weights.

    The first device has all that is no decoder layer, so that the engine's inputs and logits lie there. `network` may
    be on the meta device.
    """
    layers = network.get_decoder().layers
    (path,) = (name for name, module in network.named_modules() if module is layers)
    placement = dict.fromkeys(_all_but(network, path), devices[0])
    total = _size(network)
    placed = total - _size(layers)
    for index, layer in enumerate(layers):
        middle = placed + _size(layer) // 2
        placement[f"{path}.{index}"] = devices[middle * len(devices) // total]
        placed += _size(layer)
    return placement


def _size(module: nn.Module) -> int:
    return sum(weight.numel() for weight in module.parameters())


def _all_but(network: nn.Module, path: str) -> list[str]:
    """The names of the largest parts that together are the network without the module at `path`."""
    names = []
    module, prefix = network, ""
    for step in path.split("."):
        parts = [
            *module.named_children(),
            *module.named_parameters(recurse=False),
            *module.named_buffers(recurse=False),
        ]
        names += [prefix + name for name, _ in parts if name != step]
        module, prefix = module.get_submodule(step), f"{prefix}{step}."
    return names
