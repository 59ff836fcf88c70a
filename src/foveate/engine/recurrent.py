"""The state of recurrent layers (Qwen3.5's gated DeltaNet), and those layers run over packed tokens.

Unlike keys and values, a state sums up a whole sequence and cannot be cut back. Forked sequences hold the same state
until one of them reads a token, and that one then gets a copy.
"""

from collections import Counter, defaultdict
from collections.abc import Iterator, Sequence
from contextlib import contextmanager
from functools import partial
from typing import Any, NamedTuple

import numpy as np
import torch
from torch import Tensor
from torch.nn import functional

from foveate.engine.kernels import OnDevices
from foveate.models.runtime.attention import refuse_unmodelled
from foveate.models.runtime.language import LanguageModel

BLANK = 0  # the slot of a sequence that has read nothing. It stays zero
CHUNK_TOKENS = 64  # transformers' kernel pads each sequence to a multiple of this
MAX_CHUNKS = 64  # in one call of a kernel, whose temporaries are several times its states


class LayerStates(NamedTuple):
    recent: Tensor  # [slot, token, channel]: the last inputs of the short convolution
    memory: Tensor  # float32 [slot, head, key dim, value dim]


class StatePool:
    """One slot for each distinct state, beside each layer's weights. It stays empty without recurrent layers."""

    def __init__(self, language: LanguageModel) -> None:
        self._mixers: list[Any] = []
        self._layers: list[LayerStates] = []
        for spec, layer in zip(language.layers, language.decoder.layers, strict=True):
            if spec.kind == "recurrent":
                self._mixers.append(layer.linear_attn)
                self._layers.append(_blank_states(layer.linear_attn, language.dtype, spec.device))
        self.slot_bytes = sum(tensor.nbytes for states in self._layers for tensor in states)
        self.capacity = 1
        self._holders: Counter[int] = Counter()  # by slot, BLANK aside
        self._free: list[int] = []
        self._sources: dict[int, int] = {}  # for each slot that `arrange` has yet to fill, the one to copy

    @property
    def used(self) -> int:
        return len(self._holders)

    def hold(self, slot: int) -> None:
        if slot != BLANK:
            self._holders[slot] += 1

    def drop(self, slot: int) -> None:
        if slot == BLANK:
            return
        self._holders[slot] -= 1
        if not self._holders[slot]:
            del self._holders[slot]
            self._sources.pop(slot, None)
            self._free.append(slot)

    def must_copy(self, slot: int) -> bool:
        return bool(self._layers) and self._holders[slot] != 1

    def writable(self, slot: int) -> int:
        """Trade a hold on `slot` for a slot with the same state that has no other holder."""
        if not self.must_copy(slot):
            return slot
        own = self._free.pop() if self._free else self.used + 1
        self._sources[own] = self._sources.get(slot, slot)
        self.hold(own)
        self.drop(slot)
        return own

    def arrange(self, room: int) -> None:
        """Bring the device up to date. Tensors that are too small grow to `room` slots."""
        last_slot = self.used + len(self._free)
        if last_slot >= self.capacity:
            self.capacity = max(last_slot, room) + 1
            for index, states in enumerate(self._layers):
                self._layers[index] = LayerStates(*(_grown(tensor, self.capacity) for tensor in states))
        if self._sources:
            copies = OnDevices(np.array(list(self._sources.values())), np.array(list(self._sources)))
            for states in self._layers:
                sources, targets = copies.on(states.memory.device)
                for tensor in states:
                    tensor.index_copy_(0, targets, tensor.index_select(0, sources))
            self._sources = {}

    @contextmanager
    def reading(self, slots: Sequence[int], lengths: Sequence[int], order: np.ndarray | None = None) -> Iterator[None]:
        """For one forward pass over packed sequences of these lengths, which advances the states in their slots.

        `order` lists the packed tokens sequence after sequence, unless they already lie so.
        """
        order = np.arange(sum(lengths)) if order is None else order
        batches = _into_batches(slots, lengths, order) if self._layers else []
        hooked = [vars(mixer).get("forward") for mixer in self._mixers]  # by accelerate, on several devices
        for mixer, states in zip(self._mixers, self._layers, strict=True):
            mixer.forward = partial(_mix, mixer, states, batches)
        try:
            yield
        finally:
            for mixer, forward in zip(self._mixers, hooked, strict=True):
                del mixer.forward
                if forward is not None:
                    mixer.forward = forward


def _blank_states(mixer: Any, dtype: torch.dtype, device: torch.device) -> LayerStates:
    recent = torch.zeros(1, mixer.conv_kernel_size - 1, mixer.conv_dim, dtype=dtype, device=device)
    memory = torch.zeros(1, mixer.num_v_heads, mixer.head_k_dim, mixer.head_v_dim, dtype=torch.float32, device=device)
    return LayerStates(recent, memory)


def _grown(tensor: Tensor, slots: int) -> Tensor:
    grown = tensor.new_empty(slots, *tensor.shape[1:])
    grown[: len(tensor)] = tensor
    return grown


def _into_batches(slots: Sequence[int], lengths: Sequence[int], order: np.ndarray) -> list[OnDevices]:
    """Sequences with equally many chunks go together, so that padding them to one length costs nothing."""
    by_chunks = defaultdict(list)
    for index, length in enumerate(lengths):
        by_chunks[-(-length // CHUNK_TOKENS)].append(index)
    all_slots, all_lengths = np.array(slots), np.array(lengths)
    starts = all_lengths.cumsum() - all_lengths
    batches = []
    for chunks, members in by_chunks.items():
        size = max(1, MAX_CHUNKS // chunks)
        for first in range(0, len(members), size):
            batch = members[first : first + size]
            batches.append(_pad(all_slots[batch], starts[batch], all_lengths[batch], order))
    return batches


def _pad(slots: np.ndarray, starts: np.ndarray, lengths: np.ndarray, order: np.ndarray) -> OnDevices:
    """With each place's packed token and whether it is no padding; then the row, column and token of those places."""
    offsets = np.arange(lengths.max())
    tokens = order[starts[:, None] + np.minimum(offsets, lengths[:, None] - 1)]  # padding repeats the last token
    is_token = offsets < lengths[:, None]
    rows, columns = np.nonzero(is_token)
    return OnDevices(slots, lengths, tokens, is_token, rows, columns, tokens[rows, columns])


def _mix(
    mixer: Any, states: LayerStates, batches: Sequence[OnDevices], hidden_states: Tensor, **options: Any
) -> Tensor:
    """In place of `Qwen3_5GatedDeltaNet.forward`, which would take the packed tokens for one sequence."""
    refuse_unmodelled("recurrent layer", options)
    hidden = hidden_states[0]
    projected = mixer.in_proj_qkv(hidden)
    strength = mixer.in_proj_b(hidden).sigmoid()
    log_decay = -mixer.A_log.float().exp() * functional.softplus(mixer.in_proj_a(hidden).float() + mixer.dt_bias)
    mixed = projected.new_empty(len(hidden), mixer.num_v_heads, mixer.head_v_dim)
    for batch in batches:
        slots, lengths, tokens, is_token, rows, columns, packed = batch.on(hidden.device)
        convolved = _convolve(mixer, states.recent, slots, lengths, projected[tokens])
        # With no decay and no strength, padding leaves a state as it is.
        gates = log_decay[tokens] * is_token[..., None], strength[tokens] * is_token[..., None]
        mixed[packed] = _delta_rule(mixer, states.memory, slots, convolved, *gates)[rows, columns]
    gate = mixer.in_proj_z(hidden).view(-1, mixer.head_v_dim)
    return mixer.out_proj(mixer.norm(mixed.flatten(0, 1), gate).view(1, len(hidden), -1))


def _convolve(mixer: Any, recent: Tensor, slots: Tensor, lengths: Tensor, inputs: Tensor) -> Tensor:
    """The causal convolution of [sequence, token, channel], which continues each sequence's recent inputs."""
    inputs = torch.cat([recent[slots], inputs], dim=1)
    latest = lengths[:, None] + torch.arange(recent.shape[1], device=inputs.device)
    recent[slots] = inputs.take_along_dim(latest[..., None], dim=1)
    return functional.silu(functional.conv1d(inputs.mT, mixer.conv1d.weight, groups=mixer.conv_dim)).mT


def _delta_rule(
    mixer: Any, memory: Tensor, slots: Tensor, convolved: Tensor, log_decay: Tensor, strength: Tensor
) -> Tensor:
    """[sequence, token, head, value dim], by transformers' kernels. They use flash-linear-attention if it is there."""
    from transformers.models.qwen3_5 import modeling_qwen3_5 as qwen  # other models need not wait for this import

    query, key, value = convolved.split([mixer.key_dim, mixer.key_dim, mixer.value_dim], dim=-1)
    kernel = qwen.torch_recurrent_gated_delta_rule if convolved.shape[1] == 1 else qwen.torch_chunk_gated_delta_rule
    output, memory[slots] = kernel(
        query.unflatten(-1, (-1, mixer.head_k_dim)),
        key.unflatten(-1, (-1, mixer.head_k_dim)),
        value.unflatten(-1, (-1, mixer.head_v_dim)),
        g=log_decay,
        beta=strength,
        initial_state=memory[slots],
        output_final_state=True,
        use_qk_l2norm_in_kernel=True,
    )
    return output
