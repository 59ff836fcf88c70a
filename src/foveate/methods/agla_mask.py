"""AGLA's masked image: what BLIP's image-text matching relies on for a question is kept, and the rest is black."""

from __future__ import annotations

import math
from collections.abc import Callable
from dataclasses import dataclass
from functools import cached_property, lru_cache
from typing import TYPE_CHECKING, Any

import numpy as np
from numpy.typing import NDArray
from PIL import Image

from foveate.errors import InputError
from foveate.models.checkpoint.description import Checkpoint, locate

if TYPE_CHECKING:
    import torch

    from foveate.models.base import Model

LAYER = 6  # of BLIP's text encoder, counted from 0
MAX_TOKENS = 35
BLUR = 0.02  # the Gaussian's sigma, as a share of the image's side


@dataclass(frozen=True)
class Blip:
    path: str  # a hub id or a folder

    def is_downloaded(self) -> bool:
        return locate(self.path, download=False) is not None

    @cached_property
    def checkpoint(self) -> Checkpoint:
        """Downloads it if need be."""
        checkpoint = locate(self.path, download=True)
        assert checkpoint is not None
        if checkpoint.config.get("architectures") != ["BlipForImageTextRetrieval"]:
            raise InputError(f"method.blip={self.path} is not one of BLIP's image-text matching models")
        return checkpoint

    def masking(self, image: Image.Image, question: str) -> Callable[[Model], Image.Image]:
        """A function for `Call`."""
        return lambda model: masked(*self.match(image, question, model.device))

    def match(self, image: Image.Image, question: str, device: torch.device) -> tuple[Image.Image, NDArray, float]:
        """The image as BLIP sees it, each patch's relevance to the question, and how similar the two are."""
        import torch  # not needed to plan a run

        network, processor = _load(self.checkpoint, device)
        side = network.config.vision_config.image_size
        square = image.convert("RGB").resize((side, side), Image.Resampling.BICUBIC)
        pixels = processor.image_processor(square, do_resize=False, return_tensors="pt").pixel_values
        options = {"truncation": True, "max_length": MAX_TOKENS, "split_special_tokens": True, "return_tensors": "pt"}
        ids = processor.tokenizer(question.lower(), **options).input_ids.to(device)
        contrasted = network(ids, pixels.to(device), use_itm_head=False)

        ids[0, 0] = network.config.text_config.vocab_size - 1  # [ENC], which the tokenizer lacks, asks for a match
        patches = contrasted.last_hidden_state.detach().requires_grad_()
        seen = []
        attention = network.text_encoder.encoder.layer[LAYER].crossattention.self
        with torch.enable_grad(), attention.register_forward_hook(lambda _, __, output: seen.append(output[1])):
            states = network.text_encoder(ids, encoder_hidden_states=patches).last_hidden_state
            (weights,) = seen  # [1, head, token, the class token and the patches]
            (gradient,) = torch.autograd.grad(network.itm_head(states[0, 0])[1], weights)
        relevance = (weights.detach() * gradient.relu())[0, :, 1:-1, 1:].mean((0, 1))
        return square, relevance.view(math.isqrt(len(relevance)), -1).cpu().numpy(), contrasted.itm_score.item()


def masked(square: Image.Image, relevance: NDArray, similarity: float) -> Image.Image:
    """The more similar the image and the question are, the less is kept: a share of 1 − similarity / 2."""
    import cv2
    from scipy.ndimage import zoom

    spread = np.ptp(relevance)
    if not spread > 0:
        raise InputError("BLIP finds no part of the image more relevant to the question than another")
    scaled = (relevance.astype(np.float64) - relevance.min()) / spread
    enlarged = zoom(scaled, square.width / len(scaled), order=3, mode="grid-constant", grid_mode=True).clip(0, 1)
    sigma = BLUR * square.width
    taps = 2 * round(4 * sigma) + 1
    blurred = cv2.GaussianBlur(enlarged, (taps, taps), sigma, borderType=cv2.BORDER_REFLECT)
    rank = int(blurred.size * min(1 - similarity / 2, 1 - 1e-5))
    lowest = -np.partition(-blurred.ravel(), rank)[rank]
    return Image.fromarray(np.asarray(square) * (blurred >= lowest)[..., None])


@lru_cache(maxsize=1)
def _load(checkpoint: Checkpoint, device: torch.device) -> tuple[Any, Any]:
    from transformers import BlipForImageTextRetrieval, BlipProcessor

    network: Any = BlipForImageTextRetrieval.from_pretrained(checkpoint.folder, dtype="float32")
    return network.to(device).requires_grad_(False), BlipProcessor.from_pretrained(checkpoint.folder)
