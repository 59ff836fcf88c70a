"""Tells whether a model that the caller holds is still the one that was loaded."""

from typing import Any

import torch
import xxhash

from foveate.models.base import Model
from foveate.models.runtime.snapshot import foreign_patches


class Fingerprint:
    def __init__(self, model: Model) -> None:
        self._parts = _parts(model)

    def first_change(self, model: Model) -> str | None:
        """What differs now, in words. This reads every weight, where the engine's snapshot only samples them."""
        now = _parts(model)
        for name in self._parts | now:
            if self._parts.get(name) != now.get(name):
                return name
        return None


def _parts(model: Model) -> dict[str, object]:
    """The state of each part of a model that can change its answers, by a name that a message can use."""
    network, processor = model.network, model.processor
    parts: dict[str, object] = {
        "the config": network.config.to_dict(),
        "the generation config": network.generation_config.to_dict(),
        "the processor": (processor.image_processor.to_dict(), processor.chat_template, len(processor.tokenizer)),
        "the adapter": _attributes(model),
        "a hook": foreign_patches(network),
    }
    for name, module in network.named_modules(prefix="network"):
        parts[f"the module {name}"] = (type(module), type(module).forward, _attributes(module))
    for name, tensor in [*network.named_parameters(), *network.named_buffers()]:
        content = tensor.detach().cpu().contiguous().flatten().view(torch.uint8).numpy()
        parts[f"the weights {name}"] = (tensor.dtype, tensor.device, xxhash.xxh3_64_intdigest(content.data))
    return parts


def _attributes(holder: Any) -> dict[str, object]:
    """An object's own numbers, texts and patched methods."""
    found = {}
    for name, value in vars(holder).items():
        is_setting = isinstance(value, int | float | str) and not name.startswith("_") and name != "training"
        is_patch = callable(value) and callable(getattr(type(holder), name, None))
        if is_setting or is_patch:
            found[name] = value
    return found
