"""In float32 the engine gives the tokens of plain transformers, whatever else is in the batch."""

from dataclasses import replace

import baselines
import numpy as np
import pytest
from harness import FAMILIES, picture, question, raw, run, toy, write_statistics

from foveate.engine.memory import Budget
from foveate.engine.passes import Decoding
from foveate.methods.adaiat import AdaIat
from foveate.methods.baseline import Baseline
from foveate.methods.carve import Carve
from foveate.methods.controls import SecondLook
from foveate.methods.hgai import Hgai
from foveate.methods.iat import Iat
from foveate.methods.pai import GuidedPai, Pai

pytestmark = pytest.mark.parametrize("family", FAMILIES)

QUESTIONS = [
    question(picture(0, (150, 90)), "Is there a dog?", 12),
    question(picture(1, (84, 200)), "Please describe the picture in detail, and the sign on the table.", 9),
    question(picture(2, (112, 112)), "Why?", 14),
]


def reference(family):
    return baselines.Baseline(toy(family).network, toy(family).processor)


def tokens(answers):
    return [answer.token_ids for answer in answers]


@pytest.mark.slow
def test_every_steering_method_equals_an_eager_reference_alone_and_mixed(family, tmp_path):
    model, plain = toy(family), reference(family)
    level = {"qwen": 0.025, "janus": 0.006}.get(family, 0.012)  # so that the gate is sometimes open, sometimes shut
    stats = write_statistics(tmp_path / "stats.json", level=level)
    rules = {
        Pai((1, 3), 0.7): baselines.pai(0.7),
        Hgai((0, 2), 1.5): baselines.hgai(1.5),
        Iat((0, 3), 2): baselines.iat(2),
    }
    for gain, formula in {
        "floored": lambda m: np.maximum(0, 1 + 9 * (m - 1)),
        "released": lambda m: 1 + 9 * (m - 1),
        "paper": lambda m: 1 + 9 * m,
    }.items():
        method = AdaIat((0, 3), 9, 0.25, stats, gain)
        known = method.statistics
        thresholds = 0.75 * known.hallucinated.sum(1) + 0.25 * known.real.sum(1)
        rules[method] = baselines.adaiat(formula(known.real / known.hallucinated), thresholds)
    expected = {
        method: [plain.answer([q.image], q.text, q.max_new_tokens, rule, method.layers) for q in QUESTIONS]
        for method, rule in rules.items()
    }
    guided = GuidedPai((1, 3), 0.5, gamma=2)
    expected[guided] = [baselines.guided_pai(plain, q, guided) for q in QUESTIONS]
    greedy = [plain.answer([q.image], q.text, q.max_new_tokens) for q in QUESTIONS]
    assert all(answers != greedy for answers in expected.values())
    expected[Baseline()] = greedy

    jobs = [(method, asked) for method in expected for asked in QUESTIONS]
    for batch_size in (1, 5, None):
        assert tokens(run(model, jobs, batch_size=batch_size)) == [ids for row in expected.values() for ids in row]


def test_zero_strength_equals_baseline_and_is_counted(family, tmp_path):
    stats = write_statistics(tmp_path / "stats.json", level=1)
    methods = [Pai((0, 3), 0), Hgai((0, 3), 0), Iat((0, 3), 0), AdaIat((0, 3), 0, 0.5, stats)]
    plain, *steered = run(toy(family), [(method, QUESTIONS[0]) for method in (Baseline(), *methods)])
    assert tokens(steered) == [plain.token_ids] * 4
    assert all(answer.inactive for answer in steered)
    assert not plain.inactive


def test_carve_equals_both_references(family):
    plain = reference(family)
    for steps, asked in zip(("start", "end", "full"), QUESTIONS, strict=True):
        asked = replace(asked, max_new_tokens=4)
        method = Carve((1, 2), steps, general="Describe.", k_is="minimum", stretch=True)
        (answer,) = run(toy(family), [(method, asked)])
        for style in (plain, replace(plain, released=True)):
            assert answer.token_ids == style.carve(asked.image, asked.text, "Describe.", 4, (1, 2), steps)
    plain.use(eager=False)


def test_watched_attention_equals_output_attentions(family):
    plain, asked = reference(family), QUESTIONS[1]
    (result,) = run(toy(family), [(raw(watch=[3, 1], per_head=True), asked)])
    np.testing.assert_allclose(result.attention, plain.watch(asked.image, asked.text, 9, [3, 1]), rtol=2e-3)
    np.testing.assert_allclose(result.heads[..., 0].mean(-1), result.attention.mean((2, 3)), rtol=1e-5)
    assert not result.heads[0, ..., 1].any()
    assert result.heads[1:, ..., 1].all()
    plain.use(eager=False)


def test_steering_covers_both_images_of_an_image_method(family):
    asked = replace(QUESTIONS[0], steer=Pai((0, 3), 0.7))
    steered, unsteered = run(toy(family), [(SecondLook(), asked), (SecondLook(), QUESTIONS[0])])
    assert steered.token_ids == reference(family).answer([asked.image] * 2, asked.text, 12, baselines.pai(0.7), (0, 3))
    assert steered.token_ids != unsteered.token_ids


@pytest.mark.slow
def test_repetition_penalty_equals_generate(family):
    jobs = [(Baseline(), replace(q, decoding=Decoding(repetition_penalty=p))) for p in (1, 1.8, 0.3) for q in QUESTIONS]
    expected = [
        reference(family).answer(
            [q.image], q.text, q.max_new_tokens, repetition_penalty=float(q.decoding.repetition_penalty)
        )
        for _, q in jobs
    ]
    assert tokens(run(toy(family), jobs)) == expected
    assert expected[:3] != expected[6:]


@pytest.mark.slow
def test_samples_depend_on_their_seed_and_not_on_their_batch(family):
    decoding = Decoding(temperature=0.9, top_p=0.8)
    jobs = [(Baseline(), replace(q, decoding=decoding, seed=seed)) for seed in (1, 2) for q in QUESTIONS]
    together = tokens(run(toy(family), jobs))
    assert together == tokens(run(toy(family), jobs[::-1], batch_size=1))[::-1]
    assert together[:3] != together[3:]


@pytest.mark.slow
def test_results_survive_scarce_memory(family):
    jobs = [(method, q) for method in (Carve((1, 2)), Baseline(), GuidedPai((0, 3), 0.5)) for q in QUESTIONS]
    assert tokens(run(toy(family), jobs, memory=Budget(1, 1))) == tokens(run(toy(family), jobs))
