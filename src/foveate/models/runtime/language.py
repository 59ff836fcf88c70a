"""transformers' own decoder, run over packed tokens with the engine's attention."""

from collections import defaultdict
from collections.abc import Iterator, Mapping, Sequence
from contextlib import ExitStack, contextmanager
from functools import partial
from typing import Any, Literal, NamedTuple

import numpy as np
import torch
from numpy.typing import NDArray
from torch import Tensor, nn
from torch.nn.attention import SDPBackend, sdpa_kernel

from foveate.errors import InputError
from foveate.models.inputs import Features
from foveate.models.runtime import cuda_graphs
from foveate.models.runtime.attention import Attend, Visit, attending
from foveate.models.runtime.compiled import compiled_layers
from foveate.models.runtime.cpu import fast_linear
from foveate.models.runtime.patching import forward_replaced
from foveate.models.runtime.surgery import Surgery

# Not cuDNN's, which makes a plan for each new shape: a batch here changes its shape all the time.
SDPA_KERNELS = [SDPBackend.FLASH_ATTENTION, SDPBackend.EFFICIENT_ATTENTION, SDPBackend.MATH]

# These compute weight * x / rms(x) in eight operators, for which torch has one.
PLAIN_RMS_NORMS = {
    f"{family}RMSNorm" for family in ("Llama", "Mistral", "Qwen2", "Qwen3", "Qwen2VL", "Qwen2_5_VL", "Qwen3VLText")
}


class LayerSpec(NamedTuple):
    kind: Literal["attention", "recurrent"]
    device: torch.device


class PlacedFeatures(NamedTuple):
    places: NDArray[np.int64]  # among the packed tokens
    features: Features


def to_device(values: NDArray | Tensor, device: torch.device) -> Tensor:
    """Copy without waiting for the work that the device has queued."""
    tensor = values if isinstance(values, Tensor) else torch.from_numpy(np.ascontiguousarray(values))
    if device.type == "cuda" and tensor.is_cpu:
        tensor = tensor.pin_memory()
    return tensor.to(device, non_blocking=True)


class LanguageModel:
    def __init__(self, network: Any) -> None:
        self.network = network
        self.decoder = network.get_decoder()
        self.layers = [_describe(layer) for layer in self.decoder.layers]
        self.attention_layers = [index for index, layer in enumerate(self.layers) if layer.kind == "attention"]
        self.heads: int = self.decoder.config.num_attention_heads
        self.kv_heads: int = self.decoder.config.num_key_value_heads
        self.heads_per_key = self.heads // self.kv_heads
        self.head_dim: int = self.decoder.layers[self.attention_layers[0]].self_attn.head_dim
        self.vocabulary: int = network.lm_head.out_features
        self._compile = False
        self._graphs: cuda_graphs.CudaGraphs | None = None

    @property
    def dtype(self) -> torch.dtype:
        return self.decoder.get_input_embeddings().weight.dtype

    def forward(
        self,
        ids: NDArray[np.int64],
        positions: NDArray[np.int64],
        images: Sequence[PlacedFeatures],
        attend: Attend,
        visits: Mapping[int, Visit] | None = None,
        surgery: Surgery | None = None,
    ) -> Tensor:
        """The final hidden states, [tokens, hidden]. Only `attend` knows which of the packed tokens belong together.

        `visits[depth]` is shown the hidden state after that many layers.
        """
        surgery = Surgery({}, {}) if surgery is None else surgery
        embedding = self.decoder.get_input_embeddings()
        device = embedding.weight.device
        embeddings = embedding(to_device(ids, device))
        position_ids = to_device(positions, device).unsqueeze(-2)
        visits_at: dict[int, list[Visit]] = defaultdict(list)
        if images:
            places = to_device(np.concatenate([image.places for image in images]), device)
            embeddings[places] = torch.cat([image.features.embeddings for image in images]).to(embeddings)
            for layer, additions in enumerate(zip(*(image.features.additions for image in images), strict=True)):
                visits_at[layer + 1].append(partial(surgery.add, places, torch.cat(additions), len(ids)))
        for depth, visit in (visits or {}).items():
            visits_at[depth].append(visit)
        for visit in visits_at.pop(0, []):
            visit(embeddings)

        joined = {depth: partial(_visit_each, layer_visits) for depth, layer_visits in visits_at.items()}
        if surgery:
            return self._run_decoder(embeddings, position_ids, attend, joined, surgery)
        if self._graphs and torch.is_inference_mode_enabled():
            return self._graphs.run(embeddings, position_ids, attend, joined)
        return self._run_decoder(embeddings, position_ids, attend, joined)

    def _run_decoder(
        self,
        embeddings: Tensor,
        position_ids: Tensor,
        attend: Attend,
        visits: Mapping[int, Visit],
        surgery: Surgery | None = None,
    ) -> Tensor:
        with ExitStack() as stack:
            stack.enter_context(attending(self.decoder.config, self.attention_layers, attend))
            if self._compile and not surgery and torch.is_inference_mode_enabled():
                stack.enter_context(compiled_layers(self.decoder))
            for depth, visit in visits.items():
                layer = self.decoder.layers[depth - 1]
                stack.enter_context(layer.register_forward_hook(partial(_show_output, visit)))
            if surgery:  # after the visits, which are shown the tokens that it deletes
                stack.enter_context(surgery.on(self.decoder.layers))
            output = self.decoder(inputs_embeds=embeddings[None], position_ids=position_ids, use_cache=False)
        return output.last_hidden_state[0]

    def logits(self, hidden: Tensor) -> Tensor:
        return self.network.lm_head(hidden).float()

    @contextmanager
    def running(self) -> Iterator[None]:
        """Set the network up for inference, and leave it as it was found. It can be called as usual meanwhile."""
        self.layers = [_describe(layer) for layer in self.decoder.layers]  # its owner may have moved it
        training = [module for module in self.network.modules() if module.training]
        left_to_compiler = set(self.decoder.layers.modules()) if self._compile else set()
        modules = [module for module in self.network.modules() if module not in left_to_compiler]
        norms = [module for module in modules if type(module).__name__ in PLAIN_RMS_NORMS]
        outer_graphs = self._graphs
        on_gpu = cuda_graphs.has_graphs(self.decoder.get_input_embeddings().weight)
        if self._compile and on_gpu and cuda_graphs.can_record(self.decoder):
            self._graphs = cuda_graphs.CudaGraphs(self.decoder, self._run_decoder)
        self.network.eval()
        try:
            with fast_linear(modules), forward_replaced(norms, _rms_norm), sdpa_kernel(SDPA_KERNELS):
                yield
        finally:
            self._graphs = outer_graphs
            for module in training:
                module.training = True

    @contextmanager
    def compiled(self, enabled: bool) -> Iterator[None]:
        """Within the block, which goes around `running`, the engine's forward passes run compiled layers."""
        if enabled and len({_describe(layer).device for layer in self.decoder.layers}) > 1:
            raise InputError("compile=true needs the whole model on one device")
        if enabled and len(self.attention_layers) < len(self.layers):
            raise InputError("compile=true does not support models with recurrent layers")
        self._compile = enabled
        try:
            yield
        finally:
            self._compile = False


def _describe(layer: nn.Module) -> LayerSpec:
    device = next(layer.parameters()).device
    return LayerSpec("attention" if hasattr(layer, "self_attn") else "recurrent", device)


def _visit_each(visits: Sequence[Visit], hidden: Tensor) -> None:
    for visit in visits:
        visit(hidden)


def _show_output(visit: Visit, layer: nn.Module, inputs: Any, output: Tensor) -> None:
    visit(output[0])


def _rms_norm(norm: Any, hidden: Tensor) -> Tensor:
    if hidden.dtype != norm.weight.dtype:
        return type(norm).forward(norm, hidden)
    return nn.functional.rms_norm(hidden, norm.weight.shape, norm.weight, norm.variance_epsilon)
