"""The way back from tokens to pixels, measured through each family's own vision tower."""

import functools
import re

import numpy as np
import pytest
import random_models
import torch
from harness import picture, toy
from PIL import Image

from foveate.focus import Focus, bounding_box
from foveate.methods.vicrop import choose_box
from foveate.models.checkpoint.loading import adapt
from foveate.models.input_format import InputFormat

TILED = ("llava-next", "internvl3", "smolvlm-tiled")
PLAIN = ("llava", "qwen", "qwen2", "qwen3", "qwen3.5", "janus", "smolvlm", "llava-next", "internvl3")
CASES = [*((family, False) for family in PLAIN), *((family, True) for family in TILED)]
SIZES_AND_STYLES = [
    ((900, 300), InputFormat()),
    ((300, 900), InputFormat()),
    ((640, 487), InputFormat()),
    ((640, 427), InputFormat(fit="crop")),
    ((300, 500), InputFormat(fit="pad")),
    ((900, 300), InputFormat(max_pixels=200704, snap=True)),
]
MARK = 12  # pixels


@functools.cache
def without_vision_attention(family, tiles):
    """Each image token of this model depends on its own pixels alone."""
    network, processor = random_models.build(family, "toy" if tiles else "thin")
    for name, weight in network.named_parameters():
        if re.search(r"vis.*\.(self_attn|attn|attention)\.", name):
            weight.data.zero_()
    return adapt(network, processor, tiles=tiles)


@torch.no_grad()
def embeddings(model, image, style):
    return model.encode([model.view(image, style)])[0]


def check_mark(view, change, size, x, y):
    centre = np.array([x, y]) + MARK / 2
    starts, ends = view.boxes[:, :2], view.boxes[:, 2:]
    distance = np.maximum(starts - centre, centre - ends)  # NaN for a separator
    assert change[(distance <= 0).all(1)].all()
    near = (distance <= MARK / 2 + (ends - starts) / 2).all(1)  # resizing blurs the mark
    assert not change[~near].any()

    grid = view.as_map(change)
    cell = np.subtract(view.window[2:], view.window[:2]) / view.grid[::-1]
    heat = Focus(grid, view.window).heat(size)
    peak = np.unravel_index(np.nanargmax(heat), heat.shape)[::-1]
    assert (np.abs(peak - centre) <= cell / 2 + MARK / 2).all()
    two_tokens = 2 * cell.prod() / np.isfinite(heat).sum()
    assert Focus(grid, view.window, p=two_tokens).mask(size)[y + MARK // 2, x + MARK // 2]
    box = choose_box(grid, view.window, size, base=224)
    assert box[0] <= centre[0] < box[2]
    assert box[1] <= centre[1] < box[3]


@pytest.mark.slow
@pytest.mark.parametrize(("family", "tiles"), CASES)
def test_a_mark_at_the_edge_maps_back_to_its_pixels(family, tiles):
    model = without_vision_attention(family, tiles)
    for size, style in SIZES_AND_STYLES:
        blank = Image.new("RGB", size)
        view, unmarked = model.view(blank, style), embeddings(model, blank, style)
        cropped = (style.fit or model.own_fit) == "crop"
        seen = np.isfinite(Focus(np.ones(view.grid), view.window).heat(size))
        left, top, right, bottom = bounding_box(seen)
        assert (right - left, bottom - top) == pytest.approx((min(size),) * 2 if cropped else size, abs=1.5)
        for x, y in [(left, top), (right - MARK, bottom - MARK), (left, (top + bottom) // 2), (right - MARK, top)]:
            marked = blank.copy()
            marked.paste("white", (x, y, x + MARK, y + MARK))
            change = (embeddings(model, marked, style) - unmarked).norm(dim=-1).numpy()
            check_mark(view, change, size, x, y)
        if cropped and size[0] != size[1]:  # and what lies outside was not seen
            outside = np.full(seen.shape, 255, dtype=np.uint8)
            outside[max(0, top - 8) : bottom + 8, max(0, left - 8) : right + 8] = 0
            assert outside.any()
            assert embeddings(model, Image.fromarray(outside), style).equal(unmarked)


@pytest.mark.parametrize("family", TILED)
@pytest.mark.parametrize("size", [(640, 487), (100, 900), (3000, 5)])
def test_a_map_holds_all_the_weight_of_tiles_and_thumbnail_and_none_of_the_separators(family, size):
    view = toy(family).view(picture(0, size), InputFormat())
    weights = np.random.default_rng(0).random((2, view.tokens))
    on_pixels = np.isfinite(view.boxes[:, 0])
    assert view.as_map(weights).shape == (2, *view.grid)
    np.testing.assert_allclose(view.as_map(weights).sum((1, 2)), weights[:, on_pixels].sum(1))
    even = view.as_map(np.ones(view.tokens))
    assert even.min() > 0.8 * even.max()


def test_llava_next_at_its_real_size_has_a_separator_after_each_row():
    model = toy("llava-next", "thin")
    view = model.view(picture(0, (640, 480)), InputFormat())
    assert (view.tokens, view.grid) == (576 + 36 * 49, (36, 48))
    with torch.no_grad():
        is_newline = (model.encode([view])[0] == model.network.model.image_newline).all(1).numpy()
    prompt = model.prompt([view], "Why?", InputFormat())
    assert is_newline.sum() == 36
    assert prompt.is_image[prompt.places[0]].tolist() == (~is_newline).tolist()
