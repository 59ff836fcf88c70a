"""ViCrop's two maps that need the gradient of y, the log-probability of the likeliest first token."""

from dataclasses import replace

import numpy as np
import torch
from numpy.typing import NDArray
from PIL import Image
from scipy.ndimage import median_filter
from torch import Tensor
from torch.nn.functional import scaled_dot_product_attention
from torchvision.transforms.functional import gaussian_blur, to_tensor

from foveate.methods.base import Question
from foveate.models.base import Model
from foveate.models.inputs import Features, Prompt, View
from foveate.models.runtime.language import PlacedFeatures
from foveate.records import Window

LOSS_SCALE = 256.0  # keeps small gradients above zero in float16; a power of two, so it changes no digit


def attention_map(question: Question, layer: int, model: Model) -> tuple[NDArray, Window]:
    """The mean over heads of A · max(0, dy/dA), for the last row of one layer."""
    views = [model.view(image, question.style) for image in question.images]
    view = views[0]
    prompt = model.prompt(views, question.text, question.direct_style)
    features = dict(zip(views, model.encode(views), strict=True))
    with torch.enable_grad():
        y, weights = _top_log_prob(model, prompt, features, layer)
        (gradient,) = torch.autograd.grad(y * LOSS_SCALE, weights)
    importance = (weights[0].detach() * gradient.relu() / LOSS_SCALE).mean((0, 1))[prompt.places[prompt.watched]]
    return importance.view(view.grid).cpu().numpy(), view.window


def pixel_map(question: Question, general: str, stretch: bool, model: Model) -> tuple[NDArray, Window]:
    """|dy/dpixel| for the question over that for the general instruction, on edges, averaged over each token."""
    views = [model.view(image, question.style) for image in question.images]
    view = views[0]
    norms = []
    with torch.enable_grad():
        pixels = view.pixels.clone().requires_grad_()
        features = dict(zip(views, model.encode([replace(view, pixels=pixels), *views[1:]]), strict=True))
        for text in (question.text, general):
            y, _ = _top_log_prob(model, model.prompt(views, text, question.direct_style), features)
            (gradient,) = torch.autograd.grad(y * LOSS_SCALE, pixels, retain_graph=True)
            norms.append(gradient[0].norm(dim=0).numpy())
    seen = question.image if stretch else question.image.crop(view.window)
    asked, overall = norms
    ratio = np.divide(asked, overall, out=np.zeros_like(asked), where=overall != 0)
    on_edges = np.where(_edges(seen, pixels.shape[-1]), ratio, 0)
    rows, columns = view.grid
    return on_edges.reshape(rows, len(on_edges) // rows, columns, -1).mean((1, 3)), view.window


def _top_log_prob(
    model: Model, prompt: Prompt, features: dict[View, Tensor], watched: int = -1
) -> tuple[Tensor, list[Tensor]]:
    """y, and the watched layer's last attention row as a leaf of the graph."""
    leaves = []

    def attend(layer: int, query: Tensor, key: Tensor, value: Tensor, scale: float) -> Tensor:
        keys, values = key.transpose(0, 1), value.transpose(0, 1)
        states = (query.transpose(0, 1)[None], keys[None], values[None])
        output = scaled_dot_product_attention(*states, is_causal=True, scale=scale, enable_gqa=True)[0].transpose(0, 1)
        if layer != watched:
            return output
        scores = query[-1].unflatten(0, (len(keys), -1)).float() @ keys.float().mT * scale
        leaves.append(scores.softmax(-1).detach().requires_grad_())
        return torch.cat([output[:-1], (leaves[0].to(values.dtype) @ values).flatten(0, 1)[None]])

    placed = zip(prompt.views, prompt.places, strict=True)
    images = [PlacedFeatures(places, Features(features[view])) for view, places in placed]
    hidden = model.language.forward(prompt.ids, prompt.positions, images, attend)
    return model.language.logits(hidden[-1]).log_softmax(-1).max(), leaves


def _edges(image: Image.Image, side: int) -> NDArray[np.bool_]:
    pixels = to_tensor(image.resize((side, side), Image.Resampling.BILINEAR))
    high_pass = pixels - gaussian_blur(pixels, [3, 3], [0.8, 0.8])
    detail = median_filter(high_pass.norm(dim=0).numpy(), size=7)
    return detail > np.median(detail)
