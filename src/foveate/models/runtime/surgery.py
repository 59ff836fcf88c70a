"""Changes to a forward pass that neither compiled layers nor CUDA graphs can follow."""

from collections.abc import Callable, Iterator, Mapping
from contextlib import ExitStack, contextmanager
from dataclasses import dataclass
from functools import partial
from typing import Any

import torch
from torch import Tensor, nn

MlpEdit = Callable[[Tensor, Tensor], None]  # is shown an MLP's output and input, and may change the output in place
Thinning = Callable[[], Tensor | None]  # which of the present tokens go on to the next layer; None for all


@dataclass
class Surgery:
    """For one forward pass. Both mappings are by layer."""

    mlp_edits: Mapping[int, MlpEdit]
    thinnings: Mapping[int, Thinning]
    survivors: Tensor | None = None  # once tokens have been deleted: the first index of each that is left

    def __bool__(self) -> bool:
        return bool(self.mlp_edits or self.thinnings)

    @contextmanager
    def on(self, layers: Any) -> Iterator[None]:
        with ExitStack() as stack:
            for layer, edit in self.mlp_edits.items():
                stack.enter_context(layers[layer].mlp.register_forward_hook(partial(_show_mlp, edit)))
            for layer, thinning in self.thinnings.items():
                stack.enter_context(layers[layer].register_forward_hook(partial(self._thin, thinning)))
            for layer in range(min(self.thinnings, default=len(layers)) + 1, len(layers)):
                stack.enter_context(layers[layer].register_forward_pre_hook(self._thin_positions, with_kwargs=True))
            yield

    def add(self, places: Tensor, addition: Tensor, tokens: int, hidden: Tensor) -> None:
        """Add to those of the pass's first `tokens` that lay at `places`, if they are still there."""
        places, addition = places.to(hidden.device), addition.to(hidden)
        if self.survivors is None:
            hidden.index_add_(0, places, addition)
            return
        for_all = hidden.new_zeros(tokens, hidden.shape[1]).index_copy_(0, places, addition)
        hidden += for_all[self.survivors.to(hidden.device)]

    def _thin(self, thinning: Thinning, layer: nn.Module, inputs: Any, output: Tensor) -> Tensor:
        kept = thinning()
        if kept is None:
            return output
        kept = kept.to(output.device)
        self.survivors = kept if self.survivors is None else self.survivors.to(output.device)[kept]
        return output[:, kept]

    def _thin_positions(self, layer: nn.Module, arguments: tuple, options: dict[str, Any]) -> tuple[tuple, dict]:
        if self.survivors is None:
            return arguments, options
        survivors = self.survivors
        tables = [torch.index_select(table, -2, survivors.to(table.device)) for table in options["position_embeddings"]]
        return arguments, options | {"position_embeddings": tuple(tables)}


def _show_mlp(edit: MlpEdit, mlp: nn.Module, inputs: tuple[Tensor], output: Tensor) -> None:
    edit(output[0], inputs[0][0])
