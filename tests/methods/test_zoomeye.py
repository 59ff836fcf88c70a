"""ZoomEye against the searches of its released code, and its own first step."""

import hashlib
import math
from dataclasses import replace
from types import SimpleNamespace

import numpy as np
import oracle_cases
import pytest
from harness import picture, question, run
from PIL import Image

from foveate.methods import zoomeye, zoomeye_views
from foveate.methods.zoomeye import ZoomEye
from foveate.methods.zoomeye_cues import read_cues

ORACLE = oracle_cases.read("rivals/zoomeye")
SCRIPTED = [case for case in ORACLE["cases"] if case["scripted"]]
WITH_MODEL = [case for case in ORACLE["cases"] if not case["scripted"]]


def job(case, options=()):
    overrides = ("method=zoomeye", "protocol=zoomeye", "max_new_tokens=12")
    method, asked = oracle_cases.job(case, *overrides, task="caption", options=options)
    size = [side * case["enlarge"] for side in asked.image.size]
    image = asked.image.resize(size, Image.Resampling.NEAREST)
    return replace(method, cues=case["cues"], **case["params"]), replace(asked, image=image)


@pytest.fixture
def views(monkeypatch):
    """Each view that is made, with the boxes of its nodes."""
    made = []

    def view_of(image, nodes, size):
        made.append((zoomeye_views.view_of(image, nodes, size), [list(node.box) for node in nodes]))
        return made[-1][0]

    monkeypatch.setattr(zoomeye, "view_of", view_of)
    return made


def check_view(case, answer, views):
    view, _ = views[-1]
    assert answer.extra["boxes"] == case["boxes"]
    assert list(view.size) == case["view_size"]
    assert hashlib.sha256(view.tobytes()).hexdigest() == case["view_sha256"]


def follow(plan, confidence):
    """Run a search without a model. Returns the answer and the pass that gave it."""
    results = None
    try:
        while True:
            requests = plan.send(results)
            results = [
                SimpleNamespace(logits=np.array([[2 * math.atanh(confidence(request)), 0]]))
                if request.track
                else SimpleNamespace(text="", token_ids=[], idle=())
                for request in requests
            ]
    except StopIteration as stop:
        return stop.value, requests[0]


@pytest.mark.parametrize("case", SCRIPTED, ids=lambda case: case["id"])
def test_a_scripted_search_asks_and_finds_what_the_released_one_does(case, views, monkeypatch):
    monkeypatch.setattr(zoomeye, "padded", lambda view: view)
    calls = iter(case["calls"])

    def confidence(request):
        kind, text, box, value = next(calls)
        assert request.text == ORACLE["prompts"][kind].format(text)
        assert next(boxes for view, boxes in views if view is request.images[0]) == [box]
        return value

    method, asked = job(case)
    answer, _ = follow(method(asked), confidence)
    assert next(calls, None) is None
    check_view(case, answer, views)


@pytest.mark.slow
@pytest.mark.parametrize("case", WITH_MODEL, ids=lambda case: case["id"])
def test_the_models_confidences_and_answer_are_the_released_ones(case, views):
    method, asked = job(case)
    ranking = replace(job(case, tuple(case["options"]))[1], image=asked.image)
    jobs = [(oracle_cases.recorded(method), asking) for asking in (asked, ranking)]
    (answer, log), (choice, ranking_log) = run(oracle_cases.model(), jobs)
    confidences = [math.tanh((result.logits[0, 0] - result.logits[0, 1]) / 2) for _, result in log[:-1]]
    np.testing.assert_allclose(confidences, [call[3] for call in case["calls"]], atol=2e-3)
    check_view(case, answer, views)
    assert answer.token_ids == case["generated_ids"]

    assert [result.token_ids for request, result in ranking_log if request.forced] == case["option_ids"]
    np.testing.assert_allclose(choice.extra["option_losses"], case["option_losses"], atol=2e-3)
    assert choice.text == "ABC"[case["choice"]]


def test_a_search_that_finds_nothing_is_counted_and_answers_as_the_baseline():
    asked = question(picture(0, (900, 600)))
    answer, last = follow(ZoomEye(cues=["cup"])(asked), lambda request: -0.9)
    assert (answer.inactive, answer.box) == ("the search ended on the whole image", (0, 0, 900, 600))
    assert list(last.images) == [asked.image]


def test_the_original_can_stand_beside_the_view():
    asked = question(picture(0, (900, 600)))
    answer, last = follow(ZoomEye(cues=["cup", "dog"], with_original=True)(asked), lambda request: 0.9)
    assert answer.inactive is None
    assert [image.size for image in last.images] == [(900, 600), (336, 336)]


@pytest.mark.slow
def test_cues_come_from_a_chat_without_the_image():
    method, asked = job(WITH_MODEL[1])
    ((answer, log),) = run(oracle_cases.model(), [(oracle_cases.recorded(replace(method, cues=None)), asked)])
    request, _ = log[0]
    assert (request.images, len(request.history)) == ([], 6)
    assert asked.wording in request.text
    assert answer.inactive == "the model named nothing to look for"  # a random model never writes the lead-in


@pytest.mark.parametrize(
    ("reply", "cues"),
    [
        ("I need to see: cup.", ["cup"]),
        ("Well. I need to see: lamp, sofa, and all cups.\nQuestion: more", ["lamp", "sofa", "all cups"]),
        ("I need to see: man and his hat and kite", ["man", "kite"]),
        ("I need to see: cup, cup, cup", ["cup"]),
        ("I need to see:", []),
        ("The cup.", []),
    ],
)
def test_cues_are_read_from_the_reply(reply, cues):
    assert read_cues(reply) == cues
