"""Beam search and OPERA in the engine: equal to plain transformers, whatever else runs and however little memory."""

from dataclasses import dataclass, replace

import baselines
import numpy as np
import pytest
import torch
from cli_runs import foveate
from harness import counting, outcomes, picture, question, raw, run, toy
from random_families import FAMILIES

from foveate.config.compose import compose
from foveate.config.settings import CellSpec
from foveate.engine import decode
from foveate.engine.driver import Engine, Scene
from foveate.engine.kv import page_bytes
from foveate.engine.memory import Budget
from foveate.engine.passes import Decoding
from foveate.engine.searches import NodeReading, Search, SearchResult
from foveate.errors import InputError
from foveate.methods.base import Steering
from foveate.methods.baseline import Baseline
from foveate.methods.deco import Deco
from foveate.methods.iat import Iat
from foveate.methods.opera import Opera
from foveate.methods.pai import GuidedPai, Pai
from foveate.methods.vcd import Vcd
from foveate.report.places import find_places, find_references

BEAMS = Decoding(beams=3)
QUESTIONS = [
    question(picture(0, (150, 90)), "Is there a dog?", 12, decoding=BEAMS),
    question(picture(1, (84, 200)), "Please describe the picture in detail.", 9, decoding=BEAMS),
]
OPERA = Opera(beams=2, candidates=2, threshold=2)


@dataclass(frozen=True)
class OverTrust(Steering):
    """Fixes the attention on the eleventh generated token, so that OPERA rolls back even on a random model."""

    def acts_on(self, layer):
        return True

    def attend(self, scores, keys, layer):
        eleventh = keys.generated & (keys.generated.cumsum(-1) == 11)
        return (scores + 30 * eleventh).softmax(-1)


def tokens(answers):
    return [answer.token_ids for answer in answers]


def with_decoding(asked, **settings):
    return replace(asked, decoding=replace(asked.decoding, **settings))


@pytest.fixture
def endless(monkeypatch):
    model = toy("llava")
    monkeypatch.setattr(model, "eos_ids", frozenset())
    return model


@pytest.mark.slow
@pytest.mark.parametrize("family", FAMILIES)
def test_beam_search_equals_transformers(family, monkeypatch):
    model = toy(family)
    tiling = {"do_image_splitting": True} if family == "smolvlm-tiled" else {}
    plain = baselines.Baseline(model.network, model.processor, image_options=tiling)
    # A random model hardly ever ends, so tokens that it likes become its EOS.
    eos = sorted({answer.token_ids[:5][-1] for answer in run(model, [(Baseline(), asked) for asked in QUESTIONS])})
    monkeypatch.setattr(model, "eos_ids", frozenset(eos))
    settings = [{}, {"beams": 5, "length_penalty": 0.0}, {"beams": 2, "length_penalty": 2.0, "repetition_penalty": 1.3}]
    questions = [with_decoding(asked, **changes) for asked in QUESTIONS for changes in settings]

    expected = []
    for asked in questions:
        decoding = asked.decoding
        options = {"length_penalty": decoding.length_penalty, "repetition_penalty": decoding.repetition_penalty}
        options |= {"num_beams": decoding.beams, "eos_token_id": eos}
        expected.append(plain.answer([asked.image], asked.text, asked.max_new_tokens, **options))
    assert tokens(run(model, [(Baseline(), asked) for asked in questions])) == expected
    assert any(answer[-1] in eos for answer in expected)


@pytest.mark.slow
@pytest.mark.parametrize("family", FAMILIES)
def test_searches_choose_the_same_alone_and_in_a_mixed_batch(family, monkeypatch):
    model, asked = toy(family), QUESTIONS[0]
    monkeypatch.setattr(model, "eos_ids", frozenset())
    jobs = [
        (Baseline(), asked),
        (Baseline(), replace(asked, max_new_tokens=3)),
        (Baseline(), with_decoding(asked, beams=1)),
        (Baseline(), replace(asked, decoding=Decoding(temperature=1.0), seed=3)),
        (Iat((0, 3), 2), with_decoding(QUESTIONS[1], count_prompt=True)),
        (GuidedPai((1, 3), 0.7, gamma=2), asked),
        (OPERA, replace(asked, max_new_tokens=14, steer=OverTrust())),
    ]
    mixed = run(model, jobs)
    assert mixed == [run(model, [job])[0] for job in jobs]
    assert mixed[-1].extra["rollbacks"]


def beam_search_by_hand(model, asked, edit):
    """Without forks: every beam is read from its start, as a forced pass that tracks all tokens."""
    everything = tuple(range(model.language.vocabulary))
    beams = [((), 0.0)]
    for _ in range(asked.max_new_tokens):
        jobs = [(raw(edit=edit, forced=[*line, 0], track=everything), asked) for line, _ in beams]
        continuations = []
        for (line, score), result in zip(beams, run(model, jobs), strict=True):
            log_probs = result.log_probs[-1]
            possible = np.flatnonzero(np.isfinite(log_probs)).tolist()
            continuations += [((*line, token), score + float(log_probs[token])) for token in possible]
        beams = sorted(continuations, key=lambda beam: -beam[1])[: asked.decoding.beams]
    return list(beams[0][0])


STEERINGS = [
    Iat((0, 3), 2),
    GuidedPai((1, 3), 0.7, gamma=2, cutoff=0.7),
    Vcd(noise_seed=1),
    Deco(exits=(1, 2), alpha=5),
]


@pytest.mark.slow
@pytest.mark.parametrize("edit", STEERINGS, ids=lambda edit: type(edit).__name__)
def test_each_beam_is_steered_as_if_it_ran_alone(endless, edit):
    asked = replace(QUESTIONS[0], max_new_tokens=6)
    steered, plain = run(endless, [(edit, asked), (Baseline(), asked)])
    assert steered.token_ids == beam_search_by_hand(endless, asked, edit) != plain.token_ids
    assert steered.inactive is None


def test_steering_of_zero_strength_gives_plain_beams_and_is_inactive():
    steered, plain = run(toy("llava"), [(Pai((1, 3), 0), QUESTIONS[0]), (Baseline(), QUESTIONS[0])])
    assert steered.token_ids == plain.token_ids
    assert steered.inactive


def test_what_is_watched_belongs_to_the_winning_beam(endless):
    options = {"watch": (1, 2), "track": (5, 6)}
    (searched,) = run(endless, [(raw(**options), QUESTIONS[0])])
    (forced,) = run(endless, [(raw(**options, forced=searched.token_ids), QUESTIONS[0])])
    for name in ("attention", "logits", "token_log_probs"):
        np.testing.assert_allclose(getattr(searched, name), getattr(forced, name), atol=1e-4)


@dataclass(frozen=True)
class Revisiting(Search):
    """Follows two lines, then only the first, and then reads both again where they were."""

    goes_back = True
    width = 2

    def run(self, start):
        (outlook,) = yield NodeReading([start.root], 2)
        fork = start.root.child(outlook.tokens[0], 0).child(7, 0)
        nodes = [fork.child(token, 0).child(5, 0) for token in (8, 9)]
        before = yield NodeReading(nodes, 4)
        last = nodes[0]
        for _ in range(70):  # into the next page
            last = last.child(5, 0)
        yield NodeReading([last], 1)
        after = yield NodeReading(nodes, 4)
        return SearchResult(last, 0.0, [before, after])


@pytest.mark.slow
@pytest.mark.parametrize("family", ["qwen", "qwen3.5"])
def test_going_back_restores_what_the_model_knew_and_leaves_no_page_behind(family, monkeypatch):
    engine = Engine(toy(family))
    used_at_the_end = []
    reset = engine.scheduler.reset
    monkeypatch.setattr(
        engine.scheduler, "reset", lambda: (used_at_the_end.append(engine.scheduler.pool.used), reset())
    )
    asked = replace(QUESTIONS[0], max_new_tokens=80)
    method = raw(search=Revisiting(), edit=GuidedPai((1, 3), 0.7, gamma=2))
    ((outcome,),) = engine.run([Scene(lambda: asked.image, [(0, lambda _: method(asked))])])
    assert outcome.error is None
    for before, after in zip(*outcome.value.found.trace, strict=True):
        assert after.tokens == before.tokens
        assert after.log_probs == pytest.approx(before.log_probs, abs=1e-4)
    assert used_at_the_end == [0]


@pytest.mark.slow
def test_searches_keep_to_a_small_budget_and_start_again_alike(endless, monkeypatch):
    questions = [replace(asked, max_new_tokens=20, steer=OverTrust()) for asked in QUESTIONS]
    jobs = [(method, asked) for asked in questions for method in (Baseline(), OPERA, Iat((0, 3), 2))]
    expected = run(endless, jobs)
    assert any(answer.extra["rollbacks"] for answer in expected if answer.extra)

    capacities, starts, advance = [], [], decode.advance

    def watched(model, pool, branches):
        starts.extend(branch for branch in branches if not branch.steps)
        advance(model, pool, branches)
        capacities.append(pool.capacity)

    monkeypatch.setattr(decode, "advance", watched)
    monkeypatch.setattr("foveate.engine.scheduler.Scheduler._pages_to_finish", lambda *_: 0)  # admit too many
    memory = Budget(12 * page_bytes(endless.language) * endless.shape.layers, 10**9)
    assert tokens(run(endless, jobs, memory=memory)) == tokens(expected)
    assert max(capacities) <= 12
    assert len(starts) > len(jobs)


def test_opera_reads_each_candidate_once(endless):
    with counting(endless) as greedy:
        run(endless, [(Baseline(), with_decoding(QUESTIONS[0], beams=1))])
    with counting(endless) as counts:
        run(endless, [(Opera(beams=2, candidates=3), QUESTIONS[0])])
    assert counts["forwards"] == greedy["forwards"] + 1
    assert counts["tokens"] == greedy["tokens"] - 11 + 3 + 11 * 6


def test_opera_acts_on_short_answers_too(endless):
    asked = replace(QUESTIONS[0], max_new_tokens=8, decoding=Decoding(beams=5))
    opera, beams = run(endless, [(Opera(weight=100), asked), (Baseline(), asked)])
    assert opera.token_ids != beams.token_ids
    assert opera.inactive is None


@pytest.mark.parametrize(
    ("overrides", "search"),
    [
        ("method=baseline,opera", Decoding(beams=5)),
        ("method=baseline,opera method.beams=2", Decoding(beams=2)),
        ("method=baseline,opera_released decoding=beam decoding.beams=2", Decoding(beams=2, count_prompt=True)),
    ],
)
def test_opera_is_compared_only_with_a_beam_baseline_of_its_own_settings(overrides, search):
    *_, opera, twin = specs = [CellSpec.of(config) for config in compose("run", overrides.split())]
    assert opera.protocol.decoding == twin.protocol.decoding == search
    assert twin.label.method == "baseline"
    assert find_references(specs, find_places(specs), None) == [[], [2], []]


@dataclass(frozen=True)
class NotANumber(Steering):
    def rescore(self, logits, blind):
        return logits * torch.nan


def test_a_failing_search_fails_alone():
    asked = QUESTIONS[0]
    sampled = replace(asked, decoding=Decoding(temperature=1.0))
    broken, refused, sound = outcomes(toy("llava"), [(NotANumber(), asked), (Opera(), sampled), (Baseline(), asked)])
    assert isinstance(broken.error, InputError) and "not finite" in str(broken.error)
    assert "does not sample" in str(refused.error)
    assert sound.error is None


@pytest.mark.parametrize(
    ("overrides", "message"),
    [
        ("decoding=beam decoding.temperature=0.7", "need decoding=sample"),
        ("decoding=beam decoding.beams=0", "decoding.beams=0"),
        ("decoding=beam decoding.length_penalty=1e6", "decoding.length_penalty="),
        ("decoding=beam decoding.count_prompt=no", "true or false"),
        ("+decoding.beams=3", "unknown option decoding.beams"),
        ("method=opera decoding=sample", "does not sample"),
        ("method=opera decoding=beam decoding.beams=8", "at least beams=8"),
        ("method=opera method.threshold=1", "threshold=1"),
        ("method=opera protocol=zoomeye", "none are chosen"),
        ("steer=opera", "not a steering method"),
    ],
)
def test_nonsense_is_refused_before_the_model_loads(toy_run, monkeypatch, overrides, message):
    monkeypatch.setattr("transformers.AutoModelForImageTextToText.from_pretrained", None)
    assert message in foveate("run", *toy_run, *overrides.split())
