"""A faulty method fails alone, says where, and spoils no other cell."""

import json

import pytest
from cli_runs import Output, foveate, stored

METHOD = """
@dataclass(frozen=True)
class Mine(foveate.Method):
    def __call__(self, question):
        {}
        return (yield from question.answer())
"""
LINE_OF_THE_BODY = 10


def answers_of(method, folder="outputs/run"):
    return [sample.get("token_ids") for sample in Output(folder).samples if sample["method"] == method]


def with_baseline(method, first=True):
    name = method[-1].removeprefix("method=")
    return ["-m", *method[:-1], f"method={name},baseline" if first else f"method=baseline,{name}"]


@pytest.fixture
def clean(toy_run):
    assert foveate("run", *toy_run, "store=clean", "output=clean-output") == 0
    return answers_of("baseline", "clean-output")


@pytest.mark.slow
def test_drawing_on_the_image_counts_for_that_method_alone(toy_run, user_method, clean):
    method = user_method("draws", METHOD.format("question.image.paste('red', (0, 0, 200, 200))"))
    drawn = []
    for first in (True, False):
        assert foveate("run", *toy_run, *with_baseline(method, first), f"store=store-{first}") == 0
        assert answers_of("baseline") == clean
        drawn.append(answers_of("draws"))
    assert drawn[0] == drawn[1] != clean


@pytest.mark.slow
@pytest.mark.parametrize(
    "change",
    ["register_forward_hook(lambda module, inputs, output: -output)", "weight.data.neg_()"],
    ids=["hook", "weights"],
)
def test_a_call_that_changes_the_model_does_not_reach_the_baseline(change, toy_run, user_method, clean):
    body = f"if '?' in question.text: yield [foveate.Call(lambda model: model.network.lm_head.{change})]"
    method = user_method("changes", METHOD.format(body))
    assert foveate("run", *toy_run, *with_baseline(method), "batch_size=1", "limit=1") == 1
    assert foveate("run", *toy_run) == 0
    assert answers_of("baseline") == clean


@pytest.mark.slow
def test_steering_without_a_dataclass_keeps_its_variants_apart(toy_run, user_method):
    source = """
    from foveate.methods.pai import Pai

    class Mine(Pai):
        def __init__(self, gamma):
            super().__init__((1, 2), 0.0)
            vars(self)["gamma"] = gamma

        def attend(self, scores, keys, layer):
            return (scores - self.gamma * keys.image).softmax(-1)
    """
    method = user_method("plain", source, settings="gamma: 0")
    assert foveate("run", "-m", *toy_run, *method, "method.gamma=0,8") == 0
    answers = answers_of("plain")
    assert answers[:6] != answers[6:]


@pytest.mark.slow
def test_sys_exit_is_a_failure(toy_run, user_method, caplog):
    assert foveate("run", *toy_run, *with_baseline(user_method("exits", METHOD.format("sys.exit(0)")))) == 1
    assert f"sys.exit(0) (at mine/exits.py:{LINE_OF_THE_BODY})" in caplog.text
    assert all(answers_of("baseline"))
    assert "sys.exit(0)" in foveate("run", *toy_run, *user_method("script", "sys.exit(0)"))


@pytest.mark.slow
@pytest.mark.parametrize("body", ["json.loads('{')", "yield [foveate.Call(lambda model: json.loads('{'))]"])
def test_an_error_gives_its_file_and_line_and_on_request_everything(body, toy_run, user_method, caplog, monkeypatch):
    name = "fails_in_call" if "Call" in body else "fails"
    method = user_method(name, METHOD.format(f"import json; {body}"))
    monkeypatch.setenv("FOVEATE_TRACEBACK", "1")
    assert foveate("run", *toy_run, *method) == 1
    assert f"(at mine/{name}.py:{LINE_OF_THE_BODY})" in json.dumps(Output().samples[0])
    assert caplog.text.count("Traceback") == 1
    assert "in raw_decode" in caplog.text


@pytest.mark.slow
def test_a_wrong_shape_from_attend_names_the_method_and_both_shapes(toy_run, user_method, caplog):
    source = """
    @dataclass(frozen=True)
    class Averaged(foveate.AttentionSteering):
        def attend(self, scores, keys, layer):
            return scores.softmax(-1).mean(1)
    """
    method = user_method("averaged", source, target="Averaged", settings="layers: [1, 2]\nalpha: 1")
    assert foveate("run", *toy_run, *with_baseline(method), "limit=1") == 1
    (message,) = (line for line in caplog.messages if "Averaged" in line)
    assert message.count("[1, ") == 2
    assert len(stored()) == 1
