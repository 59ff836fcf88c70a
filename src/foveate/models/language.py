"""transformers' decoder, run over packed tokens with the engine's attention."""

from collections.abc import Callable, Iterator, Sequence
from contextlib import contextmanager
from typing import Any

import numpy as np
import torch
from numpy.typing import NDArray
from torch import Tensor
from torch.nn.attention import SDPBackend, sdpa_kernel
from transformers import AttentionInterface

from foveate.models.cpu import fast_linear

# Not cuDNN's, which makes a plan for each new shape: a batch here changes its shape at every step.
SDPA_KERNELS = [SDPBackend.FLASH_ATTENTION, SDPBackend.EFFICIENT_ATTENTION, SDPBackend.MATH]

# (layer, queries [tokens, heads, dim], keys and values [tokens, kv heads, dim], scale) -> [tokens, heads, dim]
Attend = Callable[[int, Tensor, Tensor, Tensor, float], Tensor]


def _attention(
    module: Any, query: Tensor, key: Tensor, value: Tensor, mask: None, *, attend: Attend, scaling: float, **_: Any
) -> tuple[Tensor, None]:
    """Hand attention to the caller of `Model.decode`. No mask function is registered: `attend` knows its rows."""
    query, key, value = (states[0].transpose(0, 1) for states in (query, key, value))
    return attend(module.layer_idx, query, key, value, scaling)[None], None


AttentionInterface.register("foveate", _attention)


class LanguageModel:
    def __init__(self, network: Any) -> None:
        self.network = network
        self.decoder = network.get_decoder()
        self.kv_heads: int = self.decoder.config.num_key_value_heads
        self.head_dim: int = self.decoder.layers[0].self_attn.head_dim

    def embed(self, ids: NDArray[np.int64], images: Sequence[tuple[NDArray[np.int64], Tensor]]) -> Tensor:
        """[tokens, hidden], with each image's features written at its places."""
        embeddings = self.decoder.get_input_embeddings()(torch.as_tensor(ids, device=self.network.device))
        for places, features in images:
            embeddings[places] = features
        return embeddings

    def decode(self, embeddings: Tensor, positions: NDArray[np.int64], attend: Attend) -> Tensor:
        """Run the language model over tokens laid end to end. Only `attend` knows which belong together."""
        position_ids = torch.as_tensor(positions, device=self.network.device).unsqueeze(-2)
        output = self.decoder(inputs_embeds=embeddings[None], position_ids=position_ids, use_cache=False, attend=attend)
        return output.last_hidden_state[0]

    def logits(self, hidden: Tensor) -> Tensor:
        return self.network.lm_head(hidden).float()

    @contextmanager
    def running(self) -> Iterator[None]:
        """Put the network under the engine's control, and leave it as it was found."""
        attention = self.decoder.config._attn_implementation
        training = [module for module in self.network.modules() if module.training]
        self.network.eval()
        self.decoder.set_attn_implementation("foveate")
        try:
            with fast_linear(self.network), sdpa_kernel(SDPA_KERNELS):
                yield
        finally:
            self.decoder.set_attn_implementation(attention)
            for module in training:
                module.training = True
