"""Qwen3.5, whose toy has recurrent layers 0 and 2 and attention in layers 1 and 3."""

import numpy as np
import pytest
import torch
from harness import outcomes, picture, question, raw, run, toy

from foveate.engine import recurrent
from foveate.engine.kv import KvPool, KvSequence
from foveate.engine.memory import Budget
from foveate.errors import InputError
from foveate.methods.baseline import Baseline
from foveate.methods.carve import Carve
from foveate.methods.pai import GuidedPai, Pai
from foveate.models.checkpoint.description import locate
from foveate.models.input_format import InputFormat


@pytest.fixture
def model():
    return toy("qwen3.5")


@torch.no_grad()
def eager(model, asked, generated):
    """transformers' output for the prompt and the generated tokens, read in one go."""
    content = [{"type": "image", "image": asked.image}, {"type": "text", "text": asked.text}]
    options = {"add_generation_prompt": True, "tokenize": True, "return_dict": True, "return_tensors": "pt"}
    inputs = model.processor.apply_chat_template(
        [{"role": "user", "content": content}], enable_thinking=False, **options
    )
    ids = torch.cat([inputs["input_ids"], torch.tensor([generated], dtype=torch.long)], dim=1)
    inputs |= {"input_ids": ids, "mm_token_type_ids": (ids == model.image_id).long(), "attention_mask": None}
    model.network.set_attn_implementation("eager")
    output = model.network(**inputs, output_attentions=True, use_cache=False)
    model.network.set_attn_implementation("sdpa")
    return ids[0], output


def test_questions_that_fork_from_one_image_keep_their_own_state(model, monkeypatch):
    monkeypatch.setattr(recurrent, "MAX_CHUNKS", 3)
    texts = ["Why?", "Is there a dog?", "Is there a cat or a car? " * 12, "?"]
    images = [picture(0, (400, 300)), picture(1, (64, 64))]
    questions = [question(image, text, tokens=4) for image in images for text in texts]
    vocabulary = tuple(range(model.language.vocabulary))
    for asked, result in zip(questions, run(model, [(raw(track=vocabulary), q) for q in questions]), strict=True):
        _, output = eager(model, asked, result.token_ids[:-1])
        np.testing.assert_allclose(result.logits, output.logits[0, -len(result.token_ids) :], atol=2e-4)


def test_results_survive_scarce_memory(model):
    questions = [question(picture(seed), tokens=5) for seed in range(2)]
    jobs = [(method, q) for method in (Carve((0, 3)), Baseline(), GuidedPai((0, 3), 0.5)) for q in questions]
    scarce, ample = (run(model, jobs, memory=memory) for memory in (Budget(1, 1), None))
    assert [answer.token_ids for answer in scarce] == [answer.token_ids for answer in ample]


def test_a_state_is_shared_until_it_is_written_and_counts_as_used(model):
    pool, prefix = KvPool(model.language, limit=100), KvSequence()
    pool.extend(prefix, 64)
    fork = pool.fork(prefix)
    assert pool.used == 1 + pool.state_pages > 1
    assert pool.pages_to_extend(fork, 1) == 1 + pool.state_pages
    pool.extend(fork, 1)
    assert pool.used == 2 + 2 * pool.state_pages
    with pytest.raises(InputError, match="cannot take back"):
        pool.truncate(fork, 64)
    for sequence in (prefix, fork):
        pool.release(sequence)
    assert pool.used == 0


def test_a_watched_recurrent_layer_has_zeros(model):
    asked = question(picture(0), tokens=1)
    (result,) = run(model, [(raw(watch=[3, 0, 1], per_head=True), asked)])
    ids, output = eager(model, asked, [])
    first, second = (layer[0, :, -1, ids == model.image_id].mean(0).numpy() for layer in output.attentions)
    np.testing.assert_allclose(result.attention[0].reshape(3, -1), [second, 0 * first, first], rtol=2e-3)
    assert result.heads[0, ..., 0].any(-1).tolist() == [True, False, True]


def test_a_window_without_attention_is_refused(model, checkpoints):
    shape = locate(str(checkpoints("qwen3.5", 8)), download=False).shape
    Carve((2, 3)).check(shape)
    for method in (Carve((4, 6)), Pai((0, 2), 0.5)):
        with pytest.raises(InputError, match=r"no attention layer; this model's are \[3, 7\]"):
            method.check(shape)
    for outcome in outcomes(model, [(method, question(picture(0))) for method in (Carve(2), Pai(2, 0.5))]):
        assert isinstance(outcome.error, InputError)


def test_thinking_is_off_and_a_turn_ends_at_its_own_token(model):
    tokenizer = model.processor.tokenizer
    assert tokenizer.decode(model.prompt([], "Why?", InputFormat()).ids).endswith("<think></think>")
    assert model.eos_ids == {tokenizer.eos_token_id, tokenizer.im_end_token_id}
