"""The cases in tests/oracles, and the presets that users get for them."""

import functools
import json
from pathlib import Path

from foveate.config.building import build_methods
from foveate.config.compose import compose
from foveate.config.settings import CellSpec
from foveate.images import ImageFile, load_image
from foveate.models.checkpoint.loading import load

FOLDER = Path(__file__).parent / "oracles"
MODELS = {"tiny-llava": "llava-1.5-7b", "tiny-qwen2.5-vl": "qwen2.5-vl-7b"}


def read(name):
    return json.loads((FOLDER / "methods" / f"{name}.json").read_text())


@functools.cache
def model(checkpoint="tiny-llava"):
    return load(FOLDER / "checkpoints" / checkpoint)


@functools.cache
def image(name):
    return load_image(ImageFile(FOLDER / "images" / name))


@functools.cache
def preset(*overrides):
    (config,) = compose("run", overrides)
    spec = CellSpec.of(config)
    return build_methods(spec)[0], spec.protocol


def job(case, *overrides, task="open", text=None, options=()):
    """The method and the question of a case."""
    method, protocol = preset(f"model={MODELS[case.get('checkpoint', 'tiny-llava')]}", *overrides)
    wording = protocol.word(task, case.get("question", text), options)
    return method, protocol.question([image(case["image"])], wording, 0, None)


def recorded(method):
    """A method that also returns every pass and its result."""

    def plan(question):
        log, inner, results = [], method(question), None
        try:
            while True:
                requests = inner.send(results)
                results = yield requests
                log += zip(requests, results, strict=True)
        except StopIteration as stop:
            return stop.value, log

    return plan
