"""`compile=true`: the decoder's layers through `torch.compile`.

A forward pass is the same layer many times over, so one layer is compiled, as one graph, for any number of tokens.
"""

from collections.abc import Iterator
from contextlib import contextmanager
from functools import cache
from typing import Any

import torch
from torch import Tensor, nn

from foveate.models.runtime.attention import refuse_unmodelled
from foveate.models.runtime.patching import forward_replaced

MAX_COMPILATIONS = 64  # each model and dtype in a process takes one


@contextmanager
def compiled_layers(decoder: Any) -> Iterator[None]:
    """Within the block, the layers run compiled. They must reach attention through `models.attention`."""
    with torch._dynamo.config.patch(recompile_limit=MAX_COMPILATIONS), forward_replaced(decoder.layers, _forward):
        yield


@cache
def _compiled_layer_forward() -> Any:
    return torch.compile(_layer_forward, fullgraph=True, dynamic=True)


def _layer_forward(layer: nn.Module, hidden: Tensor, **options: Any) -> Tensor:
    return type(layer).forward(layer, hidden, **options)


def _forward(layer: nn.Module, hidden: Tensor, position_embeddings: tuple, **options: Any) -> Tensor:
    refuse_unmodelled("decoder layer", options)
    if hidden.shape[1] == 1:  # the compiler would treat a single token as a case of its own
        return _layer_forward(layer, hidden, position_embeddings=position_embeddings)
    # Fresh tensors, since the compiler tells views apart by their bases.
    cos, sin = (table.detach() for table in position_embeddings)
    return _compiled_layer_forward()(layer, hidden.detach(), position_embeddings=(cos, sin))
