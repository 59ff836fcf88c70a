"""How much device memory the engine may take, and the caches that keep within it."""

from collections import Counter, OrderedDict
from collections.abc import Collection, Hashable, Mapping
from typing import NamedTuple

import torch

from foveate.engine.kv import PAGE_TOKENS, KvPool, KvSequence, page_bytes
from foveate.models.base import Model
from foveate.models.inputs import Features
from foveate.models.runtime.cpu import free_host_bytes

# Of the free memory, RESERVED_BYTES and what these two shares leave of the rest are for a decode step's activations.
# The keys and values get less than their share where a prefill's activations need more.
KV_SHARE = 0.9
FEATURES_SHARE = 0.03
RESERVED_BYTES = 500_000_000

MAX_PREFILL_TOKENS = 16384
POOL_TOKENS_PER_PREFILL_TOKEN = 4  # a small pool means short prefills, whose activations take less beside it

PrefixKey = tuple[Hashable, bytes, Hashable]  # a view's key, the token ids, and the keys of the edits that acted


class Budget(NamedTuple):
    kv_bytes: int  # all keys and values, of running rows and of cached prefixes, on all devices
    cache_bytes: int  # image features. With 0, neither they nor prefixes are kept from one pass to the next

    @classmethod
    def of(cls, model: Model, workers: int = 1) -> "Budget":
        """Shares of what is free now, for one of the `workers` on the model's devices."""
        devices = {layer.device for layer in model.language.layers}
        return cls.within(model, {device: _room(device, workers) for device in devices})

    @classmethod
    def within(cls, model: Model, rooms: Mapping[torch.device, float]) -> "Budget":
        """Given the bytes that each device has room for. The one that fills first sets the limit."""
        language = model.language
        layers_on = Counter(language.layers[layer].device for layer in language.attention_layers)
        budgets = []
        for device, layers in layers_on.items():
            room = rooms[device]
            kv_bytes = KV_SHARE * room
            if device.type != "cpu":  # whose room leaves half of the memory free
                token_bytes = layers * page_bytes(language) / PAGE_TOKENS
                kv_bytes = min(kv_bytes, _beside_prefill(model, (1 - FEATURES_SHARE) * room, token_bytes))
            all_devices = layers_on.total() / layers
            budgets.append(cls(int(kv_bytes * all_devices), int(FEATURES_SHARE * room * all_devices)))
        return min(budgets)


def activation_bytes(model: Model) -> int:
    """The peak for each token of a prefill, in the vision tower or in a layer of the decoder, whichever is higher.

    An MLP holds three tensors of its inner width. The tensors of the model's own width were counted on meta tensors.
    """
    text = model.language.decoder.config
    in_decoder = 3 * text.intermediate_size + 5 * text.hidden_size
    vision = model.network.config.vision_config
    width = getattr(vision, "embed_dim", vision.hidden_size)  # Qwen2-VL's `hidden_size` is that of its output
    in_tower = 3 * getattr(vision, "intermediate_size", 4 * width) + 15 * width
    return model.dtype.itemsize * max(in_decoder, model.patches_per_token * in_tower)


def _beside_prefill(model: Model, room: float, token_bytes: float) -> float:
    """The most bytes of keys and values that leave room for the longest prefill that a pool of that size allows."""
    activations = activation_bytes(model)
    beside_longest = room - MAX_PREFILL_TOKENS * activations
    beside_shorter = room * token_bytes / (token_bytes + activations / POOL_TOKENS_PER_PREFILL_TOKEN)
    return max(beside_longest, beside_shorter)


def _room(device: torch.device, workers: int) -> float:
    if device.type != "cuda":
        return free_host_bytes() / 2 / workers  # the host's own work needs memory too
    spare = torch.cuda.memory_reserved(device) - torch.cuda.memory_allocated(device)
    free = torch.cuda.mem_get_info(device)[0] + spare
    return max(0, free / workers - RESERVED_BYTES)


def is_out_of_memory(error: BaseException) -> bool:
    signs = ("can't allocate memory", "out of memory", "ALLOC_FAILED")  # from the CPU's allocator, CUDA and cuBLAS
    return isinstance(error, torch.OutOfMemoryError | MemoryError) or any(sign in str(error) for sign in signs)


class FeatureCache:
    """Features by the key of their view. Past the budget, the least recently used go."""

    def __init__(self, budget_bytes: int) -> None:
        self.budget_bytes = budget_bytes
        self.used_bytes = 0
        self._features: OrderedDict[Hashable, Features] = OrderedDict()

    def get(self, key: Hashable) -> Features | None:
        if key in self._features:
            self._features.move_to_end(key)
        return self._features.get(key)

    def put(self, key: Hashable, features: Features) -> None:
        self._features[key] = features
        self.used_bytes += _bytes(features)
        while self.used_bytes > self.budget_bytes:
            self.forget([next(iter(self._features))])

    def forget(self, views: Collection[Hashable]) -> None:
        for key in views:
            if key in self._features:
                self.used_bytes -= _bytes(self._features.pop(key))


def _bytes(features: Features) -> int:
    return sum(tensor.nbytes for tensor in (features.embeddings, *features.additions))


class PrefixCache:
    """The KV of prompts up to the end of their first image. Its pages lie in the pool."""

    def __init__(self, pool: KvPool) -> None:
        self._pool = pool
        self._prefixes: OrderedDict[PrefixKey, KvSequence] = OrderedDict()

    def __contains__(self, key: Hashable) -> bool:
        return key in self._prefixes

    def get(self, key: PrefixKey) -> KvSequence:
        self._prefixes.move_to_end(key)
        return self._prefixes[key]

    def put(self, key: PrefixKey, sequence: KvSequence) -> None:
        if key in self._prefixes:
            self._pool.release(self._prefixes[key])
        self._prefixes[key] = sequence

    def idle_pages(self) -> int:
        return sum(len(self._prefixes[key].pages) + self._pool.state_pages for key in self._idle())

    def evict(self, spared: Collection[Hashable] = ()) -> bool:
        """Drop the least recently used prefix that no running row holds, if there is one."""
        for key in self._idle():
            if key not in spared:
                self._pool.release(self._prefixes.pop(key))
                return True
        return False

    def forget(self, views: Collection[Hashable]) -> None:
        for key in list(self._prefixes):
            if key[0] in views:
                self._pool.release(self._prefixes.pop(key))

    def _idle(self) -> list[PrefixKey]:
        return [key for key, prefix in self._prefixes.items() if not self._pool.is_shared(prefix.pages[0])]
