"""The KV pool, the budget, and running out of memory."""

import numpy as np
import pytest
import torch
from harness import outcomes, picture, question, raw, run, toy
from hypothesis import given
from hypothesis import strategies as st

from foveate.engine import decode
from foveate.engine.driver import Engine, Scene
from foveate.engine.kv import PAGE_TOKENS, KvPool, KvSequence, page_bytes, write
from foveate.engine.memory import Budget, FeatureCache
from foveate.engine.passes import Call, Decoding
from foveate.methods.baseline import Baseline
from foveate.methods.carve import Carve
from foveate.methods.iat import Iat
from foveate.methods.pai import GuidedPai
from foveate.models.inputs import Features

IMAGE = picture(0)


@pytest.fixture
def steps(monkeypatch):
    """For each decode step: its branches, and the pages in use and in the pool's tensors after it."""
    seen, advance = [], decode.advance

    def watched(model, pool, branches):
        advance(model, pool, branches)
        seen.append((len(branches), pool.used, pool.capacity))

    monkeypatch.setattr(decode, "advance", watched)
    return seen


def budget(model, pages):
    return Budget(pages * page_bytes(model.language) * model.shape.layers, 10**9)


actions = st.tuples(
    st.sampled_from(["extend", "extend", "fork", "truncate", "release", "arrange"]), st.integers(0, 150)
)


@given(st.lists(st.tuples(actions, st.integers(0, 99)), min_size=10, max_size=40))
def test_every_sequence_keeps_its_own_tokens(script):
    language = toy("llava").language
    pool = KvPool(language, limit=1000)
    expected = {KvSequence(): []}
    written = 0
    for (action, number), which in script:
        sequence = list(expected)[which % len(expected)]
        if action == "extend":
            start = sequence.length
            pool.extend(sequence, number + 1)
            pool.arrange()
            marks = torch.arange(written, written + number + 1.0)
            states = marks[:, None, None].repeat(1, language.kv_heads, language.head_dim)
            write(pool.layers[0], *map(torch.from_numpy, pool.locate(sequence, start)), states, states)
            expected[sequence] += marks.tolist()
            written += number + 1
        elif action == "fork":
            expected[pool.fork(sequence)] = list(expected[sequence])
        elif action == "truncate":
            pool.truncate(sequence, min(number, sequence.length))
            del expected[sequence][sequence.length :]
        elif action == "release":
            pool.release(sequence)
            expected[sequence] = []
        elif sequence.pages:
            pool.arrange([np.array(sequence.pages)])
            assert sorted(pool.slots_of(np.array(sequence.pages))) == list(range(len(sequence.pages)))
        for sequence, marks in expected.items():
            if marks:
                slots, offsets = pool.locate(sequence, 0)
                assert pool.layers[0][1, slots, 0, offsets, 0].tolist() == marks
    assert pool.used == len({page for sequence in expected for page in sequence.pages})


def test_64_questions_hold_one_copy_of_their_prefix(steps):
    model = toy("llava", "thin")  # with 576 image tokens
    run(model, [(Baseline(), question(IMAGE, f"Why {n}?", 1)) for n in range(64)])
    prefix_pages = 576 // PAGE_TOKENS + 1
    assert [step[:2] for step in steps] == [(64, prefix_pages + 64)]


def test_kv_grows_with_the_tokens_really_generated(model, steps):
    run(model, [(Baseline(), question(IMAGE, tokens=150))])
    pages = [used for _, used, _ in steps]
    assert pages == sorted(pages)
    assert pages[-1] == pages[0] + 2


@pytest.mark.slow
def test_kv_stays_within_its_budget_when_answers_outgrow_the_guess(model, steps, monkeypatch):
    monkeypatch.setattr("foveate.engine.scheduler.FIRST_GUESS_TOKENS", 1)
    sampled = question(picture(9), tokens=70, decoding=Decoding(temperature=1), seed=3)
    jobs = [(Baseline(), sampled), *((GuidedPai((0, 3), 0.5), question(picture(n), tokens=70)) for n in range(2))]
    expected = run(model, jobs[::-1])
    steps.clear()
    assert run(model, jobs[::-1], memory=budget(model, 11)) == expected
    assert max(capacity for _, _, capacity in steps) <= 11
    assert sum(branches for branches, _, _ in steps) > 3 * 70  # a generation had to start again


def test_the_batch_is_as_wide_as_memory_allows(model, steps):
    jobs = [(Baseline(), question(IMAGE, f"Why {n}?", 3)) for n in range(9)]
    run(model, jobs, memory=budget(model, 2 + 4))  # two pages of prefix, and one for each row
    assert max(branches for branches, _, _ in steps) == 4


def test_the_feature_cache_stays_within_its_budget():
    cache = FeatureCache(budget_bytes=100)
    for key in "abc":
        cache.put(key, Features(torch.zeros(10)))
        cache.get("a")
    assert [bool(cache.get(key)) for key in "abc"] == [True, False, True]
    assert cache.used_bytes == 80


def test_without_a_cache_nothing_is_kept_between_passes(model):
    def twice(image):
        yield [question(image).look("A?", steps=1)]
        return engine.scheduler.pool.used + engine.scheduler.prefill.features.used_bytes

    engine = Engine(model, memory=budget(model, 100)._replace(cache_bytes=0))
    ((outcome,),) = engine.run([Scene(lambda: IMAGE, [(0, twice)])])
    assert outcome.value == 0


@pytest.mark.slow
@pytest.mark.parametrize("room", [3, 0])
def test_out_of_memory_shrinks_the_batch_and_retries(model, monkeypatch, room):
    jobs = [(Iat((0, 3), 1), question(picture(n), tokens=5)) for n in range(7)]
    expected, logits = run(model, jobs), model.language.logits
    widths = []

    def cramped(hidden):
        widths.append(len(hidden))
        if len(hidden) > room and len(widths) > 2:  # once some rows are under way
            raise torch.OutOfMemoryError
        return logits(hidden)

    monkeypatch.setattr(model.language, "logits", cramped)
    ended = outcomes(model, jobs)
    if room:
        assert [outcome.value for outcome in ended] == expected
        assert max(widths) > room
    else:
        assert all("out of memory on a single prompt" in str(outcome.error) for outcome in ended)


@pytest.mark.slow
@pytest.mark.parametrize("fits_in", [0, 2])
def test_the_batch_recovers_after_one_oversized_sample(model, monkeypatch, steps, fits_in):
    monkeypatch.setattr("foveate.engine.scheduler.STEPS_TO_RECOVER", 4)
    advance = decode.advance

    def cramped(model, pool, branches):
        if len(branches) > fits_in and any(branch.generation.contexts[0].length > 150 for branch in branches):
            raise RuntimeError("CUDA error: out of memory")
        advance(model, pool, branches)

    monkeypatch.setattr(decode, "advance", cramped)
    jobs = [(Baseline(), question(picture(n), "Why? " * (1 if n else 50), 2)) for n in range(40)]
    ended = outcomes(model, jobs, batch_size=8)
    assert [bool(outcome.error) for outcome in ended] == [not fits_in] + [False] * 39
    assert max(branches for branches, _, _ in steps[-8:]) == 8


def test_a_call_that_runs_out_of_memory_gets_the_batchs_memory(model):
    failures = [torch.OutOfMemoryError()] * 2

    def hungry(_):
        if failures:
            raise failures.pop()
        return "fed"

    def method(asked):
        yield [asked.look(steps=2)]
        return (yield [Call(hungry)])

    bystander = (Carve((1, 2)), question(picture(1)))
    fed, beside = run(model, [(method, question(IMAGE)), bystander])
    assert fed == ["fed"]
    assert beside.token_ids == run(model, [bystander])[0].token_ids


@pytest.mark.slow
def test_generations_of_thousands_of_tokens_stay_within_the_pool(steps, monkeypatch):
    model, pages, tokens = toy("qwen"), 80, 2000
    monkeypatch.setattr(model, "eos_ids", frozenset())
    jobs = [(raw(), question(IMAGE, f"Why {number}?", tokens)) for number in range(4)]
    results = run(model, jobs, memory=budget(model, pages))  # room for two of the four
    assert [len(result.token_ids) for result in results] == [tokens] * 4
    assert max(max(used, capacity) for _, used, capacity in steps) <= pages
    assert sum(rows for rows, _, _ in steps) < 1.5 * 4 * tokens  # few tokens are generated twice
