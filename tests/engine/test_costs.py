"""Time and memory, on a clock that only the model's and the methods' work moves."""

import itertools
import time
from collections import Counter
from dataclasses import dataclass, replace

import pytest
import torch
from harness import picture, question, toy

from foveate import Call, Companion, Decoding, Method, Steering
from foveate.engine.driver import Engine, Scene
from foveate.methods.baseline import Baseline
from foveate.methods.carve import Carve
from foveate.methods.opera import Opera
from foveate.workers.latency import measure_latency

IMAGE_COST, FORWARD_COST, TOKEN_COST = 50, 20, 1
NOW = [0.0]


@pytest.fixture
def model(monkeypatch):
    model = toy("llava")
    monkeypatch.setattr(model, "eos_ids", frozenset())
    monkeypatch.setattr(time, "perf_counter", lambda: NOW[0])
    for owner, name, fixed, each in (
        (model, "encode", 0, IMAGE_COST),
        (model.language, "forward", FORWARD_COST, TOKEN_COST),
    ):

        def ticking(items, *rest, inner=getattr(owner, name), fixed=fixed, each=each, **options):  # noqa: B008
            NOW[0] += fixed + each * len(items)
            return inner(items, *rest, **options)

        monkeypatch.setattr(owner, name, ticking)
    return model


def spend(value, fixed=0, each=0):
    NOW[0] += fixed + each * len(value)
    return value


@dataclass(frozen=True)
class SlowAttention(Steering):
    def acts_on(self, layer):
        return layer == 1

    def attend(self, scores, keys, layer):
        return spend(scores, fixed=3, each=4).softmax(-1)


@dataclass(frozen=True)
class SlowState(Steering):
    def acts_on(self, layer):
        return layer == 1

    def hidden(self, state, layer):
        return spend(state, each=4)


@dataclass(frozen=True)
class SlowExits(Steering):
    def early_exits(self):
        return [1]

    def rescore_from(self, prediction):
        return spend(prediction.logits, each=8)


@dataclass(frozen=True)
class SlowPrompt(Steering):
    def acts_from(self):
        return "prompt"

    def acts_on(self, layer):
        return layer == 1

    def mlp_output(self, output, inputs, tokens, layer):
        return spend(output, each=4)


@dataclass(frozen=True)
class SlowMarks(SlowAttention):
    def mark_keys(self, state, layer):
        return spend(state, each=4).sum(-1)


@dataclass(frozen=True)
class SlowTower(Steering):
    def tower_mlp_output(self, output, layer):
        return spend(output, fixed=100)


@dataclass(frozen=True)
class Blind(Steering):
    def companions(self, request):
        return [Companion(blind=True)]

    def rescore_from(self, prediction):
        return prediction.logits


@dataclass(frozen=True)
class SlowSearch(Opera):
    def run(self, start):
        searching, outlooks = super().run(start), None
        try:
            while True:
                outlooks = spend((yield searching.send(outlooks)), each=2)
        except StopIteration as stop:
            return stop.value


@dataclass(frozen=True)
class SlowCall(Method):
    def __call__(self, question):
        yield Call(lambda model: spend(torch.ones(2**20), fixed=200).sum())
        return (yield from question.answer())


KINDS = {
    "baseline": Baseline(),
    "attention": SlowAttention(),
    "state": SlowState(),
    "prompt": SlowPrompt(),
    "marks": SlowMarks(),
    "tower": SlowTower(),
    "exits": SlowExits(),
    "companion": Blind(),
    "beams": lambda asked: Baseline()(replace(asked, decoding=Decoding(beams=2))),
    "search": SlowSearch(beams=2, candidates=2),
    "call": SlowCall(),
    "crop": Carve((1, 2)),
}


def scenes(cells, lengths):
    for seed, tokens in enumerate(lengths):
        jobs = [(cell, lambda image, cell=cell, n=tokens: KINDS[cell](question(image, tokens=n))) for cell in cells]
        yield Scene(lambda seed=seed: picture(seed), jobs)


def costs(model, cells, lengths, batch_size):
    start, shares, solo = NOW[0], Counter(), Counter()
    for outcome in itertools.chain(*Engine(model, batch_size).run(scenes(cells, lengths), cell_of=lambda cell: cell)):
        assert outcome.error is None
        shares[outcome.tag] += outcome.seconds
        solo[outcome.tag] += outcome.solo_seconds
    assert shares.total() == pytest.approx(NOW[0] - start)
    return solo


@pytest.mark.slow
@pytest.mark.parametrize(
    ("lengths", "batch_size"),
    [
        pytest.param([16] * 2, 128, id="all rows fit"),
        pytest.param([24, 8, 16, 12], 16, id="only one cell's rows fit", marks=pytest.mark.slow),
        pytest.param([16, 12, 20] * 2, 4, id="not even those fit", marks=pytest.mark.slow),
    ],
)
def test_solo_seconds_are_those_of_a_run_of_the_cell_alone(model, lengths, batch_size):
    in_sweep = costs(model, KINDS, lengths, batch_size)
    alone = {cell: costs(model, [cell], lengths, batch_size)[cell] for cell in in_sweep}
    assert in_sweep == pytest.approx(alone, rel=0.15)


def test_latency_tells_the_first_token_from_the_later_ones(model):
    plain, exits, call = (
        measure_latency(model, list(scenes([cell], [3, 5]))) for cell in ("baseline", "exits", "call")
    )
    assert plain.token_seconds == call.token_seconds == FORWARD_COST + TOKEN_COST
    assert exits.token_seconds == plain.token_seconds + 8
    assert plain.first_token_seconds == plain.seconds - 3 * plain.token_seconds > IMAGE_COST
    assert call.first_token_seconds == plain.first_token_seconds + 200


def test_peak_memory_counts_the_weights_and_what_a_method_holds(model):
    @dataclass(frozen=True)
    class Hoard(Method):
        def __call__(self, question):
            for _ in range(3):  # each is freed before the next
                yield Call(lambda model: torch.ones(2**24).sum().item())
            return (yield from question.answer())

    def peak(method):
        return measure_latency(
            model, [Scene(lambda: picture(0), [(0, lambda image: method(question(image, tokens=2)))])]
        ).peak_bytes

    weights = sum(weight.nbytes for weight in model.language.decoder.parameters())
    assert weights < peak(Baseline()) < 2**25
    assert 2**26 + weights < peak(Hoard()) < 2**26 + peak(Baseline())
