"""What each family is given: token ids and pixels."""

from unittest.mock import patch

import numpy as np
import pytest
import random_models
import torch
from harness import FAMILIES, picture, question, run, toy
from PIL import Image
from torch.nn.functional import scaled_dot_product_attention as sdpa

from foveate.focus import magnify
from foveate.images import ImageFile, load_image
from foveate.methods.baseline import Baseline
from foveate.methods.carve import Carve
from foveate.methods.controls import RandomCrop
from foveate.methods.vicrop import ViCrop
from foveate.models.checkpoint.loading import adapt
from foveate.models.families import qwen
from foveate.models.input_format import InputFormat
from foveate.models.runtime import cpu

families = pytest.mark.parametrize("family", random_models.FAMILIES)


@families
def test_control_tokens_in_a_question_stay_text(family):
    model = toy(family)
    text = f"What is {model.processor.image_token} or </s> or ${{x}} or {{images}} or {{text}} or {{{{ y }}}}?"
    for style in (InputFormat(), InputFormat(template="{images} Q: {text} A:")):
        view = model.view(picture(0), style)
        prompt = model.prompt([view], text, style)
        assert (prompt.ids == model.image_id).sum() == view.tokens
        assert model.processor.tokenizer.convert_tokens_to_ids("</s>") not in prompt.ids
        assert text in model.tokenizer.decode(prompt.ids.tolist())


@pytest.mark.slow
@pytest.mark.parametrize("family", [*FAMILIES, "llava-next", "internvl3", "smolvlm-tiled"])
@pytest.mark.parametrize("size", [(31, 639), (2, 600), (1, 1), (20000, 3)])
def test_odd_shapes_work(family, size):
    methods = [Carve((1, 2)), ViCrop("rel_att", 224, 1), RandomCrop()]
    styles = [InputFormat(max_pixels=200704, snap=True)]
    if max(size) < 1000 and family in FAMILIES:
        styles.append(InputFormat(fit="pad"))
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


@pytest.mark.parametrize("family", ["qwen", "smolvlm"])
def test_onednn_gives_the_same_answers_and_follows_training(monkeypatch, family):
    monkeypatch.setattr(cpu, "MIN_WEIGHTS", 0)
    model, jobs = adapt(*random_models.build(family)), [(Baseline(), question(picture(n))) for n in range(3)]
    if not cpu.ENABLED:
        pytest.skip("needs oneDNN on x86")

    def plain():
        with patch.object(cpu, "ENABLED", False):
            return run(model, jobs)

    before = run(model, jobs)
    assert before == plain()
    model.network.lm_head.weight.data.neg_()
    assert before != run(model, jobs) == plain()


@pytest.mark.parametrize(("family", "calls"), [("qwen", 1 + 2), ("qwen2", 2 + 2), ("qwen3", 3 * 2)])
@torch.no_grad()
def test_qwens_windows_taken_together_equal_transformers_one_by_one(family, calls):
    model = toy(family)
    views = [model.view(picture(n, size), InputFormat()) for n, size in enumerate([(300, 170), (140, 250), (300, 170)])]
    expected = torch.cat(model.encode(views))
    with model.running(), patch.object(qwen, "scaled_dot_product_attention", wraps=sdpa) as attention:
        torch.testing.assert_close(torch.cat(model.encode(views)), expected)
    assert attention.call_count == calls  # one for a windowed block, and one for each size of image in the others
