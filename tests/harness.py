"""Helpers for the tests of models, engine and methods."""

import functools
from collections import Counter
from contextlib import contextmanager

import numpy as np
import random_models
from PIL import Image

from foveate.engine.driver import Engine, Scene
from foveate.methods.base import Question
from foveate.methods.statistics import Statistics
from foveate.models.loading import adapt

FAMILIES = ("llava", "qwen", "janus", "smolvlm")


@functools.cache
def toy(family, size="toy"):
    return adapt(*random_models.build(family, size))


def picture(seed, size=(120, 90)):
    """Smooth random colours."""
    coarse = np.random.default_rng(seed).integers(256, size=(6, 8, 3), dtype=np.uint8)
    return Image.fromarray(coarse).resize(size, Image.Resampling.BICUBIC)


def question(image, text="What is there?", tokens=10, **settings):
    return Question(image, text, text, tokens, **settings)


def outcomes(model, jobs, **engine):
    """Run (method, question) pairs together. Those on the same image object form a scene."""
    scenes = {}
    for index, (method, asked) in enumerate(jobs):
        scene = scenes.setdefault(id(asked.image), Scene(lambda image=asked.image: image, []))
        scene.jobs.append((index, lambda _, method=method, asked=asked: method(asked)))
    return sorted(outcome for batch in Engine(model, **engine).run(scenes.values()) for outcome in batch)


def run(model, jobs, **engine):
    ended = outcomes(model, jobs, **engine)
    for outcome in ended:
        if outcome.error:
            raise outcome.error
    return [outcome.value for outcome in ended]


def raw(**options):
    """A method that returns the Result of the answer pass."""

    def method(asked):
        (result,) = yield [asked.ask(**options)]
        return result

    return method


@contextmanager
def counting(model):
    """Count encoded images, tokens through the language model, and its forward calls."""
    counts, encode, decode = Counter(), model.encode, model.decode

    def count_images(views):
        counts["images"] += len(views)
        return encode(views)

    def count_tokens(embeddings, *rest):
        counts.update(tokens=len(embeddings), forwards=1)
        return decode(embeddings, *rest)

    model.encode, model.decode = count_images, count_tokens
    try:
        yield counts
    finally:
        del model.encode, model.decode


def write_statistics(path, layers=4, heads=4, level=0.004, **provenance):
    """Made-up statistics, with some ratios low enough to give negative gains."""
    rng = np.random.default_rng(0)
    hallucinated = rng.uniform(0.5, 1.5, (layers, heads)) * level
    real = hallucinated * rng.uniform(0.7, 3, (layers, heads))
    Statistics(real, hallucinated, real / hallucinated, real.sum(1), hallucinated.sum(1), provenance).write(path)
    return str(path)
