"""VTI's directions: how the tower's states move under masking, and the decoder's between two captions."""

import copy
import math
from collections.abc import Sequence
from contextlib import ExitStack
from dataclasses import replace
from functools import partial

import numpy as np
import torch
from numpy.typing import NDArray
from PIL.Image import Image
from torch import Tensor
from tqdm import tqdm

from foveate.analysis.demonstrations import Demonstration, Demonstrations
from foveate.engine.driver import Engine
from foveate.engine.edits import Edit
from foveate.engine.jobs import Scene
from foveate.engine.passes import Pass, Plan
from foveate.images import load_image
from foveate.models.base import Model
from foveate.models.input_format import InputFormat
from foveate.models.inputs import View
from foveate.models.towers import tower_layers

COPIES_AT_ONCE = 10
CAPTION_PAIRS_AT_ONCE = 8  # a pass returns every layer's state at every token of its caption


def direction(vectors: NDArray) -> NDArray:
    """The mean of [demonstration, size], plus their first principal component of unit length."""
    vectors = vectors.astype(np.float64)
    mean = vectors.mean(0)
    centred = vectors - mean
    projections = np.linalg.eigh(centred @ centred.T).eigenvectors[:, -1]
    component = (projections * np.sign(projections[np.abs(projections).argmax()])) @ centred
    return mean + component / max(np.linalg.norm(component), 1e-12)


def vision_directions(model: Model, shown: Sequence[Demonstration], style: InputFormat, how: Demonstrations) -> NDArray:
    """[tower layer, patch, width]. A model that tiles is measured on whole images, and all tiles get the same."""
    untiled = copy.copy(model)
    untiled.tiles = False
    generator = torch.Generator().manual_seed(how.seed)
    shifts = []
    with model.running(), torch.inference_mode():
        for demonstration in tqdm(shown, desc="masked images", delay=2, leave=False):
            view = untiled.view(load_image(demonstration.image), style)
            total = torch.zeros(())
            for first in range(0, how.trials, COPIES_AT_ONCE):
                count = min(COPIES_AT_ONCE, how.trials - first)
                copies = [_masked(model, view, how.mask_ratio, generator) for _ in range(count)]
                total = total + _summed_states(untiled, copies)
            shifts.append((total / how.trials - _summed_states(untiled, [view])).numpy())

    directions = np.empty_like(shifts[0])  # [state, patch, width]
    patches = directions.shape[1]
    for patch in range(patches):
        if how.as_released:  # equal pieces of the flattened states, which hold neighbouring patches of one layer
            pieces = np.stack([shift.reshape(patches, -1)[patch] for shift in shifts])
            directions.reshape(patches, -1)[patch] = direction(pieces)
        else:
            pieces = np.stack([shift[:, patch].ravel() for shift in shifts])
            directions[:, patch] = direction(pieces).reshape(len(directions), -1)
    return directions[1:]


def _masked(model: Model, view: View, ratio: float, generator: torch.Generator) -> View:
    size = np.ravel(model.network.config.vision_config.patch_size)[0]
    side = view.pixels.shape[-1] // size
    is_hidden = torch.zeros(side * side, dtype=torch.bool)
    is_hidden[torch.randperm(side * side, generator=generator)[: math.floor(side * side * ratio)]] = True
    mask = torch.zeros(view.pixels.shape[-2:], dtype=torch.bool)  # the tower ignores a rim of less than a patch
    mask[: side * size, : side * size] = (
        is_hidden.view(side, side).repeat_interleave(size, 0).repeat_interleave(size, 1)
    )
    return replace(view, pixels=torch.where(mask, view.pixels.mean((-2, -1), keepdim=True), view.pixels))


def _summed_states(model: Model, views: Sequence[View]) -> Tensor:
    """Float32 [state, patch, width], summed over the views: the first layer's input, and each layer's output."""
    layers = tower_layers(model.network)
    sums = [torch.zeros(())] * (len(layers) + 1)

    def add(index: int, module: object, inputs: tuple[Tensor], output: Tensor | None = None) -> None:
        states = inputs[0] if output is None else output
        sums[index] = sums[index] + states.float().sum(0).cpu()

    with ExitStack() as stack:
        stack.enter_context(layers[0].register_forward_pre_hook(partial(add, 0)))
        for index, layer in enumerate(layers, 1):
            stack.enter_context(layer.register_forward_hook(partial(add, index)))
        model.features([replace(view, pixels=view.pixels.to(model.device)) for view in views])
    return torch.stack(sums)


def text_directions(
    model: Model, shown: Sequence[Demonstration], style: InputFormat, how: Demonstrations, edit: Edit | None
) -> NDArray:
    """[layer, hidden], from the states at each caption's last token. `edit` is VTI in the tower."""
    scenes = []
    for number, each in enumerate(shown):
        plan = partial(_last_states, model, each, style, not how.as_released, edit)
        scenes.append(Scene(partial(load_image, each.image), [(number, plan)]))
    found = {}
    for first in tqdm(range(0, len(scenes), CAPTION_PAIRS_AT_ONCE), desc="captions", delay=2, leave=False):
        for outcomes in Engine(model).run(scenes[first : first + CAPTION_PAIRS_AT_ONCE]):
            for outcome in outcomes:
                if outcome.error:
                    raise outcome.error
                found[outcome.tag] = outcome.value

    states = torch.from_numpy(np.stack([found[number] for number in range(len(shown))]))  # [demo, 2, exit, hidden]
    norm = model.language.decoder.norm
    with torch.inference_mode():  # transformers gives its last hidden state after the norm, and so VTI takes it
        states[:, :, -1] = norm(states[:, :, -1].to(norm.weight)).to(states)
    truthful, hallucinated = states.flatten(2).numpy().swapaxes(0, 1)
    return direction(truthful - hallucinated).reshape(states.shape[2:])[1:]


def _last_states(
    model: Model, shown: Demonstration, style: InputFormat, spaced: bool, edit: Edit | None, image: Image
) -> Plan[NDArray]:
    exits = range(len(model.language.layers) + 1)
    passes = []
    for caption in (shown.truthful, shown.hallucinated):
        begin = caption if spaced else model.tokenizer.encode_unspaced(caption)
        # A step reads the token before its own, so one more is forced. Which one makes no difference.
        passes.append(Pass([image], shown.question, 1, style, edit=edit, begin=begin, forced=[0], states=exits))
    results = yield passes
    return np.stack([result.states[-1] for result in results])
