"""Device memory: a KV slot for each running row, and a bounded cache of what rows share."""

from collections import OrderedDict
from collections.abc import Collection
from typing import NamedTuple

import torch
from torch import Tensor

from foveate.models.base import Model
from foveate.models.cpu import free_host_bytes


class Budget(NamedTuple):
    slot_bytes: int
    cache_bytes: int

    @classmethod
    def of(cls, device: torch.device, workers: int = 1) -> "Budget":
        """Shares of what is free now, for one of the `workers` on this device. The rest is for activations."""
        if device.type == "cuda":
            spare = torch.cuda.memory_reserved(device) - torch.cuda.memory_allocated(device)
            free = torch.cuda.mem_get_info(device)[0] + spare
        else:
            free = free_host_bytes() // 2  # the host's own work needs memory too
        return cls(int(0.55 * free / workers), int(0.3 * free / workers))


def is_out_of_memory(error: BaseException) -> bool:
    signs = ("can't allocate memory", "out of memory", "ALLOC_FAILED")  # from the CPU's allocator, CUDA and cuBLAS
    return isinstance(error, torch.OutOfMemoryError | MemoryError) or any(sign in str(error) for sign in signs)


class Slots:
    """Keys and values of the running rows, which always fill the first slots, so that a step reads one slice."""

    def __init__(self, model: Model) -> None:
        self._model = model
        self.bytes_per_token = (
            2 * model.shape.layers * model.language.kv_heads * model.language.head_dim * model.dtype.itemsize
        )
        self.allocate(0, 0)

    def empty(self, rows: int, tokens: int) -> Tensor:
        """[layer, key or value, row, kv head, token, dim]"""
        model = self._model
        shape = (model.shape.layers, 2, rows, model.language.kv_heads, tokens, model.language.head_dim)
        return torch.empty(shape, dtype=model.dtype, device=model.device)

    def allocate(self, rows: int, tokens: int) -> None:
        self.kv, self.rows, self.tokens = self.empty(0, 0), 0, 0  # frees the old slots first
        self.kv = self.empty(rows, tokens)
        self.rows, self.tokens = rows, tokens
        self._clean_rows = self._clean_tokens = 0

    def touch(self, rows: int, tokens: int) -> None:
        """Zero what is about to be read for the first time: masking hides stale numbers, but not NaN."""
        if tokens > self._clean_tokens:
            tokens = min(self.tokens, tokens + 32)
            self.kv[:, :, : self._clean_rows, :, self._clean_tokens : tokens] = 0
            self._clean_tokens = tokens
        if rows > self._clean_rows:
            self.kv[:, :, self._clean_rows : rows, :, : self._clean_tokens] = 0
            self._clean_rows = rows

    def wipe(self, slot: int) -> None:
        self.kv[:, :, slot, :, : self._clean_tokens] = 0

    def fill(self, slot: int, kv: Tensor) -> None:
        self.kv[:, :, slot, :, : kv.shape[-2]] = kv

    def move(self, source: int, target: int, tokens: int) -> None:
        self.fill(target, self.kv[:, :, source, :, :tokens])


class Cache:
    """Tensors by (image key, anything). Past the budget, the least recently used go."""

    def __init__(self, budget_bytes: int) -> None:
        self.budget_bytes, self.used_bytes = budget_bytes, 0
        self._tensors: OrderedDict[tuple, Tensor] = OrderedDict()

    def __contains__(self, key: tuple) -> bool:
        return key in self._tensors

    def get(self, key: tuple) -> Tensor | None:
        if key in self._tensors:
            self._tensors.move_to_end(key)
        return self._tensors.get(key)

    def put(self, key: tuple, tensor: Tensor) -> None:
        self._tensors[key] = tensor
        self.used_bytes += tensor.nbytes
        while self.used_bytes > self.budget_bytes:
            self.used_bytes -= self._tensors.popitem(last=False)[1].nbytes

    def forget(self, images: Collection[str]) -> None:
        for key in [key for key in self._tensors if key[0] in images]:
            self.used_bytes -= self._tensors.pop(key).nbytes
