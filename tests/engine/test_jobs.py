"""Every job gets exactly one outcome, pays its share, and cannot spoil another."""

import gc
import itertools
import sys
import time
import weakref
from collections import Counter
from dataclasses import dataclass

import pytest
import random_models
import torch
from harness import outcomes, picture, question, run, toy
from hypothesis import given, settings
from hypothesis import strategies as st
from PIL import ImageDraw

from foveate.engine.driver import Engine, Scene
from foveate.engine.passes import Call
from foveate.errors import InputError
from foveate.methods.base import AttentionSteering, Steering
from foveate.methods.baseline import Baseline
from foveate.methods.carve import Carve
from foveate.models.checkpoint.loading import adapt

IMAGE = picture(0)
FAILING = ("raise", "exit", "failing call", "failing edit")


@dataclass(frozen=True)
class Misshapen(AttentionSteering):
    def attend(self, scores, keys, layer):
        return scores[0]


def scripted(actions, image):
    asked = question(image, tokens=2)
    for action in actions:
        if action == "raise":
            raise ValueError("as scripted")
        if action == "exit":
            sys.exit(0)
        requests = {
            "pass": [asked.ask()],
            "longer pass": [asked.look(steps=3, watch=[1])],
            "both": [asked.ask(), Call(lambda model: 1), asked.ask(), asked.look("Why?")],
            "call": [Call(lambda model: 1)],
            "nothing": [],
            "failing call": [Call(lambda model: 1 / 0), asked.ask()],
            "failing edit": [asked.ask(edit=Misshapen((0, 0), 1))],
        }[action]
        assert len((yield requests)) == len(requests)
    return actions


scripts = st.lists(st.sampled_from(["pass", "longer pass", "both", "call", "call", "nothing", *FAILING]), max_size=3)


@pytest.mark.slow
@settings(max_examples=30)
@given(
    scenes=st.lists(st.lists(scripts, max_size=6), min_size=1, max_size=4),
    threads=st.integers(1, 8),
    threads_go_first=st.booleans(),
    out_of_memory_at=st.sets(st.integers(0, 12), max_size=2),
)
def test_every_job_has_exactly_one_outcome(scenes, threads, threads_go_first, out_of_memory_at):
    model = toy("llava")
    forward, forwards = model.language.forward, itertools.count()

    def cramped(*arguments):
        if next(forwards) in out_of_memory_at:
            raise torch.OutOfMemoryError
        return forward(*arguments)

    actions_of = {(row, column): actions for row, scene in enumerate(scenes) for column, actions in enumerate(scene)}
    work = [Scene(lambda row=row: picture(row % 3), []) for row in range(len(scenes))]
    for tag, actions in actions_of.items():
        work[tag[0]].jobs.append((tag, lambda image, actions=actions: scripted(actions, image)))
    engine = Engine(model, batch_size=4)
    engine._threads = threads
    engine._on_cpu = threads_go_first  # on a GPU, the model steps while the threads run
    with pytest.MonkeyPatch.context() as patch:
        patch.setattr(model.language, "forward", cramped)
        ended = [outcome for batch in engine.run(work) for outcome in batch]
    assert Counter(outcome.tag for outcome in ended) == Counter(list(actions_of))
    for outcome in ended:
        actions = actions_of[outcome.tag]
        assert (outcome.error is not None) == any(action in FAILING for action in actions)
        assert outcome.error or outcome.value == actions


def test_a_job_that_ends_right_after_a_call_takes_no_other_with_it(model):
    def one_call(asked):
        return (yield [Call(lambda model: 1)])

    jobs = [(method, question(IMAGE, f"Why {n}?", 2)) for n in range(18) for method in (Baseline(), one_call)]
    assert [outcome.tag for outcome in outcomes(model, jobs)] == list(range(36))


@pytest.mark.parametrize("action", ["pass", *FAILING])
def test_a_scene_is_freed_without_the_garbage_collector(model, action):
    """The collector rarely runs beside torch's many objects, and would leave hundreds of scenes in memory."""
    images = []

    def load():
        image = picture(0)
        images.append(weakref.ref(image))
        return image

    scene = Scene(load, [(0, lambda image: scripted(["pass", action], image))])
    gc.disable()
    try:
        failed = [bool(outcome.error) for batch in Engine(model).run([scene]) for outcome in batch]
        assert failed == [action in FAILING]
        assert images[0]() is None
    finally:
        gc.enable()


def test_a_short_pass_outlives_the_late_failure_of_a_longer_one_that_it_merged_with(model):
    @dataclass(frozen=True)
    class FailsLate(Steering):
        def rescore_from(self, prediction):
            return prediction.logits.masked_fill(prediction.generated >= 3, torch.nan)

    jobs = [(FailsLate(), question(IMAGE, tokens=tokens)) for tokens in (3, 4, 9)]
    short, *longer = outcomes(model, jobs)
    assert short.value == run(model, jobs[:1])[0]
    assert all("not finite" in str(outcome.error) for outcome in longer)


def test_a_missing_outcome_is_an_error(model, monkeypatch):
    monkeypatch.setattr(Engine, "_resume_if_served", lambda self, job: None)
    with pytest.raises(RuntimeError, match="lost track of 1 samples"):
        run(model, [(Baseline(), question(IMAGE, tokens=1))])


def test_shares_add_up_to_the_devices_time_and_solo_time_ignores_other_cells(model, monkeypatch):
    clock = [0]
    monkeypatch.setattr(time, "perf_counter", lambda: clock[0])
    for owner, name, cost in ((model, "encode", 100), (model.language, "forward", 1)):

        def ticking(items, *rest, inner=getattr(owner, name), cost=cost):  # noqa: B008
            clock[0] += cost * len(items)
            return inner(items, *rest)

        monkeypatch.setattr(owner, name, ticking)

    def costs(cells):
        clock[0] = 0
        jobs = [
            ((cell, text), lambda image, cell=cell, text=text: cells[cell](question(image, text, 3)))
            for cell in cells
            for text in ("A?", "B?")
        ]
        batches = Engine(model, batch_size=2).run([Scene(lambda: IMAGE, jobs)], cell_of=lambda tag: tag[0])
        seconds, solo_seconds = Counter(), Counter()
        for outcome in itertools.chain(*batches):
            seconds[outcome.tag[0]] += outcome.seconds
            solo_seconds[outcome.tag[0]] += outcome.solo_seconds
        assert seconds.total() == pytest.approx(clock[0])
        return seconds, solo_seconds

    cells = {"baseline": Baseline(), "start": Carve((1, 2), "start"), "full": Carve((1, 2))}
    seconds, solo_seconds = costs(cells)
    for cell, method in cells.items():
        alone, _ = costs({cell: method})
        assert seconds[cell] < solo_seconds[cell] == pytest.approx(alone[cell])


@pytest.mark.parametrize("order", [1, -1])
def test_drawing_on_the_image_is_seen_by_that_method_alone(model, order):
    def scribble(image):
        ImageDraw.Draw(image).rectangle((0, 0, 80, 80), "red")
        return image

    def drawing(image):
        yield [question(image).look(steps=1)]
        return (yield from question(scribble(image)).answer())

    def late_baseline(image):
        yield [question(image).look("Why?", steps=5)]
        return (yield from question(image).answer())

    scene = Scene(IMAGE.copy, [(0, drawing), (1, late_baseline)][::order])
    drawn, plain = (outcome.value for outcome in sorted(itertools.chain(*Engine(model).run([scene]))))
    assert [drawn, plain] == run(model, [(Baseline(), question(image)) for image in (scribble(IMAGE.copy()), IMAGE)])
    assert drawn != plain


def call(function):
    def method(asked):
        (value,) = yield [Call(function)]
        return value

    return method, question(IMAGE)


def test_inside_a_call_the_model_works_as_usual(model):
    ids = torch.tensor([[0, 0, 5, 6], [7, 8, 9, 10]])

    def logits(model):
        return model.network(input_ids=ids, attention_mask=ids != 0, output_hidden_states=True).logits

    torch.testing.assert_close(run(model, [call(logits)])[0], logits(model))


def test_a_call_cannot_leave_dropout_on_for_other_methods(model):
    def trains(_):
        yield [Call(lambda model: model.network.train())]
        return model.network.training

    assert run(model, [(trains, question(IMAGE))]) == [False]


def test_a_hook_left_by_a_call_fails_that_method_alone(model):
    def hook(model):
        model.network.get_decoder().layers[1].register_forward_hook(lambda layer, inputs, output: -output)

    bystander = (Baseline(), question(IMAGE))
    hooking, beside = outcomes(model, [call(hook), bystander])
    assert "must remove its hooks" in str(hooking.error)
    assert beside.value == run(model, [bystander])[0]


@pytest.mark.parametrize("through_data", [False, True])
def test_weights_changed_by_a_call_stop_the_run_before_any_outcome(through_data):
    def damage(model):
        weight = model.network.lm_head.weight
        (weight.data if through_data else weight)[8:16] *= 2

    with pytest.raises(InputError, match="has changed the model"):
        outcomes(adapt(*random_models.build("llava")), [call(damage), (Baseline(), question(IMAGE))])


def test_variants_of_a_subclass_without_dataclass_are_not_merged(model):
    class Lift(AttentionSteering):
        def __init__(self, gamma):
            super().__init__((0, 3), 1)
            self.gamma = gamma

        def attend(self, scores, keys, layer):
            return (scores + self.gamma * keys.image).softmax(-1)

    unlifted, lifted = run(model, [(Lift(gamma), question(IMAGE)) for gamma in (0, -8)])
    assert unlifted.token_ids != lifted.token_ids


def test_a_wrong_shape_names_the_method_and_both_shapes(model):
    with pytest.raises(
        InputError, match=r"Misshapen.attend must .* shape \[1, 4, 128\], but returned shape \[4, 128\]"
    ):
        run(model, [(Misshapen((0, 0), 1), question(IMAGE))])


def test_a_hook_that_no_layer_would_call_is_refused(model):
    class Nowhere(Steering):
        def hidden(self, state, layer):
            return -state

    with pytest.raises(InputError, match="would never run"):
        run(model, [(Nowhere(), question(IMAGE))])
