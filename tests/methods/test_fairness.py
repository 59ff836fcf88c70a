"""A row that is headed by a decoding or a steering has used it, also when its method runs the model in a Call."""

from dataclasses import dataclass, replace

import pytest
from harness import outcomes, picture, question, raw, run, toy
from random_families import FAMILIES

from foveate import Answer, Call, Decoding, InputFormat, Method
from foveate.methods.baseline import Baseline
from foveate.methods.fairness import answer_fairly
from foveate.methods.pai import Pai

BEAMS = Decoding(beams=2)


@dataclass(frozen=True)
class InACall(Method):
    def __call__(self, question):
        generated = yield Call(lambda model, inputs: inputs.generate(), question.ask())
        return Answer(*generated)


@dataclass(frozen=True)
class OwnGreedy(Method):
    def __call__(self, question):
        logits = yield Call(lambda model, inputs: model.network(**inputs.tensors).logits, question.ask())
        return Answer("", [int(logits[0, -1].argmax())])


@dataclass(frozen=True)
class OnlyLooks(Method):
    def __call__(self, question):
        result = yield question.look()
        return Answer(result.text, result.token_ids)


@pytest.mark.parametrize("family", FAMILIES)
def test_a_call_generates_the_baselines_answer_from_a_passs_inputs(family):
    asked = question(picture(0), tokens=4, style=InputFormat(fit="pad"), more_images=(picture(1, (60, 100)),))
    for asked in (asked, replace(asked, decoding=BEAMS, more_images=())):  # noqa: B020
        in_a_call, baseline = run(toy(family), [(InACall(), asked), (Baseline(), asked)])
        assert in_a_call == baseline


@pytest.mark.parametrize("family", ["smolvlm", "internvl3"])
@pytest.mark.parametrize("tiles", [False, True])
def test_the_processor_tiles_in_a_call_only_if_the_run_does(family, tiles, monkeypatch):
    model, image = toy(family), picture(0, (300, 100))
    monkeypatch.setattr(model, "tiles", tiles)
    processor = model.processor

    def count_image_tokens(model, inputs):
        chat = [{"role": "user", "content": [{"type": "image", "image": image}]}]
        direct = model.processor(images=[image], text=model.processor.image_token).input_ids
        templated = model.processor.apply_chat_template(chat, tokenize=True, return_dict=True)["input_ids"]
        return [list(ids[0]).count(model.image_id) for ids in (direct, templated, inputs.tensors["input_ids"])]

    ((direct, templated, baseline),) = run(model, [(calling(count_image_tokens), question(image))])
    assert direct == templated == baseline
    assert model.processor is processor


def calling(function, **options):
    def method(asked):
        return (yield Call(function, asked.ask(**options)))

    return method


def test_a_calls_inputs_never_ignore_an_option_that_changes_the_prompt():
    model, asked = toy("llava"), question(picture(0), tokens=4)
    jobs = [calling(lambda _, inputs: inputs.generate(), **options) for options in ({"blind": True}, {"begin": [7]})]
    blind, begun, expected = outcomes(model, [(method, asked) for method in (*jobs, raw(blind=True))])
    assert blind.value.token_ids == expected.value.token_ids
    assert "cannot have `begin`" in str(begun.error)


def test_a_call_samples_by_the_questions_seed():
    asked = question(picture(0), tokens=6, decoding=Decoding(temperature=50.0))
    first, again, other = run(toy("llava"), [(InACall(), replace(asked, seed=seed)) for seed in (1, 1, 2)])
    assert first == again != other


@pytest.mark.parametrize(
    ("method", "settings", "refusal"),
    [
        (OwnGreedy(), {}, None),
        (InACall(), {"decoding": BEAMS}, None),
        (Baseline(), {"decoding": BEAMS, "steer": Pai((0, 1), 0.5)}, None),
        (OwnGreedy(), {"decoding": BEAMS}, "never uses the run's decoding"),
        (OnlyLooks(), {"decoding": Decoding(repetition_penalty=1.1)}, "never uses the run's decoding"),
        (OwnGreedy(), {"steer": Pai((0, 1), 0.5)}, "never uses the run's steer="),
        (InACall(), {"steer": Pai((0, 1), 0.5)}, "cannot steer"),
    ],
)
def test_a_method_that_ignores_the_runs_settings_is_refused(method, settings, refusal):
    job = (lambda asked: answer_fairly(method, asked), question(picture(0), tokens=2, **settings))
    (outcome,) = outcomes(toy("llava"), [job])
    assert refusal in str(outcome.error) if refusal else outcome.error is None
