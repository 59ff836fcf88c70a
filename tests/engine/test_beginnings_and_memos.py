"""Passes that continue a beginning or return hidden states, and what an edit keeps for each row."""

from dataclasses import dataclass, replace

import baselines
import numpy as np
import pytest
import torch
from harness import counting, outcomes, picture, question, raw, run

from foveate import Decoding, Method, Steering
from foveate.methods.baseline import Baseline
from foveate.methods.iat import Iat
from foveate.methods.memvr import MemVr
from foveate.methods.opera import Opera

ASKED = question(picture(0), "Is there a dog?", 8)


@pytest.mark.parametrize("edit", [None, Iat((0, 3), 0.8), MemVr((0, 2), 0.5, 0.9)])
@pytest.mark.parametrize("decoding", [Decoding(), Decoding(temperature=1.0)])
def test_an_answer_that_begins_as_before_goes_on_as_before(model, edit, decoding):
    asked = replace(ASKED, steer=edit, decoding=decoding, seed=4)
    (whole,) = run(model, [(raw(), asked)])
    again, other = run(model, [(raw(begin=whole.token_ids[:3]), asked), (raw(begin=[7, 8]), asked)])
    assert again.token_ids == whole.token_ids
    assert other.token_ids[:2] == [7, 8]
    assert len(other.token_ids) == 8


def test_beams_go_on_from_a_beginning(model):
    plain = baselines.Baseline(model.network, model.processor)
    inputs = plain.inputs([ASKED.image], ASKED.text)
    for token in (7, 8):
        baselines.extend(inputs, token)
    expected = plain.generate(inputs, 6, num_beams=3, eos_token_id=None).sequences[0, -8:].tolist()
    beams, opera = run(
        model,
        [(raw(begin=[7, 8], **way), ASKED) for way in ({"decoding": Decoding(beams=3)}, {"search": Opera(beams=2)})],
    )
    assert beams.token_ids == expected
    assert (opera.token_ids[:2], len(opera.token_ids)) == ([7, 8], 8)


def test_a_phrase_is_inserted_in_mid_answer_for_a_whole_batch_at_once(model):
    class LookAgain(Method):
        def __call__(self, asked):
            (start,) = yield [asked.ask(max_new_tokens=3)]
            return (yield from asked.answer(begin=[*start.token_ids, "a dog"]))

    questions = [replace(ASKED, text=f"What is number {number}?") for number in range(6)]
    with counting(model) as counts:
        answers = run(model, [(LookAgain(), asked) for asked in questions])
    assert counts["forwards"] < 20
    for answer, plain in zip(answers, run(model, [(Baseline(), asked) for asked in questions]), strict=True):
        assert answer.token_ids[:3] == plain.token_ids[:3]
        assert model.tokenizer.decode(answer.token_ids[3:]).startswith("a dog")


def test_a_phrase_that_the_answer_never_reaches_leaves_the_sample_inactive(model, monkeypatch):
    end = 9
    monkeypatch.setattr(model, "eos_ids", frozenset({end}))
    beginnings = [[7, end, "a dog"], [7] * 8 + ["a dog"], [7, end], [7] * 7 + ["a dog and a cat"]]
    jobs = [(lambda asked, begin=begin: asked.answer(begin=begin), ASKED) for begin in beginnings]
    assert [bool(answer.inactive) for answer in run(model, jobs)] == [True, True, False, False]
    assert [result.ended for result in run(model, [(raw(begin=b), ASKED) for b in beginnings[2:]])] == [True, False]


@dataclass(frozen=True)
class ScaledImage(Steering):
    """Acts only on the image's tokens, all of which lie in the prefix."""

    factor: float
    shares: bool

    def acts_from(self):
        return "prompt"

    def acts_on(self, layer):
        return layer == 0

    def shares_prefix(self):
        return self.shares

    def layer_output(self, state, tokens, layer):
        return (self.factor * state).where(tokens.image, state)


class GuidedScaledImage(ScaledImage):
    guided = True

    def rescore(self, logits, blind):
        return 2 * logits - blind


@pytest.mark.parametrize(("kind", "factor"), [(ScaledImage, -3.0), (ScaledImage, 1.0), (GuidedScaledImage, -3.0)])
def test_sharing_an_edited_prefix_changes_neither_the_answers_nor_whether_they_are_active(model, kind, factor):
    questions = [replace(ASKED, text=text, max_new_tokens=3) for text in ("Is there a dog?", "What is there?")]
    edits = [kind(factor, shares) for shares in (False, True)]
    alone, shared = (run(model, [(edit, asked) for asked in questions], batch_size=2) for edit in edits)
    assert shared == alone
    assert [bool(answer.inactive) for answer in shared] == [factor == 1] * 2


def test_a_pass_returns_the_hidden_states_of_transformers(model):
    (result,) = run(model, [(raw(states=[2, 0]), ASKED)])
    inputs = baselines.Baseline(model.network, model.processor).inputs([ASKED.image], ASKED.text)
    for token in result.token_ids[:-1]:
        baselines.extend(inputs, token)
    with torch.inference_mode():
        states = model.network(**inputs, output_hidden_states=True).hidden_states
    np.testing.assert_allclose(result.states, torch.stack([states[2], states[0]], dim=2)[0, -8:], atol=1e-4)


@dataclass(frozen=True)
class Counter(Steering):
    """Writes the number of steps that its memo has counted, on top of the one that it started with."""

    def rescore_from(self, prediction):
        count = prediction.memo.get("count", torch.zeros_like(prediction.generated)) + 1
        prediction.memo["count"] = count
        return (0.01 * prediction.logits).scatter(1, count, 9.0)


def test_each_row_keeps_its_own_memo_while_others_come_and_go(model):
    edits = [Counter(), Counter().with_memo(count=[10]), Counter().with_memo(count=np.array([20]))]
    jobs = [
        (raw(edit=edit), replace(ASKED, max_new_tokens=tokens)) for edit, tokens in zip(edits, (6, 2, 5), strict=True)
    ]
    jobs.append((raw(edit=Counter()), replace(ASKED, decoding=Decoding(beams=3), max_new_tokens=4)))
    expected = [[1, 2, 3, 4, 5, 6], [11, 12], [21, 22, 23, 24, 25], [1, 2, 3, 4]]
    for batch_size in (2, None):
        assert [result.token_ids for result in run(model, jobs, batch_size=batch_size)] == expected


def test_a_search_that_goes_back_finds_the_memo_as_it_was(model):
    steps = []

    class Checked(Counter):
        def rescore_from(self, prediction):
            super().rescore_from(prediction)
            assert prediction.memo["count"].equal(prediction.generated + 1)
            steps.append(int(prediction.generated[0]))
            return prediction.logits

    run(
        model,
        [(raw(edit=Checked(), search=Opera(beams=2, candidates=2, threshold=2)), replace(ASKED, max_new_tokens=30))],
    )
    assert steps != sorted(steps)


@pytest.mark.parametrize("hook", ["mark_keys", "hide_keys", "mlp_output", "layer_output", "prepared_for"])
@pytest.mark.parametrize("acts_from", ["question", "prompt"])
def test_a_hook_that_returns_nothing_fails_alone_and_is_named(model, hook, acts_from):
    members = {
        "acts_on": lambda *_: True,
        "acts_from": lambda _: acts_from,
        "attend": lambda _, z, *rest: z.softmax(-1),
    }
    faulty = type("Faulty", (Steering,), members | {hook: lambda *_: None})
    failed, plain = outcomes(model, [(faulty(), ASKED), (Baseline(), ASKED)])
    assert f"Faulty.{hook} must return" in str(failed.error)
    assert plain.value == run(model, [(Baseline(), ASKED)])[0]
