"""Hooks in the vision tower and on its features, with VisionZip as a user writes it."""

from dataclasses import dataclass, field, replace

import baselines
import numpy as np
import pytest
import torch
from harness import counting, outcomes, picture, question, raw, run, toy
from torch.nn.functional import normalize

from foveate import Steering
from foveate.methods.baseline import Baseline
from foveate.methods.fastv import FastV

ASKED = question(picture(0, (150, 90)), "Is there a dog?", 4)
FAMILIES = ["llava", "llava-next", "qwen", "qwen2", "qwen3", "qwen3.5", "internvl3", "janus", "smolvlm-tiled"]


@dataclass(frozen=True)
class VisionZip(Steering):
    dominant: int = 4
    contextual: int = 2

    def tower_features(self, features, tower):
        ranked = tower.attention(-2).argsort(descending=True)
        dominant, rest = ranked[: self.dominant], ranked[self.dominant :].sort().values
        targets = rest[:: len(rest) // self.contextual][: self.contextual]
        keys = normalize(tower.keys(-2), dim=-1)
        nearest = (keys[rest] @ keys[targets].T).argmax(-1)
        merged = features[targets].scatter_reduce(
            0, nearest[:, None].expand_as(features[rest]), features[rest], "mean", include_self=False
        )
        return torch.cat([features[dominant], merged]), torch.cat([dominant, targets])


@dataclass(frozen=True, eq=False)
class Reader(Steering):
    read: list = field(default_factory=list)

    def tower_features(self, features, tower):
        self.read.append((features, tower))
        return features


def read(model):
    reader = Reader()
    (answer,) = run(model, [(reader, ASKED)])
    assert answer.inactive
    return reader.read[0]


@pytest.mark.parametrize("family", FAMILIES)
def test_merged_tokens_leave_the_prompt_and_each_image_is_merged_once(family):
    model = toy(family)
    questions = [ASKED, replace(ASKED, text="Why?"), replace(ASKED, image=picture(1))]
    ended = outcomes(model, [(method, asked) for method in (VisionZip(), Baseline()) for asked in questions])
    assert [outcome.answering.image_tokens == 6 for outcome in ended] == [True] * 3 + [False] * 3
    assert not any(outcome.value.inactive for outcome in ended)
    assert ended[1].value == run(model, [(VisionZip(), questions[1])])[0]
    (watched,) = run(model, [(raw(edit=VisionZip(), watch=[3]), ASKED)])
    assert watched.attention.sum() > 0


def test_a_merged_image_is_answered_as_transformers_answers_its_features():
    model = toy("llava")
    features, places = VisionZip().tower_features(*read(model))
    ids = baselines.Baseline(model.network, model.processor).inputs([ASKED.image], ASKED.text)["input_ids"][0]
    image = (ids == model.image_id).nonzero()[:, 0]
    with torch.inference_mode():
        text = model.network.get_input_embeddings()(ids)
        embeddings = torch.cat([text[: image[0]], features[places.argsort()], text[image[-1] + 1 :]])
        expected = model.network(inputs_embeds=embeddings[None]).logits[0, -1]
    tracked = raw(edit=VisionZip(), track=range(len(expected)))
    with counting(model) as counts:
        first, _, both = run(
            model,
            [(tracked, ASKED), (tracked, replace(ASKED, text="Why?")), (FastV(), replace(ASKED, steer=VisionZip()))],
        )
    np.testing.assert_allclose(first.logits[0], expected, atol=1e-4)
    assert counts["images"] == 1
    assert not both.inactive


def test_the_towers_attention_is_that_of_the_class_token():
    model = toy("llava")
    vision = model.network.model.vision_tower
    vision.set_attn_implementation("eager")
    with torch.inference_mode():
        weights = vision(model.view(ASKED.image, ASKED.style).pixels, output_attentions=True).attentions[-2]
        vision.set_attn_implementation("sdpa")
        torch.testing.assert_close(read(model)[1].attention(-2), weights[0, :, 0, 1:].mean(0))


@pytest.mark.parametrize("family", [family for family in FAMILIES if family != "llava-next"])
def test_the_towers_readings_lie_in_the_order_of_the_tokens(family):
    """In the first layer a token's keys follow from its own patches, so a spot on the image moves them."""
    model = toy(family)
    features, tower = read(model)
    with torch.inference_mode():
        torch.testing.assert_close(tower.project(tower.output), features, atol=1e-4, rtol=0)
        keys = tower.keys(0)

    spotted = ASKED.image.copy()
    spotted.paste((255, 0, 255), (100, 20, 104, 24))
    reader = Reader()
    run(model, [(reader, replace(ASKED, image=spotted))])
    with torch.inference_mode():
        moved = (reader.read[0][1].keys(0) - keys).norm(dim=-1).argmax()
    left, top, right, bottom = model.view(spotted, ASKED.style).boxes[moved]
    assert left - 4 <= 102 <= right + 4
    assert top - 4 <= 22 <= bottom + 4


@pytest.mark.parametrize(
    ("returned", "message"),
    [
        (lambda features: features[:3], "or fewer of them with their indices"),
        (lambda features: (features[:2], [5, 5]), "distinct indices"),
        (lambda features: (features[:1], [64]), "from 0 to 63"),
        (lambda features: 1 / 0, "division by zero"),
    ],
)
def test_a_faulty_hook_in_the_tower_fails_alone(returned, message):
    class Faulty(Steering):
        def tower_features(self, features, tower):
            return returned(features)

    faulty, plain = outcomes(toy("llava"), [(Faulty(), ASKED), (Baseline(), ASKED)])
    assert message in str(faulty.error)
    assert plain.error is None
