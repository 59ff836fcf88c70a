"""Awkward prompts against transformers, and random mixtures of passes against each pass alone."""

import itertools
import random

import numpy as np
import pytest
import torch
from harness import picture, question, run, toy

from foveate.engine.kv import PAGE_TOKENS, page_bytes
from foveate.engine.memory import Budget
from foveate.engine.passes import Decoding, Pass
from foveate.methods.opera import Opera
from foveate.methods.pai import GuidedPai
from foveate.models.input_format import InputFormat

IMAGE = picture(0)
IMAGE_LAST = InputFormat("{text}{images}")


def results(model, passes, **engine):
    """Each pass as a job of its own, dealt out to two scenes that have the same pixels."""

    def asking(request):
        def method(_):
            (result,) = yield [request]
            return result

        return method

    scenes = itertools.cycle([question(IMAGE), question(IMAGE.copy())])
    return run(model, [(asking(request), next(scenes)) for request in passes], **engine)


@pytest.mark.slow
@pytest.mark.parametrize("family", ["llava", "qwen3", "qwen3.5"])
def test_a_prompt_may_end_with_its_image_on_either_side_of_a_pages_edge(family):
    model = toy(family)
    view = model.view(IMAGE, IMAGE_LAST)
    texts = {len(model.prompt([view], "~" * count, IMAGE_LAST).ids): "~" * count for count in range(2 * PAGE_TOKENS)}
    reply = [5, 6, 7]
    for length in range(2 * PAGE_TOKENS - 1, 2 * PAGE_TOKENS + 3):
        (result,) = results(model, [Pass([IMAGE], texts[length], 3, IMAGE_LAST, forced=reply)])
        inputs = model.processor(text=texts[length] + model.processor.image_token, images=[IMAGE], return_tensors="pt")
        inputs["input_ids"] = torch.cat([inputs["input_ids"], torch.tensor([reply[:-1]])], dim=1)
        del inputs["attention_mask"]
        if "mm_token_type_ids" in inputs:
            inputs["mm_token_type_ids"] = (inputs["input_ids"] == model.image_id).int()
        with torch.no_grad():
            log_probs = model.network(**inputs).logits[0, -3:].log_softmax(-1)
        np.testing.assert_allclose(result.token_log_probs, log_probs[[0, 1, 2], reply], atol=2e-3)


def random_pass(rng):
    ways = [{}, {}, {"decoding": Decoding(beams=3)}, {"decoding": Decoding(temperature=1), "seed": 1}]
    images = rng.choice([[IMAGE], [IMAGE], [picture(1), IMAGE], []])
    if not images:
        return Pass([], "Why?", 6, **rng.choice(ways))
    way = rng.choice([*ways, {"search": Opera(beams=2, candidates=2)}])
    edit = rng.choice([None, None, GuidedPai((0, 3), 0.5)])
    return Pass(images, "Why?", rng.choice([1, 4, 9]), edit=edit, watch=rng.choice([(), [3], [1, 3]]), **way)


@pytest.mark.slow
@pytest.mark.parametrize(("family", "pages"), [("qwen3", 8), ("qwen3.5", 40)])
def test_no_result_depends_on_its_batch_or_on_memory_running_out_within_a_layer(family, pages, monkeypatch):
    model = toy(family)
    rng = random.Random(pages)
    passes = [random_pass(rng) for _ in range(12)]
    alone = [results(model, [request])[0] for request in passes]
    forward, forwards = model.language.forward, itertools.count()

    def cramped(ids, positions, images, attend, *rest):
        def attend_and_fail(*arguments):
            attend(*arguments)
            raise torch.OutOfMemoryError

        return forward(ids, positions, images, attend_and_fail if next(forwards) in (1, 9) else attend, *rest)

    monkeypatch.setattr(model.language, "forward", cramped)
    monkeypatch.setattr("foveate.engine.scheduler.FIRST_GUESS_TOKENS", 1)
    memory = Budget(pages * page_bytes(model.language) * len(model.language.attention_layers), 10**9)
    for mixed, expected in zip(results(model, passes, memory=memory), alone, strict=True):
        assert (mixed.token_ids, mixed.edited) == (expected.token_ids, expected.edited)
        np.testing.assert_allclose(mixed.attention, expected.attention, atol=1e-4)
