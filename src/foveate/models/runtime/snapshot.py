"""Noticing that a network has been changed: by hooks, by replaced `forward` methods, or in its weights."""

from collections import defaultdict
from collections.abc import Hashable, Iterable, Sequence
from typing import TYPE_CHECKING, Any

import torch
from torch import Tensor, nn

if TYPE_CHECKING:
    from foveate.models.base import Model

SAMPLE_STRIDE = 251  # a prime below the width of any real layer, so that every row of a matrix is sampled
INTEGERS = {1: torch.uint8, 2: torch.int16, 4: torch.int32, 8: torch.int64}  # by their size in bytes
SUMMED_AT_ONCE = 2**24  # torch copies integers to int64 to sum them: over 4 GB for a 7B Qwen's embedding
HOOK_TABLES = ("_forward_pre_hooks", "_forward_hooks")

Patches = dict[tuple[Any, str, Hashable], Any]
Attributes = dict[nn.Module, dict[str, Any]]  # each module's own `__dict__`


class Snapshot:
    """It is checked after every Call, so it walks the network once, and then looks only at the lists that it made."""

    def __init__(self, network: nn.Module, whole_of: "Model | None" = None) -> None:
        """`whole_of` adds a slower look at every weight and setting of the network's model."""
        modules = list(network.modules())
        # Attributes are read several times faster from these than from the modules themselves.
        self._attributes = _attributes_of(modules)
        self._children = _children(self._attributes)
        self._patches = _patches_on(self._attributes)
        self._weights = _Weights(modules)
        self._model = whole_of
        self._parts = _parts(whole_of) if whole_of else {}

    def is_intact(self) -> bool:
        return self.first_change() is None

    def first_change(self) -> str | None:
        """What differs now, in words."""
        if _children(self._attributes) != self._children:
            return "a module"
        if _patches_on(self._attributes) != self._patches:
            return "a hook"
        now = _parts(self._model) if self._model else {}
        for name in self._parts | now:
            if self._parts.get(name) != now.get(name):
                return name
        return None if self._weights.are_intact() else "a weight"

    def end_training(self) -> None:
        """As `network.eval()`, which takes longer than all the checks."""
        for module, attributes in self._attributes.items():
            if attributes["training"]:
                module.train(False)

    def undo_patches(self) -> bool:
        """Take off hooks and `forward` methods that were added since. Returns whether there were any."""
        found = False
        for (table_owner, table, key), patch in _patches_on(self._attributes).items():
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
    return _patches_on(_attributes_of(network.modules()))


def _attributes_of(modules: Iterable[nn.Module]) -> Attributes:
    return {module: vars(module) for module in modules}


def _patches_on(modules: Attributes) -> Patches:
    patches: Patches = {}
    tables: list[tuple[object, str]] = [(nn.modules.module, f"_global{table}") for table in HOOK_TABLES]
    for module, attributes in modules.items():
        if attributes["_forward_pre_hooks"] or attributes["_forward_hooks"]:
            tables += [(module, table) for table in HOOK_TABLES]
        if "forward" in attributes:
            patches[module, "__dict__", "forward"] = attributes["forward"]
    for owner, table in tables:
        for key, hook in getattr(owner, table).items():
            # transformers adds hooks of its own, which only observe, when hidden states are first asked for.
            if getattr(hook, "__module__", None) != "transformers.utils.output_capturing":
                patches[owner, table, key] = hook
    return patches


def _parts(model: "Model") -> dict[str, object]:
    """The state of each part of a model that can change its answers, by a name that a message can use."""
    network, processor = model.network, model.processor
    parts: dict[str, object] = {
        "the config": network.config.to_dict(),
        "the generation config": network.generation_config.to_dict(),
        "the processor": (processor.image_processor.to_dict(), processor.chat_template, len(processor.tokenizer)),
        "the adapter": _settings(model),
    }
    for name, module in network.named_modules(prefix="network"):
        parts[f"the module {name}"] = (type(module), type(module).forward, _settings(module))
    for name, tensor in [*network.named_parameters(), *network.named_buffers()]:
        parts[f"the weights {name}"] = (tensor.dtype, tensor.device, _checksum(tensor))
    return parts


def _checksum(tensor: Tensor) -> int:
    """From the exact sums of the bits in each row and each column, so that the weights stay on their device."""
    bits = torch.atleast_2d(tensor.data.view(INTEGERS[tensor.element_size()])).flatten(1)
    blocks = bits.split(max(1, SUMMED_AT_ONCE // max(1, bits.shape[1])))
    sums = [block.sum(axis) for block in blocks for axis in (0, 1)]
    return hash(torch.cat(sums).cpu().numpy().tobytes())


def _settings(holder: Any) -> dict[str, object]:
    """An object's own numbers, texts and patched methods."""
    found = {}
    for name, value in vars(holder).items():
        is_setting = isinstance(value, int | float | str) and not name.startswith("_") and name != "training"
        is_patch = callable(value) and callable(getattr(type(holder), name, None))
        if is_setting or is_patch:
            found[name] = value
    return found


def _children(modules: Attributes) -> list[nn.Module | None]:
    tables = [attributes["_modules"] for attributes in modules.values()]
    return [child for table in tables if table for child in table.values()]
