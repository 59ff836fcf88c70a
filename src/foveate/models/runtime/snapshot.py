"""Noticing that a network has been changed: by hooks, by replaced `forward` methods, or in its weights."""

from collections import defaultdict
from collections.abc import Hashable, Sequence
from typing import Any

import torch
from torch import Tensor, nn

SAMPLE_STRIDE = 251  # a prime below the width of any real layer, so that every row of a matrix is sampled
HOOK_TABLES = ("_forward_pre_hooks", "_forward_hooks")

Patches = dict[tuple[Any, str, Hashable], Any]


class Snapshot:
    """It is checked after every Call, so it walks the network once, and then looks only at the lists that it made."""

    def __init__(self, network: nn.Module) -> None:
        self._modules = list(network.modules())
        self._children = _children(self._modules)
        self._patches = _patches_on(self._modules)
        self._weights = _Weights(self._modules)

    def is_intact(self) -> bool:
        if _children(self._modules) != self._children:
            return False
        return _patches_on(self._modules) == self._patches and self._weights.are_intact()

    def end_training(self) -> None:
        """As `network.eval()`, which takes longer than all the checks."""
        for module in self._modules:
            if module.training:
                module.train(False)

    def undo_patches(self) -> bool:
        """Take off hooks and `forward` methods that were added since. Returns whether there were any."""
        found = False
        for (table_owner, table, key), patch in _patches_on(self._modules).items():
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


class _Weights:
    """Version counters see every change but those made through `.data`, for which there are samples."""

    def __init__(self, modules: Sequence[nn.Module]) -> None:
        self._tables = [module._parameters for module in modules if module._parameters]
        self._held = self._in_tables()  # which keeps their ids from being used again
        self._weights = [weight for weight in self._held if weight is not None and not weight.is_meta]
        self._counted = [weight for weight in self._weights if not weight.is_inference()]
        self._versions = [weight._version for weight in self._counted]
        self._addresses: list[int] = []  # of the weights when `_views` was made, unless a view had to be a copy
        self._views: list[list[Tensor]] = []  # for each device and dtype
        self._samples = self._sample()

    def are_intact(self) -> bool:
        if list(map(id, self._in_tables())) != list(map(id, self._held)):
            return False
        if [weight._version for weight in self._counted] != self._versions:
            return False
        samples = self._sample()
        if [sample.device for sample in samples] != [sample.device for sample in self._samples]:
            return False
        return all(map(torch.equal, samples, self._samples))

    def _in_tables(self) -> list[nn.Parameter | None]:
        return [weight for table in self._tables for weight in table.values()]

    def _sample(self) -> list[Tensor]:
        """As bytes, among which a NaN equals itself."""
        addresses = [weight.data_ptr() for weight in self._weights]
        if addresses != self._addresses:
            alike = defaultdict(list)
            for weight in self._weights:
                stride = SAMPLE_STRIDE if weight.ndim > 1 else 1
                alike[weight.device, weight.dtype].append(weight.data.flatten()[::stride])
            self._views = list(alike.values())
            self._addresses = addresses if all(weight.is_contiguous() for weight in self._weights) else []
        return [torch.cat(views).view(torch.uint8) for views in self._views]


def foreign_patches(network: nn.Module) -> Patches:
    """Hooks and replaced `forward` methods: by the object that holds each, its table there, and its key."""
    return _patches_on(list(network.modules()))


def _patches_on(modules: Sequence[nn.Module]) -> Patches:
    patches: Patches = {}
    tables: list[tuple[object, str]] = [(nn.modules.module, f"_global{table}") for table in HOOK_TABLES]
    for module in modules:
        if module._forward_pre_hooks or module._forward_hooks:
            tables += [(module, table) for table in HOOK_TABLES]
        if "forward" in vars(module):
            patches[module, "__dict__", "forward"] = module.forward
    for owner, table in tables:
        for key, hook in getattr(owner, table).items():
            # transformers adds hooks of its own, which only observe, when hidden states are first asked for.
            if getattr(hook, "__module__", None) != "transformers.utils.output_capturing":
                patches[owner, table, key] = hook
    return patches


def _children(modules: Sequence[nn.Module]) -> list[nn.Module | None]:
    return [child for module in modules for child in module._modules.values()]
