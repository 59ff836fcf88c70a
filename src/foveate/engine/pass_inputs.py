"""A pass as transformers takes it, for a `Call` that runs the model itself."""

import copy
from collections.abc import Iterator
from contextlib import contextmanager
from functools import cached_property
from typing import Any, NamedTuple

import torch
from torch import Tensor

from foveate.engine.passes import Decoding, Pass
from foveate.errors import InputError
from foveate.models.base import Model


@contextmanager
def tiling_as_the_run(model: Model) -> Iterator[None]:
    """While a Call runs, `model.processor` follows `model.tiles` unless it is told otherwise."""
    own = model.processor

    def process(processor: Any, *arguments: Any, **options: Any) -> Any:
        told = options.get("images_kwargs", {})
        defaults = {name: value for name, value in model.processor_options().items() if name not in told}
        return own(*arguments, **defaults | options)

    if model.can_tile:
        following = copy.copy(own)  # the processor may be the user's, and stays as it is
        following.__class__ = type(type(own).__name__, (type(own),), {"__call__": process})
        model.processor = following
    try:
        yield
    finally:
        model.processor = own


class Generated(NamedTuple):
    text: str
    token_ids: list[int]  # EOS included


class PassInputs:
    def __init__(self, model: Model, request: Pass) -> None:
        self._model = model
        self._request = request
        self.used_decoding = False

    @cached_property
    def tensors(self) -> dict[str, Tensor]:
        """For `model.network(**tensors)`, on its device: the very tokens and pixels that the engine would read."""
        model, request = self._model, self._request
        if len(request.begin):
            raise InputError("a Call's inputs end with the prompt, and cannot have `begin`: yield the pass")
        views = [model.view(image, request.style) for image in request.images]
        prompt = model.prompt(views, request.text, request.style, request.history, request.numbers)
        if request.blind:
            prompt = model.without_images(prompt)
        ids = torch.tensor(prompt.ids)[None]
        tensors = {"input_ids": ids, "attention_mask": torch.ones_like(ids)}
        if prompt.views:
            tensors |= model.image_inputs(prompt)
        return {
            name: tensor.to(model.device, model.dtype if tensor.is_floating_point() else None)
            for name, tensor in tensors.items()
        }

    @property
    def decoding(self) -> Decoding:
        """How the run chooses tokens. A loop of your own has to follow it."""
        self.used_decoding = True
        return self._request.decoding

    def generate(self, **options: Any) -> Generated:
        """transformers' `generate` with the pass's decoding, seed and token limit, and any further `options`."""
        model = self._model
        settings = self._settings()
        for name in settings.keys() & options.keys():
            raise InputError(f"inputs.generate takes {name} from the run, so that the baseline has the same")
        with torch.random.fork_rng([model.device] if model.device.type == "cuda" else []):
            torch.manual_seed(self._request.seed)
            output = model.network.generate(**self.tensors, **settings, **options)
        token_ids = output.sequences[0, self.tensors["input_ids"].shape[1] :].tolist()
        return Generated(model.reply_text(token_ids, self._request.style), token_ids)

    def _settings(self) -> dict[str, Any]:
        decoding, eos_ids = self.decoding, sorted(self._model.eos_ids)
        if self._request.edit or self._request.search or self._request.forced is not None:
            raise InputError("transformers' generate cannot steer, force or search as this pass asks: yield the pass")
        if decoding.beams > 1 and decoding.count_prompt:
            raise InputError("transformers' generate has no decoding.count_prompt=true")
        settings = {
            "max_new_tokens": self._request.max_new_tokens,
            "do_sample": decoding.temperature > 0,
            "num_beams": decoding.beams,
            "repetition_penalty": float(decoding.repetition_penalty),
            "eos_token_id": eos_ids,
            "pad_token_id": eos_ids[0],
            "return_dict_in_generate": True,
        }
        if decoding.temperature:
            settings |= {"temperature": float(decoding.temperature), "top_p": decoding.top_p, "top_k": 0}
        if decoding.beams > 1:
            settings["length_penalty"] = decoding.length_penalty
        return settings
