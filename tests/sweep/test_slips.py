"""The usual slips in a first method or benchmark get a message that names the cause."""

from pathlib import Path

import pytest
from cli_runs import foveate

MISSPELT_HOOK = """
@dataclass(frozen=True)
class Mine(foveate.Steering):
    def rescore_logits(self, logits, blind):
        return -logits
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


@pytest.mark.parametrize(
    ("source", "settings", "cause"),
    [(MISSPELT_HOOK, "", "defines none of attend"), (NO_DATACLASS, "radius: 3", "lacks its @dataclass")],
    ids=["misspelt hook", "no dataclass"],
)
def test_a_class_that_cannot_work_is_refused_before_loading(source, settings, cause, toy_run, user_method, loads):
    assert cause in foveate("run", *toy_run, *user_method("slip", source, settings=settings))
    assert not loads


@pytest.mark.parametrize(
    ("source", "cause"),
    [
        (METHOD.format("yield question.look()"), "yield [request]"),
        (METHOD.format("return (yield question.answer())"), "needs `yield from`"),
        (METHOD.format("yield [question.look(images=question.image)]"), "images=[image]"),
        (NO_COMPANION, "Mine.companions must return one Companion"),
    ],
    ids=["bare pass", "no yield from", "bare image", "no companion"],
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
