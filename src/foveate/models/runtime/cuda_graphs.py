"""Short forward passes as CUDA graphs. Launching a step's kernels from Python takes longer than running them.

The graphs cover the stretches between one attention and the next. Attention, and visits to the hidden state, run
between the graphs as ordinary code. So page tables need no fixed shape, and a method's edit is free to do anything.
"""

import inspect
from collections.abc import Callable, Mapping
from dataclasses import dataclass, field
from functools import partial
from typing import Any, NamedTuple

import torch
from torch import Tensor, nn

from foveate.models.runtime.attention import Attend, Visit
from foveate.models.runtime.patching import forward_replaced
from foveate.models.runtime.snapshot import foreign_patches

SIZES = (16, 32, *range(64, 513, 64), 768, 1024)  # a forward pass is padded to the next of these numbers of tokens

# Code that is known to do nothing on the host that depends on a tensor's values. Mixtures of experts do, for example.
PLAIN_FAMILIES = ("llama", "mistral", "qwen2", "qwen3", "qwen2_vl", "qwen2_5_vl", "qwen3_vl")
PLAIN_MODULES = (
    "torch.nn.modules.",
    "transformers.activations",
    *(f"transformers.models.{family}." for family in PLAIN_FAMILIES),
)

RunDecoder = Callable[[Tensor, Tensor, Attend, Mapping[int, Visit]], Tensor]


def can_record(decoder: nn.Module) -> bool:
    """A replay runs no Python, so the decoder must be free of hooks, quantised layers and unknown code."""
    devices = {weight.device for weight in decoder.parameters()}
    if len(devices) > 1 or foreign_patches(decoder):
        return False
    return all(type(module).__module__.startswith(PLAIN_MODULES) for module in decoder.modules())


def has_graphs(tensor: Tensor) -> bool:
    return tensor.is_cuda


class AttentionPause(NamedTuple):
    layer: int
    scale: float


class VisitPause(NamedTuple):
    depth: int


@dataclass
class Recording:
    """A forward pass over a fixed number of tokens. A pause follows each graph but the last."""

    embeddings: Tensor
    position_ids: Tensor
    graphs: list[torch.cuda.CUDAGraph] = field(default_factory=list)
    pauses: list[AttentionPause | VisitPause] = field(default_factory=list)


class Buffers(NamedTuple):
    """Where the graphs leave, and find, what the pauses work on. All layers and sizes use them in turn."""

    query: Tensor
    key: Tensor
    value: Tensor
    attended: Tensor
    hidden: Tensor

    def first(self, tokens: int) -> "Buffers":
        return Buffers(*(buffer[:tokens] for buffer in self))


class CudaGraphs:
    def __init__(self, decoder: nn.Module, run_decoder: RunDecoder) -> None:
        self._ropes = [module for module in decoder.children() if getattr(module, "rope_type", None) == "dynamic"]
        self._run_decoder = run_decoder
        self._seen: set[tuple] = set()
        self._recordings: dict[tuple, Recording] = {}
        self._buffers: Buffers | None = None
        self._memory: Any = None
        self._stream: Any = None

    def run(self, embeddings: Tensor, position_ids: Tensor, attend: Attend, visits: Mapping[int, Visit]) -> Tensor:
        """Recording costs about three steps, so a shape is recorded only when it comes a second time."""
        tokens = len(embeddings)
        size = next((size for size in SIZES if size >= tokens), None)
        shape = (size, *sorted(visits))
        if size is None or shape not in self._seen:
            self._seen.add(shape)
            return self._run_decoder(embeddings, position_ids, attend, visits)
        if shape not in self._recordings:
            with forward_replaced(self._ropes, _static_rope):
                self._recordings[shape] = self._record(size, embeddings, position_ids, list(visits))

        assert self._buffers is not None
        recording = self._recordings[shape]
        recording.embeddings[:tokens] = embeddings
        recording.position_ids[..., :tokens] = position_ids
        buffers = self._buffers.first(tokens)
        for graph, pause in zip(recording.graphs, recording.pauses, strict=False):
            graph.replay()
            if isinstance(pause, AttentionPause):
                buffers.attended.copy_(attend(pause.layer, buffers.query, buffers.key, buffers.value, pause.scale))
            else:
                visits[pause.depth](buffers.hidden)
        recording.graphs[-1].replay()
        return buffers.hidden.clone()

    def _record(self, size: int, embeddings: Tensor, position_ids: Tensor, depths: list[int]) -> Recording:
        recording = Recording(
            embeddings.new_zeros(size, embeddings.shape[1]), position_ids.new_zeros(*position_ids.shape[:-1], size)
        )
        self._memory = self._memory or torch.cuda.graph_pool_handle()
        self._stream = self._stream or torch.cuda.Stream(embeddings.device)
        torch.cuda.synchronize(embeddings.device)
        with torch.cuda.stream(self._stream):
            # A rehearsal loads kernels and allocates workspaces, which is not allowed while recording.
            self._run_decoder(recording.embeddings, recording.position_ids, partial(self._rehearse, embeddings), {})
            torch.cuda.synchronize(embeddings.device)
            assert self._buffers is not None
            buffers = self._buffers.first(size)
            attend = partial(self._pause_for_attention, recording, buffers)
            visits = {depth: partial(self._pause_for_visit, recording, buffers, depth) for depth in depths}
            self._begin_graph(recording)
            try:
                buffers.hidden.copy_(self._run_decoder(recording.embeddings, recording.position_ids, attend, visits))
            finally:
                recording.graphs[-1].capture_end()
        return recording

    def _rehearse(self, embeddings: Tensor, layer: int, query: Tensor, key: Tensor, value: Tensor, _: float) -> Tensor:
        if self._buffers is None:
            examples = (query, key, value, query, embeddings)
            self._buffers = Buffers(*(example.new_zeros(SIZES[-1], *example.shape[1:]) for example in examples))
        return torch.zeros_like(query)

    def _pause_for_attention(
        self,
        recording: Recording,
        buffers: Buffers,
        layer: int,
        query: Tensor,
        key: Tensor,
        value: Tensor,
        scale: float,
    ) -> Tensor:
        buffers.query.copy_(query)
        buffers.key.copy_(key)
        buffers.value.copy_(value)
        self._pause(recording, AttentionPause(layer, scale))
        return buffers.attended.clone()  # compiled code may reuse an operator's result as scratch space

    def _pause_for_visit(self, recording: Recording, buffers: Buffers, depth: int, hidden: Tensor) -> None:
        buffers.hidden.copy_(hidden)
        self._pause(recording, VisitPause(depth))
        hidden.copy_(buffers.hidden)

    def _pause(self, recording: Recording, pause: AttentionPause | VisitPause) -> None:
        recording.graphs[-1].capture_end()
        recording.pauses.append(pause)
        self._begin_graph(recording)

    def _begin_graph(self, recording: Recording) -> None:
        recording.graphs.append(torch.cuda.CUDAGraph())
        recording.graphs[-1].capture_begin(self._memory, capture_error_mode="thread_local")


def _static_rope(rope: nn.Module, *arguments: Any, **options: Any) -> Any:
    """Dynamic RoPE waits for the device to learn whether a position lies beyond the context. None ever does."""
    return inspect.unwrap(type(rope).forward)(rope, *arguments, **options)
