"""Runs the vision tower under the edits that act in it."""

from collections.abc import Hashable, Sequence
from contextlib import ExitStack
from dataclasses import replace
from functools import partial

import numpy as np
import torch
from torch import Tensor, nn

from foveate.engine import hook_calls
from foveate.engine.edits import Edit, edit_key, overrides
from foveate.errors import InputError
from foveate.models.base import Model
from foveate.models.inputs import Features, View
from foveate.models.towers import Tower, tower_layers


def encode(model: Model, view: View, edits: Sequence[Edit]) -> Features:
    changes: dict[Hashable, list[Tensor]] = {edit_key(edit): [] for edit in edits}
    tower = Tower(model.network, view)
    with ExitStack() as stack:
        if any(overrides(edit, "tower_features") for edit in edits):
            stack.enter_context(tower.recording())
        for edit in edits:
            if overrides(edit, "tower_mlp_output"):
                for index, layer in enumerate(tower_layers(model.network)):
                    hook = partial(_edit_mlp, edit, index, changes[edit_key(edit)])
                    stack.enter_context(layer.mlp.register_forward_hook(hook))
        (features,) = model.features([view])

    for edit in edits:
        if overrides(edit, "tower_features"):
            before, features = features, _edit_features(edit, features, tower)
            changes[edit_key(edit)].append(torch.tensor(not before.embeddings.equal(features.embeddings)))
    return replace(features, changed_by=frozenset(key for key, found in changes.items() if any(found)))


def _edit_mlp(edit: Edit, layer: int, changes: list[Tensor], mlp: nn.Module, inputs: tuple, output: Tensor) -> Tensor:
    tiles = output.reshape(-1, *output.shape[-2:])
    edited = hook_calls.call(edit, "tower_mlp_output", (tiles.clone(), layer), tiles.shape).to(tiles)
    changes.append((edited != tiles).any())
    return edited.reshape(output.shape)


def _edit_features(edit: Edit, features: Features, tower: Tower) -> Features:
    name = f"{type(edit).__name__}.tower_features"
    if features.kept is not None:
        raise InputError(f"{name} cannot act on an image whose tokens another steering has merged")
    count, width = features.embeddings.shape
    result = edit.tower_features(features.embeddings.clone(), tower)
    embeddings, places = result if isinstance(result, tuple) else (result, np.arange(count))
    kept = np.array(places.tolist() if isinstance(places, Tensor) else places)
    if kept.ndim != 1 or not len(kept) or kept.dtype.kind != "i" or len(np.intersect1d(kept, range(count))) < len(kept):
        raise InputError(f"{name} must name the tokens that stay by distinct indices from 0 to {count - 1}")
    if not isinstance(embeddings, Tensor) or embeddings.shape != (len(kept), width):
        expected = f"features of shape {[len(kept), width]}, or fewer of them with their indices"
        raise InputError(f"{name} must return {expected}")
    order = np.argsort(kept)
    additions = tuple(addition[kept[order]] for addition in features.additions)
    return Features(embeddings[order].to(features.embeddings), additions, kept[order] if len(kept) < count else None)
