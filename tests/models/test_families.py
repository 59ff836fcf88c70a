"""Every family gives the tokens of transformers' `generate`, and of the eager reference under steering."""

from dataclasses import replace

import baselines
import numpy as np
import pytest
import random_models
import torch
from harness import FAMILIES, picture, question, raw, run, toy, write_statistics

from foveate.api.adapter_check import check_adapter
from foveate.errors import InputError
from foveate.methods.adaiat import AdaIat
from foveate.methods.baseline import Baseline
from foveate.methods.controls import SecondLook
from foveate.methods.hgai import Hgai
from foveate.methods.iat import Iat
from foveate.methods.pai import GuidedPai, Pai
from foveate.models.checkpoint.loading import adapt
from foveate.models.families.llava import Llava
from foveate.models.families.qwen3 import Qwen3
from foveate.models.input_format import InputFormat

MORE = [family for family in random_models.FAMILIES if family not in FAMILIES]  # tests/engine has the others
QUESTIONS = [
    question(picture(0, (150, 90)), "Is there a dog?", 7),
    question(picture(1, (84, 200)), "Please describe the picture in detail, and the sign on the table.", 5),
]


class Reference(baselines.Baseline):
    def image_positions(self, inputs):
        positions = super().image_positions(inputs)
        if "image_sizes" not in inputs:
            return positions
        model = self.network.model  # LLaVA-NeXT, whose separators have the image token's id
        features = torch.cat(model.get_image_features(inputs["pixel_values"], inputs["image_sizes"]).pooler_output)
        return positions[(features != model.image_newline).any(1)]


def reference(family):
    model = toy(family)
    options = {"do_image_splitting": True} if family == "smolvlm-tiled" else {}
    return Reference(model.network, model.processor, image_options=options)


@pytest.mark.parametrize("family", random_models.FAMILIES)
def test_each_adapter_passes_the_users_check(family):
    assert check_adapter(toy(family, "thin" if family in FAMILIES else "toy")) == []


@pytest.mark.parametrize(("family", "tiles"), [("internvl3", False), ("smolvlm-tiled", False), ("smolvlm", True)])
def test_tiles_can_be_switched(family, tiles):
    own = toy(family)
    switched = adapt(own.network, own.processor, tiles=tiles)
    tokens = [model.view(picture(0, (640, 480)), InputFormat()).tokens for model in (own, switched)]
    assert (tokens[1] > tokens[0]) == tiles
    assert check_adapter(switched) == []


@torch.no_grad()
def test_llava_next_without_tiles_sees_the_thumbnail_and_a_separator():
    tiled = toy("llava-next")
    plain = adapt(tiled.network, tiled.processor, tiles=False)
    (everything,), (kept,) = (model.encode([model.view(picture(0), InputFormat())]) for model in (tiled, plain))
    torch.testing.assert_close(kept, torch.cat([everything[:64], everything[-1:]]))


def test_tiles_are_refused_where_there_are_none():
    with pytest.raises(InputError, match="does not cut images into tiles"):
        adapt(toy("llava").network, toy("llava").processor, tiles=True)


class Mirrored(Llava):
    def preprocess(self, image, style):
        pixels, grid, window = super().preprocess(image, style)
        return pixels.flip(-1), grid, window


class Prefixed(Llava):
    def frame(self, text):
        return "yes " + text


class Spaced(Llava):
    def positions(self, ids, views):
        return 2 * super().positions(ids, views)


@pytest.mark.parametrize(("family", "said"), [(Mirrored, "pixels"), (Prefixed, "prompt"), (Spaced, "generate's")])
def test_the_check_names_what_a_faulty_adapter_gets_wrong(family, said):
    assert said in check_adapter(adapt(toy("llava").network, toy("llava").processor, family))[0]


def test_leaving_out_deepstack_fails_the_check():
    class Shallow(Qwen3):
        def features(self, views):
            return [replace(features, additions=()) for features in super().features(views)]

    assert len(check_adapter(adapt(toy("qwen3").network, toy("qwen3").processor, Shallow))) == 3


@pytest.mark.slow
@pytest.mark.parametrize("family", MORE)
def test_steering_equals_the_eager_reference_alone_and_mixed(family, tmp_path):
    model, plain = toy(family), reference(family)
    prompt = model.prompt([model.view(QUESTIONS[0].image, InputFormat())], QUESTIONS[0].text, InputFormat())
    adaptive = AdaIat((0, 3), 30, 0.25, write_statistics(tmp_path / "stats.json", level=1 / len(prompt.ids)))
    rules = {
        Pai((1, 3), 0.7): baselines.pai(0.7),
        Hgai((0, 2), 1.5): baselines.hgai(1.5),
        Iat((0, 3), 4): baselines.iat(4),
        adaptive: baselines.adaiat(adaptive.gains, adaptive.thresholds),
    }
    greedy = [plain.answer([q.image], q.text, q.max_new_tokens) for q in QUESTIONS]
    jobs, expected = [(Baseline(), q) for q in QUESTIONS], list(greedy)
    for method, rule in rules.items():
        answers = [plain.answer([q.image], q.text, q.max_new_tokens, rule, method.layers) for q in QUESTIONS]
        assert answers != greedy, method
        jobs += [(method, q) for q in QUESTIONS]
        expected += answers
    asked, guided = QUESTIONS[0], GuidedPai((1, 3), 0.5, gamma=2)
    jobs.append((guided, asked))
    expected.append(baselines.guided_pai(plain, asked, guided))
    jobs.append((SecondLook(), replace(asked, steer=Pai((0, 3), 0.7))))
    expected.append(plain.answer([asked.image] * 2, asked.text, asked.max_new_tokens, baselines.pai(0.7), (0, 3)))
    for batch_size in (1, None):
        assert [answer.token_ids for answer in run(model, jobs, batch_size=batch_size)] == expected


@pytest.mark.parametrize("family", ["llava-next", "internvl3", "smolvlm-tiled"])
def test_a_tiled_map_is_the_eager_attention_spread_over_each_tokens_box(family):
    model, plain, asked = toy(family), reference(family), QUESTIONS[0]
    (result,) = run(model, [(raw(watch=[2]), asked)])
    inputs = plain.inputs([asked.image], asked.text)
    plain.use(eager=True)
    with torch.no_grad():
        row = model.network(**inputs, output_attentions=True).attentions[2][0, :, -1].mean(0)
    plain.use(eager=False)
    weights = row[inputs["input_ids"][0] == model.image_id].numpy()

    view = model.view(asked.image, InputFormat())
    ys, xs = np.linspace(0, 90, view.grid[0] + 1), np.linspace(0, 150, view.grid[1] + 1)
    expected = np.zeros(view.grid)
    for weight, (left, top, right, bottom) in zip(weights, view.boxes, strict=True):
        if not np.isnan(left):
            areas = np.outer(np.diff(ys.clip(top, bottom)), np.diff(xs.clip(left, right)))
            expected += weight * areas / areas.sum()
    np.testing.assert_allclose(result.attention[0, 0], expected, rtol=2e-3)
