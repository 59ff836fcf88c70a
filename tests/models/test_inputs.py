"""What each family is given: token ids, pixels, and the way back from tokens to pixels."""

import baselines
import numpy as np
import pytest
import random_models
import torch
from harness import FAMILIES, picture, question, run, toy
from PIL import Image

from foveate.focus import Focus, bounding_box, magnify
from foveate.images import ImageFile, load_image
from foveate.methods.baseline import Baseline
from foveate.methods.carve import Carve
from foveate.methods.controls import RandomCrop
from foveate.methods.vicrop import ViCrop, choose_box
from foveate.models import cpu
from foveate.models.loading import adapt
from foveate.models.style import Style

STYLES = [Style(), Style(fit="crop"), Style(fit="pad"), Style(max_pixels=200704, snap=True)]
families = pytest.mark.parametrize("family", FAMILIES)


@families
def test_prompts_and_pixels_are_the_processors(family):
    model, images = toy(family, "thin"), [picture(0, (333, 200)), picture(1, (150, 411))]
    views = [model.view(image, Style()) for image in images]
    prompt = model.prompt(views, "Is there a dog?", Style())
    expected = baselines.Baseline(model.network, model.processor).inputs(images, "Is there a dog?")
    assert prompt.ids.tolist() == expected["input_ids"][0].tolist()
    assert torch.cat([view.pixels for view in views]).flatten().equal(expected["pixel_values"].flatten())
    assert np.concatenate(prompt.places).tolist() == np.flatnonzero(prompt.ids == model.image_id).tolist()


@families
def test_control_tokens_in_a_question_stay_text(family):
    model = toy(family)
    text = f"What is {model.processor.image_token} or </s> or ${{x}} or {{images}} or {{text}} or {{{{ y }}}}?"
    for style in (Style(), Style(template="{images} Q: {text} A:")):
        prompt = model.prompt([view := model.view(picture(0), style)], text, style)
        assert (prompt.ids == model.image_id).sum() == view.tokens
        assert not model.eos_ids & set(prompt.ids.tolist())
        assert text in model.tokenizer.decode(prompt.ids.tolist())


def changed_tokens(model, style, blank, marked):
    """[rows, columns]: how much the vision tower's input differs under each token."""
    view = model.view(marked, style)
    change = (view.pixels - model.view(blank, style).pixels).abs()
    rows, columns = view.grid
    if model.model_type == "qwen2_5_vl":  # four patches a token, token by token
        return change.view(rows, columns, -1).mean(-1).numpy(), view
    return torch.nn.functional.adaptive_avg_pool2d(change.flatten(0, -3), view.grid).mean(0).numpy(), view


@families
@pytest.mark.parametrize("size", [(900, 300), (300, 900), (640, 427)])
def test_a_mark_at_the_edge_maps_back_to_its_pixels(family, size):
    model, blank = toy(family, "thin"), Image.new("RGB", size)
    for style in STYLES:
        view = model.view(blank, style)
        cropped = (style.fit or model.own_fit) == "crop"
        seen = np.isfinite(Focus(np.ones(view.grid), view.window).heat(size))
        left, top, right, bottom = bounding_box(seen)
        assert (right - left, bottom - top) == pytest.approx((min(size),) * 2 if cropped else size, abs=1.5)
        cell = np.subtract(view.window[2:], view.window[:2]) / view.grid[::-1]
        for x, y in [(left, top), (right - 12, bottom - 12), (left, (top + bottom) // 2), (right - 12, top)]:
            marked = blank.copy()
            marked.paste("white", (x, y, x + 12, y + 12))
            change, _ = changed_tokens(model, style, blank, marked)
            heat = Focus(change, view.window).heat(size)
            peak = np.unravel_index(np.nanargmax(heat), heat.shape)[::-1]
            assert (np.abs(np.subtract(peak, (x + 6, y + 6))) <= cell / 2 + 6).all(), (style, x, y)
            two_tokens = 2 * cell.prod() / seen.sum()
            assert Focus(change, view.window, p=two_tokens).mask(size)[y + 6, x + 6]
            box = choose_box(change, view.window, size, base=224)
            assert box[0] <= x + 6 < box[2]
            assert box[1] <= y + 6 < box[3]
        if cropped:  # and what lies outside was not seen
            outside = np.full(seen.shape, 255, dtype=np.uint8)
            outside[max(0, top - 8) : bottom + 8, max(0, left - 8) : right + 8] = 0
            assert outside.any()
            assert not changed_tokens(model, style, blank, Image.fromarray(outside).convert("RGB"))[0].any()


@families
@pytest.mark.parametrize("size", [(31, 639), (2, 600), (1, 1), (20000, 3)])
def test_odd_shapes_work(family, size):
    methods = [Carve((1, 2)), ViCrop("rel_att", 224, 1), RandomCrop()]
    styles = STYLES[2:] if max(size) < 1000 else STYLES[3:]
    jobs = [(method, question(picture(0, size), tokens=2, style=style)) for method in methods for style in styles]
    for answer in run(toy(family), jobs):
        left, top, right, bottom = answer.box
        assert 0 <= left < right <= size[0]
        assert 0 <= top < bottom <= size[1]


def test_every_kind_of_file_gives_model_and_crop_the_upright_picture(tmp_path):
    upright = picture(0).convert("L")
    exif = Image.Exif()
    exif[0x0112] = 6
    upright.rotate(90, expand=True).save(tmp_path / "rotated.png", exif=exif)
    upright.save(tmp_path / "grey.png")
    upright.convert("CMYK").save(tmp_path / "cmyk.tiff")
    upright.convert("RGBA").save(tmp_path / "rgba.png")
    Image.fromarray(np.asarray(upright).astype(np.uint16) * 257).save(tmp_path / "deep.png")
    images = [upright.convert("RGB"), *(load_image(ImageFile(path)) for path in tmp_path.iterdir())]
    for family in FAMILIES:
        answers = run(toy(family), [(Carve((1, 2)), question(image, tokens=3)) for image in images])
        assert len(answers) == 6
        assert len({(answer.box, *answer.token_ids) for answer in answers}) == 1


def test_a_thin_strip_is_not_enlarged_without_bound(monkeypatch):
    monkeypatch.setattr("foveate.focus.MAX_ENLARGED_PIXELS", 10**6)
    mask = np.zeros((400, 900), dtype=bool)
    mask[10:12] = True
    refined = magnify(picture(0, (900, 400)), mask)
    assert refined.width * refined.height <= 10**6
    assert refined.width / refined.height == pytest.approx(450, rel=0.03)


def test_onednn_gives_the_same_answers_and_follows_training(monkeypatch):
    monkeypatch.setattr(cpu, "MIN_WEIGHTS", 0)
    model, jobs = adapt(*random_models.build("qwen")), [(Baseline(), question(picture(n))) for n in range(3)]
    if not cpu.ENABLED:
        pytest.skip("needs oneDNN on x86")

    def plain():
        with monkeypatch.context() as patch:
            patch.setattr(cpu, "ENABLED", False)
            return run(model, jobs)

    before = run(model, jobs)
    assert before == plain()
    model.network.lm_head.weight.data.neg_()
    assert before != run(model, jobs) == plain()


@torch.no_grad()
def test_qwens_windows_taken_together_equal_transformers_one_by_one():
    model = toy("qwen")
    views = [model.view(picture(n, size), Style()) for n, size in enumerate([(300, 170), (140, 250), (300, 170)])]
    expected = torch.cat(model.encode(views))
    with model.running():
        torch.testing.assert_close(torch.cat(model.encode(views)), expected)
