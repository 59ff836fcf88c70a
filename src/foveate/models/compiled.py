"""`compile=true`: the decoder through `torch.compile`, and on a GPU through CUDA graphs as well.

A forward pass is the same layer many times over, so one layer is compiled, as one graph, for any number of tokens.
The CUDA graphs cover the stretches between one attention and the next. Attention runs outside them, which leaves a
method's edit free to do anything.
"""

import inspect
from collections.abc import Callable
from dataclasses import dataclass, field
from typing import Any, NamedTuple

import torch
from torch import Tensor, nn

from foveate.models.attention import Attend
from foveate.models.patching import forward_replaced

GRAPH_SIZES = (16, 32, *range(64, 513, 64))  # a short forward pass is padded to the next of these numbers of tokens
MAX_COMPILATIONS = 64  # each model and dtype in a process takes one

RunDecoder = Callable[[Tensor, Tensor, Attend], Tensor]


def _layer_forward(layer: nn.Module, hidden: Tensor, **options: Any) -> Tensor:
    return type(layer).forward(layer, hidden, **options)


def _static_rope(rope: nn.Module, *arguments: Any, **options: Any) -> Any:
    """Dynamic RoPE waits for the device to learn whether a position lies beyond the context. None ever does."""
    return inspect.unwrap(type(rope).forward)(rope, *arguments, **options)


class CompiledDecoder:
    def __init__(self, decoder: Any, run_decoder: RunDecoder) -> None:
        self._layers = list(decoder.layers)
        self._dynamic_ropes = [module for module in decoder.children() if getattr(module, "rope_type", "") == "dynamic"]
        self._run_decoder = run_decoder
        self._compiled_forward = torch.compile(_layer_forward, fullgraph=True, dynamic=True)
        self._graphs = CudaGraphs(self._run_compiled)

    def run(self, embeddings: Tensor, position_ids: Tensor, attend: Attend, may_replay: bool) -> Tensor:
        """`may_replay` is false while Python hooks sit on the layers, which a CUDA graph would skip."""
        if may_replay and embeddings.is_cuda and len(embeddings) <= GRAPH_SIZES[-1]:
            return self._graphs.run(embeddings, position_ids, attend)
        if len(embeddings) == 1:  # the compiler would treat this size as a case of its own
            return self._run_decoder(embeddings, position_ids, attend)
        return self._run_compiled(embeddings, position_ids, attend)

    def _run_compiled(self, embeddings: Tensor, position_ids: Tensor, attend: Attend) -> Tensor:
        limit = torch._dynamo.config.patch(recompile_limit=MAX_COMPILATIONS)
        with limit, forward_replaced(self._layers, self._forward), forward_replaced(self._dynamic_ropes, _static_rope):
            return self._run_decoder(embeddings, position_ids, attend)

    def _forward(self, layer: nn.Module, hidden: Tensor, position_embeddings: tuple[Tensor, ...], **_: Any) -> Tensor:
        # Fresh tensors, since the compiler tells views apart by their bases.
        cos, sin = (table.detach() for table in position_embeddings)
        return self._compiled_forward(layer, hidden.detach(), position_embeddings=(cos, sin))


class Pause(NamedTuple):
    """Where one CUDA graph ends, for attention to run."""

    layer: int
    scale: float


@dataclass
class Recording:
    """A forward pass over a fixed number of tokens. There is one more graph than there are pauses."""

    embeddings: Tensor
    position_ids: Tensor
    hidden: Tensor
    graphs: list[torch.cuda.CUDAGraph] = field(default_factory=list)
    pauses: list[Pause] = field(default_factory=list)


class CudaGraphs:
    def __init__(self, run: RunDecoder) -> None:
        self._run = run
        self._recordings: dict[int, Recording] = {}
        self._buffers: list[Tensor] = []  # queries, keys, values and outputs, for all layers and sizes in turn
        self._memory: Any = None
        self._stream: Any = None

    def run(self, embeddings: Tensor, position_ids: Tensor, attend: Attend) -> Tensor:
        tokens = len(embeddings)
        size = next(size for size in GRAPH_SIZES if size >= tokens)
        if size not in self._recordings:
            self._recordings[size] = self._record(size, embeddings, position_ids)
        recording = self._recordings[size]
        recording.embeddings[:tokens] = embeddings
        recording.position_ids[..., :tokens] = position_ids
        query, key, value, output = (buffer[:tokens] for buffer in self._buffers)
        for graph, pause in zip(recording.graphs, recording.pauses, strict=False):
            graph.replay()
            output.copy_(attend(pause.layer, query, key, value, pause.scale))
        recording.graphs[-1].replay()
        return recording.hidden[:tokens]

    def _record(self, size: int, embeddings: Tensor, position_ids: Tensor) -> Recording:
        embeddings = embeddings.new_zeros(size, embeddings.shape[1])
        position_ids = position_ids.new_zeros(*position_ids.shape[:-1], size)
        recording = Recording(embeddings, position_ids, torch.empty_like(embeddings))
        self._memory = self._memory or torch.cuda.graph_pool_handle()
        self._stream = self._stream or torch.cuda.Stream(embeddings.device)

        def begin_graph() -> None:
            recording.graphs.append(torch.cuda.CUDAGraph())
            recording.graphs[-1].capture_begin(self._memory, capture_error_mode="thread_local")

        def pause(layer: int, query: Tensor, key: Tensor, value: Tensor, scale: float) -> Tensor:
            for buffer, states in zip(self._buffers, (query, key, value), strict=False):
                buffer[:size] = states
            recording.graphs[-1].capture_end()
            recording.pauses.append(Pause(layer, scale))
            begin_graph()
            return self._buffers[-1][:size].clone()  # compiled code may reuse an operator's result as scratch space

        torch.cuda.synchronize(embeddings.device)
        with torch.cuda.stream(self._stream):
            self._run(embeddings, position_ids, self._skip_attention)  # compiles and tunes, which a capture forbids
            self._stream.synchronize()
            begin_graph()
            try:
                recording.hidden.copy_(self._run(embeddings, position_ids, pause))
            finally:
                recording.graphs[-1].capture_end()
        return recording

    def _skip_attention(self, layer: int, query: Tensor, key: Tensor, value: Tensor, scale: float) -> Tensor:
        if not self._buffers:
            like = (query, key, value, query)
            self._buffers = [states.new_zeros(GRAPH_SIZES[-1], *states.shape[1:]) for states in like]
        return torch.zeros_like(query)
