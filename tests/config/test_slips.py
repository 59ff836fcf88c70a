"""The usual slips in a first method or benchmark get a message that names the cause."""

import re
from pathlib import Path

import pytest
from cli_runs import Output, foveate

MISSPELT_HOOK = """
@dataclass(frozen=True)
class Mine(foveate.Steering):
    def rescore_logits(self, logits, blind):
        return -logits
"""
BESIDE_A_VALID_HOOK = """
@dataclass(frozen=True)
class Mine(foveate.Steering):
    def rescore(self, logits, blind):
        return -logits

    def hiden(self, state, layer):
        return super().hiden(state, layer)
"""
WITH_HELPERS = """
def flipped(steering, logits):
    return [steering.sign() * row for row in logits]

@dataclass(frozen=True)
class Mine(foveate.Steering):
    def rescore(self, logits, blind):
        return self.factor * logits

    @property
    def factor(self):
        return self.half()

    def half(self):
        return 0.5

    def sign(self):
        return -1
"""
NO_DATACLASS = """
class Mine(foveate.ContrastiveSteering):
    radius: int = 20
"""
NO_COMPANION = """
@dataclass(frozen=True)
class Mine(foveate.ContrastiveSteering):
    pass
"""
METHOD = """
@dataclass(frozen=True)
class Mine(foveate.Method):
    def __call__(self, question):
        {}
"""
BENCHMARK = """
from pathlib import Path

from foveate.benchmarks.base import Benchmark, Sample
from foveate.images import ImageFile

class Mine(Benchmark):
    judge = metrics = None

    def samples(self):
        image = ImageFile(Path("0.png"))
        return {}
"""


@pytest.mark.slow
@pytest.mark.parametrize(
    ("source", "settings", "cause"),
    [
        (MISSPELT_HOOK, "", "would do nothing: it uses none of"),
        (BESIDE_A_VALID_HOOK, "", "Mine.hiden is no hook, and nothing in its file calls it: did you mean hidden?"),
        (NO_DATACLASS, "radius: 3", "lacks its @dataclass"),
    ],
    ids=["misspelt hook", "beside a valid hook", "no dataclass"],
)
def test_a_class_that_cannot_work_is_refused_before_loading(source, settings, cause, toy_run, user_method, loads):
    assert cause in foveate("run", *toy_run, *user_method("slip", source, settings=settings))
    assert not loads


def test_a_steering_may_have_helpers(toy_run, user_method):
    assert foveate("run", *toy_run, *user_method("helped", WITH_HELPERS), "limit=1") == 0


def test_a_request_without_a_list_is_sent_its_result_without_one(toy_run, user_method):
    body = """depth = yield foveate.Call(lambda model: model.shape.layers)
        result = yield question.ask()
        return foveate.Answer(f"{depth} layers", result.token_ids)"""
    assert foveate("run", *toy_run, *user_method("bare", METHOD.format(body)), "limit=1") == 0
    assert re.fullmatch(r"\d+ layers", Output().samples[0]["prediction"])


@pytest.mark.slow
@pytest.mark.parametrize(
    ("source", "cause"),
    [
        (METHOD.format("return (yield question.answer())"), "needs `yield from`"),
        (METHOD.format("yield [question.look(images=question.image)]"), "images=[image]"),
        (NO_COMPANION, "Mine.companions must return one Companion"),
    ],
    ids=["no yield from", "bare image", "no companion"],
)
def test_a_slip_in_a_running_method_is_named(source, cause, toy_run, user_method, caplog):
    assert foveate("run", *toy_run, *user_method("slip", source), "limit=1") == 1
    assert cause in caplog.text


@pytest.mark.parametrize(
    ("samples", "cause"),
    [
        ("[Sample('a', image.path, 'Why?')]", "sample a: its image must be an ImageFile"),
        ("[Sample('a', image, 'Why?', task='yesno')]", "'yesno' is not one of open, yes_no"),
        ("[Sample('a', image, 'Why?', answers='yes')]", "a tuple of texts"),
        ("[Sample('a', image, 'Why?'), Sample('a', image, 'How?')]", "duplicate ids: a"),
    ],
)
def test_unsound_samples_are_refused_before_loading(samples, cause, toy_run, loads):
    Path("mine/dataset").mkdir(parents=True)
    Path("mine/slip.py").write_text(BENCHMARK.format(samples))
    Path("mine/dataset/slip.yaml").write_text("_target_: slip.Mine")
    settings = [override for override in toy_run if not override.startswith("dataset")]
    assert cause in foveate("run", "--config-dir", "mine", *settings, "dataset=slip")
    assert not loads
