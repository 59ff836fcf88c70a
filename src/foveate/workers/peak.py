"""Peak memory, counted from the tensors themselves. So it holds on any device, whatever else the process keeps."""

import weakref
from typing import Any

import torch
from torch import Tensor
from torch.utils._python_dispatch import TorchDispatchMode
from torch.utils._pytree import tree_leaves


class PeakMemory(TorchDispatchMode):
    """Watches the operators of this thread, which makes them slower. It does not see a kernel's own scratch space."""

    def __init__(self, device_type: str) -> None:
        super().__init__()
        self._device_type = device_type
        self._known: weakref.WeakSet[torch.UntypedStorage] = weakref.WeakSet()
        self._found_bytes = 0  # of tensors from before the block, such as weights
        self._made_bytes = 0
        self._most_made_bytes = 0

    @property
    def bytes(self) -> int:
        """Everything older that was used, and the most that newer tensors took at once."""
        return self._found_bytes + self._most_made_bytes

    def __torch_dispatch__(self, operator: Any, types: Any, args: Any = (), kwargs: Any = None) -> Any:
        is_new_constant = operator is torch.ops.aten.lift_fresh.default  # how `torch.tensor` shows its result
        if not is_new_constant:
            self._found_bytes += sum(storage.nbytes() for storage in self._unknown_storages((args, kwargs)))
        result = operator(*args, **(kwargs or {}))
        for storage in self._unknown_storages(result):
            self._made_bytes += storage.nbytes()
            weakref.finalize(storage, self._free, storage.nbytes())
        self._most_made_bytes = max(self._most_made_bytes, self._made_bytes)
        return result

    def _unknown_storages(self, values: Any) -> list[torch.UntypedStorage]:
        unknown = []
        for value in tree_leaves(values):
            is_counted = isinstance(value, Tensor) and value.device.type == self._device_type
            if is_counted and value.layout == torch.strided and value.untyped_storage() not in self._known:
                unknown.append(value.untyped_storage())
                self._known.add(unknown[-1])
        return unknown

    def _free(self, size: int) -> None:
        self._made_bytes -= size
