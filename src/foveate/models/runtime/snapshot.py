"""Noticing that a network has been changed: by hooks, by replaced `forward` methods, or in its weights."""

from collections.abc import Hashable
from typing import Any

import torch
from torch import Tensor, nn

SAMPLE_STRIDE = 251  # a prime below the width of any real layer, so that every row of a matrix is sampled
HOOK_TABLES = ("_forward_pre_hooks", "_forward_hooks")


class Snapshot:
    def __init__(self, network: nn.Module) -> None:
        self._network = network
        self._patches = foreign_patches(network)
        self._weights = _weights(network)

    def is_intact(self) -> bool:
        return foreign_patches(self._network) == self._patches and _weights(self._network) == self._weights

    def undo_patches(self) -> bool:
        """Take off hooks and `forward` methods that were added since. Returns whether there were any."""
        found = False
        for (table_owner, table, key), patch in foreign_patches(self._network).items():
            before = self._patches.get((table_owner, table, key))
            if patch is before:
                continue
            found = True
            entries = getattr(table_owner, table)
            if before is None:
                del entries[key]
            else:
                entries[key] = before
        return found


def foreign_patches(network: nn.Module) -> dict[tuple[Any, str, Hashable], Any]:
    """Hooks and replaced `forward` methods: by the object that holds each, its table there, and its key."""
    patches: dict[tuple[Any, str, Hashable], Any] = {}
    tables: list[tuple[object, str]] = [(nn.modules.module, f"_global{table}") for table in HOOK_TABLES]
    for module in network.modules():
        tables += [(module, table) for table in HOOK_TABLES]
        if "forward" in vars(module):
            patches[module, "__dict__", "forward"] = module.forward
    for owner, table in tables:
        for key, hook in getattr(owner, table).items():
            # transformers adds hooks of its own, which only observe, when hidden states are first asked for.
            if getattr(hook, "__module__", None) != "transformers.utils.output_capturing":
                patches[owner, table, key] = hook
    return patches


@torch.no_grad()
def _weights(network: nn.Module) -> tuple[list, list[int], bytes]:
    """Version counters see every change but those made through `.data`, for which there are sums of samples."""
    modules = list(network.modules())
    weights = [weight for weight in network.parameters() if not weight.is_meta]
    versions = [0 if weight.is_inference() else weight._version for weight in weights]
    sums = torch.stack([_sum_of_sample(weight).to(weights[0].device) for weight in weights])
    return modules, versions, sums.cpu().numpy().tobytes()


def _sum_of_sample(weight: Tensor) -> Tensor:
    stride = SAMPLE_STRIDE if weight.ndim > 1 else 1
    return weight.data.flatten()[::stride].float().sum()
